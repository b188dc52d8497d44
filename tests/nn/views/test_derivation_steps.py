"""The derivation of backpropagation, one step to a test.

`nn.backprop` knows none of these formulas: it applies the chain rule to single numbers. Each test writes
out what a derivation by hand gives, and finds the same numbers on the graph.
"""

import numpy as np
import pytest
import textbook
from hypothesis import given
from hypothesis import strategies as st
from textbook import sigmoid, softmax, with_bias

import nn


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12, strict=True)


# Part 1. The Θ notation, on a 3-4-5-2 network. No two layers are equally wide, so a misplaced
# transpose cannot go unnoticed.

(Theta1, Theta2, Theta3), X, Y = textbook.random_problem([3, 4, 5, 2], m=6, seed=0)
m, x, y = len(X), X[0], Y[0]


def build_network(output="sigmoid"):
    return nn.MLP.from_theta([Theta1, Theta2, Theta3], output=output)


def compute_forward(x):
    """a⁽²⁾, a⁽³⁾ and z⁽⁴⁾, by hand."""
    a2 = sigmoid(Theta1 @ with_bias(x))
    a3 = sigmoid(Theta2 @ with_bias(a2))
    return a2, a3, Theta3 @ with_bias(a3)


def test_each_layer_is_g_of_theta_times_the_layer_before():
    z2 = Theta1 @ with_bias(x)
    z3 = Theta2 @ with_bias(sigmoid(z2))
    z4 = Theta3 @ with_bias(sigmoid(z3))

    p = nn.backprop(build_network(), x, y)
    assert_same(p.a[1], x)
    for l, z in {2: z2, 3: z3, 4: z4}.items():
        assert_same(p.z[l], z)
        assert_same(p.a[l], sigmoid(z))


@pytest.mark.parametrize(
    ("output", "g", "loss"),
    [
        ("sigmoid", sigmoid, "cross_entropy"),
        ("softmax", softmax, "cross_entropy"),
        ("linear", lambda z: z, "squared_error"),
    ],
)
def test_output_delta_is_a_minus_y(output, g, loss):
    _, _, z4 = compute_forward(x)
    assert_same(nn.backprop(build_network(output), x, y, loss).delta[4], g(z4) - y)


def test_cross_entropy_cancels_the_derivative_of_the_sigmoid():
    """∂loss/∂a = (a − y) / a(1 − a) and ∂a/∂z = a(1 − a), so their product is a − y."""
    _, _, z4 = compute_forward(x)
    a4 = sigmoid(z4)

    p = nn.backprop(build_network(), x, y)
    assert_same([p.unit(4, j).a.grad for j in (1, 2)], (a4 - y) / (a4 * (1 - a4)))
    assert_same([p.unit(4, j).z.grad for j in (1, 2)], a4 - y)


def test_squared_error_keeps_the_derivative_of_the_sigmoid():
    _, _, z4 = compute_forward(x)
    a4 = sigmoid(z4)
    assert_same(nn.backprop(build_network(), x, y, "squared_error").delta[4], (a4 - y) * a4 * (1 - a4))


def test_hidden_delta_is_theta_transposed_times_the_next_delta_times_g_prime():
    """δ⁽ˡ⁾ = (Θ⁽ˡ⁾ without column 0)ᵀ δ⁽ˡ⁺¹⁾ ⊙ g′(z⁽ˡ⁾), and the sigmoid's g′(z) is a(1 − a)."""
    a2, a3, z4 = compute_forward(x)
    delta4 = sigmoid(z4) - y
    delta3 = Theta3[:, 1:].T @ delta4 * a3 * (1 - a3)
    delta2 = Theta2[:, 1:].T @ delta3 * a2 * (1 - a2)

    p = nn.backprop(build_network(), x, y)
    assert_same(p.delta[3], delta3)
    assert_same(p.delta[2], delta2)


def compute_Deltas():
    """Δ⁽ˡ⁾ = Σ δ⁽ˡ⁺¹⁾ [1; a⁽ˡ⁾]ᵀ, by hand."""
    Delta1 = Delta2 = Delta3 = 0
    for x, y in zip(X, Y):
        a2, a3, z4 = compute_forward(x)
        delta4 = sigmoid(z4) - y
        delta3 = Theta3[:, 1:].T @ delta4 * a3 * (1 - a3)
        delta2 = Theta2[:, 1:].T @ delta3 * a2 * (1 - a2)
        Delta1 += np.outer(delta2, with_bias(x))
        Delta2 += np.outer(delta3, with_bias(a2))
        Delta3 += np.outer(delta4, with_bias(a3))
    return {1: Delta1, 2: Delta2, 3: Delta3}


def test_Delta_sums_the_next_delta_times_a_transposed_over_the_examples():
    p = nn.backprop(build_network(), X, Y)
    for l, Delta in compute_Deltas().items():
        assert_same(p.Delta[l], Delta)


def test_without_lambda_D_is_Delta_over_m():
    p = nn.backprop(build_network(), X, Y)
    for l, Delta in compute_Deltas().items():
        assert_same(p.D[l], Delta / m)


def test_lambda_adds_lambda_over_m_times_theta_to_D_except_for_the_biases():
    lam, Delta = 3, compute_Deltas()

    p = nn.backprop(build_network(), X, Y, lam=lam)
    for l, Theta in {1: Theta1, 2: Theta2, 3: Theta3}.items():
        assert_same(p.D[l][:, 0], Delta[l][:, 0] / m)
        assert_same(p.D[l][:, 1:], Delta[l][:, 1:] / m + lam / m * Theta[:, 1:])


def test_J_is_the_mean_loss_plus_a_penalty_that_leaves_out_the_biases():
    lam, A = 3, np.array([sigmoid(compute_forward(x)[2]) for x in X])
    mean_loss = -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / m
    squares = np.sum(Theta1[:, 1:] ** 2) + np.sum(Theta2[:, 1:] ** 2) + np.sum(Theta3[:, 1:] ** 2)

    assert_same(nn.backprop(build_network(), X, Y, lam=lam).J, mean_loss + lam / (2 * m) * squares)


def test_delta_and_Delta_contain_neither_m_nor_lambda():
    p = nn.backprop(build_network(), X, Y, lam=3)
    assert_same(p.delta[4], np.array([sigmoid(compute_forward(x)[2]) for x in X]) - Y)
    assert_same(p.Delta[1], compute_Deltas()[1])


def test_D_is_the_gradient_of_J():
    """(J(θ + ε) − J(θ − ε)) / 2ε for each weight, in the unrolled order."""

    def compute_cost(theta):
        thetas = textbook.roll(theta, [3, 4, 5, 2])
        return textbook.backprop(thetas, ["sigmoid"] * 3, X, Y, "cross_entropy", lam=3).J

    differences = textbook.central_differences(compute_cost, textbook.unroll([Theta1, Theta2, Theta3]))
    np.testing.assert_allclose(nn.backprop(build_network(), X, Y, lam=3).grad, differences, atol=1e-9)


# Part 2. The W notation: net = Wᵀx + B, where W is inputs × outputs. The network is 2-3-3-2, with
# sigmoid hidden layers, a linear output and the error E = ½ Σ (output − target)².

W = np.array([[0.1, -0.4, 0.7], [0.5, 0.2, -0.3]])
V = np.array([[0.6, -0.9, 0.2], [0.3, 0.8, -0.5], [-0.7, 0.1, 0.4]])
U = np.array([[0.9, -0.2], [-0.6, 0.5], [0.3, 0.8]])
B1, B2, B3 = np.array([0.1, -0.2, 0.3]), np.array([-0.1, 0.4, 0.2]), np.array([0.05, -0.3])
inputs, target = np.array([0.5, -1.0]), np.array([1.0, 0.0])

net1 = W.T @ inputs + B1
h1 = sigmoid(net1)
net2 = V.T @ h1 + B2
h2 = sigmoid(net2)
output = U.T @ h2 + B3

# Forward went through the transposes, so backward goes through the matrices themselves.
delta_Y = output - target
delta_net2 = U @ delta_Y * h2 * (1 - h2)
delta_net1 = V @ delta_net2 * h1 * (1 - h1)


@pytest.fixture
def p():
    return nn.backprop(nn.MLP.from_weights([W, V, U], [B1, B2, B3], output="linear"), inputs, target)


def test_theta_is_B_beside_W_transposed(p):
    assert_same(p.net.theta[1], np.column_stack([B1, W.T]))
    assert_same(p.net.theta[2], np.column_stack([B2, V.T]))
    assert_same(p.net.theta[3], np.column_stack([B3, U.T]))


def test_net_k_and_h_k_are_z_and_a_of_layer_k_plus_1(p):
    assert_same([p.z[2], p.a[2], p.z[3], p.a[3]], [net1, h1, net2, h2])
    assert_same(p.a[4], output)
    assert_same(p.J, np.sum((output - target) ** 2) / 2)


def test_the_errors_propagate_back_through_U_and_V_untransposed(p):
    assert_same(p.delta_net[3], delta_Y)
    assert_same(p.delta_net[2], delta_net2)
    assert_same(p.delta_net[1], delta_net1)


def test_the_six_gradients_are_each_layers_input_times_its_error(p):
    assert_same(p.dW[3], np.outer(h2, delta_Y))  # ∂E/∂U
    assert_same(p.dW[2], np.outer(h1, delta_net2))  # ∂E/∂V
    assert_same(p.dW[1], np.outer(inputs, delta_net1))  # ∂E/∂W
    assert_same(p.dB[3], delta_Y)
    assert_same(p.dB[2], delta_net2)
    assert_same(p.dB[1], delta_net1)


def test_an_update_subtracts_the_learning_rate_times_each_gradient(p):
    updated = p.step(0.1)
    assert_same(updated.W[2], V - 0.1 * np.outer(h1, delta_net2))
    assert_same(updated.B[2], B2 - 0.1 * delta_net2)


def test_U_transposed_times_delta_is_a_shape_error(p):
    with pytest.raises(ValueError, match="mismatch"):
        p.net.W[3].T @ p.delta_net[3]  # 2×3 times a vector of 2


def test_V_transposed_times_delta_runs_and_is_wrong(p):
    """V is square, so there is no shape error. Central differences in B1 decide, since ∂E/∂B1 is δ_net1."""
    wrong = V.T @ delta_net2 * h1 * (1 - h1)

    def compute_error(B1):
        output = U.T @ sigmoid(V.T @ sigmoid(W.T @ inputs + B1) + B2) + B3
        return np.sum((output - target) ** 2) / 2

    measured = textbook.central_differences(compute_error, B1)
    assert np.all(abs(p.delta_net[1] - measured) < 1e-10)
    assert np.all(abs(wrong - measured) > 1e-3)


# Part 3. Any shape. textbook.py has the formulas of part 1 as loops over the layers.

any_sizes = st.lists(st.integers(1, 5), min_size=2, max_size=5)
ELEMENTWISE = ["sigmoid", "tanh", "relu", "linear"]


@pytest.mark.parametrize(
    ("output", "loss"),
    [("sigmoid", "cross_entropy"), ("softmax", "cross_entropy")]
    + [(output, "squared_error") for output in [*ELEMENTWISE, "softmax"]],
)
@given(
    sizes=any_sizes,
    hidden=st.lists(st.sampled_from(ELEMENTWISE), min_size=3, max_size=3),
    m=st.integers(1, 5),
    lam=st.sampled_from([0, 0.1, 3]),
    seed=st.integers(0, 999),
)
def test_the_formulas_hold_for_any_shape_and_activations(output, loss, sizes, hidden, m, lam, seed):
    thetas, X, Y = textbook.random_problem(sizes, m, seed)
    hidden = hidden[: len(sizes) - 2]
    reference = textbook.backprop(thetas, [*hidden, output], X, Y, loss, lam)

    p = nn.backprop(nn.MLP.from_theta(thetas, hidden, output), X, Y, loss, lam)
    assert_same(p.J, reference.J)
    assert_same(p.grad, reference.grad)
    for name in ("z", "a", "delta", "Delta", "D"):
        actual, expected = getattr(p, name), getattr(reference, name)
        assert list(actual) == list(expected)
        for l in expected:
            assert_same(actual[l], expected[l])


@given(sizes=any_sizes, seed=st.integers(0, 999))
def test_the_W_notation_holds_for_any_shape(sizes, seed):
    rng, K = np.random.default_rng(seed), len(sizes) - 1
    W = {k: rng.normal(size=(sizes[k - 1], sizes[k])) for k in range(1, K + 1)}
    B = {k: rng.normal(size=sizes[k]) for k in W}
    h, target = {0: rng.normal(size=sizes[0])}, rng.normal(size=sizes[-1])
    for k in range(1, K):
        h[k] = sigmoid(W[k].T @ h[k - 1] + B[k])
    delta_net = {K: W[K].T @ h[K - 1] + B[K] - target}
    for k in range(K - 1, 0, -1):
        delta_net[k] = W[k + 1] @ delta_net[k + 1] * h[k] * (1 - h[k])

    p = nn.backprop(nn.MLP.from_weights(list(W.values()), list(B.values()), output="linear"), h[0], target)
    for k in W:
        assert_same(p.delta_net[k], delta_net[k])
        assert_same(p.dW[k], np.outer(h[k - 1], delta_net[k]))
        assert_same(p.dB[k], delta_net[k])
