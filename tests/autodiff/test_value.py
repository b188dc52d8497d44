"""The engine: what a Value holds, what `backward` does, and what is refused."""

import copy
import math
import operator
import pickle
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import textbook
from hypothesis import given
from hypothesis import strategies as st

import autodiff
from autodiff import Value, topological_order


def compute_gradient(f, *xs):
    leaves = list(map(Value, xs))
    f(*leaves).backward()
    return [leaf.grad for leaf in leaves]


# What a node holds.


def test_node_holds_its_operation_parents_and_local_derivatives():
    a, b = Value(2.0, label="a"), Value(-3.0, label="b")
    c = a * b
    assert (c.data, c.op, c.parents, c.local_grads) == (-6, "*", (a, b), (-3, 2))
    assert (a.label, a.op, a.parents, a.local_grads, a.operands) == ("a", "", (), (), ())
    c.backward()
    assert (a.grad, b.grad, c.grad) == (-3, 2, 1)


def test_plain_number_is_an_operand_but_no_parent():
    x = Value(4)
    y = 3 / x
    assert (y.operands, y.parents, y.local_grads) == ((3, x), (x,), (-3 / 16,))
    assert topological_order(y) == [x, y]


@pytest.mark.parametrize(
    "one",
    [1, 1.0, True, Fraction(1), Decimal(1), np.float32(1), np.float64(1), np.uint8(1), np.True_, np.array(1)],
)
def test_any_real_number_is_kept_as_a_python_float(one):
    assigned = Value(0)
    assigned.data = one
    for v in (Value(one), assigned, Value(1) * one, Value(1) ** one, one * Value(1), one / Value(1)):
        assert repr(v.data) == "1.0"


def test_numpys_small_types_neither_wrap_nor_round():
    assert (Value(3.0) - np.uint8(2)).data == 1
    assert (np.uint8(2) - Value(3.0)).data == -1
    assert (np.float32(2) * Value(3.0)).data == 6
    assert (np.float32(2) * Value(0.1)).data == 0.2
    assert compute_gradient(lambda x: x ** np.uint8(0), 2) == [0]


def test_arrays_of_values_follow_numpys_arithmetic():
    assert compute_gradient(lambda x: np.sum(np.array([1.0, 2.0]) * x + x * np.array([3, 4])), 5) == [10]
    assert compute_gradient(lambda x, y: np.exp(np.array([x, y])) @ [2, 3], 0, 0) == [2, 3]


@pytest.mark.parametrize(
    "argument", [Value(2), "3", [1, 2], None, 1j, np.array([1.0, 2.0]), np.complex128(1)]
)
def test_anything_else_is_a_type_error_that_names_the_type(argument):
    with pytest.raises(TypeError, match=f"got {type(argument).__name__}"):
        Value(argument)
    with pytest.raises(TypeError, match=f"got {type(argument).__name__}"):
        Value(1).data = argument


@pytest.mark.parametrize("argument", ["3", None, 1j])
def test_arithmetic_with_anything_else_is_a_type_error_that_names_the_type(argument):
    for f in (operator.add, operator.pow, operator.lt, autodiff.maximum, lambda x, y: autodiff.dot([x], [y])):
        with pytest.raises(TypeError, match=type(argument).__name__):
            f(Value(2), argument)


def test_data_grad_and_label_can_be_assigned():
    v = Value(1)
    v.data, v.grad, v.label = 2, 0.5, "w"
    assert repr(v) == "Value(data=2.0, grad=0.5, label='w')"


def test_has_grad_distinguishes_zero_from_unset():
    x = Value(-1)
    y = x.relu()
    assert (x.grad, x.has_grad, y.has_grad) == (0, False, False)
    y.backward()
    assert (x.grad, x.has_grad, y.has_grad) == (0, True, True)


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge])
@pytest.mark.parametrize("x", [1, 2, 3])
def test_order_compares_the_data(compare, x):
    assert compare(Value(x), Value(2)) is compare(Value(x), 2) is compare(x, Value(2)) is compare(x, 2)


def test_equality_compares_data_and_sets_use_identity():
    a, b = Value(2), Value(2)
    assert [a == 2, a != 2, a == 3, a == "2"] == [True, False, False, False]
    assert [a == a, a != a, a == Value(3), a != Value(3)] == [True, False, False, True]
    assert len({a, b, a}) == 2


def test_equal_data_in_distinct_values_holds_in_where_and_has_no_truth_value():
    a, b = Value(2), Value(2)
    assert [autodiff.where(a == b, 1, 0), autodiff.where(a != b, 1, 0), (a == b) * 3] == [1, 0, 3]
    for test in (lambda: bool(a == b), lambda: bool(a != b), lambda: a in [b]):
        with pytest.raises(TypeError, match=r"a is b.*\.data"):
            test()
    assert compute_gradient(lambda x, y: autodiff.where(y == autodiff.maximum(x, y), y, 0.0), 1, 2) == [0, 1]


def test_truth_and_formatting_go_by_the_data():
    assert [bool(Value(x)) for x in (0, -0.0, 1e-300, -1)] == [False, False, True, True]
    assert f"{Value(2 / 3):.3f}" == "0.667"


@pytest.mark.parametrize("f", [autodiff.sum, autodiff.logsumexp, lambda xs: autodiff.dot(xs, range(1000))])
def test_list_operation_is_one_node_however_long(f):
    xs = [Value(k / 1000) for k in range(1000)]
    node = f(x for x in xs)
    assert topological_order(node) == [*xs, node]


def test_empty_sum_is_zero():
    assert autodiff.sum([]) == autodiff.dot([], []) == 0


def test_dot_refuses_unequal_lengths():
    with pytest.raises(ValueError, match="2 and 3"):
        autodiff.dot([Value(1), Value(2)], [1, 2, 3])


# Choices and kinks.


@pytest.mark.parametrize(
    ("f", "x", "y", "expected"),
    [
        (autodiff.maximum, 1, 2, [0, 1]),
        (autodiff.maximum, 2, 2, [0.5, 0.5]),
        (autodiff.minimum, 2, 1, [0, 1]),
        (autodiff.minimum, 2, 2, [0.5, 0.5]),
        (lambda x, y: autodiff.where(x > y, x, y), 3, 2, [1, 0]),
        (lambda x, y: autodiff.where(x > y, x, y), 2, 2, [0, 1]),
    ],
)
def test_gradient_goes_to_chosen_side_and_tie_splits_it(f, x, y, expected):
    assert compute_gradient(f, x, y) == expected


def test_stable_softplus_has_its_derivative_at_the_tie():
    assert compute_gradient(lambda x: autodiff.maximum(x, 0) + (1 + (-abs(x)).exp()).log(), 0) == [0.5]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: autodiff.where((x * x).sqrt() > 0.5, (x * x).sqrt(), 1.0),
        lambda x: autodiff.where(x > 0, x * math.inf, 1.0),
        lambda x: autodiff.maximum(x.sqrt(), 1.0),
        lambda x: autodiff.minimum(x.sqrt(), -1.0),
        lambda x: (x.sqrt() - 1).relu(),
        lambda x: (x - 1).relu().sqrt(),
    ],
)
def test_unchosen_branch_contributes_nothing(f):
    x = Value(0.0)
    x.grad = 7.0
    (f(x) + 3 * x).backward()
    assert x.grad == 10
    assert autodiff.grad(f)(0.0) == autodiff.hessian(f)(0.0) == 0


def test_relu_and_abs_have_derivative_zero_at_zero():
    assert compute_gradient(Value.relu, 0) == compute_gradient(abs, 0) == [0]


def test_where_takes_a_comparison_and_nothing_else():
    assert autodiff.where(np.float64(1) > 0, Value(1), 2).data == 1
    with pytest.raises(TypeError, match="comparison"):
        autodiff.where(Value(1), Value(1), 2)


def test_both_base_and_exponent_of_a_power_have_a_gradient():
    assert (Value(2) ** Value(3)).data == 8
    assert compute_gradient(operator.pow, 2, 3) == pytest.approx([12, 5.545177])


@pytest.mark.parametrize(
    ("x", "n", "value", "derivative"),
    [(0, 0, 1, 0), (0, 1, 0, 1), (0, 2, 0, 0), (-3, 2, 9, -6), (-2, -1, -0.5, -0.25)],
)
def test_constant_exponent_needs_no_derivative(x, n, value, derivative):
    assert (Value(x) ** n).data == value
    assert compute_gradient(lambda x: x**n, x) == [derivative]


def test_zero_to_a_positive_power_is_flat_in_the_exponent():
    assert compute_gradient(lambda n: 0**n, 2) == [0]


@pytest.mark.parametrize(
    ("name", "x", "value", "derivative"),
    [
        ("tanh", 355, 1, 0),
        ("tanh", -1e6, -1, 0),
        ("sigmoid", -800, 0, 0),
        ("sigmoid", 800, 1, 0),
        ("softplus", 800, 800, 1),
        ("softplus", -800, 0, 0),
    ],
)
def test_saturation_does_not_overflow(name, x, value, derivative):
    f = getattr(Value, name)
    assert (f(Value(x)).data, compute_gradient(f, x)) == (value, [derivative])


# The backward pass.


def test_leaf_accumulates_over_passes_until_it_is_zeroed():
    x = Value(3)
    y = x * x * x
    y.backward()
    assert x.grad == 27
    y.backward()
    assert (x.grad, y.grad) == (54, 1)
    x.grad = 0
    y.backward()
    assert x.grad == 27


def test_node_shared_by_two_roots_is_recomputed():
    a = Value(1)
    b = 2 * a
    (3 * b).backward()
    (5 * b).backward()
    assert (a.grad, b.grad) == (16, 5)


def test_leaf_is_its_own_root():
    assert compute_gradient(lambda x: x, 5) == [1]


def test_changing_data_after_the_forward_pass_does_not_alter_the_gradient():
    a, b = Value(2), Value(3)
    c = (a * b) ** 2 + autodiff.dot([a], [b])
    a.data = b.data = 100
    c.backward()
    assert (a.grad, b.grad) == (39, 26)


def test_each_node_is_visited_once_however_many_paths_reach_it():
    y = x = Value(1)
    for _ in range(200):
        y = y + y
    y.backward()
    assert x.grad == 2.0**200


def test_a_deep_chain_of_additions_needs_no_recursion():
    y = x = Value(1)
    for _ in range(200_000):
        y = y + 1.0
    y.backward()
    assert x.grad == 1
    assert repr(y) == "Value(data=200001.0, grad=1.0)"
    del y
    assert sys.getrefcount(x) < 4  # the chain has been freed


BOUNDED_STEPS = [
    lambda a, b: (a + b) / 2,
    lambda a, b: (a * b).tanh(),
    lambda a, b: a / (1 + b**2),
    lambda a, b: (a - b).sin(),
    lambda a, b: autodiff.dot([a, b, 0.5], [b, b, a]).sigmoid(),
    lambda a, b: autodiff.logsumexp([a, b, a]) / 3,
]
programs = st.lists(
    st.tuples(st.sampled_from(BOUNDED_STEPS), st.integers(0, 99), st.integers(0, 99)), max_size=15
)


def run_program(program, xs):
    """The nodes of a graph in which each step reads any two earlier ones, and the last sums them all."""
    nodes = list(map(Value, xs))
    for step, i, j in program:
        nodes.append(step(nodes[i % len(nodes)], nodes[j % len(nodes)]))
    return [*nodes, autodiff.sum(nodes)]


@given(programs, st.lists(st.floats(-2, 2), min_size=1, max_size=3))
def test_backward_matches_central_differences_on_any_graph(program, xs):
    nodes = run_program(program, xs)
    nodes[-1].backward()
    slopes = textbook.central_differences(lambda xs: run_program(program, xs)[-1].data, np.array(xs))
    assert [leaf.grad for leaf in nodes[: len(xs)]] == pytest.approx(slopes, abs=1e-6)


@given(programs)
def test_topological_order_lists_each_node_once_after_its_parents(program):
    nodes = run_program(program, [0.5, -1])
    order = topological_order(nodes[-1])
    index = {node: k for k, node in enumerate(order)}
    assert len(index) == len(order)
    assert set(order) == {nodes[-1]} | {parent for node in order for parent in node.parents}
    assert all(index[parent] < index[node] for node in order for parent in node.parents)


@given(programs)
def test_topological_order_is_independent_of_addresses(program):
    first, second = (topological_order(run_program(program, [0.5, -1])[-1]) for _ in range(2))
    assert [(v.op, v.data) for v in first] == [(v.op, v.data) for v in second]


# Never a silently argument number.


@pytest.mark.parametrize("convert", [float, math.exp, lambda v: np.array([v], dtype=float)])
def test_float_conversion_is_refused(convert):
    with pytest.raises(TypeError, match=r"v\.exp\(\).*v\.data"):
        convert(Value(1))


@pytest.mark.parametrize(
    ("f", "x", "error", "message"),
    [
        (lambda x: x ** (1 / 3), -8, ValueError, "(-8) ** 0.333"),
        (lambda x: (-8) ** x, 0.5, ValueError, "(-8) ** 0.5"),
        (autodiff.log, 0, ValueError, "log(0)"),
        (autodiff.log, -1, ValueError, "log(-1)"),
        (autodiff.sqrt, -4, ValueError, "sqrt(-4)"),
        (autodiff.sin, math.inf, ValueError, "sin(inf)"),
        (lambda x: 1 / x, 0, ZeroDivisionError, "1 / 0"),
        (lambda x: x / np.float64(0), 1, ZeroDivisionError, "1 / 0"),
        (lambda x: x**-1, 0, ValueError, "0 ** (-1)"),  # as math.pow does
        (autodiff.exp, 1000, OverflowError, "exp(1000)"),
        (lambda x: x**400, 10, OverflowError, "10 ** 400"),
    ],
)
def test_domain_error_names_the_operation_and_its_operands(f, x, error, message):
    with pytest.raises(error) as caught:
        f(Value(x))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (lambda x: x.sqrt() + 1, 0, "sqrt(0)"),
        (lambda x: 0 * x.sqrt(), 0, "sqrt(0)"),
        (lambda x: (x * x).sqrt(), 0, "sqrt(0)"),
        (lambda x: autodiff.where(x >= 0, x.sqrt(), 0), 0, "sqrt(0)"),
        (lambda x: x**0.5, 0, "0 ** 0.5"),
        (lambda x: (-3) ** x, 2, "(-3) ** 2"),
        (lambda x: 2 * (x * x) + 1, 1e200, "1e+200 * 1e+200"),
        (lambda x: x * 1e200 * 1e200, 1e-300, "1e-300 * 1e+200"),
        (lambda x: x.relu() + 1, math.nan, "leaf 'x'"),
        (lambda x: autodiff.maximum(0, x), math.nan, "leaf 'x'"),
    ],
)
def test_backward_names_where_an_infinity_or_nan_began_and_restores_grad(f, x, message):
    leaf = Value(x, "x")
    leaf.grad = 7.0
    root = f(leaf)
    with pytest.raises(ArithmeticError) as caught:
        root.backward()
    assert message in str(caught.value)
    assert leaf.grad == 7


def test_large_finite_gradients_are_no_error():
    assert compute_gradient(lambda a, b: 1e308 * (a + b), 0, 0) == [1e308, 1e308]


# Copies.

copiers = pytest.mark.parametrize(
    "copier", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)


@copiers
def test_copied_leaf_is_a_separate_leaf_with_the_same_contents(copier):
    v = Value(2, "w")
    v.grad = 3.0
    twin = copier(v)
    assert (twin.data, twin.grad, twin.label) == (2, 3, "w")
    (5 * twin + v).backward()
    assert (v.grad, twin.grad) == (4, 8)
    assert not copier(Value(2)).has_grad


@copiers
def test_interior_node_refuses_to_be_copied(copier):
    with pytest.raises(TypeError, match="only leaves"):
        copier(Value(2) * 3)


# The engine alone.


def test_node_has_the_attributes_that_micrograds_drawing_code_reads():
    a, b = Value(1), Value(1)
    assert ((a * b)._op, (a * b)._prev, a._op, a._prev) == ("*", {a, b}, "", set())


def test_program_in_micrograds_style_runs():
    w, b = Value(0), Value(0)
    for _ in range(200):
        loss = sum(((w * x + b) + -y) ** 2 for x, y in [(0, 1), (1, 3)]) * 2**-1
        loss += (-w).relu()
        w.grad = b.grad = 0
        loss.backward()
        for weight in (w, b):
            weight.data -= 0.5 * weight.grad
    assert (w.data, b.data) == pytest.approx((2, 1))


def test_engine_loads_nothing_outside_the_standard_library():
    script = """
import sys
before = set(sys.modules)
import autodiff
x = autodiff.Value(0.5)
root = autodiff.sum(
    op(*[x + (name == "arccosh")] * max(2 * (name == "dot"), len(op.slopes)))
    for name, op in autodiff.OPS.items()
)
root.backward(), repr(root), autodiff.topological_order(root)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    root_directory = Path(autodiff.__file__).parent.parent
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=root_directory, text=True)
    assert loaded.split() == ["autodiff"]
