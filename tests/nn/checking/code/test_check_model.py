"""The verdicts of check_model and check_layer: any structure, no false alarm, and nothing left changed."""

import argparse
import array
import copy
import itertools
import queue
import random
from collections import Counter, OrderedDict, UserDict, deque, namedtuple
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from model_programs import PROGRAMS, check_program, write_program

import nn


class Classifier:
    """A ReLU network with a softmax output, whose options add what real code has."""

    def __init__(self, dtype=float, input_scale=1, epsilon=0.0, sizes=(3, 5, 4), row_count=6, seed=0):
        generator = np.random.default_rng(seed)
        self.X = (input_scale * generator.normal(size=(row_count, sizes[0]))).astype(dtype)
        self.Y = np.eye(sizes[2], dtype=dtype)[generator.integers(sizes[2], size=row_count)]
        self.W1, self.b1 = np.zeros(sizes[:2], dtype), np.zeros(sizes[1], dtype)
        self.W2, self.b2 = np.zeros(sizes[1:], dtype), np.zeros(sizes[2], dtype)
        self.epsilon = epsilon

    def draw_mask(self, shape):
        return 1

    def compute_loss(self):
        self.mask = self.draw_mask((len(self.X), len(self.b1)))
        self.hidden = np.maximum(self.X @ self.W1 + self.b1, 0) * self.mask
        scores = np.exp(self.hidden @ self.W2 + self.b2)
        self.P = scores / scores.sum(axis=1, keepdims=True)
        return -np.sum(self.Y * np.log(self.P + self.epsilon)) / len(self.X)

    def run_backward(self):
        dscores = (self.P - self.Y) / len(self.X)
        dhidden = dscores @ self.W2.T * (self.hidden > 0) * self.mask
        return {
            "W1": self.X.T @ dhidden,
            "b1": dhidden.sum(0),
            "W2": self.hidden.T @ dscores,
            "b2": dscores.sum(0),
        }

    def compute_gradient(self):
        self.compute_loss()
        return self.run_backward()

    def take_step(self):
        for name, gradient in self.compute_gradient().items():
            setattr(self, name, getattr(self, name) - 0.1 * gradient)


ALL_RIGHT = dict.fromkeys(["W1", "b1", "W2", "b2"], "right")


def check_gradient_of(net, change=lambda gradient: {}):
    def compute_gradient():
        gradient = net.compute_gradient()
        return gradient | change(gradient)

    return nn.check_model(net, net.compute_loss, compute_gradient, timeout=0)


@pytest.mark.parametrize("name", PROGRAMS)
def test_correct_programs_pass(tmp_path, name):
    report = check_program(write_program(tmp_path, name)[0])
    assert report.ok, report
    assert (report.path, report.line_number, report.fix) == (None, None, None)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("input_scale", [1e-3, 1, 255])
@pytest.mark.parametrize("epsilon", [0.0, 1e-8, 1e-3])
def test_precision_saturation_and_epsilon_raise_no_alarm_and_hide_no_bug(dtype, input_scale, epsilon):
    for seed in range(2):
        net = Classifier(dtype, input_scale, epsilon, seed=seed)
        assert check_gradient_of(net).verdicts == ALL_RIGHT
        assert nn.check_model(net, net.compute_loss, step=net.take_step, timeout=0).verdicts == ALL_RIGHT
        assert check_gradient_of(net, lambda g: {"b2": 1.2 * g["b2"]}).wrong == ["b2"]


def test_code_that_casts_to_float32_itself():
    w, x = np.zeros(6), np.linspace(-1, 2, 6, dtype=np.float32)

    def compute_loss():
        return float(np.sum(np.tanh(w.astype(np.float32) * x))) + 0.5 * w @ w

    assert nn.check_model(w, compute_loss, lambda: x / np.cosh(w * x) ** 2 + w, timeout=0).ok
    assert nn.check_model(w, compute_loss, lambda: x / np.cosh(w * x) + 2 * w, timeout=0).wrong


def test_one_wrong_entry_of_a_large_network_is_found():
    def double_largest_entry(gradient):
        return {"W1": gradient["W1"] * (1 + (gradient["W1"] == gradient["W1"].max()))}

    net = Classifier(sizes=(784, 100, 10), row_count=20)
    assert check_gradient_of(net).ok
    assert check_gradient_of(net, double_largest_entry).wrong == ["W1"]


@pytest.mark.parametrize(
    ("change", "kind", "text"),
    [
        (lambda g, W: -g, "sign", "has the wrong sign"),
        (lambda g, W: 6 * g, "factor", "6 times too large"),
        (lambda g, W: g / 2, "factor", "2 times too small"),
        (lambda g, W: g.T, "transpose", "is transposed"),
        (lambda g, W: g[1:], "shape", "has shape (3, 4), not (4, 4)"),
        (lambda g, W: 0 * g, "zero", "is zero"),
        (lambda g, W: g + 0.3 * W, "penalty", "0.3 × W2"),
        (lambda g, W: g - 0.3 * W, "missing_penalty", "0.3 × W2"),
        (lambda g, W: g * np.nan, "nonfinite", "NaN"),
    ],
)
def test_report_says_how_an_array_is_wrong(change, kind, text):
    net = Classifier(sizes=(3, 4, 4))
    report = check_gradient_of(net, lambda g: {"W2": change(g["W2"], net.W2)})
    assert report.verdict == "W2 is WRONG; W1, b1 and b2 are right."
    assert report.cause_kinds == {"W2": kind} and text in repr(report) and not report


@pytest.mark.parametrize(
    ("make_params", "make_gradient", "names"),
    [
        (lambda a, b: [a, [b]], lambda a, b: [a, [b]], ["params[0]", "params[1][0]"]),
        (lambda a, b: (a, b), lambda a, b: [a, b], ["params[0]", "params[1]"]),
        (lambda a, b: {"W1": a, "b1": b}, lambda a, b: {"db1": b, "dA": b, "dW1": a}, ["W1", "b1"]),
        (lambda a, b: {"W": a, "b": b}, lambda a, b: {"grad_W": a, "b_grad": b}, ["W", "b"]),
        (lambda a, b: {"W": a, "b": b, "rate": 0.1}, lambda a, b: (b, a), ["W", "b"]),
        (lambda a, b: {"f": {"W": a, "b": b}}, lambda a, b: {"f": {"dW": a, "db": b}}, ["f.W", "f.b"]),
        (lambda a, b: SimpleNamespace(W=a, b=b), lambda a, b: SimpleNamespace(W=a, b=b), ["W", "b"]),
        (lambda a, b: SimpleNamespace(W=a, b=b), lambda a, b: SimpleNamespace(W=0, dW=a, db=b), ["W", "b"]),
    ],
)
def test_structures_are_paired_and_named(make_params, make_gradient, names):
    a, b = np.zeros((2, 3)), np.zeros(4)
    report = nn.check_model(
        make_params(a, b), lambda: np.sum(a**3) + np.sum(b**3), lambda: make_gradient(3 * a**2, b), timeout=0
    )
    assert report.verdicts == dict(zip(names, ["right", "wrong"]))


def test_integer_arrays_and_python_numbers_are_parameters():
    p = {"w": np.array([1, 2]), "b": 0, "v": [[1, 2], [3, 4]]}

    def compute_loss():
        return np.sum(p["w"] ** 2) * p["b"] + p["v"][0][1] ** 2

    def compute_gradient():
        return {"w": 2 * p["w"] * p["b"], "b": np.sum(p["w"] ** 2), "v": [[0, 2 * p["v"][0][1]], [0, 0]]}

    assert nn.check_model(p, compute_loss, compute_gradient).verdicts == dict.fromkeys("wbv", "right")
    assert (
        p["w"].tolist() == [1, 2] and p["w"].dtype.kind == "i" and (p["b"], p["v"]) == (0, [[1, 2], [3, 4]])
    )


def test_tied_arrays_may_hold_the_total_gradient_or_their_own_part():
    W, x = np.zeros((2, 3)), np.array([1.0, -2.0, 0.5])

    def check_parts(combine):
        def compute_gradient():
            residual = W.T @ W @ x - x
            return combine(np.outer(W @ residual, x), np.outer(residual, W @ x))

        return nn.check_model(
            [W, W.T], lambda: np.sum((W.T @ W @ x - x) ** 2) / 2, compute_gradient, timeout=0
        )

    assert check_parts(lambda encoder, decoder: [encoder, decoder]).ok
    assert check_parts(lambda encoder, decoder: [encoder + decoder.T, encoder.T + decoder]).ok
    assert check_parts(lambda encoder, decoder: [encoder, 0 * decoder]).wrong


def test_parameters_that_must_be_positive():
    variance = np.array([1.0, 2.0, 0.5, 3.0, 1.5, 0.7, 0.2, 4.0])
    assert nn.check_model(variance, lambda: np.sum(np.log(variance)), lambda: 1 / variance).ok
    assert nn.check_model(variance, lambda: np.sum(np.log(variance)), lambda: variance, timeout=0).wrong


def test_a_gradient_that_is_truly_zero_is_right():
    p = {"w": np.zeros(4), "shift": np.zeros(1)}
    gradient = lambda: {"w": 2 * (p["w"] - p["w"].mean()) / 4, "shift": np.array([1e-17])}  # noqa: E731
    assert nn.check_model(p, lambda: np.var(p["w"] + p["shift"]), gradient).ok


def test_backward_pass_may_read_the_cache_of_the_loss():
    net = Classifier()
    assert nn.check_model(net, net.compute_loss, net.run_backward).verdicts == ALL_RIGHT
    net.compute_loss()  # a stale cache
    assert nn.check_model(net, net.compute_loss, net.run_backward).verdicts == ALL_RIGHT


def test_cached_activations_are_not_parameters():
    net = Classifier()
    net.compute_loss()
    assert check_gradient_of(net, lambda g: {"dhidden": net.hidden + 1}).verdicts == ALL_RIGHT


def test_one_function_may_return_the_loss_and_take_the_step():
    net = Classifier()

    def train():
        loss = net.compute_loss()
        net.take_step()
        return loss

    assert nn.check_model(net, train, step=train).verdicts == ALL_RIGHT


def test_step_may_rebind_a_variable_that_params_does_not_see():
    w = np.zeros(3)
    original = w

    def take_step():
        nonlocal w
        w = w - 0.25 * np.cos(w)

    report = nn.check_model([w], lambda: np.sum(np.sin(w)), step=take_step)
    assert report.ok and report.factor == pytest.approx(0.25) and w is original


@pytest.mark.parametrize("seed", range(8))
def test_step_of_a_network_with_dead_units_is_not_accused(seed):
    net = Classifier(input_scale=100, sizes=(2, 1, 2), row_count=1, seed=seed)
    net.W1[...] = -np.sign(net.X.T)
    params = [net.W1, net.b1, net.W2, net.b2]
    report = nn.check_model(params, net.compute_loss, step=net.take_step, timeout=0)
    assert not report.wrong and len(report.verdicts) == 4


def test_step_must_descend_with_one_factor():
    def check_rates(**rates):
        def take_step():
            for name, gradient in net.compute_gradient().items():
                getattr(net, name)[...] -= rates.get(name, 0.1) * gradient

        net = Classifier()
        return nn.check_model(net, net.compute_loss, step=take_step, timeout=0)

    assert check_rates().factor == pytest.approx(0.1)
    uneven = check_rates(b1=0.6)
    assert not uneven.ok and not uneven.wrong and "0.6" in uneven.causes["b1"]
    assert check_rates(W1=-0.1, b1=-0.1, W2=-0.1, b2=-0.1).cause_kinds == dict.fromkeys(ALL_RIGHT, "sign")
    frozen = check_rates(W1=0)
    assert frozen.ok and frozen.verdicts["W1"] == "unchecked"


def test_up_to_factor_accepts_a_sum_for_a_mean():
    w = np.zeros(4)
    arguments = w, lambda: np.mean(np.sin(w)), lambda: np.cos(w)
    assert nn.check_model(*arguments, timeout=0).wrong
    assert nn.check_model(*arguments, up_to_factor=True).factor == pytest.approx(4)


def test_momentum_after_training_is_accepted_and_restored():
    net, velocities = Classifier(), {}

    def take_step():
        for name, gradient in net.compute_gradient().items():
            velocities[name] = 0.9 * velocities.get(name, 0) - 0.1 * gradient
            setattr(net, name, getattr(net, name) + velocities[name])

    assert nn.check_model(net, net.compute_loss, step=take_step).ok and velocities == {}
    net.W1, net.W2 = net.W1 + 0.3, net.W2 + np.arange(4) / 9
    for _ in range(3):
        take_step()
    expected = {name: velocity.copy() for name, velocity in velocities.items()}
    assert nn.check_model(net, net.compute_loss, step=take_step).verdicts == ALL_RIGHT
    np.testing.assert_equal(velocities, expected)


def take_adaptive_step(net):
    for name, gradient in net.compute_gradient().items():
        setattr(net, name, getattr(net, name) - 0.01 * gradient / (np.sqrt(gradient**2) + 1e-8))


def take_several_steps(net):
    for _ in range(5):
        net.take_step()


def take_minibatch_step(net):
    rows = np.random.permutation(6)[:3]
    net.X, net.Y = net.X[rows], net.Y[rows]
    net.take_step()


@pytest.mark.parametrize(
    ("take_step", "advice"),
    [(take_adaptive_step, "Adam"), (take_several_steps, "several times"), (take_minibatch_step, "random")],
)
def test_steps_that_cannot_be_judged_are_not_accused(take_step, advice):
    net = Classifier()
    report = nn.check_model(net, net.compute_loss, step=lambda: take_step(net), timeout=0.5)
    assert not report.ok and not report.wrong and advice in repr(report)


def test_gradient_clipped_by_its_norm_is_not_accused():
    def clip_norm(gradient):
        norm = np.sqrt(sum(np.sum(x**2) for x in gradient.values()))
        return {name: x * min(1, 0.05 / norm) for name, x in gradient.items()}

    assert not check_gradient_of(Classifier(), clip_norm).wrong


@pytest.mark.parametrize("source", ["numpy", "python", "generator"])
def test_dropout_gets_the_same_mask_on_every_call(source):
    generator = np.random.default_rng(1)
    draw_uniform = {
        "numpy": lambda shape: np.random.rand(*shape),
        "python": lambda shape: np.reshape([random.random() for _ in range(shape[0] * shape[1])], shape),
        "generator": lambda shape: generator.random(shape),
    }[source]
    net = Classifier()
    net.draw_mask = lambda shape: 2 * (draw_uniform(shape) < 0.5)
    states = random.getstate(), np.random.get_state(), generator.bit_generator.state
    assert check_gradient_of(net).verdicts == ALL_RIGHT
    assert nn.check_model(net, net.compute_loss, net.run_backward).verdicts == ALL_RIGHT
    assert check_gradient_of(net, lambda g: {"W1": g["W1"] / 2}).wrong == ["W1"]
    np.testing.assert_equal((random.getstate(), np.random.get_state(), generator.bit_generator.state), states)


def test_unseeded_randomness_is_not_judged():
    net = Classifier()
    net.draw_mask = lambda shape: np.random.default_rng().random(shape)
    report = check_gradient_of(net)
    assert set(report.verdicts.values()) == {"unknown"} and "seed" in repr(report)


def test_a_loss_that_reads_a_copy_is_not_judged():
    w = np.ones(3)
    copy = w.copy()
    report = nn.check_model(w, lambda: np.sum(copy**2), lambda: 2 * w)
    assert not report.ok and not report.wrong and "does not depend" in repr(report)


@pytest.mark.parametrize("error", [None, RuntimeError, KeyboardInterrupt])
def test_objects_are_restored_and_prints_are_silenced(error, capsys):
    net, call_numbers = Classifier(), itertools.count(1)
    net.history = []
    attributes = dict(vars(net))

    def compute_loss():
        net.history.append(net.W1)
        print("cost")
        if error and next(call_numbers) == 40:
            raise error
        return net.compute_loss()

    if error:
        with pytest.raises(error):
            nn.check_model(net, compute_loss, step=net.take_step)
    else:
        assert nn.check_model(net, compute_loss, step=net.take_step).ok
    assert vars(net).keys() == attributes.keys() and all(vars(net)[key] is x for key, x in attributes.items())
    assert not net.W1.any() and not net.b2.any() and net.history == [] and capsys.readouterr().out == ""


def check_with_side_effect(side_effect):
    w = np.zeros(2)

    def take_step():
        side_effect()
        w[:] -= np.cos(w)

    assert nn.check_model(w, lambda: np.sin(w).sum(), step=take_step).verdict == "The step is right."


@pytest.mark.parametrize(
    ("original", "change"),
    [
        ([1], lambda x: x.append(2)),
        ({1}, lambda x: x.add(2)),
        (deque([1, 2], 2), lambda x: x.append(3)),
        (bytearray(b"a"), lambda x: x.append(0)),
        (array.array("d", [1]), lambda x: x.append(0)),
        (Counter("aab"), lambda x: x.update("ac")),
        (OrderedDict(a=1, b=2), lambda x: x.move_to_end("a")),
        (UserDict(a=[1]), lambda x: x["a"].clear()),
        (argparse.Namespace(step=0), lambda x: setattr(x, "step", 1)),
    ],
)
def test_containers_and_library_objects_are_restored(original, change):
    actual = copy.deepcopy(original)
    check_with_side_effect(lambda: change(actual))
    assert actual == original


def test_tables_and_sparse_matrices_are_restored():
    table = pytest.importorskip("pandas").DataFrame({"loss": [1.0]})
    matrix = pytest.importorskip("scipy.sparse").csr_array(np.eye(2))

    def change_objects():
        table.loc[len(table)] = 2.0
        table["epoch"] = 1
        matrix.data *= 2

    check_with_side_effect(change_objects)
    assert table.to_dict("list") == {"loss": [1.0]} and (matrix.toarray() == np.eye(2)).all()


def test_variables_of_closures_classes_and_modules_are_restored(tmp_path):
    module, step_count = ModuleType("settings"), 0
    module.__file__, module.epoch = str(tmp_path / "settings.py"), 0

    class Tracker:
        call_count = 0

    def change_variables():
        global created_by_step
        nonlocal step_count
        created_by_step = step_count = step_count + 1
        Tracker.call_count += 1
        module.epoch += 1

    check_with_side_effect(change_variables)
    assert step_count == Tracker.call_count == module.epoch == 0 and "created_by_step" not in globals()


def test_read_only_array_of_labels_is_accepted():
    labels = np.broadcast_to(np.array("cat"), 3)  # pandas returns read-only arrays too
    check_with_side_effect(lambda: labels == "cat")


def test_object_that_holds_a_lock_is_not_rolled_back():
    messages = queue.Queue()
    check_with_side_effect(lambda: messages.put(1))
    assert messages.qsize() > 1


def test_first_nonfinite_statement_at_the_given_parameters_is_named():
    net = Classifier()
    net.b2[0] = 900
    report = check_gradient_of(net)
    assert not report.ok and report.verdict == "loss() is NOT FINITE at the given parameters."
    assert report.statement == "scores = np.exp(self.hidden @ self.W2 + self.b2)" and report.path == __file__
    net.b2[0] = np.nan
    assert "b2 is NOT FINITE" in str(check_gradient_of(net))
    net.b2[0], net.X[0, 0] = 0, np.nan
    assert "reads self.X, which is not finite" in str(check_gradient_of(net))


def test_gradient_that_is_nonfinite_only_at_the_given_parameters():
    def compute_gradient():
        limit = np.inf
        direction = w / np.linalg.norm(w)
        return np.minimum(direction, limit)

    w = np.zeros(3)
    report = nn.check_model(w, lambda: np.linalg.norm(w), compute_gradient)
    assert not report.ok and report.statement == "direction = w / np.linalg.norm(w)"


@pytest.mark.parametrize("slope", [5, 10])
def test_branch_that_only_the_given_parameters_reach_is_checked(slope):
    def compute_huber_loss():
        return np.sum(np.where(abs(w) < 5, w**2 / 2, 5 * abs(w) - 12.5))

    def compute_wrong_gradient():
        return np.where(abs(w) < 5, w, 10 * np.sign(w))

    w = np.array([20.0, -30.0, 1.0])
    gradient = compute_wrong_gradient if slope == 10 else lambda: np.clip(w, -5, 5)
    report = nn.check_model(w, compute_huber_loss, gradient, timeout=0)
    assert report.ok == (slope == 5)
    assert report.ok or report.statement == "return np.where(abs(w) < 5, w, 10 * np.sign(w))"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["autograd", "backward", "optimizer", "rebinding"])
def test_torch_module_is_checked_and_restored(form):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.3)
    module, X = torch.nn.Sequential(*layers), torch.randn(6, 3)
    optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)

    def compute_loss():
        return (module(X) - X[:, :1]).square().mean()

    def take_step():
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()

    def rebind_data():
        compute_loss().backward()
        for parameter in module.parameters():
            parameter.data = parameter.data - 0.1 * parameter.grad

    def copy_state():
        gradients = [parameter.grad for parameter in module.parameters()]
        return copy.deepcopy(
            [module.state_dict(), optimizer.state_dict()["state"], gradients, torch.get_rng_state()]
        )

    take_step()
    expected = copy_state()
    keywords = {
        "backward": {"gradient": lambda: compute_loss().backward()},
        "optimizer": {"step": take_step},
        "rebinding": {"step": rebind_data},
    }
    report = nn.check_model(module, compute_loss, **keywords.get(form, {}))
    assert report.verdicts == dict.fromkeys(["0.weight", "0.bias", "2.weight", "2.bias"], "right")
    torch.testing.assert_close(copy_state(), expected, rtol=0, atol=0)


@pytest.mark.slow
def test_wrong_line_of_a_custom_autograd_function_is_found():
    torch = pytest.importorskip("torch")

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, upstream):
            (x,) = context.saved_tensors
            return upstream * 2 * x**2

    layer, X = torch.nn.Linear(3, 2), torch.linspace(-1, 2, 12).reshape(4, 3)
    report = nn.check_model(layer, lambda: Cube.apply(layer(X)).sum(), timeout=60)
    assert report.wrong == ["weight", "bias"] and report.fix == "return upstream * 3 * x**2"


def test_verdict_on_a_single_array_or_a_named_tuple():
    w = np.zeros(2)
    report = nn.check_model(w, lambda: np.sin(w).sum(), lambda: -np.cos(w), timeout=0)
    assert report.verdict == "The gradient is WRONG." and report.wrong == ["params"]
    params = namedtuple("Parameters", "w")(w)
    assert nn.check_model(params, lambda: np.sin(w).sum(), lambda: [np.cos(w)]).verdict == "w is right."


W = np.ones(3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"gradient": None}, TypeError, "got neither"),
        ({"step": print}, TypeError, "got both"),
        ({"loss": 3.0}, TypeError, "loss must be a function"),
        ({"gradient": W}, TypeError, "gradient must be a function"),
        ({"loss": lambda params: 0}, TypeError, "loss must be a function of no arguments"),
        ({"params": "W"}, TypeError, "found no array"),
        ({"timeout": -1}, ValueError, "timeout must be"),
        ({"loss": lambda: W**2}, TypeError, r"one number, but returned an array of shape \(3,\)"),
        ({"loss": lambda: (W @ W, W)}, TypeError, "one number, but returned tuple"),
        ({"gradient": lambda: None}, ValueError, "but returned None"),
        ({"gradient": lambda: (W @ W, 2 * W)}, ValueError, "one array for each parameter"),
        ({"gradient": None, "step": lambda: W - 0.1}, ValueError, "a returned value is ignored"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        nn.check_model(**{"params": W, "loss": lambda: W @ W, "gradient": lambda: 2 * W} | arguments)


def test_layer_with_labels_and_two_outputs():
    def forward(table, indices, scale):
        return table[indices] * scale, table.sum(axis=0), (table, indices, scale)

    def backward(drows, dsums, cache):
        table, indices, scale = cache
        dtable = np.zeros_like(table) + dsums
        np.add.at(dtable, indices, drows * scale)
        return dtable

    table = np.ones((3, 2))
    assert nn.check_layer(forward, backward, table, np.array([0, 2, 0]), 2).verdicts == {"table": "right"}
    assert (table == 1).all()


def test_layer_that_works_in_place_or_gets_integers():
    def forward(x):
        x[x < 0] = 0
        return x, x

    assert nn.check_layer(forward, lambda dout, x: dout * (x > 0), np.arange(12).reshape(3, 4)).ok
    assert nn.check_layer(forward, lambda dout, x: dout, np.ones((3, 4)), timeout=0).wrong == ["x"]


def test_layer_bad_arguments():
    with pytest.raises(TypeError, match=r"must return \(out, cache\)"):
        nn.check_layer(lambda x: x, lambda dout, cache: dout, W)
    with pytest.raises(TypeError, match="must include a NumPy array"):
        nn.check_layer(lambda x: (x, x), lambda dout, cache: dout)
