"""Every entry of `autodiff.OPS`. A new operation is tested by being added to the table."""

import math
import operator
import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autodiff
from autodiff import OPS, Operand, Value, extra_ops
from autodiff.ops import ListOp

every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)
INFIX = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}
FUNCTIONS = {
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "sin": math.sin,
    "cos": math.cos,
    "tanh": math.tanh,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "softplus": lambda x: math.log(1 + math.exp(x)),
    "relu": lambda x: max(x, 0),
}


def get_arity(op):
    return 4 if isinstance(op, ListOp) else len(op.slopes)


def compute_central_difference(f, args, k, eps=1e-6):
    above, below = list(args), list(args)
    above[k] += eps
    below[k] -= eps
    return (f(*above) - f(*below)) / (2 * eps)


def sample_points(op):
    """Random arguments of both signs, with all their partials inside the operation's domain."""
    rng, actual = np.random.default_rng(0), []
    for args in (
        rng.uniform(0.1, 3, (60, get_arity(op))) * rng.choice([-1, 1], (60, get_arity(op)))
    ).tolist():
        try:
            actual.append((args, [compute_central_difference(op, args, k) for k in range(len(args))]))
        except ValueError:
            continue
    assert len(actual) >= 10, f"too few points lie in the domain of {op.name}"
    return actual


def assert_partials_match_differences(op):
    for args, partials in sample_points(op):
        leaves = list(map(Value, args))
        op(*leaves).backward()
        assert [leaf.grad for leaf in leaves] == pytest.approx(partials, rel=1e-5, abs=1e-8), args


@every_op
def test_derivatives_match_central_differences(op):
    assert_partials_match_differences(op)


def test_central_differences_catch_a_wrong_derivative():
    with pytest.raises(AssertionError):
        assert_partials_match_differences(autodiff.define_op("sin", math.sin, lambda x, out: -math.cos(x)))


@every_op
def test_any_mix_of_values_and_numbers_has_derivatives_for_its_values_only(op):
    args, partials = sample_points(op)[0]
    for is_value in product([True, False], repeat=len(args)):
        operands = tuple(Value(x) if is_node else x for x, is_node in zip(args, is_value))
        node, parent_indices = op(*operands), np.flatnonzero(is_value)
        if not any(is_value):
            assert type(node) is float
            continue
        assert (node.op, node.operands) == (op.name, operands)
        assert node.parents == tuple(operands[k] for k in parent_indices)
        assert node.data == pytest.approx(op(*args))
        assert node.local_grads == pytest.approx([partials[k] for k in parent_indices], rel=1e-6, abs=1e-8)


@every_op
def test_derivatives_run_on_values_and_so_give_second_derivatives(op):
    for (args, _), k in product(sample_points(op)[:5], range(get_arity(op))):

        def compute_partial(*args, k=k):
            return op.compute_partial(k, args, op(*args))

        leaves = list(map(Value, args))
        (compute_partial(*leaves) + Value(0)).backward()  # a constant partial is a plain float
        second = [compute_central_difference(compute_partial, args, i) for i in range(len(args))]
        assert [leaf.grad for leaf in leaves] == pytest.approx(second, rel=1e-5, abs=1e-7)


@every_op
def test_operation_pickles_as_itself(op):
    assert pickle.loads(pickle.dumps(op)) is op


@pytest.mark.parametrize("name", FUNCTIONS)
@given(x=st.floats(0.01, 20), sign=st.sampled_from([-1, 1]))
def test_method_and_function_give_the_textbook_value(name, x, sign):
    x *= 1 if name in ("log", "sqrt") else sign
    function = getattr(autodiff, name)
    actual = [function(x), function(Value(x)).data, getattr(Value(x), name)().data]
    assert actual == pytest.approx([FUNCTIONS[name](x)] * 3, abs=1e-14)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("x", [2, np.float32(2), np.int64(2)])
def test_function_of_a_plain_number_is_a_python_float(name, x):
    assert type(getattr(autodiff, name)(x)) is float


@pytest.mark.parametrize(
    "op", [op for op in vars(extra_ops).values() if isinstance(op, autodiff.Op)], ids=repr
)
def test_numpy_function_of_the_same_name_gives_the_same_value_and_accepts_values(op):
    for args, _ in sample_points(op)[:5]:
        ufunc, leaves = getattr(np, op.name), [np.array([Value(x)]) for x in args]
        assert ufunc(*leaves)[0].data == getattr(autodiff, op.name)(*args) == pytest.approx(ufunc(*args))


def test_numpy_variance_and_standard_deviation_differentiate():
    x = np.array([1.0, 2.0, 6.0])
    assert autodiff.grad(np.var)(x) == pytest.approx(2 * (x - 3) / 3)
    assert autodiff.grad(np.std)(x) == pytest.approx((x - 3) / (3 * x.std()))


def test_other_operations_give_the_textbook_value():
    a, b = Value(3), Value(-2)
    assert [f(a, b).data for f in INFIX.values()] == pytest.approx([1, 5, -6, -1.5, 1 / 9])
    assert [(-a).data, (+b).data, abs(b).data] == [-3, -2, 2]
    assert [autodiff.maximum(a, b).data, autodiff.minimum(a, b).data] == [3, -2]
    assert [autodiff.where(a > b, a, b).data, autodiff.where(a < b, a, b).data] == [3, -2]
    assert [autodiff.sum([a, b, 4]).data, autodiff.dot([a, 5], [b, a]).data] == [5, 9]
    assert autodiff.logsumexp([a, b, 1]).data == pytest.approx(math.log(math.exp(3) + math.exp(-2) + math.e))


@pytest.mark.parametrize("x", [1e3, -1e3, 1e12, 1e17])
def test_logsumexp_shares_the_gradient_equally_between_equal_items_of_any_size(x):
    a, b = Value(x), Value(x)
    autodiff.logsumexp([a, b]).backward()
    assert (a.grad, b.grad) == pytest.approx((0.5, 0.5))


# The fast paths.

EDGE_CASES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 2.0, 1e-320, 1e200, -1e200, math.inf, math.nan]


def capture_outcome(build, *args):
    """All that can be seen of a new node, or the error that came instead. Reprs make NaN equal NaN."""
    try:
        node = build(*args)
    except (ValueError, ArithmeticError) as error:
        return type(error), str(error)
    links = [list(map(id, node.operands)), list(map(id, node.parents))]
    return node.operation, links, repr((node.data, node.local_grads, node.grad, node.has_grad, node.label))


@pytest.mark.parametrize("name", INFIX)
def test_operators_fast_path_matches_apply(name):
    for x, y in product(EDGE_CASES, [*EDGE_CASES, 0, 3, -2, True, 10**400]):
        v = Value(x)
        for pair in [(v, y), (y, v), (v, v)] + ([(v, Value(y))] if type(y) is float else []):
            assert capture_outcome(INFIX[name], *pair) == capture_outcome(v.apply, OPS[name], pair), pair


@pytest.mark.parametrize("name", [*FUNCTIONS, "neg", "identity"])
def test_method_fast_path_matches_apply(name):
    for v in map(Value, EDGE_CASES):
        method = getattr(v, {"neg": "__neg__", "identity": "__pos__"}.get(name, name))
        assert capture_outcome(method) == capture_outcome(v.apply, OPS[name], (v,)), v


@pytest.mark.parametrize("n", [1, 2, 3])
def test_dot_fast_path_matches_apply(n):
    dot, numbers = OPS["dot"], [2.0, -3.0, 5.0, 7.0, -11.0, 13.0][: 2 * n]
    out = dot.evaluate(numbers)
    for types in product([Value, float, int], repeat=2 * n):
        if parent_indices := [k for k, operand_type in enumerate(types) if operand_type is Value]:
            operands = tuple(operand_type(x) for operand_type, x in zip(types, numbers))
            node = autodiff.dot(operands[:n], operands[n:])
            assert (node.operation, node.data, node.operands) == (dot, out, operands)
            assert node.parents == tuple(operands[k] for k in parent_indices)
            assert repr(node.local_grads) == repr(
                tuple(dot.compute_partial(k, numbers, out) for k in parent_indices)
            )


# Other number types.


class Foreign(Operand):
    """Like a tracer, it computes nothing: it records what it is asked, and its comparisons have no truth."""

    is_condition = True

    def __init__(self, op=None, operands=()):
        self.op, self.operands = op, operands

    def apply(self, op, operands):
        return Foreign(op, operands)

    def __bool__(self):
        raise TypeError("branched on a foreign operand")

    def make_condition(self, other):
        return Foreign()

    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = make_condition


def assert_dispatched(actual, op, operands):
    assert isinstance(actual, Foreign)
    assert actual.op is op
    assert list(map(id, actual.operands)) == list(map(id, operands))


@every_op
@pytest.mark.parametrize("other", [Value(2.0), 2.0], ids=["among Values", "among floats"])
def test_foreign_operand_at_any_index_receives_the_operation(op, other):
    for k in range(get_arity(op)):
        operands = [Foreign() if i == k else other for i in range(get_arity(op))]
        assert_dispatched(op(*operands), op, operands)


@pytest.mark.parametrize("name", INFIX)
def test_operators_dispatch_to_a_foreign_operand_on_either_side(name):
    for other in (Value(2.0), 2.0, 2):
        for pair in [(other, Foreign()), (Foreign(), other)]:
            assert_dispatched(INFIX[name](*pair), OPS[name], pair)


@every_op
def test_derivatives_branch_only_through_where(op):
    for k in range(get_arity(op)):
        partial = op.compute_partial(k, [Foreign() for _ in range(get_arity(op))], Foreign())
        assert isinstance(partial, (Foreign, float))


# A user's own operations.


def test_operation_written_with_math_serves_backward():
    hypot = autodiff.define_op("hypot", math.hypot, lambda a, b, out: a / out, lambda a, b, out: b / out)
    a, b = Value(3), Value(4)
    node = hypot(a, b)
    (2 * node).backward()
    assert (node.op, node.data, a.grad, b.grad) == ("hypot", 5, 1.2, 1.6)
    assert hypot(3, 4) == 5.0
    assert hypot(3, b).local_grads == (0.8,)


def test_users_operation_keeps_floats_whatever_its_functions_return():
    node = autodiff.define_op("step", lambda x: x > 0, lambda x, out: np.int8(0))(Value(2))
    assert repr((node.data, node.local_grads)) == "(1.0, (0.0,))"


def test_users_operation_never_makes_a_complex_number():
    root = autodiff.define_op("root", lambda x: x**0.5, lambda x, out: 0.5 / out)
    with pytest.raises(ValueError, match=r"root\(-4\)"):
        root(Value(-4))


def test_users_infinite_derivative_is_refused_by_backward_only():
    node = autodiff.define_op("root", math.sqrt, lambda x, out: 0.5 / out)(Value(0))
    with pytest.raises(ArithmeticError, match=r"root\(0\)"):
        node.backward()


def test_users_operation_needs_a_derivative_for_each_argument():
    with pytest.raises(TypeError, match="one derivative function for each argument"):
        autodiff.define_op("erf", math.erf)
    with pytest.raises(TypeError, match=r"hypot has 1 derivative.*one for each argument"):
        autodiff.define_op("hypot", math.hypot, lambda a, b, out: a / out)(Value(3), Value(4))


def test_derivative_that_forgets_its_out_argument_is_refused():
    with pytest.raises(TypeError, match=r"\bout\b"):
        autodiff.define_op("cube", lambda x: x**3, lambda x: 3 * x**2)(Value(2))
