"""The compiled engine gives the eager engine's values, gradients and errors."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from compiled_reference import assert_jit_matches, assert_kernel_matches
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der

import autodiff
from autodiff import OPS, Value, dot, jit, where
from autodiff.compiler.ir import FALLIBLE_OPERATIONS
from autodiff.compiler.program import Program
from autodiff.compiler.tracing import trace_function


def make_random_function(seed, names, width):
    """A random graph. Each operation is applied `width` times, so that groups form."""

    def f(theta, row=()):
        rng = np.random.default_rng(seed)
        pool = [*theta, *row]

        def choose_operands():
            if rng.random() < 0.2:
                return [rng.choice([0.0, 1.0, -1.0, 2.0, 3.0, 0.5]).item()] * width
            start, step = rng.integers(len(pool)), rng.choice([0, 1, 1, 1, -1, 2])
            return [pool[(start + k * step) % len(pool)] for k in range(width)]

        for name in names:
            if name == "where":
                results = [
                    where(c > 0.123, x, y)
                    for c, x, y in zip(choose_operands(), choose_operands(), choose_operands())
                ]
            elif name == "dot":
                shared = choose_operands() + choose_operands()
                results = [dot(choose_operands() + choose_operands(), shared) for _ in range(3)]
            elif name in ("sum", "logsumexp"):
                results = [getattr(autodiff, name)(choose_operands() + choose_operands())]
            else:
                results = [OPS[name](*args) for args in zip(*[choose_operands() for _ in OPS[name].slopes])]
            pool += results
        return autodiff.sum(pool[-width - 2 :])

    return f


TOTAL_OPERATIONS = sorted(set(OPS) - FALLIBLE_OPERATIONS | {"sin", "cos"})


@settings(max_examples=150)
@given(
    st.integers(0, 2**32),
    st.lists(st.sampled_from(TOTAL_OPERATIONS), max_size=8)
    | st.lists(st.sampled_from(sorted(OPS)), max_size=5),
    st.sampled_from([1, 2, 9, 20]),
    st.sampled_from([None, 1, 2, 5, 21]),
)
def test_random_graph_matches_eager(seed, names, width, row_count):
    rng = np.random.default_rng(seed)
    low = rng.choice([-1.5, 0.1])
    theta, rows = rng.uniform(low, 1.5, 45), row_count and rng.uniform(low, 1.5, (row_count, 11))
    assert_jit_matches(make_random_function(seed, names, width), theta, rows, tolerance=1e-7)


BOUNDARY_NUMBERS = [0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 800.0, -800.0, 1e200, 1e-200, math.inf, math.nan]


@pytest.mark.parametrize("name", sorted(set(OPS) - {"where", "sum", "dot", "logsumexp"}))
def test_operation_matches_eager_at_domain_boundaries(name):
    op = OPS[name]
    for x in BOUNDARY_NUMBERS:
        if len(op.slopes) == 1:
            assert_jit_matches(lambda t: op(t[0]), [x])
            assert_jit_matches(lambda t, row: t[0] * op(row[0]), [2.0], [[1.0]] * 9 + [[x]])
        for y in BOUNDARY_NUMBERS * (len(op.slopes) == 2):
            assert_jit_matches(lambda t: op(t[0], t[1]), [x, y])
            assert_jit_matches(lambda t, y=y: op(t[0], y), [x])


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3, 40, 200]), st.booleans(), st.booleans())
def test_layer_matches_eager_for_any_shape_and_layout(n_in, n_out, row_count, is_column_major, is_reversed):
    def f(theta, row):
        theta = theta[::-1] if is_reversed else theta
        W, V = (
            part.reshape(n, -1, order="CF"[is_column_major])
            for part, n in zip(np.split(theta, 2), (n_out, n_in))
        )
        hidden = [dot(w, row).tanh() for w in W]
        return autodiff.sum((k + 1) * dot(hidden, v).sin() for k, v in enumerate(V))

    rng = np.random.default_rng(n_in)
    assert_kernel_matches(f, rng.normal(size=2 * n_in * n_out), rng.normal(size=(row_count, n_in)))


@pytest.mark.parametrize("step", [1, -1])
def test_reused_partial_sums_match_eager_and_take_linear_space(step):
    def f(theta):
        totals, products = [0], [x * x * k for k, x in enumerate(theta)]
        for product in products:
            totals.append(totals[-1] + product)
        branch = totals[3] + products[0] + products[1]
        return totals[-1] * branch + sum(autodiff.sin(total) for total in totals[::step]) * products[2]

    assert_kernel_matches(f, np.linspace(-1, 1, 9))
    assert sum(map(len, trace_function(f, 500, []).nodes.values())) < 30 * 500


def test_rosenbrock_matches_scipy():
    x = np.linspace(-1.2, 1.3, 100)
    value, gradient = jit(lambda x: sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))(x)
    assert type(value) is float and value == pytest.approx(rosen(x), rel=1e-13)
    np.testing.assert_allclose(gradient, rosen_der(x), rtol=1e-12, atol=1e-11)


EXACT_FUNCTIONS = {
    "exp": lambda x: x.exp(),
    "log": lambda x: x.ln(),
    "log1p": lambda x: x if abs(x) < 1e-20 else (1 + x).ln(),
    "tanh": lambda x: x if abs(x) < 1e-20 else 1 - 2 / ((2 * x).exp() + 1),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "softplus": lambda x: x.exp() if x < -60 else (1 + x.exp()).ln(),
}


@pytest.mark.parametrize("name", EXACT_FUNCTIONS)
def test_kernel_function_is_within_three_ulp(name):
    rng = np.random.default_rng(0)
    if name == "log":
        x = np.concatenate([2.0 ** rng.uniform(-1074, 1023.9, 1500), rng.uniform(0.5, 2, 1500)])
    else:
        small = rng.choice([-1, 1], 1000) * 10 ** rng.uniform(-30, 0, 1000)
        x = np.concatenate([rng.uniform(-760, 709.7, 1000), rng.uniform(-4, 4, 1000), small])
        x = x[x > -1] if name == "log1p" else x
    # Program has no fallback to the eager engine.
    program = Program(
        trace_function(lambda _, row: [OPS[name](row[0])], 0, [1], True), gradient=False, table=True
    )
    tiles = program.pack_tiles([x[:, None]], mean=True)
    out = np.empty((len(tiles), 1, tiles.shape[2]))
    assert program.run_tiles(np.empty(0), tiles, out) is not None
    with localcontext(prec=70):
        exact = [EXACT_FUNCTIONS[name](Decimal(x_k)) for x_k in x]
        ulps = [abs(Decimal(y) - e) / Decimal(math.ulp(float(e))) for y, e in zip(out.ravel(), exact)]
    assert max(ulps) < 3


def test_domain_error_in_unchosen_branch_raises():
    with pytest.raises(ValueError, match=r"log\(-1\)"):
        jit(lambda t: where(t[0] > 0, t[0].log(), 0.0))([-1.0])


def test_an_error_in_one_row_of_many_names_its_operands():
    rows = np.ones((50_000, 1))
    rows[40_000] = -7
    with pytest.raises(ValueError, match=r"log\(-7\)"):
        jit(lambda t, row: t[0] * row[0].log())([1.0], rows)


def test_a_sum_over_rows_that_overflows_is_an_error():
    with pytest.raises(ArithmeticError):
        jit(lambda t, row: t[0] + row[0])([1.0], np.full((20, 1), 1e308))


def test_a_function_is_traced_once_for_each_size():
    sizes = []
    compiled = jit(lambda t: sizes.append(len(t)) or dot(t, t))
    assert [compiled(x)[0] for x in ([1, 2], [3, 4], [1, 2, 3], [0, 1])] == [5, 25, 14, 1]
    assert sizes == [2, 2, 3, 3]  # a trace and an eager run


def test_each_call_returns_a_new_array():
    compiled = jit(lambda t: t[0] ** 2)
    first, second = compiled([1.0])[1], compiled([2.0])[1]
    assert (first[0], second[0]) == (2, 4)


EXTERNAL_VALUE = Value(2.0)


@pytest.mark.parametrize(
    ("f", "advice"),
    [
        (lambda t: t[0] if t[0] > 0 else -t[0], "where"),
        (lambda t: max(t[0], t[1]), "maximum"),
        (lambda t: t[0] * t[1].data, "where"),
        (lambda t: math.exp(t[0]), "autodiff's functions"),
        (lambda t: EXTERNAL_VALUE * t[0], "made outside"),
        (lambda t: t[0] * (EXTERNAL_VALUE + 1), "made outside"),
        (lambda t: autodiff.define_op("e", math.exp, lambda x, out: out)(t[0]), "'e' works on plain floats"),
        (
            lambda t: autodiff.define_op("s", autodiff.sin, lambda x, out: math.cos(x))(t[0]),
            "'s' works on plain",
        ),
        (lambda t: [t[0], t[1]], "one Value"),
    ],
)
def test_untraceable_function_raises_with_advice(f, advice):
    with pytest.raises(TypeError, match=advice):
        jit(f)([1.0, 2.0])


def test_a_value_made_inside_the_function_is_a_constant():
    value, gradient = jit(lambda t: sum(t, Value(1.0) * 2))([3.0, 4.0])
    assert (value, list(gradient)) == (9, [1, 1])


def test_a_users_operation_compiles_with_its_own_derivative():
    step = autodiff.define_op("step", lambda x: where(x > 0, 1.0, 0.0), lambda x, out: 7 * x)
    value, gradient = jit(lambda t: 2 * step(t[0]))([3.0])
    assert (value, gradient[0]) == (2, 42)


def test_numpy_numbers_compare_and_multiply_on_either_side():
    def f(t):
        return where(np.float64(0.5) < t[0], np.float32(2) * t[0], 0.0) + sum(np.arange(3) * t[0])

    assert jit(f)([1.0]) == (5, [5])


def compute_row_loss(theta, row):
    return (dot(theta, row[:-1]).tanh() - row[-1]) ** 2


def test_any_dtype_order_or_stride_gives_the_same_bits():
    rows, theta, compiled = (
        np.random.default_rng(0).integers(0, 4, (300, 4)),
        np.array([0.5, -0.25, 1.0]),
        jit(compute_row_loss),
    )
    value, gradient = compiled(theta, rows.astype(float))
    read_only = theta.copy()
    read_only.flags.writeable = False
    row_variants = [rows.astype(dtype) for dtype in ("u1", "f2", "f4", ">f8", object)]
    for row_variant in [
        *row_variants,
        rows.tolist(),
        np.asfortranarray(rows),
        np.repeat(rows, 2, axis=1)[:, ::2],
    ]:
        for theta_variant in (
            theta.astype("f4"),
            theta.astype(">f8"),
            list(theta),
            np.repeat(theta, 2)[::2],
            read_only,
        ):
            assert (
                compiled(theta_variant, row_variant)[0] == value
                and (compiled(theta_variant, row_variant)[1] == gradient).all()
            )


def test_no_rows_sum_to_zero():
    value, gradient = jit(compute_row_loss)([1.0, 2.0], np.empty((0, 3)))
    assert (value, list(gradient)) == (0, [0, 0])


@pytest.mark.parametrize(
    ("theta", "rows", "message"),
    [([1.0], [1.0, 2.0], "2-D"), (["1"], None, "real numbers")],
)
def test_bad_arguments_name_the_cause(theta, rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jit(compute_row_loss)(theta, rows)
