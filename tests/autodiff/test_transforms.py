import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import autodiff
import nn
from autodiff import Value, grad, hessian, jacobian, value_and_grad


def rosenbrock(x):
    return autodiff.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_derivatives_of_a_cube_to_every_order():
    f, actual = (lambda x: x**3), []
    for _ in range(5):
        f = grad(f)
        actual.append((f(3), f(0)))
    assert actual == [(27, 0), (18, 0), (6, 6), (0, 0), (0, 0)]
    assert all(type(x) is float for pair in actual for x in pair)


@given(st.lists(st.floats(-2, 2), min_size=2, max_size=6))
def test_rosenbrock_matches_scipys_formulas(x):
    value, gradient = value_and_grad(rosenbrock)(x)
    assert value == pytest.approx(optimize.rosen(x))
    assert gradient == pytest.approx(optimize.rosen_der(x), abs=1e-9)
    assert hessian(rosenbrock)(x) == pytest.approx(optimize.rosen_hess(np.array(x)), abs=1e-9)


@pytest.mark.parametrize("op", autodiff.OPS.values(), ids=autodiff.OPS)
def test_every_operation_has_second_derivatives_that_match_differences(op):
    n = 4 if op.name in ("sum", "dot", "logsumexp") else len(op.slopes)
    x, f = np.array([1.7 if op.name == "arccosh" else 0.7, 1.3, 0.4, 1.9][:n]), lambda x: op(*x) ** 2
    expected = [(grad(f)(x + h) - grad(f)(x - h)) / 2e-5 for h in 1e-5 * np.eye(n)]
    assert hessian(f)(x) == pytest.approx(np.array(expected), rel=1e-6, abs=1e-8)


def test_inner_derivative_does_not_confuse_its_variable_with_the_outer_one():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(3.0) == 6
    assert grad(lambda x: grad(lambda y: x)(x))(3.0) == 0
    assert grad(lambda x: grad(lambda y: x**2 * y**3)(2.0))(5.0) == 120


def test_jacobian_has_the_outputs_shape_and_then_the_inputs():
    def convert_polar(p):
        return [p[0] * p[1].cos(), p[0] * p[1].sin(), 7]

    c, s = math.cos(0.5), math.sin(0.5)
    assert jacobian(convert_polar)([2, 0.5]) == pytest.approx(np.array([[c, -2 * s], [s, 2 * c], [0, 0]]))
    assert jacobian(lambda t: (t, t * t))(3).tolist() == [1, 6]
    assert jacobian(jacobian(convert_polar))([2, 0.5]).shape == (3, 2, 2)
    assert hessian(lambda x: x**3)(3) == 18


def test_further_arguments_pass_through():
    assert grad(lambda v, a, *, x, f: a * x * f * v)(1.0, 2, x=3, f=5) == 30


def test_given_values_the_result_is_a_node_of_the_callers_graph():
    x, w = Value(3.0), Value(2.0)
    grad(lambda x: x**3)(x).backward()
    grad(lambda x, w: w * x * x)(5.0, w).backward()
    assert (x.grad, w.grad) == (18, 10)


@pytest.mark.parametrize("wrap", [lambda w: lambda: w, lambda w: {"w": w}.popitem, lambda w: lambda: +w])
def test_derivative_that_depends_on_an_outer_value_is_a_value(wrap):
    w = Value(3)
    get_weight = wrap(w)
    derivative = grad(lambda x: np.ravel(get_weight())[-1] * x * x)(2.0)
    ((derivative - 1) ** 2 + w).backward()
    assert w.grad == 2 * (4 * 3 - 1) * 4 + 1


def test_derivative_of_a_network_by_its_input_can_be_trained():
    net = nn.MLP.from_theta([[[0.5, 3.0]]], output="linear")
    (grad(lambda x: net([x])[0])(1.0) ** 2).backward()
    assert [w.grad for w in net.parameters()] == [0, 6]


def test_value_made_inside_the_function_leaves_the_result_a_float():
    assert type(grad(lambda x: Value(3) * x)(1.0)) is float


def test_gradient_has_the_structure_of_the_argument():
    W, x = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([5.0, 6.0])
    assert grad(lambda W: (W @ x).sum())(W).tolist() == [[5, 6], [5, 6]]
    assert grad(lambda W: W[1][0] * W[0][1])(W.tolist()) == [[0, 3], [2, 0]]
    value, gradient = value_and_grad(lambda t: (t["W"] @ x)[0] * t["b"][0])({"W": W, "b": (2,)})
    assert (value, gradient["W"].tolist(), gradient["b"]) == (34, [[10, 12], [0, 0]], (17,))
    assert hessian(lambda W: W[0, 0] * W[1, 1])(W.tolist())[0, 0].tolist() == [[0, 0], [0, 1]]
    with pytest.raises(TypeError, match="rectangular"):
        jacobian(sum)({"W": W})


def test_one_element_array_is_a_scalar_result():
    assert grad(lambda x: x[None] @ x[:, None])([1.0, 2.0]).tolist() == [2, 4]


@pytest.mark.parametrize("transform", [grad, jacobian, hessian, value_and_grad])
def test_derivative_of_a_module_level_function_pickles(transform):
    derivative = transform(rosenbrock)
    assert repr(pickle.loads(pickle.dumps(derivative))([1.0, 2.0])) == repr(derivative([1.0, 2.0]))


def test_no_grad_of_the_callers_is_touched_even_by_a_failure():
    w = Value(2.0)
    u = w * w
    assert grad(lambda x: u * x)(1.0).data == 4
    with pytest.raises(ArithmeticError):
        grad(lambda x: u * x.sqrt())(0.0)
    assert not w.has_grad and not u.has_grad


def test_constant_needs_no_derivative():
    zero, two = Value(0.0), Value(2.0)
    assert hessian(lambda x: x**two + x * zero.sqrt())(-3.0) == 2
    assert grad(lambda x: 5)([1, 2]).tolist() == [0, 0]


def test_float32_constant_does_not_lower_the_precision():
    assert hessian(lambda x: x * x / np.float32(3))(1.0) == pytest.approx(2 / 3, rel=1e-15)


@pytest.mark.parametrize("transform", [grad, value_and_grad, jacobian, hessian])
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (autodiff.sqrt, 0.0),
        (lambda x: 0 * x.sqrt(), 0.0),
        (lambda x: x * x, 1e200),
        (lambda x: (-2) ** x, 2.0),
    ],
)
def test_where_there_is_no_gradient_the_error_is_backwards(transform, f, x):
    with pytest.raises(ArithmeticError) as expected:
        f(Value(x)).backward()
    with pytest.raises(ArithmeticError) as actual:
        transform(f)(x)
    assert str(actual.value) == str(expected.value)


def test_infinite_second_derivative_raises():
    assert grad(lambda x: x**1.5)(0.0) == 0
    with pytest.raises(ArithmeticError, match="infinite or undefined"):
        hessian(lambda x: x**1.5)(0.0)


def test_own_operation_nests_unless_it_is_written_with_math():
    cube = autodiff.define_op("cube", lambda x: x**3, lambda x, out: 3 * x**2)
    sine = autodiff.define_op("sine", math.sin, lambda x, out: math.cos(x))
    assert hessian(cube)(3.0) == 18 and grad(sine)(0.0) == 1
    with pytest.raises(autodiff.TraceError, match="sine"):
        hessian(sine)(1.0)


@pytest.mark.parametrize("f", [lambda t: grad(autodiff.sin)(t[0]), lambda t: grad(lambda y: y * t[0])(1.0)])
def test_jit_cannot_trace_a_derivative_and_says_so(f):
    with pytest.raises(autodiff.TraceError, match="inside jit"):
        autodiff.jit(f)([1.0])


def test_threads_do_not_see_each_others_nesting():
    both_inside, w = Barrier(2, timeout=10), 2.0

    def f(x):
        both_inside.wait()
        return w * x**3

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.submit(grad(f), 3.0), pool.submit(hessian(f), 3.0)
    assert [(type(x), x) for x in (first.result(), second.result())] == [(float, 54), (float, 36)]


def test_inner_derivative_in_another_thread_still_nests():
    with ThreadPoolExecutor(1) as pool:
        assert grad(lambda x: pool.submit(grad(lambda y: x * x * y), 1.0).result())(3.0) == 6


def test_long_chain_needs_no_recursion():
    def f(x):
        return sum([x] * 20_000, x) * x

    assert hessian(f)(1.0) == 40_002


def test_scipy_finds_the_minimum_with_them():
    actual = optimize.minimize(
        rosenbrock, [-1.2, 1, 0.5], method="trust-exact", jac=grad(rosenbrock), hess=hessian(rosenbrock)
    )
    assert actual.x == pytest.approx([1, 1, 1], abs=1e-4)
    assert optimize.minimize(value_and_grad(rosenbrock), [0, 0], jac=True).x == pytest.approx(
        [1, 1], abs=1e-4
    )


@pytest.mark.parametrize(
    ("x", "f", "error", "message"),
    [
        (np.ma.array([1.0, 2.0], mask=[0, 1]), sum, ValueError, "masked"),
        ({"w": "3"}, sum, TypeError, "str"),
        ("3", sum, TypeError, "str"),
        ([1, None], sum, TypeError, "NoneType"),
        ([1, 2], lambda x: x, TypeError, "jacobian"),
        (1, lambda x: None, TypeError, "NoneType"),
        (1, 2.0, TypeError, "takes a function"),
    ],
)
def test_bad_input_is_named(x, f, error, message):
    with pytest.raises(error, match=message):
        grad(f)(x)
