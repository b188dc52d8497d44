"""Backpropagation by hand, with rounded steps and perhaps a mistake. It shares no code with the checker."""

import math

import numpy as np


def round_to_decimals(n):
    return np.vectorize(lambda x: round(float(x), n))


def round_to_digits(n):
    return np.vectorize(lambda x: float(f"{x:.{n}g}"))


def truncate_to_decimals(n):
    return np.vectorize(lambda x: math.trunc(round(x * 10**n, 6)) / 10**n)


def work_by_hand(p, r, every_step=True, mistake=None, lr=0.5):
    """A student's sheet. Each written number is rounded by `r`, and perhaps each step between them."""
    step = r if every_step else lambda x: x
    theta, gs, L, m = {l: step(t) for l, t in p.theta.items()}, p.net.activations, len(p.sizes), p.m
    z, a, derivative, inputs = {}, {1: p.X}, {}, {}
    for l, g in enumerate(gs, 2):
        inputs[l - 1] = np.column_stack([np.ones(m), a[l - 1]])
        first_column = 1 if mistake == "missing_bias" else 0
        z[l] = r(step(inputs[l - 1][:, None] * theta[l - 1])[..., first_column:].sum(2))
        if g == "sigmoid":
            a[l] = r(1 / (1 + step(np.exp(-z[l]))))
            derivative[l] = step(a[l] * step(1 - a[l]))
        elif g == "softmax":
            a[l] = r(step(np.exp(z[l])) / step(step(np.exp(z[l])).sum(1, keepdims=True)))
        elif g == "tanh":
            a[l] = r(np.tanh(z[l]))
            derivative[l] = step(1 - step(a[l] ** 2))
        else:
            a[l], derivative[l] = (
                (z[l], np.ones_like(z[l])) if g == "linear" else (z[l].clip(0), 1.0 * (z[l] > 0))
            )
    if p.loss == "squared_error":
        losses, delta = r(step(step(a[L] - p.Y) ** 2).sum(1) / 2), {L: r(step(a[L] - p.Y) * derivative[L])}
    else:
        terms = step(p.Y * step(np.log(a[L])))
        if gs[-1] == "sigmoid":
            terms += step((1 - p.Y) * step(np.log(step(1 - a[L]))))
        losses, delta = r(-terms.sum(1)), {L: r(a[L] - p.Y)}
    J = r(
        step(losses.sum() / m)
        + step(p.lam / (2 * m) * sum(step(t[:, 1:] ** 2).sum() for t in theta.values()))
    )
    for l in range(L - 1, 1, -1):
        weights = theta[l][:, 1:] if mistake == "transposed_theta" and l == 2 else theta[l][:, 1:].T
        if mistake == "updated_weights":
            weights = step(weights - lr / m * (a[l].T @ delta[l + 1] + p.lam * weights))
        terms = step(delta[l + 1][:, None] * weights)
        a_gradient = terms[..., 0] if mistake == "single_path" else step(terms.sum(2))
        delta[l] = r(a_gradient if mistake == "missing_slope" else a_gradient * derivative[l])
    Delta = {l: r(step(delta[l + 1][:, :, None] * inputs[l][:, None]).sum(0)) for l in theta}
    penalized = {l: t * (np.arange(t.shape[1]) >= (mistake != "regularised_bias")) for l, t in theta.items()}
    D = {l: r(step(Delta[l] / m) + step(p.lam / m * penalized[l])) for l in theta}
    new = {l: r(theta[l] - step(lr * D[l])) for l in theta}
    del a[1]
    return {
        "z": z,
        "a": a,
        "losses": losses,
        "J": J,
        "delta": delta,
        "Delta": Delta,
        "D": D,
        "theta": new,
        "lr": lr,
    }
