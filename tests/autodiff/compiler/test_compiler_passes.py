"""The kernel equals the eager engine on the graphs that the passes rewrite, and the rewriting takes place."""

import math
import subprocess
import sys
from functools import reduce

import numpy as np
import pytest
from compiled_reference import assert_jit_matches, assert_kernel_matches, run_kernel
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff
from autodiff import TraceError, Value, dot, logsumexp, maximum, minimum, relu, softmax, sqrt, take, where
from autodiff.compiler.planning import plan_graph
from autodiff.compiler.program import Program
from autodiff.compiler.tracing import trace_function

SEEDS = st.integers(0, 2**32)
ROW_COUNTS = st.sampled_from([1, 2, 3, 9, 17])


def dot_by_sum(xs, ys):
    return sum(x * y for x, y in zip(xs, ys))


def dot_by_loop(xs, ys):
    total = Value(0.0)
    for x, y in zip(xs, ys):
        total = y * x + total
    return total


def dot_by_matmul(xs, ys):
    return np.array(list(xs), dtype=object) @ np.array(list(ys), dtype=object)


DOT_IDIOMS = [dot, dot_by_sum, dot_by_loop, dot_by_matmul]


def softmax_by_hand(scores):
    largest = reduce(maximum, scores)
    exponentials = [autodiff.exp(score - largest) for score in scores]
    return [x / sum(exponentials) for x in exponentials]


def make_transformer(width, token_count, inner=dot_by_sum, normalize=softmax, order="C", block_count=1):
    """A loss on rows of tokens, and its number of parameters."""

    def compute_loss(theta, tokens):
        table = theta[: token_count * width].reshape(token_count, width)
        xs = [take(table, token) for token in tokens[:-1]]
        for block in np.split(theta[token_count * width :], block_count):
            matrices = [part.reshape(width, width, order=order) for part in np.split(block, 4)]
            queries, keys, values = ([[inner(w, x) for w in W] for x in xs] for W in matrices[:3])
            for t, query in enumerate(queries):
                weights = normalize([inner(query, key) / width**0.5 for key in keys[: t + 1]])
                mixed = [inner(weights, column) for column in zip(*values[: t + 1])]
                xs[t] = [x + autodiff.tanh(inner(w, mixed)) for x, w in zip(xs[t], matrices[3])]
        all_logits = [[inner(w, x) for w in table] for x in xs]  # tied to the embedding
        return sum(logsumexp(logits) - take(logits, y) for logits, y in zip(all_logits, tokens[1:]))

    return compute_loss, token_count * width + 4 * block_count * width * width


def make_rnn(width, inner=dot_by_sum, order="C"):
    def compute_loss(theta, inputs):
        W = theta[: width * width].reshape(width, width, order=order)
        U, bias, V = np.split(theta[width * width :], 3)
        state, loss = [0.0] * width, 0.0
        for x in inputs:
            state = [autodiff.tanh(b + inner(w, state) + u * x) for w, u, b in zip(W, U, bias)]
            loss += (inner(V, state) - x) ** 2
        return loss

    return compute_loss, width * (width + 3)


@given(
    SEEDS, st.integers(1, 10), st.integers(1, 11), ROW_COUNTS, st.sampled_from(DOT_IDIOMS),
    st.sampled_from([softmax, softmax_by_hand]), st.sampled_from("CF"),
)  # fmt: skip
def test_transformer_matches_eager(seed, width, length, row_count, inner, normalize, order):
    rng = np.random.default_rng(seed)
    f, size = make_transformer(width, 5, inner, normalize, order)
    assert_kernel_matches(f, rng.normal(0, 0.5, size), rng.integers(5, size=(row_count, length + 1)))


@given(SEEDS, st.integers(1, 19), st.integers(1, 12), ROW_COUNTS, st.sampled_from(DOT_IDIOMS), st.booleans())
def test_rnn_matches_eager(seed, width, length, row_count, inner, is_column_major):
    rng = np.random.default_rng(seed)
    f, size = make_rnn(width, inner, "CF"[is_column_major])
    assert_kernel_matches(f, rng.normal(0, 0.3, size), rng.normal(size=(row_count, length)))


@given(SEEDS, st.integers(1, 12), st.integers(1, 20), ROW_COUNTS, st.booleans(), st.booleans())
def test_convolution_matches_eager(seed, kernel_size, length, row_count, is_padded, is_signal_trained):
    def f(theta, row):
        signal, kernels = (theta, [row]) if is_signal_trained else (row, np.split(theta, 3))
        signal = [0.0, *signal, 0.0] if is_padded else signal
        # Near the end a window is cut short, so the rows of the matrix differ in length.
        return sum(relu(dot_by_sum(k, signal[i:]) + k[0]) ** 2 for k in kernels for i in range(len(signal)))

    rng = np.random.default_rng(seed)
    assert_kernel_matches(f, rng.normal(size=3 * kernel_size), rng.normal(size=(row_count, length)))


@settings(max_examples=150)
@given(SEEDS, ROW_COUNTS)
def test_random_sums_with_shared_terms_match_eager(seed, row_count):
    def f(theta, row):
        rng, pool = np.random.default_rng(seed), [*theta, *row, 0.0, 1.0, 1.0, -2.0]

        def choose_operands(count):
            start, stride = rng.integers(len(pool)), rng.choice([0, 1, 1, 1, -1, 3])
            return [pool[(start + k * stride) % len(pool)] for k in range(count)]

        for _ in range(6):
            count = rng.choice([1, 2, 3, 5, 9, 17])
            shared = choose_operands(count)
            for _ in range(rng.integers(1, 10)):
                total = choose_operands(1)[0]
                for x, y in zip(shared if rng.random() < 0.1 else choose_operands(count), shared):
                    term = x * y if rng.random() < 0.9 else x
                    total = total + term if rng.random() < 0.8 else term + total
                    if rng.random() < 0.05:  # a partial sum or a product gets a second use
                        pool.append(total if rng.random() < 0.5 else term)
                pool.append(autodiff.sin(total) if rng.random() < 0.9 else total / 50)
        return sum(pool[::-2])

    rng = np.random.default_rng(seed)
    assert_kernel_matches(f, rng.uniform(-1, 1, 60), rng.uniform(-1, 1, (row_count, 7)), tolerance=1e-7)


def count_instructions(f, parameter_count, width):
    return plan_graph(trace_function(f, parameter_count, [width]), has_gradient=True).instruction_count


@pytest.mark.parametrize("inner", DOT_IDIOMS)
def test_transformer_instruction_count_is_independent_of_size_and_idiom(inner):
    expected = count_instructions(*make_transformer(6, 7, dot), 8)
    assert count_instructions(*make_transformer(12, 9, inner), 17) == pytest.approx(expected, abs=4)
    assert expected < 100


def test_positions_of_different_depth_share_the_products_of_a_second_block():
    one, two = (count_instructions(*make_transformer(6, 7, dot, softmax_by_hand, "C", n), 9) for n in (1, 2))
    assert two < 2 * one


def test_rnn_needs_few_instructions_for_each_step():
    short, long = (count_instructions(*make_rnn(9), length) for length in (10, 20))
    assert long - short <= 10 * 10


def test_sums_are_not_regrouped():
    for f in (lambda t: 1e-20 + (1 + -t[0]), lambda t: (1e-20 + 0 * t[0]) + (t[0] + -1.0)):
        assert run_kernel(f, [1.0])[0] == 1e-20


def test_listed_nodes_have_gradients_of_their_own():
    def f(theta, row):
        product, copy = theta[0] * row[0], theta[0] * row[0]
        partial_sum = product + theta[1]
        return [product, copy, partial_sum, (partial_sum + 3 * copy) * 2]

    program, outputs = Program(trace_function(f, 2, [1], True), table=True), np.empty((1, 8, 1))
    program.run_tiles(np.array([2.0, 1.0]), program.pack_tiles([np.array([[5.0]])]), outputs)
    assert outputs.ravel().tolist() == [10, 10, 11, 82, 2, 6, 2, 1]


SELECTIONS = {
    "maximum tie": (lambda t, x: maximum(t[0], x[0]) + 3 * minimum(t[1], t[2]), [0.5, 1.5, 1.5]),
    "equality": (lambda t, x: where(t[1] == maximum(t[2], x[0]), t[1], 0.0), [0, 1, 0]),
    "unchosen sqrt": (lambda t, x: where(sqrt(t[0] * t[0]) > 0.5, sqrt(t[0] * t[0]), t[1]), [0, 1, 0]),
    "unchosen chain": (lambda t, x: where(x[0] > 0, (sqrt(t[0]) * t[1] + t[2]).exp(), t[2]), [0, 0, 1]),
    "nested": (lambda t, x: where(x[0] > 0, where(t[1] > 0, sqrt(t[0]), 0.0), t[2]), [0, 0, 1]),
    "hinge": (lambda t, x: relu(sqrt(t[0] ** 2 + x[0]) - t[1]), [0, 0, 0]),
    "clamped norm": (lambda t, x: t[1] / maximum(sqrt(t[0] * t[0]), 0.5), [0, 2, 0]),
    "clamp under sqrt": (lambda t, x: sqrt(relu(t[0] - 1)) + sqrt(maximum(-t[1], x[0])), [0, 0, 0]),
    "missing target": (lambda t, x: where(x[1] == x[1], (t[1] - x[1]) ** 2, t[2]), [0, 0, 1]),
    "missing factor": (lambda t, x: where(x[1] == x[1], t[1].exp() * x[1] + t[0], t[2]), [0, 0, 1]),
    "masked logsumexp": (lambda t, x: logsumexp([t[0] - math.inf, t[1], t[2]]), [0, 0.5, 0.5]),
    "masked softmax": (lambda t, x: softmax([where(x[0] > 0, t[0], -math.inf), *t[1:]])[1], [0, 0.25, -0.25]),
    "huge softmax": (lambda t, x: softmax([t[1] * 1e16, t[2] * 1e16])[0] / 1e16, [0, 0.25, -0.25]),
    "untaken sqrt": (lambda t, x: take([t[1], sqrt(t[0])], x[0]), [0, 1, 0]),
    "conjunction": (lambda t, x: where((t[1] > 0) & (t[0] > 0) | (x[0] == 0), t[1], t[2]), [0, 1, 0]),
}


@pytest.mark.parametrize("row_count", [1, 11])
@pytest.mark.parametrize("name", SELECTIONS)
def test_selection_stays_in_the_kernel(name, row_count):
    (f, expected), theta, rows = SELECTIONS[name], [0.0, 2.0, 2.0], [[0.0, math.nan]] * row_count
    assert_kernel_matches(f, theta, rows)
    np.testing.assert_allclose(run_kernel(f, theta, rows)[1] / row_count, expected, atol=1e-15)


@pytest.mark.parametrize(
    "f",
    [
        lambda t: sqrt(t[0]) ** 2,
        lambda t: 0 * sqrt(t[0]),
        lambda t: relu(sqrt(t[0])),
        lambda t: sqrt(relu(t[0])),
        lambda t: where(t[0] > 1, root := sqrt(t[0]), 0.0) + 0 * root,
        lambda t: softmax([t[0] - math.inf, t[0] - math.inf])[0],
    ],
)
def test_zero_adjoint_does_not_hide_an_undefined_gradient(f):
    assert run_kernel(f, [0.0]) is None
    assert_jit_matches(f, [0.0])


def test_logsumexp_keeps_the_digits_of_a_tiny_term():
    value, gradient = run_kernel(lambda t: logsumexp([t[0], t[1]]), [0.0, -50.0])
    np.testing.assert_allclose([value, gradient[1]], math.exp(-50), rtol=1e-14)


@pytest.mark.parametrize("exponent", [k / 2 for k in range(-9, 10)])
def test_constant_power_matches_eager(exponent):
    for base in 0.0, -1.5, 1.7, 1e-200, 1e200, math.inf:
        assert_jit_matches(lambda t: t[0] ** exponent, [base])


def test_user_operation_named_like_a_builtin_keeps_its_own_rules():
    for name in "abs", "dot", "+", "load", "relu":
        cube = autodiff.define_op(name, lambda x: x**3, lambda x, out: 3 * x**2)
        assert run_kernel(lambda t, cube=cube: cube(t[0]) + t[0], [-2.0]) == (-10, [13])


def test_user_partial_that_raises_is_an_error_unless_its_node_is_unchosen():
    root = autodiff.define_op("root", sqrt, lambda x, out: where(x > 0, 0.5 / out, 0.0))
    assert run_kernel(lambda t: root(t[0]), [0.0]) is None
    assert_jit_matches(lambda t: root(t[0]), [0.0])
    assert_kernel_matches(lambda t: where(t[0] > 0, root(t[0]), t[0]), [0.0])


def test_user_operation_may_use_lists_and_other_user_operations():
    double = autodiff.define_op("double", lambda x: 2 * x, lambda x, out: 2.0)
    smooth = autodiff.define_op(
        "smooth",
        lambda x: logsumexp([double(x), take([5.0, 1.0], x == x)]),
        lambda x, out: 2 * softmax([2 * x, 1])[0],
    )
    assert_kernel_matches(
        lambda t, row: sum(smooth(x * row[0]) for x in t), np.linspace(-1, 1, 11), [[1], [2], [3]]
    )


TABLES = {
    "theta": lambda t, row: t.reshape(3, 4),
    "lists": lambda t, row: t.reshape(4, 3).T.tolist(),
    "three axes": lambda t, row: t.reshape(3, 2, 2),
    "constants": lambda t, row: np.arange(6.0).reshape(3, 2),
    "computed": lambda t, row: np.tanh(t).reshape(3, 4),
    "mixed": lambda t, row: [(t[0], 2.0), (row[1], t[0] * t[1]), (t[0], row[2])],
    "columns": lambda t, row: row,
}


@pytest.mark.parametrize("row_count", [1, 13])
@pytest.mark.parametrize("name", TABLES)
def test_take_matches_eager(name, row_count):
    def f(theta, row):
        table = TABLES[name](theta, row)
        # + concatenates lists and adds arrays, so the type of a row matters.
        selected = np.ravel(take(table, row[0]) + take(table, 2 - row[1]))
        return theta[2] * sum((k + 1) * x * x for k, x in enumerate(selected))

    rng = np.random.default_rng(row_count)
    assert_kernel_matches(f, rng.normal(size=12), rng.integers(3, size=(row_count, 3)))


@pytest.mark.parametrize("index", [-1, 3, 0.5, 1e300, -1e300, 2**32, math.inf, math.nan])
@pytest.mark.parametrize("row_count", [1, 20])
def test_take_raises_for_an_invalid_index_even_if_unused(index, row_count):
    rows = [[1.0]] * (row_count - 1) + [[index]]
    for f in (lambda t, row: take(t, row[0]), lambda t, row: [take(t * 2, row[0]), t[0]][1]):
        assert run_kernel(f, [1.0, 2.0, 3.0], rows) is None
        with pytest.raises(IndexError, match="from 0 to 2"):
            autodiff.jit(f)([1.0, 2.0, 3.0], rows)


def branch_with_fallback(t):
    try:
        return t[0] if t[0] > 0 else -t[0]
    except Exception:
        return t[1]


@pytest.mark.parametrize(
    ("f", "advice"),
    [
        (lambda t: {1: 10}.get(t[0], 1) * t[1], "dict or a set"),
        (lambda t: (t[0] in {1, 2}) * t[1], "dict or a set"),
        (lambda t: [1, 2][t[0]], "take"),
        (lambda t: t[t[0]], "take"),
        (lambda t: np.eye(2)[t[0], 0], "take"),
        (lambda t: take([[t[0]], [t[0], t[1]]], t[0])[0], "rows of numbers of one length"),
        (branch_with_fallback, "branch"),
    ],
)
def test_trace_is_refused_with_advice(f, advice):
    with pytest.raises(TraceError, match=advice):
        trace_function(f, 2, [])


def test_numpy_arithmetic_does_not_refuse_the_trace():
    def f(t):
        powers = np.array([2.0, 3.0]) ** t[0] + np.float64(2) ** t[1] + t ** np.int64(2) + t ** t[0]
        return powers.mean() + np.var(t) + np.sum(np.ones(2) * t[0]) + np.int64(3) * t[0]

    assert_kernel_matches(f, [0.5, 1.5])


def test_chain_of_constant_values_is_visited_once():
    class CountingValue(Value):
        read_count = 0

        @property
        def parents(self):
            CountingValue.read_count += 1
            return ()

        @parents.setter
        def parents(self, parents):
            pass

    def f(t):
        constant, total = CountingValue(1.0), t[0]
        for _ in range(4800):
            constant = constant + 1
            total = total + constant * t[0]
        return total

    assert run_kernel(f, [1.0])[0] == 4801 * 4802 / 2
    assert CountingValue.read_count == 1


def test_planning_does_not_import_numba():
    script = "import sys, autodiff.compiler.planning; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
