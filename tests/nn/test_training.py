"""The compiled objective and the optimisers, against the formulas of textbook.py."""

import _thread
import importlib
import math
import os
import pickle
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import textbook
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import autodiff
import nn

OUTPUTS = [("sigmoid", "cross_entropy"), ("softmax", "cross_entropy"), ("linear", "squared_error")]
XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def compute_expected(theta, sizes, X, Y, lam=0.0, hidden="sigmoid", output="sigmoid", loss="cross_entropy"):
    activations = [hidden] * (len(sizes) - 2) + [output]
    return textbook.backprop(textbook.roll(theta, sizes), activations, X, Y, loss, lam)


def make_example(sizes=(3, 9, 2), m=11, **options):
    thetas, X, Y = textbook.random_problem(sizes, m, seed=1)
    return nn.MLP.from_theta(thetas, **options), X, Y


@given(
    st.lists(st.integers(1, 30), min_size=2, max_size=4),
    st.sampled_from([1, 2, 3, 8, 33, 200]),
    st.sampled_from(["sigmoid", "tanh", "relu"]),
    st.sampled_from([*OUTPUTS, ("softmax", "squared_error")]),
    st.sampled_from([0.0, 2.5]),
)
def test_objective_is_J_and_D(sizes, m, hidden, last, lam):
    thetas, X, Y = textbook.random_problem(sizes, m, seed=m)
    net = nn.MLP.from_theta([theta / 3 for theta in thetas], hidden, last[0])
    J, gradient = nn.objective(net, X, Y, last[1], lam)(net.unroll())
    expected = compute_expected(net.unroll(), sizes, X, Y, lam, hidden, *last)
    assert pytest.approx(expected.J, rel=1e-10, abs=1e-14) == J
    np.testing.assert_allclose(gradient, expected.grad, atol=1e-12)


@pytest.mark.parametrize(("output", "loss"), OUTPUTS)
def test_a_large_pass_is_compiled_and_matches_the_formulas(output, loss):
    net, X, Y = make_example([40, 23, 9, 4], 1500, activation="tanh", output=output)
    p, expected = (
        nn.backprop(net, X, Y, lam=2),
        compute_expected(net.unroll(), net.sizes, X, Y, 2, "tanh", output, loss),
    )
    assert pytest.approx(expected.J, rel=1e-12) == p.J
    for name in "z", "a", "delta", "Delta", "D":
        for l, array in getattr(expected, name).items():
            np.testing.assert_allclose(getattr(p, name)[l], array, atol=1e-10)
    np.testing.assert_allclose(net.predict(X), expected.a[4], atol=1e-12)


def test_the_compiled_loss_stays_exact_when_a_unit_saturates():
    cost = nn.objective(nn.MLP([1, 1]), [[0.0]] * 9, [[1.0]] * 9)
    assert cost([37.0, 0.0])[0] == pytest.approx(math.exp(-37), rel=1e-12, abs=0)
    assert cost([-400.0, 0.0])[0] == pytest.approx(400) and cost([-400.0, 0.0])[1][0] == pytest.approx(-1)


def test_objective_works_with_scipy_and_pickle_and_copies_network_and_data():
    net, X, Y = make_example(output="linear", sizes=[3, 2])
    before, cost = net.unroll(), pickle.loads(pickle.dumps(nn.objective(net, X, Y)))
    best = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), Y)[0].ravel()
    X[:] = 0
    np.testing.assert_allclose(minimize(cost, before, jac=True, tol=1e-10).x, best, atol=1e-6)
    assert (net.unroll() == before).all()
    with pytest.raises(ValueError, match="8 weights, but got 3"):
        cost([1, 2, 3])


def test_per_example_descent_matches_the_hand_formulas_update_for_update():
    rng, lr = np.random.default_rng(0), 0.3
    W, V, U = (rng.uniform(-1, 1, shape) for shape in [(2, 3), (3, 3), (3, 2)])
    B1, B2, B3 = (rng.uniform(-1, 1, n) for n in (3, 3, 2))
    start = nn.MLP.from_weights([W, V, U], [B1, B2, B3], output="linear")
    X, T = rng.normal(size=(6, 2)), rng.normal(size=(6, 2))
    for n, (x, t) in enumerate(zip(X, T), 1):
        h1 = textbook.sigmoid(W.T @ x + B1)
        h2 = textbook.sigmoid(V.T @ h1 + B2)
        delta_Y = U.T @ h2 + B3 - t
        delta_net2 = (U @ delta_Y) * h2 * (1 - h2)
        delta_net1 = (V @ delta_net2) * h1 * (1 - h1)
        U, B3 = U - lr * np.outer(h2, delta_Y), B3 - lr * delta_Y
        V, B2 = V - lr * np.outer(h1, delta_net2), B2 - lr * delta_net2
        W, B1 = W - lr * np.outer(x, delta_net1), B1 - lr * delta_net1

        net = start.with_theta(start.unroll())
        nn.train(net, X[:n], T[:n], "gd", lr=lr, batch_size=1, epochs=1, shuffle=False)
        for actual, expected in zip([*net.W.values(), *net.B.values()], [W, V, U, B1, B2, B3]):
            np.testing.assert_allclose(actual, expected, atol=1e-14)


def apply_branching_relu(z):
    return z if z > 0 else 0


@pytest.mark.parametrize("activation", ["relu", apply_branching_relu])
@pytest.mark.parametrize("method", ["gd", "adam"])
@pytest.mark.parametrize(("m", "batch_size"), [(11, 1), (11, 2), (11, 4), (11, None), (11, 99), (500, 210)])
def test_descent_follows_its_rule_with_lambda_over_the_whole_set(activation, method, m, batch_size, capsys):
    net, X, Y = make_example(m=m, activation=activation)
    theta, mean, square, t, size, costs = net.unroll(), 0, 0, 0, batch_size or m, []
    for _ in range(2):
        for start in range(0, m, size):
            x, y = X[start : start + size], Y[start : start + size]
            step = compute_expected(theta, net.sizes, x, y, 3 * len(x) / m, "relu").grad
            if method == "adam":  # Kingma and Ba's algorithm 1
                t, mean, square = t + 1, 0.9 * mean + 0.1 * step, 0.999 * square + 0.001 * step**2
                step = mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
            theta = theta - 0.05 * step
        costs.append(compute_expected(theta, net.sizes, X, Y, 3, "relu").J)
    history = nn.train(net, X, Y, method, lam=3, epochs=2, lr=0.05, batch_size=batch_size, shuffle=False)
    np.testing.assert_allclose(net.unroll(), theta, atol=1e-10)
    assert history.J[1:] == pytest.approx(costs)
    notices = [line for line in capsys.readouterr().err.splitlines() if "compiling" not in line]
    assert len(notices) == callable(activation) and all("branch" in line for line in notices)


@pytest.mark.parametrize("activation", ["relu", apply_branching_relu])
@pytest.mark.parametrize("batch_size", [4, None])
def test_momentum_and_schedule_follow_their_formulas(activation, batch_size):
    net, X, Y = make_example(activation=activation)
    theta, velocity = net.unroll(), 0
    for epoch in range(3):
        for start in range(0, len(X), batch_size or len(X)):
            rows = slice(start, start + (batch_size or len(X)))
            velocity = (
                0.8 * velocity + compute_expected(theta, net.sizes, X[rows], Y[rows], hidden="relu").grad
            )
            theta = theta - 0.5 / (1 + epoch) * velocity
    nn.train(
        net,
        X,
        Y,
        "gd",
        epochs=3,
        lr=lambda k: 0.5 / (1 + k),
        batch_size=batch_size,
        shuffle=False,
        momentum=0.8,
    )
    np.testing.assert_allclose(net.unroll(), theta, rtol=1e-10)


def test_adam_follows_a_schedule():
    net, X, Y = make_example()
    history = nn.train(net, X, Y, "adam", epochs=3, lr=[0.01, 0, 0.01].__getitem__)
    assert history.J[0] > history.J[1] == history.J[2] > history.J[3]


def test_objective_and_backprop_agree_after_class_weights_are_relabeled():
    (net, X, Y), weights = make_example(), pd.Series([1.0, 3.0], ["a", "b"])

    def compute_loss(outputs, targets):
        return weights["a"] * (outputs[0] - targets[0]) ** 2 + weights["b"] * (outputs[1] - targets[1]) ** 2

    cost, errors = nn.objective(net, X, Y, compute_loss), ((net.predict(X) - Y) ** 2).mean(0)
    assert cost(net.unroll())[0] == pytest.approx(errors @ [1, 3])
    weights.index = ["b", "a"]
    assert cost(net.unroll())[0] == pytest.approx(errors @ [3, 1])
    assert pytest.approx(errors @ [3, 1]) == nn.backprop(net, X, Y, compute_loss).J


def test_a_users_activation_and_loss_compile(capsys):
    cube = autodiff.define_op("cube", lambda x: x * x * x, lambda x, out: 3 * x * x)
    net, X, Y = make_example([3, 1], output=cube)
    _, gradient = nn.objective(net, X, Y, loss=lambda a, y: abs(a[0] - y[0]))(net.unroll())
    z = (inputs := np.column_stack([np.ones(len(X)), X])) @ net.unroll()
    np.testing.assert_allclose(gradient, np.sign(z**3 - Y[:, 0]) * 3 * z**2 @ inputs / len(X))
    assert "slower" not in capsys.readouterr().err


def test_a_large_pass_that_cannot_be_traced_is_correct_and_prints_one_notice(capsys):
    net, X, Y = make_example([50, 20, 2], 600, activation=apply_branching_relu)
    np.testing.assert_allclose(
        nn.backprop(net, X, Y).grad, compute_expected(net.unroll(), net.sizes, X, Y, 0, "relu").grad
    )
    assert capsys.readouterr().err.count("slower") == 1


@pytest.mark.parametrize("method", ["lbfgs", "cg", "gd", "adam"])
def test_history_holds_the_costs_of_its_snapshots(method):
    net, X, Y = make_example(m=40)
    start = net.unroll()
    history = nn.train(net, X[:30], Y[:30], method, lam=0.1, epochs=12, validation=(X[30:], Y[30:]))
    assert len(history.J) == len(history.loss) == len(history.val_loss) == 13 and history.J[-1] < history.J[0]
    assert (history.snapshots[0].unroll() == start).all() and (
        history.snapshots[12].unroll() == net.unroll()
    ).all()
    for epoch, snapshot in history.snapshots.items():
        theta = snapshot.unroll()
        assert history.J[epoch] == pytest.approx(compute_expected(theta, net.sizes, X[:30], Y[:30], 0.1).J)
        assert history.loss[epoch] == pytest.approx(compute_expected(theta, net.sizes, X[:30], Y[:30]).J)
        assert history.val_loss[epoch] == pytest.approx(compute_expected(theta, net.sizes, X[30:], Y[30:]).J)


@given(st.integers(0, 700))
def test_snapshots_are_bounded_and_span_the_run(epochs):
    stored_epochs = list(nn.train(nn.MLP([2, 1], seed=0), *XOR, "gd", epochs=epochs).snapshots)
    assert min(epochs + 1, 15) <= len(stored_epochs) <= 30 and (stored_epochs[0], stored_epochs[-1]) == (
        0,
        epochs,
    )


@pytest.mark.parametrize("method", ["lbfgs", "cg"])
def test_an_optimiser_that_has_converged_reports_it(method):
    history = nn.train(nn.MLP([2, 1], output="linear", seed=0), *XOR, method)
    assert history.stopped == f"converged after {len(history.J) - 1} epochs"
    assert history.J[-1] == pytest.approx(0.125)  # the best line through XOR is ½ everywhere


@pytest.mark.parametrize("method", ["lbfgs", "cg"])
def test_a_trial_step_outside_the_domain_of_the_loss_is_shortened(method):
    net = nn.MLP.from_theta([[[0.5, 0.0]]], output="linear")
    history = nn.train(net, [[0.0]], [[0.0]], method, loss=lambda a, _: 100 * a[0] - a[0].log())
    assert history.J[-1] == pytest.approx(1 + math.log(100), rel=1e-4)  # the least, at a = 1/100


def test_divergence_names_lr_and_keeps_finite_weights():
    for batch_size in None, 1:
        net, X, Y = make_example(activation="linear", output="linear")
        with pytest.raises(ArithmeticError, match="smaller lr than 50"):
            nn.train(net, X, Y, "gd", lr=50, batch_size=batch_size)
        assert math.isfinite(nn.backprop(net, X, Y).J)


def test_ctrl_c_keeps_the_last_finished_epoch():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with SIGINT ignored
    net, X, Y = make_example(m=2000)
    replay, options = net.with_theta(net.unroll()), {"method": "gd", "batch_size": 1, "shuffle": False}
    nn.objective(net, X, Y)(net.unroll())
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        nn.train(net, X, Y, epochs=10**9, **options)
    assert (net.unroll() != replay.unroll()).any()
    steps = (nn.train(replay, X, Y, epochs=1, **options) for _ in range(2000))
    assert any((replay.unroll() == net.unroll()).all() for _ in steps)


def run_script(script, **env):
    process = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.slow
def test_the_same_seed_gives_the_same_bits_on_any_number_of_threads():
    script = (
        "import nn, hashlib, numpy as np\n"
        "X = np.random.default_rng(0).normal(size=(3000, 100)); Y = nn.one_hot(X[:, :3].argmax(1))\n"
        "for seed in 1, 1, 2:\n"
        "    net = nn.MLP([100, 20, 3], seed=0)\n"
        "    nn.train(net, X, Y, 'adam', epochs=2, batch_size=7, seed=seed); nn.train(net, X, Y, epochs=5)\n"
        "    print(hashlib.sha256(net.unroll()).hexdigest())"
    )
    one, three = (run_script(script, NUMBA_NUM_THREADS=n).stdout.split() for n in "13")
    assert one == three and one[0] == one[1] != one[2]


def test_small_passes_never_import_numba():
    script = (
        "import nn, sys; f = nn.MLP([4, 8, 3]); X = [[1, 2, 3, 4]] * 150; nn.backprop(f, X, f.predict(X))"
    )
    assert run_script(script + "; print('numba' in sys.modules)").stdout.strip() == "False"


@pytest.mark.parametrize(
    ("is_terminal", "progress", "is_visible"), [(1, None, 1), (0, None, 0), (0, True, 1), (1, False, 0)]
)
def test_the_bar_shows_in_a_terminal_and_not_in_a_pipe(
    is_terminal, progress, is_visible, capsys, monkeypatch
):
    monkeypatch.setattr("autodiff._internal.progress._DELAY_SECONDS", 0)
    importlib.import_module("ipykernel")  # loading it does not turn a pipe into a notebook
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    nn.train(nn.MLP([2, 1]), *XOR, "gd", epochs=5, progress=progress)
    assert ("5/5" in capsys.readouterr().err) == is_visible


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "sgd"}, "unknown method 'sgd'"),
        ({"lr": 0.1}, "takes no lr"),
        ({"method": "cg", "batch_size": 2}, "takes no lr or batch_size"),
        ({"method": "gd", "lr": -1}, "lr must be"),
        ({"method": "gd", "batch_size": 0}, "batch_size must be"),
        ({"method": "gd", "lr": lambda epoch: 1 - epoch}, r"lr\(2\) must be"),
        ({"method": "adam", "momentum": 0.9}, "only method='gd'"),
        ({"method": "gd", "momentum": 1}, "below 1"),
        ({"epochs": 2.5}, "epochs must be"),
        ({"validation": 0.2}, "pair"),
        ({"validation": ([[1, 2, 3]], [1])}, "in validation, X has 3 columns"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        nn.train(nn.MLP([2, 1]), *XOR, **options)


@pytest.mark.parametrize("method", ["cg", "lbfgs"])
def test_digits_train_to_95_percent_accuracy(digits, method):
    _, X, Y = digits
    net = nn.MLP([400, 25, 10], seed=0)
    assert net.accuracy(X, Y) < 0.2
    assert nn.backprop(net, X, Y, lam=1).J > 3.25  # worse than always saying 1/10
    assert nn.check_gradient(net, X[::500], Y[::500], lam=1)
    nn.train(net, X, Y, method, lam=1, epochs=50)
    assert net.accuracy(X, Y) > 0.95


def test_unscaled_penguins_stall_with_a_notice_and_scaled_penguins_train(data_directory, capsys):
    table = pd.read_csv(data_directory / "penguins.csv").dropna()
    X, Y = table.filter(regex="_(mm|g)$"), nn.one_hot(table["species"])

    history = nn.train(nn.MLP([4, 8, 3], output="softmax", seed=0), X, Y)
    assert history.stopped.startswith("stalled") and "scale each column" in history.stopped
    assert "scale each column" in capsys.readouterr().err

    net, scaled = nn.MLP([4, 8, 3], output="softmax", seed=0), (X - X.mean()) / X.std()
    held_out = np.arange(len(Y)) % 3 == 0
    nn.train(net, scaled[~held_out], Y[~held_out], lam=0.1)
    assert net.accuracy(scaled[held_out], Y[held_out]) > 0.95
    assert capsys.readouterr().err == ""


def test_large_inputs_without_saturation_print_no_notice(capsys):
    nn.train(nn.MLP([1, 3, 1], init=1e-4, seed=0), [100, 200, 300], [0, 1, 1], epochs=3)
    assert "saturate" not in capsys.readouterr().err


def test_a_symmetric_start_is_not_reported_as_converged():
    history = nn.train(nn.MLP([2, 2, 1], init=0), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    assert "zero at the start" in history.stopped


def test_training_a_copy_does_not_change_the_original():
    net = nn.MLP.from_theta([[[1, 2]]], output="linear")
    nn.train(duplicate := net.copy(), [0, 1], [5, 5])
    assert net.unroll().tolist() == [1, 2] and duplicate.unroll() == pytest.approx([5, 0], abs=1e-6)


# Users' functions: compilation does not change the result.


def make_threshold_data(row_count):
    X = np.random.default_rng(0).normal(size=(5000, 2))[:row_count]
    return X, (X[:, 0] > 1) * 1


@pytest.mark.parametrize("row_count", [100, 3000])
def test_class_weights_reach_backprop_objective_and_train(row_count):
    (X, y), net = make_threshold_data(row_count), nn.MLP([2, 3, 1], seed=0)

    def compute_loss(outputs, targets):
        return {1: 10}.get(targets[0], 1) * (outputs[0] - targets[0]) ** 2

    outputs = compute_expected(net.unroll(), net.sizes, X, y[:, None]).a[3][:, 0]
    expected = pytest.approx(np.mean(np.where(y == 1, 10, 1) * (outputs - y) ** 2))
    assert expected == nn.backprop(net, X, y, compute_loss).J
    assert expected == nn.objective(net, X, y, compute_loss)(net.unroll())[0]
    assert expected == nn.train(net, X, y, "gd", compute_loss, epochs=0).J[0]


def apply_dropout(z):
    return z.tanh() * (random.random() < 0.5) * 2


def test_dropout_trains_every_unit_with_one_notice(capsys):
    (X, y), net = make_threshold_data(40), nn.MLP([2, 8, 1], apply_dropout, seed=0)
    start = net.theta[1]
    random.seed(0)
    nn.train(net, X, y, "adam", epochs=2, batch_size=8, validation=(X, y))
    assert (net.theta[1] != start).all()
    assert capsys.readouterr().err.count("eager engine") == 1


def test_seeded_dropout_draws_one_mask_for_each_row_of_a_large_prediction():
    (X, _), net = make_threshold_data(3000), nn.MLP([2, 8, 1], apply_dropout, seed=0)
    random.seed(0)
    expected = [net(x)[0].data for x in X]
    random.seed(0)
    np.testing.assert_allclose(net.predict(X)[:, 0], expected)


def test_objective_follows_its_loss_closure_but_not_the_network():
    net, weight = nn.MLP.from_theta([[[0.0, 1.0]]], output="linear"), 2
    cost = nn.objective(net, [[3.0]], [[0.0]], lambda outputs, _: weight * outputs[0] ** 2)
    assert cost([0, 1])[0] == 18
    weight = 5
    net.roll([7, 7])
    assert cost([0, 1])[0] == 45 and cost.is_compiled


def test_history_keeps_its_own_data():
    net, X, Y = make_example()
    history = nn.train(net, X, Y, epochs=3)
    X *= 5
    Y *= 0
    problem = history.problem
    assert pytest.approx(history.J[-1]) == nn.backprop(history.snapshots[3], problem.X, problem.Y).J


class Recurrent(nn.Module):
    def __init__(self):
        self.cell, self.head = nn.Layer(3, 2, "tanh", seed=0), nn.Layer(2, 1, "linear", seed=1)
        self.rng, self.keep_probability = np.random.default_rng(0), 1

    def __call__(self, steps):
        self.state = [0.0, 0.0]
        for x in steps:
            if self.keep_probability < 1:
                x = x * float(self.rng.random() < self.keep_probability)
            self.state = self.cell([x, *self.state])
        return self.head(self.state)


def test_module_trains_with_compiled_adam_as_in_a_hand_written_loop(capsys):
    X = np.random.default_rng(0).normal(size=(12, 4))
    model, reference, mean, square = Recurrent(), Recurrent(), 0, 0
    for t, batch in enumerate(np.split(X, 3), 1):
        reference.zero_grad()
        autodiff.sum(0.5 * (reference(x)[0] - x[0]) ** 2 / 4 for x in batch.tolist()).backward()
        gradient = np.array([parameter.grad for parameter in reference.parameters()])
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step = mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        reference.roll(reference.unroll() - 0.01 * step)
    history = nn.train(model, X, X[:, :1], "adam", epochs=1, batch_size=4, shuffle=False)
    np.testing.assert_allclose(model.unroll(), reference.unroll(), atol=1e-12)
    assert (history.snapshots[1].unroll() == model.unroll()).all()
    assert "eager engine" not in capsys.readouterr().err


def test_module_with_its_own_generator_draws_new_masks():
    model = Recurrent()
    model.keep_probability = 0.5
    cost = nn.objective(model, np.ones((20, 4)), np.zeros((20, 1)))
    assert not cost.is_compiled and cost(model.unroll())[0] != cost(model.unroll())[0]


@pytest.mark.slow
def test_without_numba_every_entry_point_uses_the_eager_engine_with_a_notice():
    process = run_script(
        "import sys; sys.modules['numba'] = None\n"
        "import autodiff, nn, numpy as np\n"
        "X = np.linspace(-1, 1, 4000)[:, None]; net = nn.MLP([1, 1], output='linear', seed=0)\n"
        "nn.train(net, X[::400], 3 * X[::400] + 1, 'adam', lr=0.1, batch_size=5, epochs=150, seed=0)\n"
        "print(*net.unroll(), nn.objective(net, X[:1], [0])([1, 0])[0], net.predict(X)[-1, 0])\n"
        "print(autodiff.jit(lambda t: t[0] ** 2)([3])[0])"
    )
    assert list(map(float, process.stdout.split())) == pytest.approx([1, 3, 0.5, 4, 9], abs=1e-3)
    assert [line.count("Numba is not available") for line in process.stderr.splitlines()] == [1] * 4


# Stopping criteria.


@pytest.mark.parametrize("amplitude", [1, 1e-4])
def test_small_targets_are_fitted_better_than_by_their_mean(amplitude):
    x = np.linspace(-1, 1, 50)
    y = amplitude * np.sin(3 * x)
    history = nn.train(nn.MLP([1, 6, 1], "tanh", "linear", seed=0), x, y, epochs=2000)
    assert history.J[-1] < 0.5 * y.var() / 4


@pytest.mark.parametrize("method", ["lbfgs", "cg"])
@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1, 1e12])
def test_scale_of_the_loss_does_not_change_the_solution(method, scale):
    net, X, Y = make_example([3, 1], output="linear")
    history = nn.train(net, X, Y, method, lambda a, y: scale * (a[0] - y[0]) ** 2)
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), Y)[0].ravel()
    np.testing.assert_allclose(net.unroll(), expected, atol=1e-5)
    assert history.stopped.startswith("converged")


@pytest.mark.parametrize("method", ["lbfgs", "cg"])
def test_exact_fit_is_reported_as_converged(method):
    history = nn.train(nn.MLP([1, 1], output="linear", seed=0), [0, 1, 2], [0.1, 0.4, 0.7], method)
    assert history.stopped.startswith("converged") and history.J[-1] < 1e-20


@pytest.mark.parametrize("batch_size", [None, 2])
def test_finite_divergence_is_reported(batch_size, capsys):
    net = nn.MLP([1, 1], output="linear", seed=0)
    history = nn.train(net, [1, 2, 3, 4], [1, 0, 1, 0], "gd", lr=1, epochs=50, batch_size=batch_size, seed=0)
    assert history.stopped.startswith("diverged") and "smaller lr than 1" in history.stopped
    assert "diverged" in capsys.readouterr().err


def test_small_steps_from_a_perfect_fit_are_not_divergence():
    net = nn.MLP.from_theta([[[1e-9, 2.0]]], output="linear")
    history = nn.train(net, [1, 2, 3], [2, 4, 6], "adam", epochs=20)
    assert history.stopped.startswith("finished 20 epochs, but J rose")
