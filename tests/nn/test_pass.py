"""What `backprop` returns: its shapes, its graph, saturated units, and users' own functions."""

import copy
import gc
import math
import pickle
import random

import numpy as np
import pytest
import textbook
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import nn
from autodiff import Value
from nn._internal.problem import Problem
from nn.backpropagation import generate_passes

SIZES = [2, 3, 4, 2]
THETAS, X, Y = textbook.random_problem(SIZES, m=5, seed=1)
BY_LAYER = ["z", "a", "delta", "Delta", "D", "theta", "delta_net", "dW", "dB"]


@pytest.fixture
def net():
    return nn.MLP.from_theta(THETAS)


def compute_reference(X, Y, lam=0):
    return textbook.backprop(THETAS, ["sigmoid"] * 3, X, Y, "cross_entropy", lam)


def make_pass_at_z(z, y, output="sigmoid"):
    """The pass of a network whose output layer has this z."""
    return nn.backprop(nn.MLP.from_theta([[[z_j, 0] for z_j in z]], output=output), [1], y)


# Shapes and numbering.


@pytest.mark.parametrize(
    ("x", "y", "rows"),
    [(X, Y, (5,)), (X[:1], Y[:1], (1,)), (X[0], Y[0], ()), (X[:1].T, Y[:1].T, ())],
    ids=["rows", "one row", "flat", "column"],
)
def test_z_a_and_delta_have_a_row_for_each_example_unless_one_was_given_flat(net, x, y, rows):
    p = nn.backprop(net, x, y)
    assert p.a[1].shape == (*rows, 2)
    for l in (2, 3, 4):
        assert p.z[l].shape == p.a[l].shape == p.delta[l].shape == (*rows, SIZES[l - 1])
        assert p.Delta[l - 1].shape == p.D[l - 1].shape == THETAS[l - 2].shape
        assert_array_equal(p.delta_net[l - 1], p.delta[l], strict=True)


@pytest.mark.parametrize(("name", "first", "last"), [("delta", 2, 4), ("z", 2, 4), ("a", 1, 4), ("D", 1, 3)])
def test_an_invalid_layer_index_lists_the_valid_ones(net, name, first, last):
    arrays = getattr(nn.backprop(net, X, Y), name)
    for l in (first - 1, last + 1, -1):
        with pytest.raises(LookupError, match=rf"only {name}\[{first}\].*{name}\[{last}\]"):
            arrays[l]


def test_dW_and_dB_are_D_shaped_like_W_and_B(net):
    p = nn.backprop(net, X, Y, lam=2)
    for k, D in compute_reference(X, Y, lam=2).D.items():
        assert_allclose(p.dW[k], D[:, 1:].T, strict=True)
        assert_allclose(p.dB[k], D[:, 0], strict=True)


def test_J_is_the_mean_of_the_losses_plus_the_penalty(net):
    p = nn.backprop(net, X, Y, lam=2)
    assert type(p.J) is float
    assert_allclose(p.losses, compute_reference(X, Y).losses)
    assert_allclose(p.penalty, compute_reference(X, Y, lam=2).J - compute_reference(X, Y).J)


@pytest.mark.parametrize("output", textbook.g)
def test_the_default_loss_matches_the_output_activation(output):
    loss = "cross_entropy" if output in ("sigmoid", "softmax") else "squared_error"
    expected = textbook.backprop(THETAS, ["sigmoid", "sigmoid", output], X, Y, loss)
    assert_allclose(nn.backprop(nn.MLP.from_theta(THETAS, output=output), X, Y).J, expected.J)


def test_an_unknown_or_incompatible_loss_is_named_in_the_error(net):
    with pytest.raises(ValueError, match=r"'mse'.*'squared_error'"):
        nn.backprop(net, X, Y, "mse")
    with pytest.raises(ValueError, match=r"sigmoid or softmax.*tanh"):
        nn.backprop(nn.MLP(SIZES, output="tanh"), X, Y, "cross_entropy")


# A snapshot.


def test_backprop_does_not_modify_the_network(net):
    for weight in net.parameters():
        weight.grad = 7.0
    nn.backprop(net, X[0], Y[0], lam=1).root.backward()
    assert_array_equal(net.unroll(), textbook.unroll(THETAS))
    assert {(weight.grad, weight.label) for weight in net.parameters()} == {(7, "")}


def test_later_changes_to_the_network_or_the_data_do_not_reach_a_pass(net):
    x, y, expected = X[0].copy(), Y[0].copy(), compute_reference(X[:1], Y[:1])
    p = nn.backprop(net, x, y)
    net.roll(0 * net.unroll())
    p.net.roll(0 * net.unroll())
    x[:] = y[:] = 0.5

    assert_array_equal(p.a[1], X[0])
    assert_allclose([p.J, p.root.data, p.example(0).J], expected.J)
    assert_array_equal(p.step(0).unroll(), textbook.unroll(THETAS))


@pytest.mark.parametrize("copy_pass", [lambda p: p, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_the_arrays_of_a_pass_and_of_its_copies_are_read_only(net, copy_pass):
    p = copy_pass(nn.backprop(net, X, Y))
    arrays = {name: getattr(p, name) for name in ("grad", "losses", "X", "Y")}
    arrays |= {name: getattr(p, name)[2] for name in BY_LAYER}
    assert [name for name, array in arrays.items() if array.flags.writeable] == []


def test_a_pass_pickles_after_its_graph_was_built(net):
    p = nn.backprop(net, X[0], Y[0])
    delta = p.unit(2, 1).z.grad
    assert pickle.loads(pickle.dumps(p)).unit(2, 1).z.grad == delta


def test_step_is_a_new_network_with_theta_minus_lr_times_D():
    net = nn.MLP.from_theta(THETAS, ["relu", "tanh"], "softmax")
    expected = textbook.backprop(THETAS, net.activations, X, Y, "cross_entropy", lam=2)
    after = nn.backprop(net, X, Y, lam=2).step(0.3)
    assert after.activations == ["relu", "tanh", "softmax"]
    assert_allclose(after.unroll(), net.unroll() - 0.3 * expected.grad)


def test_an_example_is_one_row_without_lambda(net):
    p, expected = nn.backprop(net, X, Y, lam=2).example(3), compute_reference(X[3:4], Y[3:4])
    assert_allclose(p.J, expected.J)
    assert_allclose(p.grad, expected.grad)
    assert_allclose(p.delta[2], expected.delta[2][0], strict=True)


@pytest.mark.parametrize("i", [-1, 5, 1.5])
def test_an_invalid_example_index_raises(net, i):
    with pytest.raises(IndexError, match="0 to 4"):
        nn.backprop(net, X, Y).example(i)


def test_a_pass_of_many_examples_keeps_arrays_and_not_graphs(net):
    def count_live_values():
        gc.collect()
        return sum(type(x) is Value for x in gc.get_objects())

    before = count_live_values()
    p = nn.backprop(net, np.tile(X, (40, 1)), np.tile(Y, (40, 1)))
    assert count_live_values() - before < 200
    for read_graph in (lambda: p.root, lambda: p.unit(2, 1)):
        with pytest.raises(ValueError, match=r"p\.example\(i\)"):
            read_graph()


def test_an_example_knows_its_row(net):
    p = nn.backprop(net, X, Y)
    assert (p.row, p.example(3).row, p.example(3).example(0).row) == (None, 3, 3)


def test_generated_passes_follow_the_formulas_at_each_theta(net):
    scales = [1, 0.5]
    passes = generate_passes(Problem(net, X, Y, lam=2), [scale * net.unroll() for scale in scales])
    for scale, p in zip(scales, passes, strict=True):
        expected = textbook.backprop([scale * theta for theta in THETAS], net.activations, X, Y, p.loss, 2)
        assert_allclose([p.J, *p.grad], [expected.J, *expected.grad])
        assert_allclose(p.net.theta[1], scale * THETAS[0])


def test_a_changed_closure_never_reaches_a_pass(net):
    scale = 1

    def compute_loss(outputs, targets):
        return scale * (outputs[0] - targets[0]) ** 2

    single, batch = nn.backprop(net, X[0], Y[0], compute_loss), nn.backprop(net, X, Y, compute_loss)
    duplicate, scale = copy.deepcopy(single), 10
    assert_allclose([single.J, single.root.data], (compute_reference(X, Y).a[4][0, 0] - Y[0, 0]) ** 2)
    assert single.weight(1, 1, 1).grad == single.D[1][0, 1]
    for rerun_loss in (lambda: batch.example(1), lambda: duplicate.root):
        with pytest.raises(ValueError, match="has changed"):
            rerun_loss()


def test_a_random_activation_is_evaluated_once_for_each_example():
    rng, reference_rng = random.Random(0), random.Random(0)
    net = nn.MLP.from_theta(THETAS, lambda z: z * rng.random())
    p = nn.backprop(net, X[0], Y[0], lam=1)
    draws = [reference_rng.random() for _ in range(14)]
    assert_allclose(p.a[2], p.z[2] * draws[7:10])  # the trial run took one for each of the 7 hidden units
    assert p.root.data == pytest.approx(p.J, rel=1e-14)
    units = [p.unit(2, j) for j in (1, 2, 3)]
    assert_array_equal([(unit.a.data, unit.z.grad) for unit in units], np.column_stack([p.a[2], p.delta[2]]))

    batch = nn.backprop(net, np.tile(X, (200, 1)), np.tile(Y, (200, 1)))
    assert len(np.unique((batch.a[2] / batch.z[2]).round(12))) == batch.a[2].size
    assert_allclose(batch.Delta[2][:, 1:], batch.delta[3].T @ batch.a[2])
    with pytest.raises(ValueError, match="random"):
        batch.example(0)


# The graph.


@given(
    sizes=st.lists(st.integers(1, 3), min_size=2, max_size=4),
    hidden=st.sampled_from(["sigmoid", "tanh", "relu", "linear"]),
    output=st.sampled_from(["sigmoid", "softmax", "linear"]),
    lam=st.sampled_from([0, 2]),
)
def test_the_nodes_of_one_example_carry_the_numbers_of_the_formulas(sizes, hidden, output, lam):
    thetas, X, Y = textbook.random_problem(sizes, 1, seed=0)
    p = nn.backprop(nn.MLP.from_theta(thetas, hidden, output), X, Y, lam=lam)
    expected = textbook.backprop(thetas, p.net.activations, X, Y, p.loss, lam)
    graph = set(autodiff.topological_order(p.root))

    assert (p.root.data, p.root.grad) == pytest.approx((expected.J, 1))
    for l, theta in enumerate(thetas, 1):
        for (row, i), x in np.ndenumerate(theta):
            weight, unit = p.weight(l, row + 1, i), p.unit(l + 1, row + 1)
            assert {weight, unit.z} <= graph
            assert (weight.data, weight.grad) == pytest.approx((x, expected.D[l][row, i]))
            actual = [unit.z.data, unit.a.data, unit.z.grad]
            assert actual == pytest.approx(
                [arrays[l + 1][0, row] for arrays in (expected.z, expected.a, expected.delta)]
            )
        input_gradient = theta[:, 1:].T @ expected.delta[l + 1][0]
        assert [p.unit(l, j + 1).a.grad for j in range(sizes[l - 1])] == pytest.approx(input_gradient)


def test_nodes_are_labelled_as_the_course_counts(net):
    p = nn.backprop(net, X[0], Y[0])
    nodes = [p.root, p.unit(2, 1).z, p.unit(4, 2).a, p.weight(1, 3, 0)]
    assert [node.label for node in nodes] == ["J", "z⁽²⁾₁", "a⁽⁴⁾₂", "Θ⁽¹⁾₃₀"]


def test_an_invalid_unit_index_raises(net):
    p = nn.backprop(net, X[0], Y[0])
    for l, j in [(0, 1), (5, 1), (2, 0), (2, 4), (2, -1)]:
        with pytest.raises(IndexError, match="must be an integer from 1 to"):
            p.unit(l, j)
    with pytest.raises(AttributeError, match="input"):
        _ = p.unit(1, 1).z


def test_a_softmax_outputs_gradient_is_minus_y_over_a():
    z, y = np.array([0.5, -1, 2]), np.array([0.25, 0.75, 0])
    p = make_pass_at_z(z, y, "softmax")
    assert [p.unit(2, j).a.grad for j in (1, 2, 3)] == pytest.approx(-y / textbook.softmax(z))


# Saturation.


@pytest.mark.parametrize(
    ("output", "z", "y", "J", "delta"),
    [
        ("sigmoid", [37], [1], 8.533e-17, [-8.533e-17]),
        ("sigmoid", [-37], [0], 8.533e-17, [8.533e-17]),
        ("sigmoid", [-400], [1], 400, [-1]),
        ("sigmoid", [800], [0], 800, [1]),
        ("softmax", [1000, 0], [0, 1], 1000, [1, -1]),
        ("softmax", [1000, 0], [1, 0], 0, [0, 0]),
        ("softmax", [37, 0], [1, 0], 8.533e-17, [-8.533e-17, 8.533e-17]),
    ],
)
def test_J_and_delta_stay_exact_when_an_output_saturates(output, z, y, J, delta):
    p = make_pass_at_z(z, y, output)
    assert_allclose([p.J, p.root.data], J, rtol=1e-5)
    assert_allclose(p.delta[2], delta, rtol=1e-5)


def test_the_gradient_of_an_a_that_has_rounded_to_0_or_1_is_nan_and_its_neighbours_is_not():
    p = make_pass_at_z([37, -800, 0], [1, 1, 1])
    assert_array_equal([p.unit(2, j).a.grad for j in (1, 2, 3)], [math.nan, math.nan, -2])
    assert [p.unit(2, j).z.grad for j in (2, 3)] == [-1, -0.5]


def test_a_cost_too_large_for_a_float_is_an_error():
    with pytest.raises(ArithmeticError):
        nn.backprop(nn.MLP.from_theta([[[0, 1e200]]], output="linear"), [1e200], [0])


# Users' own activations and losses.


def assert_consistent(net, X, Y, loss=None):
    """The gradient is the derivative of J, and one example's graph agrees with the arrays."""
    p = nn.backprop(net, X, Y, loss, lam=0.5)
    differences = textbook.central_differences(
        lambda theta: nn.backprop(net.with_theta(theta), X, Y, loss, lam=0.5).J, net.unroll()
    )
    assert_allclose(p.grad, differences, atol=1e-8)
    first = p.example(0)
    for l in p.delta:
        units = [first.unit(l, j + 1) for j in range(net.sizes[l - 1])]
        assert_allclose([unit.z.grad for unit in units], p.delta[l][0], atol=1e-12)
        assert_allclose([unit.a.data for unit in units], p.a[l][0], atol=1e-12)
    return p


ACTIVATIONS = {
    "swish": (lambda z: z * z.sigmoid(), lambda z: z * textbook.sigmoid(z)),
    "a branch": (lambda z: z if z > 0 else 0.1 * z, lambda z: np.maximum(z, 0.1 * z)),
    "max with a number": (lambda z: max(0, z), textbook.g["relu"]),
    "z itself": (lambda z: z, lambda z: z),
    "a step": (lambda z: z > 0, lambda z: np.heaviside(z, 0)),
    "a constant Value": (lambda z: Value(1), np.ones_like),
    "np.exp": (textbook.sigmoid, textbook.sigmoid),
    "np.maximum": (textbook.g["relu"], textbook.g["relu"]),
    "np.where": (lambda z: np.where(z > 0, z, 0.1 * z), lambda z: np.maximum(z, 0.1 * z)),
    "define_op": (autodiff.define_op("atan", math.atan, lambda x, out: 1 / (1 + x * x)), np.arctan),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_users_activation_has_the_right_values_and_gradient(name):
    g, reference_function = ACTIVATIONS[name]
    p = assert_consistent(nn.MLP.from_theta(THETAS, g, g), X[:2], Y[:2])
    for l in p.z:
        assert_allclose(p.a[l], reference_function(p.z[l]))


def compute_huber_loss(outputs, targets):
    errors = [abs(a - y) for a, y in zip(outputs, targets)]
    return sum(error**2 / 2 if error < 0.5 else (error - 0.25) / 2 for error in errors)


LOSSES = {
    "huber": compute_huber_loss,
    "hinge": lambda a, y: max(0, (a[0] - a[1]) * (y[0] - y[1])),
    "an output itself": lambda a, y: a[0],
    "a constant": lambda a, y: 3,
    "numpy": lambda a, y: np.mean((np.array(a) - y) ** 2),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("output", ["linear", "softmax"])
def test_a_users_loss_has_the_right_values_and_gradient(name, output):
    targets = [[1, -1], [-1, 7]]
    p = assert_consistent(nn.MLP.from_theta(THETAS, output=output), X[:2], targets, LOSSES[name])
    assert_allclose(p.losses, [LOSSES[name](a, y) for a, y in zip(p.a[4], targets)])


@pytest.mark.parametrize(
    "loss",
    [
        lambda outputs, targets: sum((a - y) ** 2 for a, y in zip(outputs, targets)),
        lambda outputs, targets: sum(-a.log() for a, y in zip(outputs, targets) if y == 1),
        lambda outputs, targets: sum(outputs[j] * targets[j] for j in range(len(targets))),
    ],
)
def test_a_users_loss_that_truncates_the_outputs_is_rejected(loss):
    with pytest.raises(ValueError, match="one_hot"):
        nn.backprop(nn.MLP([2, 3]), [[0, 1], [1, 0]], [0, 2], loss=loss)


def test_a_users_loss_that_truncates_the_targets_is_rejected():
    with pytest.raises(ValueError, match="1 outputs and Y has 2"):
        nn.backprop(nn.MLP([2, 1]), [0, 1], [0, 1], loss=lambda a, y: sum(map(autodiff.maximum, a, y)))


@pytest.mark.parametrize("loss", [lambda a, y: sum(a[int(k)] for k in y), lambda a, y: a[0] + a[int(y[-1])]])
def test_a_users_loss_may_read_fewer_targets_without_pairing_them(loss):
    assert nn.backprop(nn.MLP([2, 3], init=0), [0, 1], [0, 2], loss=loss).J == 1


def test_a_users_loss_may_take_class_labels():
    net = nn.MLP.from_theta(THETAS, output="softmax")
    p = nn.backprop(net, X, Y.argmax(axis=1), loss=lambda a, y: -a[int(y[0])].log())
    assert_allclose(p.grad, textbook.backprop(THETAS, net.activations, X, Y, "cross_entropy").grad)


@pytest.mark.parametrize("relu", ["relu", lambda z: z if z > 0 else 0], ids=["named", "branching"])
def test_a_large_pass_follows_the_formulas_whether_or_not_it_can_be_compiled(relu):
    thetas, X, Y = textbook.random_problem([30, 10, 3], m=1300, seed=0)
    expected = textbook.backprop(thetas, ["relu", "softmax"], X, Y, "cross_entropy", lam=1)
    p = nn.backprop(nn.MLP.from_theta(thetas, relu, "softmax"), X, Y, lam=1)
    assert_allclose(p.grad, expected.grad, atol=1e-12)
    assert_allclose(p.delta[2], expected.delta[2], atol=1e-12)


def test_a_non_scalar_loss_or_activation_raises(net):
    with pytest.raises(TypeError, match=r"a loss must return one Value.*list"):
        nn.backprop(net, X, Y, loss=lambda a, y: [a_j - y_j for a_j, y_j in zip(a, y)])
    with pytest.raises(TypeError, match=r"an activation must return one Value.*NoneType"):
        nn.backprop(nn.MLP(SIZES, lambda z: None), X, Y)


def test_an_activation_that_converts_to_float_raises():
    with pytest.raises(TypeError, match="gradient"):
        nn.backprop(nn.MLP(SIZES, math.tanh), X, Y)


def test_a_loss_that_closes_over_the_weights_is_rejected(net):
    with pytest.raises(ValueError, match="lam="):
        nn.backprop(net, X, Y, loss=lambda a, y: compute_huber_loss(a, y) + sum(map(abs, net.parameters())))


def test_passes_that_share_a_compiled_penalty_follow_its_formula():
    net, X, Y, lam = nn.MLP([2, 3, 1], seed=0), [[1, 2], [3, -1]], [0, 1], 0.7
    thetas = np.random.default_rng(0).normal(size=(3, 13))
    for p in generate_passes(Problem(net, X, Y, lam=lam), thetas):
        assert_allclose(p.penalty, lam / 4 * sum((theta[:, 1:] ** 2).sum() for theta in p.theta.values()))
        for l, theta in p.theta.items():
            assert_allclose(p.D[l][:, 0], p.Delta[l][:, 0] / 2)
            assert_allclose(p.D[l][:, 1:], (p.Delta[l] + lam * theta)[:, 1:] / 2)


def test_a_large_builtin_job_makes_no_eager_row(monkeypatch):
    net, X = nn.MLP([100, 10], output="linear", seed=0), np.random.default_rng(0).normal(size=(2000, 100))
    monkeypatch.delattr("autodiff.compiler.eager.TableBuilder.add_row")
    assert_allclose(net.predict(X), X @ net.W[1] + net.B[1], atol=1e-12)
