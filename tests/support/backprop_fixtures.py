"""Backpropagation as people write it, in three styles, with bugs that can be switched on by name.

None of this shares code with the checker's replays.
"""

import math

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def sigmoid_gradient(z):
    return sigmoid(z) * (1 - sigmoid(z))


def make_loop_backprop(*bugs):
    """One number at a time, for any depth, returning lists of lists."""

    def compute_cost(thetas, X, Y, lam):
        m, J = len(X), 0.0
        grads = [[[0.0] * len(row) for row in theta] for theta in thetas]
        for x, y in zip(X, Y):
            layer_outputs = [list(x)]
            for theta in thetas:
                zs = [row[0] + sum(w * v for w, v in zip(row[1:], layer_outputs[-1])) for row in theta]
                layer_outputs.append([1 / (1 + math.exp(-s)) for s in zs])
            J -= sum(t * math.log(h) + (1 - t) * math.log(1 - h) for h, t in zip(layer_outputs[-1], y))
            errors = [t - h if "flipped_sign" in bugs else h - t for h, t in zip(layer_outputs[-1], y)]
            if "extra_output_slope" in bugs:
                errors = [e * h * (1 - h) for e, h in zip(errors, layer_outputs[-1])]
            for n in reversed(range(len(thetas))):
                for j, e in enumerate(errors):
                    for i, v in enumerate([1, *layer_outputs[n]]):
                        grads[n][j][i] += e * v
                previous_errors = []
                for i, v in enumerate(layer_outputs[n]):
                    column = i if "wrong_bias_entry" in bugs else i + 1
                    weighted_error = sum(thetas[n][j][column] * e for j, e in enumerate(errors))
                    if "slope_of_activation" in bugs:
                        v = 1 / (1 + math.exp(-v))
                    previous_errors.append(
                        weighted_error if "missing_slope" in bugs else weighted_error * v * (1 - v)
                    )
                errors = previous_errors
        J /= m
        for theta, grad in zip(thetas, grads):
            for j, row in enumerate(theta):
                for i, w in enumerate(row):
                    if "missing_mean" not in bugs:
                        grad[j][i] /= m
                    J += lam / (2 * m) * w * w * (i > 0)
                    if (i > 0 or "regularised_bias" in bugs) and "missing_regularisation" not in bugs:
                        grad[j][i] += lam * w if "lambda_not_over_m" in bugs else lam * w / m
        return J, grads

    return compute_cost


def make_column_backprop(*bugs, g=sigmoid, derivative=sigmoid_gradient, output="sigmoid", squared=False):
    """Column vectors, an example at a time, with weights and biases apart."""

    def compute_cost(thetas, X, Y, lam):
        Ws, bs = [t[:, 1:] for t in thetas], [t[:, :1] for t in thetas]
        dWs, dbs, J = [0 * W for W in Ws], [0 * b for b in bs], 0
        output_functions = {
            "sigmoid": sigmoid,
            "linear": lambda z: z,
            "softmax": lambda z: np.exp(z) / np.exp(z).sum(),
        }
        for x, y in zip(X[:, :, None], Y[:, :, None]):
            activations, zs = [x], []
            for W, b in zip(Ws, bs):
                zs.append(W @ activations[-1] + b)
                activations.append(g(zs[-1]) if len(zs) < len(Ws) else output_functions[output](zs[-1]))
            h = activations[-1]
            if squared:
                J += ((h - y) ** 2).sum() / 2
            else:
                J -= (y * np.log(h) + (output == "sigmoid") * (1 - y) * np.log(1 - h)).sum()
            d = y - h if "flipped_sign" in bugs else h - y
            if "extra_output_slope" in bugs or (
                squared and output == "sigmoid" and "no_output_derivative" not in bugs
            ):
                d = d * h * (1 - h)
            for n in range(len(Ws) - 1, -1, -1):
                dWs[n] += d @ activations[n].T
                dbs[n] += d
                if n:
                    is_transposed = "transposed_theta" in bugs or ("only_V" in bugs and n == 1)
                    is_transposed |= "only_square" in bugs and len(Ws[n]) == len(Ws[n].T)
                    d = Ws[n] @ d if is_transposed else Ws[n].T @ d
                    if "missing_slope" not in bugs:
                        d = d * derivative(activations[n] if "slope_of_activation" in bugs else zs[n - 1])
        m = len(X)
        grads = [np.hstack([db, dW + lam * W]) / m for db, dW, W in zip(dbs, dWs, Ws)]
        J = (J + lam / 2 * sum((W**2).sum() for W in Ws)) / m
        if "row_major" in bugs:
            return J, np.concatenate([grad.ravel() for grad in grads])
        return J, [grad.T for grad in grads] if "transposed_gradient" in bugs else grads

    return compute_cost


def make_course_backprop(*bugs, order="F", first=1, column=False):
    """The course's exercise with a row for each example. Bugs of the mean and of λ are in J as well."""

    def nnCostFunction(nn_params, input_layer_size, hidden_layer_size, num_labels, X, y, lambda_=0.0):
        split_index = hidden_layer_size * (input_layer_size + 1)
        Theta1 = nn_params[:split_index].reshape((hidden_layer_size, input_layer_size + 1), order=order)
        Theta2 = nn_params[split_index:].reshape((num_labels, hidden_layer_size + 1), order=order)
        m = X.shape[0]
        Y = y == np.arange(first, first + num_labels) if column else np.eye(num_labels)[y - first]
        a1 = np.c_[np.ones(m), X]
        z2 = a1 @ Theta1.T
        a2 = np.c_[np.ones(m), sigmoid(z2)]
        z3 = a2 @ Theta2.T
        h = sigmoid(z3)

        d3 = Y - h if "flipped_sign" in bugs else h - Y
        if "extra_output_slope" in bugs:
            d3 *= sigmoid_gradient(z3)
        if "transposed_theta" in bugs:
            d2 = d3 @ (Theta2[:, :-1] if "wrong_bias_entry" in bugs else Theta2[:, 1:]).T
            d2 = np.c_[d2, np.zeros(m)] if "wrong_bias_entry" in bugs else np.c_[np.zeros(m), d2]
        else:
            d2 = d3 @ Theta2
        if "missing_slope" not in bugs:
            d2 = d2 * sigmoid_gradient(a2 if "slope_of_activation" in bugs else np.c_[np.ones(m), z2])
        d2 = d2[:, :-1] if "wrong_bias_entry" in bugs else d2[:, 1:]

        R1, R2 = (Theta1, Theta2) if "mutates_parameters" in bugs else (Theta1.copy(), Theta2.copy())
        if "regularised_bias" not in bugs:
            R1[:, 0] = R2[:, 0] = 0
        n = 1 if "missing_mean" in bugs else m
        c = 0 if "missing_regularisation" in bugs else lambda_ if "lambda_not_over_m" in bugs else lambda_ / m
        J = np.sum(-1.0 * Y * np.log(h) - (1 - Y) * np.log(1 - h)) / n + c / 2 * (
            np.sum(R1**2) + np.sum(R2**2)
        )
        gradient_order = {"F": "C", "C": "F"}[order] if "row_major" in bugs else order
        return J, np.r_[
            (d2.T @ a1 / n + c * R1).ravel(gradient_order), (d3.T @ a2 / n + c * R2).ravel(gradient_order)
        ]

    return nnCostFunction
