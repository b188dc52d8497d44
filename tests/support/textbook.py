"""Backpropagation in matrices, as a textbook writes it. The tests hold the graph's numbers to these.

Nothing here imports the product. Layers count from 1, so `theta`, `z`, `a`, `delta`, `Delta` and `D`
are dictionaries by layer. `activations` names the g of layers 2 to L.
"""

from types import SimpleNamespace

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(z):
    return np.exp(z) / np.exp(z).sum()


g = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "linear": lambda z: z,
    "softmax": softmax,
}

g_prime = {
    "sigmoid": lambda z: sigmoid(z) * (1 - sigmoid(z)),
    "tanh": lambda z: 1 - np.tanh(z) ** 2,
    "relu": lambda z: np.where(z > 0, 1.0, 0.0),
    "linear": np.ones_like,
}


def with_bias(a):
    """[1; a]"""
    return np.concatenate([[1.0], a])


def forward(theta, activations, x):
    """a⁽¹⁾ = x,   z⁽ˡ⁺¹⁾ = Θ⁽ˡ⁾ [1; a⁽ˡ⁾],   a⁽ˡ⁺¹⁾ = g(z⁽ˡ⁺¹⁾)"""
    z, a = {}, {1: np.asarray(x, dtype=float)}
    for l, name in enumerate(activations, 1):
        z[l + 1] = theta[l] @ with_bias(a[l])
        a[l + 1] = g[name](z[l + 1])
    return z, a


def example_loss(loss, output, a, y):
    """The loss of one example whose output layer is a."""
    if loss == "squared_error":
        return np.sum((a - y) ** 2) / 2
    if output == "softmax":
        return -np.sum(y * np.log(a))
    return -np.sum(y * np.log(a) + (1 - y) * np.log(1 - a))


def output_delta(loss, output, z, a, y):
    """δ⁽ᴸ⁾. Cross-entropy cancels the derivative of the output; squared error keeps it."""
    if loss == "cross_entropy":
        return a - y
    if output == "softmax":  # every a depends on every z:  ∂aᵢ/∂zⱼ = aᵢ ([i = j] − aⱼ)
        return (np.diag(a) - np.outer(a, a)) @ (a - y)
    return (a - y) * g_prime[output](z)


def backward(theta, activations, loss, z, a, y):
    """δ⁽ˡ⁾ = (Θ⁽ˡ⁾ without column 0)ᵀ δ⁽ˡ⁺¹⁾ ⊙ g′(z⁽ˡ⁾), from the output layer down to layer 2."""
    L = len(a)
    delta = {L: output_delta(loss, activations[-1], z[L], a[L], y)}
    for l in range(L - 1, 1, -1):
        delta[l] = theta[l][:, 1:].T @ delta[l + 1] * g_prime[activations[l - 2]](z[l])
    return delta


def backprop(thetas, activations, X, Y, loss, lam=0.0):
    """Every number of a pass, under the names that `nn.Pass` uses; z, a and δ have a row an example."""
    theta = {l: np.asarray(matrix, dtype=float) for l, matrix in enumerate(thetas, 1)}
    X, Y = np.asarray(X, dtype=float), np.asarray(Y, dtype=float)
    m, L = len(X), len(theta) + 1

    Delta = {l: np.zeros_like(theta[l]) for l in theta}
    losses, zs, activities, deltas = [], [], [], []
    for x, y in zip(X, Y):
        z, a = forward(theta, activations, x)
        delta = backward(theta, activations, loss, z, a, y)
        for l in theta:
            Delta[l] += np.outer(delta[l + 1], with_bias(a[l]))
        losses.append(example_loss(loss, activations[-1], a[L], y))
        zs.append(z)
        activities.append(a)
        deltas.append(delta)

    # Column 0 holds the biases, which are not penalised.
    J = np.mean(losses) + lam / (2 * m) * sum(np.sum(theta[l][:, 1:] ** 2) for l in theta)
    D = {l: Delta[l] / m for l in theta}
    for l in theta:
        D[l][:, 1:] += lam / m * theta[l][:, 1:]

    return SimpleNamespace(
        J=J,
        losses=np.array(losses),
        z=_stack_examples(zs),
        a=_stack_examples(activities),
        delta=_stack_examples(deltas),
        Delta=Delta,
        D=D,
        grad=unroll(D.values()),
    )


def unroll(thetas):
    """[Θ⁽¹⁾(:); Θ⁽²⁾(:); …], column by column."""
    return np.concatenate([column for theta in thetas for column in np.transpose(theta)])


def roll(vector, sizes):
    """The list of Θ matrices that `unroll` turns into this vector."""
    thetas, remainder = [], np.asarray(vector)
    for l in range(1, len(sizes)):
        rows, columns = sizes[l], sizes[l - 1] + 1
        thetas.append(remainder[: rows * columns].reshape(columns, rows).T)
        remainder = remainder[rows * columns :]
    return thetas


def central_differences(J, theta, eps=1e-5):
    """(J(θ + ε) − J(θ − ε)) / 2ε, perturbing one entry of the vector θ at a time."""
    return np.array(
        [(J(theta + offset) - J(theta - offset)) / (2 * eps) for offset in eps * np.eye(len(theta))]
    )


def random_problem(sizes, m, seed):
    """Θ matrices, X and one-hot Y of these sizes. Such a Y suits every output and every loss."""
    rng = np.random.default_rng(seed)
    thetas = [rng.uniform(-1, 1, (sizes[l], sizes[l - 1] + 1)) for l in range(1, len(sizes))]
    return thetas, rng.uniform(-1, 1, (m, sizes[0])), np.eye(sizes[-1])[rng.integers(sizes[-1], size=m)]


def _stack_examples(examples):
    return {l: np.array([example[l] for example in examples]) for l in sorted(examples[0])}
