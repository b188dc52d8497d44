"""`glassgrad check` on each convention."""

import itertools
import shutil
import textwrap
import time

import convention_fixtures as sources
import numpy as np
import pytest

from nn.cli import main


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Save `source` and check it. Returns the exit status and everything printed."""
    monkeypatch.chdir(tmp_path)

    def run_check(source, *options, target="net.py"):
        (tmp_path / target.partition(":")[0]).write_text(source)
        status = main(["check", target, *options])
        return status, "".join(capsys.readouterr())

    return run_check


def replace_once(source, old, new):
    assert source.count(old) == 1
    return source.replace(old, new)


# (the fixture, text that the report on it has, a correct expression, and a wrong one)
CASES = [
    ("COURSE", "by row and labels from 0", "* a2 * (1 - a2)", "* a2 * (1 + a2)"),
    ("COURSE_PAIR", "X had a first column of ones", "d3 = h - y", "d3 = h + y"),
    ("PLANAR", "The loss is your compute_cost", "(1 - A1**2)", "A1 * (1 - A1)"),
    ("PLANAR", "examples in columns", "np.dot(W2.T, dZ2)", "np.dot(W2, dZ2)"),
    ("DEEP", "W3 and b3 are right", "[0] > 0)", "[0] < 0)"),
    ("UNPACKED", "fits is cross-entropy", "(Z1 > 0)", "(Z1 < 0)"),
    ("CS231N_NETWORK", "W1, b1, W2 and b2 are right", "2 * reg * W2", "reg * W2"),
    ("CS231N_LAYERS", "dropout_backward was not checked", "dout.sum(axis=0)", "dout.mean(axis=0)"),
    ("NIELSEN", "fits is squared error", "sigmoid_prime(zs[l])", "sigmoid(zs[l])"),
    ("NIELSEN", "weights[2]", "activations[-1] - y", "y - activations[-1]"),
    ("IN_PLACE", "train(X, y, epochs)", "* self.hidden * (1 - self.hidden)", "* self.hidden"),
    ("HOLDS_DATA", "weights1 and weights2 are right", "(1 - self.layer1)", "(1 + self.layer1)"),
    ("SCRIPT", "the body of the loop, once", "hidden * (1 - hidden)", "hidden * (1 + hidden)"),
    ("ONLINE", "a batch of one", "(1 - h * h)", "(1 - h)"),
    # One example or two layers would hide these.
    ("PLANAR", "9 examples", "dZ1 @ X.T / m", "1 // m * dZ1 @ X.T"),
    ("DEEP", "9 examples", "(dZ, caches[l - 1])", "(dZ, caches[l - 2])"),
    # These raise under every guess.
    ("IN_PLACE", "right", "X.T @ d1", "X @ d1"),  # it would pass with one input
    ("COURSE_PAIR", "right", "d3 @ t2 *", "d3 @ t2.T *"),
    ("IN_PLACE", "right", "d2 @ self.W2.T", "d2 @ self.W1"),
    ("MINI_BATCH", "update_mini_batch is right too", "[previous + term for", "[term for"),
    ("MINI_BATCH", "update_mini_batch is right too", "[b - rate * g", "[b - eta * g"),
    ("MINI_BATCH", "update_mini_batch is right too", "[b - rate * g", "[b + rate * g"),
    ("DEEP_UPDATE", "update_parameters is right too", "W - learning_rate", "W + learning_rate"),
    ("DEEP_UPDATE", "right too", 'grads[f"db{l + 1}"]', 'grads[f"db{l}"]'),
    ("DEEP_UPDATE", "right too", "range(len(parameters) // 2)", "range(1, len(parameters) // 2)"),
    ("SEPARATE_UPDATE", "W1 and W2 are right", "lr * dW1", "lr * dW2"),
    ("CLASSIFIER", "V, W and bias are right", "(1 - hidden**2)", "(1 - hidden)"),
    ("CLASSIFIER", "binary cross-entropy", "self.V -= lr", "self.V = -lr"),
    # An edit of a cache or of a helper would repair some of these as well.
    ("NIELSEN", "right", "sigmoid(z) * (1 - sigmoid(z))", "z * (1 - z)"),
    ("HELPERS", "right", '(dtanh, z, "tanh")', '(dtanh, z, "logistic")'),
    ("HELPERS", "right", "(h, dscores, len(y))", "(dscores, h, len(y))"),
    ("HELPERS", "right", "dscores[np.arange(len(y)), y]", "dscores[:, y]"),
    ("HELPERS", "right", "relu_backward(dh, mask_input)", "relu_forward(dh)[0]"),
    # An edit of the next statement would repair these as well.
    ("NEGATIVE_INDICES", "right", "sigmoid_prime(zs[-l])", "sigmoid(zs[-l])"),
    ("MINI_BATCH", "right", "[total + part", "[total - part"),
    ("NORMALIZATION", "right", "dout * gamma", "dout"),
    ("ACTIVATION_HELPERS", "right", "(1 - Y) / (1 - AL) - Y / AL", "AL - Y"),
    # The fix calls a function that the wrong code never looks up.
    ("ACTIVATION_HELPERS", "right", "dZ = tanh_backward", "dZ = sigmoid_backward"),
    ("ACTIVATION_HELPERS", "right", "layer_backward(dA, caches[l", "layer_backward(dAL, caches[l"),
    ("NEGATIVE_INDICES", "right", "nabla_b[-l] =", "nabla_b[-1] ="),
    ("HELPERS", "right", "y] -= 1", "y] - 1"),
    ("HELPERS", "right", "dscores[np.arange(len(y)), y]", "dscores[:, list(y)]"),
    (
        "STRIDED_SLICES",
        "right",
        "padded[:, :, i * stride : i * stride + size, j * stride : j * stride + size]",
        "padded[:, :, i : i + size, j : j + size]",
    ),
    ("ACCUMULATING", "backprop(example), then gradient_descent(lr)", "1 - a * a", "1 - a"),
    # A matrix x would hide these.
    ("FLATTENING", "right", "(dout @ w.T).reshape(x.shape)", "dout @ w.T"),
    ("FLATTENING", "right", "x.reshape(x.shape[0], -1).T", "x.T"),
    # The update changes the shape of the biases.
    ("DEEP_UPDATE", "right too", '"] -= learning_rate', '"] = W - learning_rate'),
    # An edit of another statement passes as well.
    ("COURSE_HELPER", "right", "(a3 - Y)", "(a3 - Y) * sigmoid_gradient(a3)"),
    ("COURSE_STEPS", "right", "d3 @ Theta2[:, 1:]", "d3 @ Theta2"),
    ("COURSE_STEPS", "right", "d2.T @ a1 / m", "d2.T @ a1"),
    ("MINI_BATCH", "right too", "[w - rate * g", "[w - eta * g"),
    ("SOFTMAX", "fits is cross-entropy", "learning_rate * dW1", "dW1"),
    ("SOFTMAX", "right", "learning_rate * dW2", "dW2"),
    # The fix is an inserted statement, changes two tokens, or refers to what the code never reads.
    ("SEPARATE_SCALING", "right", "dscores /= len(X)", "# dscores /= len(X)"),
    ("SOFTMAX", "right", "y] -= 1", "y] = -1"),
    ("POOLING_LOOPS", "right", "i * step + row, j * step + column", "i + row, j + column"),
    ("STORED_GRADIENTS", "right", 'layer_backward(grads[f"dA{l}"]', "layer_backward(dAL"),
]


@pytest.mark.parametrize(("name", "expected_text"), [case[:2] for case in CASES])
def test_correct_code_passes(check, name, expected_text):
    status, output = check(getattr(sources, name))
    assert status == 0 and expected_text in output, output


@pytest.mark.parametrize(("name", "correct", "wrong"), [(case[0], *case[2:]) for case in CASES])
def test_injected_bug_gets_its_line(check, name, correct, wrong):
    source = getattr(sources, name)
    line_number = source[: source.index(correct)].count("\n") + 1
    status, output = check(replace_once(source, correct, wrong), "--timeout", "20")
    assert status == 1 and f"net.py, line {line_number}:" in output, output
    assert "The check passes with" in output


@pytest.mark.parametrize(("name", "correct", "wrong"), [(case[0], *case[2:]) for case in CASES[:3:2]])
def test_hints_give_the_line_without_the_answer(check, name, correct, wrong):
    status, output = check(replace_once(getattr(sources, name), correct, wrong), "--hints", "--timeout", "20")
    assert status == 1 and "net.py, line" in output
    assert "passes with" not in output and "right:" not in output and correct not in output


def test_fix_may_use_a_string_from_a_helper_in_another_file(check, tmp_path):
    helpers, separator, rest = sources.ACTIVATION_HELPERS.partition("def model_forward")
    (tmp_path / "helpers.py").write_text(helpers.replace('"sigmoid"', '"logistic"'))
    source = f"import numpy as np\nfrom helpers import layer_backward, sigmoid\n{separator}{rest}"
    status, output = check(replace_once(source, '"sigmoid"', '"tanh"'), "--timeout", "20")
    assert status == 1 and 'layer_backward(dAL, caches[-1], "logistic")' in output, output


def test_layers_of_one_file_share_the_timeout(check):
    layer = """
def unit{0}_forward(x):
    return np.arctan(x) * np.exp(np.sin(3 * x)), x
def unit{0}_backward(dout, cache):
    x, y, z = cache, 2 * cache, 3 * cache
    return dout * x + np.cos(y) * z - dout / (1 + z * z)
"""
    start = time.monotonic()
    status, output = check("import numpy as np" + "".join(map(layer.format, range(4))), "--timeout", "2")
    assert status == 1 and output.count("x is WRONG") == 4 and "timeout=" not in output, output
    assert time.monotonic() - start < 5  # four separate timeouts would take 8 s


def test_missing_learning_rate_is_wrong_although_unrelated_code_has_another(check):
    source = replace_once(sources.IN_PLACE, "self.b1 += self.learning_rate *", "self.b1 +=")
    status, output = check(source + "def fit_line(b, error, eta):\n    b += eta * error\n", "--timeout", "20")
    assert status == 1 and "passes with:   self.b1 += self.learning_rate *" in output, output


ADDING_UPDATE = sources.DEEP_UPDATE.replace("W - l", "W + l").replace("-= l", "+= l")
ADDING_CLASS = sources.IN_PLACE.replace("(y - output)", "(output - y)")
NEGATED_PLANAR = sources.PLANAR.replace("A2 - Y", "Y - A2")
TRAINING_LOOP = "def run_model(p, grads, lr):\n    for key in p:\n        p[key] += lr * grads['d' + key]\n"


@pytest.mark.parametrize(
    ("source", "expected_status"),
    [
        (ADDING_UPDATE + "parameters = update_parameters(parameters, grads, -0.1)\n", 0),
        (ADDING_UPDATE + "learning_rate = -0.1\n", 0),
        (ADDING_UPDATE.replace("learning_rate):", "learning_rate=-0.1):"), 0),
        (ADDING_CLASS.replace("rate=0.1", "rate=-0.1"), 0),
        (ADDING_CLASS.replace("= learning_rate", "= -learning_rate"), 0),
        (ADDING_CLASS.replace("rate=0.1", "rate") + "net = NeuralNetwork(2, 3, 1, -0.1)\n", 0),
        (ADDING_CLASS + "net = NeuralNetwork(2, 3, 1, learning_rate=-0.1)\n", 0),
        (sources.CLASSIFIER.replace("-= lr", "+= lr").replace("lr=0.1", "lr=-0.1"), 0),
        (sources.CLASSIFIER + "other = Other(lr=-0.1)\n", 0),
        (sources.MINI_BATCH.replace("- rate", "+ rate") + "eta = -3.0\n", 0),
        (
            sources.MINI_BATCH.replace("- rate", "+ rate").replace(
                "activations[-1] - y", "y - activations[-1]"
            ),
            0,
        ),
        (NEGATED_PLANAR + TRAINING_LOOP, 2),
        (
            sources.CS231N_NETWORK.replace("loss, grads", "loss, {k: -g for k, g in grads.items()}")
            + TRAINING_LOOP,
            2,
        ),
        # These ascend.
        (ADDING_UPDATE + "learning_rate = 0.1\n", 1),
        (ADDING_CLASS, 1),
        (NEGATED_PLANAR + TRAINING_LOOP.replace("+= lr", "+= -lr"), 1),
    ],
    ids=itertools.count(),
)
def test_added_step_is_right_with_a_negative_rate_or_gradient(check, source, expected_status):
    status, output = check(source, "--timeout", "2")
    assert status == expected_status and "was not checked:" not in output, output


def test_network_of_a_fixed_size_is_constructed_only_a_few_times(check, monkeypatch):
    calls = []
    monkeypatch.setattr(np, "record_call", lambda: calls.append(None), raising=False)
    source = replace_once(sources.CLASSIFIER, "self.bias = 0.0", "self.bias = 0.0; np.record_call()")
    status, _ = check(replace_once(source, "fit(self, X, y,", "fit(self, X, y, config, mode,"))
    assert (
        status == 2 and len(calls) <= 24
    )  # 3 times for each of 2 constructors, output sizes and batch sizes


def test_line_without_a_fix_follows_an_alias(check):
    correct = 'upstream = apply_derivative(dtanh, z, "tanh")'
    source = replace_once(sources.HELPERS, correct, "upstream = np.arctan(np.cumsum(dtanh, axis=0))")
    assert ":   upstream = np.arctan" in check(source, "--timeout", "3")[1]


def test_report_on_a_gradient_says_that_the_update_was_not_checked(check):
    assert "applies this gradient to the weights was not checked" in check(sources.PLANAR)[1]


def test_label_format_with_the_right_J_is_preferred(check):
    source = replace_once(
        sources.COURSE, "np.eye(num_labels)[y]", "y.reshape(m, -1)[:, :1] == np.arange(num_labels)"
    )
    source = replace_once(source, "a3 - Y", "a3 - y.reshape(m, -1)")
    assert "J is right, but the gradient is WRONG" in check(source, "--timeout", "0")[1]


@pytest.mark.parametrize("timeout", ["0", "20"])
def test_label_format_that_raises_after_a_right_forward_pass_is_preferred(check, timeout):
    status, output = check(replace_once(sources.COURSE, "a3 - Y", "a3 - y"), "--timeout", timeout)
    assert status == 1 and "forward pass is right" in output and "J and the" not in output, output
    assert timeout == "0" or "= a3 - Y" in output


def test_gradient_that_the_update_never_applies_is_wrong(check):
    status, output = check(replace_once(sources.SEPARATE_UPDATE, "self.W1 -= lr * dW1", "pass"))
    assert status == 1 and "line 16" in output and "never applies it to W1" in output, output


def test_files_that_the_code_writes_are_restored(check, tmp_path):
    (tmp_path / "W1.npy").write_text("trained")
    source = sources.SEPARATE_UPDATE + '        np.save("W1", self.W1); np.save("W2", self.W2)\n'
    assert check(source)[0] == 0
    assert (tmp_path / "W1.npy").read_text() == "trained" and not (tmp_path / "W2.npy").exists()


def test_methods_may_take_the_dict_of_weights_as_an_argument(check):
    functions = sources.DEEP_UPDATE.replace("def L_model", "def model").replace("def update", "def apply")
    source = f"""{functions}
class Net:
    def __init__(self, n_x, n_y):
        self.parameters = {{"W1": np.ones((n_y, n_x)), "b1": np.zeros((n_y, 1))}}
    def forward(self, X, parameters):
        return model_forward(X, parameters)
    def backward(self, AL, Y, caches):
        return model_backward(AL, Y, caches)
    def update(self, parameters, grads):
        return apply_parameters({{name: x.copy() for name, x in parameters.items()}}, grads, 0.1)
"""
    status, output = check(source, target="net.py:Net")
    assert status == 0 and "then update(parameters, grads)" in output, output


def test_script_may_compare_outputs_and_targets_in_a_function(check):
    source = """import numpy as np
def loss_gradient(a, y):
    return a - y
X, y, W = np.eye(3) + 1, np.array([[1.0], [0], [2]]), np.ones((3, 1))
for epoch in range(100):
    a = np.tanh(X @ W)
    W -= X.T @ (loss_gradient(a, y) * (1 - a**2))
"""
    assert check(source)[0] == 0
    assert "line 7" in check(replace_once(source, "a**2", "a"))[1]


def test_float_bias_without_an_update_is_listed(check):
    status, output = check(replace_once(sources.CLASSIFIER, "self.bias -=", "_ ="))
    assert status == 0 and "bias was not checked" in output, output


@pytest.mark.parametrize(
    "update",
    [
        "self.weights = [0.99 * w - rate * g for",
        "self.norm = np.linalg.norm(sum_w[0]); self.weights = [w - rate * g / self.norm for",
    ],
)
def test_mini_batch_update_with_decay_or_state_is_not_accused(check, update):
    status, output = check(replace_once(sources.MINI_BATCH, "self.weights = [w - rate * g for", update))
    assert status == 0 and "update_mini_batch was not checked" in output, output


def test_value_class_is_checked_as_an_engine(check):
    assert check(sources.VALUE)[0] == 0
    status, output = check(replace_once(sources.VALUE, "parent.grad +=", "parent.grad ="))
    assert status == 1 and "+=" in output


@pytest.mark.parametrize(
    ("name", "selection"),
    [
        ("COURSE", "nnCostFunction"),
        ("COURSE_PAIR", "cost"),
        ("COURSE_PAIR", "gradient"),
        ("PLANAR", "backward_propagation"),
        ("PLANAR", "compute_cost"),
        ("DEEP", "linear_backward"),
        ("CS231N_NETWORK", "TwoLayerNet.loss"),
        ("NIELSEN", "Network"),
        ("NIELSEN", "Network.backprop"),
        ("IN_PLACE", "NeuralNetwork.train"),
    ],
)
def test_name_selects_a_function_class_or_method(check, name, selection):
    status, output = check(getattr(sources, name), target=f"net.py:{selection}")
    assert status == 0, output


def test_name_leaves_other_code_unchecked(check):
    source = replace_once(sources.CS231N_LAYERS, "(cache > 0)", "(cache < 0)")
    assert check(source, target="net.py:affine_backward")[0] == 0
    assert check(source, "--timeout", "0", target="net.py:relu_forward")[0] == 1


# Correct code that differs from the usual is never accused.


@pytest.mark.parametrize(
    ("name", "replacements", "expected_status", "expected_text"),
    [
        ("IN_PLACE", [(" * output * (1 - output)", "")], 0, "fits is binary cross-entropy"),
        ("IN_PLACE", [("hidden.T @ d2", "hidden.T @ d2 - 0.01 * self.W2")], 0, "with weight decay"),
        ("IN_PLACE", [("self.b1 +=", "_ ="), ("self.b2 +=", "_ =")], 0, "W1 and W2 are right"),
        (
            "HOLDS_DATA",
            [(f"T @ d{l}", f"T @ d{l} - decay * self.weights{l}") for l in (1, 2)]
            + [("class", "decay = 0.1\nclass")],
            2,
            "backpropagates some loss",
        ),
        ("IN_PLACE", [("range(epochs)", "range(epochs + 1)")], 0, "squared error"),
        ("IN_PLACE", [("train(self, X,", "train(self, X: missing.Array,")], 0, "squared error"),
        ("IN_PLACE", [("range(epochs)", "range(1, epochs)")], 0, "squared error"),
        ("IN_PLACE", [("range(epochs)", "range(500)")], 2, "check_model"),
        ("IN_PLACE", [("(y - output)", "huber(y - output)"), ("class", "huber = np.tanh\nclass")], 2, "loss"),
        (
            "IN_PLACE",
            [
                (x, f"np.sign({x})")
                for x in ["self.hidden.T @ d2", "X.T @ d1", "d2.sum(axis=0)", "d1.sum(axis=0)"]
            ],
            2,
            "check_model",
        ),
        (
            "HOLDS_DATA",
            [
                (
                    "    def backprop",
                    "        return self.loss()\n"
                    "    def loss(self):\n        return (self.y - self.output) ** 2\n    def backprop",
                )
            ],
            0,
            "The loss is your loss",
        ),
        ("COURSE", [("sigmoid(a1 @", "np.tanh(a1 @"), ("a2 * (1 - a2)", "(1 - a2**2)")], 0, "your own J"),
        ("COURSE", [("np.eye(num_labels)", "np.eye(10)")], 0, "400-25-10"),
        ("COURSE", [("m = len(X)", "m = 5000")], 2, "that glassgrad guessed"),
        ("COURSE_PAIR", [(") / len(X)", ")"), ("] / len(X)", "]")], 0, "differs by missing_mean"),
        ("DEEP_UPDATE", [("AL - Y", "Y - AL"), ("W - l", "W + l"), ("-= l", "+= l")], 0, "makes up for"),
        ("DEEP_UPDATE", [("dZ @ A.T", "A @ dZ.T"), ("rate * dW", "rate * dW.T")], 0, "makes up for"),
        (
            "DEEP_UPDATE",
            [
                (" / A.shape[1]", ""),
                ("dZ.mean", "dZ.sum"),
                ("learning_rate):", "lr, m):\n    learning_rate = lr / m"),
            ],
            0,
            "makes up for",
        ),
        ("DEEP_UPDATE", [("* dW", "* (dW + 1e-4 * W)")], 0, "W3 and b3 are right"),
        ("DEEP_UPDATE", [("* dW", "* dW / (1 + (dW * dW).sum() ** 0.5)")], 0, "was not checked"),
        (
            "DEEP_UPDATE",
            [("range(len(p", "range(frozen, len(p"), ("rate):", "rate, frozen=1):")],
            0,
            "not change W1",
        ),
        (
            "SEPARATE_UPDATE",
            [("        self.W2 -=", "    def update_output(self, dW2, lr):\n        self.W2 -=")],
            0,
            "W2 was not checked",
        ),
        ("UNPACKED", [("A2 - np.eye(10)[Y].T", "np.eye(10)[Y].T - A2")], 2, "negative gradient"),
    ],
)
def test_unusual_correct_code_is_not_accused(check, name, replacements, expected_status, expected_text):
    source = getattr(sources, name)
    for old, new in replacements:
        source = replace_once(source, old, new)
    status, output = check(source, "--timeout", "2")
    assert status == expected_status and expected_text in output and "WRONG" not in output, output


@pytest.mark.parametrize(
    ("step", "extra_parameter"),
    [
        ("W - 2 * learning_rate * dW", ""),
        ("W - weight_rate * dW", ", weight_rate=0.01"),
        ("W - WEIGHT_RATE * dW", ""),
        ("W - learning_rate / (l + 1) * dW", ""),
        ("W - learning_rate / W.shape[1] * dW", ""),
        ("W - learning_rate * normalise(dW)", ""),
        ("W - learning_rate * (dW + 0.1 * np.where(W > 0, 1, -1))", ""),
        ("W - learning_rate * dW * (W > 0)", ""),
        ("np.round(W - learning_rate * dW, 2)", ""),
    ],
)
def test_update_function_with_its_own_rule_is_not_accused(check, step, extra_parameter):
    source = replace_once(sources.DEEP_UPDATE, "W - learning_rate * dW", step)
    source = replace_once(source, "learning_rate):", f"learning_rate{extra_parameter}):")
    status, output = check(
        source + "WEIGHT_RATE = 0.01\ndef normalise(x):\n    return x / np.linalg.norm(x)\n"
    )
    assert status == 0 and "update_parameters was not checked" in output, output


@pytest.mark.parametrize("step", ["0.1 * lr * dW1", "lr * dW1 / np.linalg.norm(dW1)", "lr * np.tanh(dW1)"])
def test_update_method_with_its_own_rule_leaves_the_verdict_to_the_backward_pass(check, step):
    source = replace_once(sources.SEPARATE_UPDATE, "lr * dW1", step)
    status, output = check(source, "--timeout", "1")
    assert status == 0 and "update_weights was not checked" in output, output
    status, output = check(replace_once(source, "self.hidden**2", "self.hidden"), "--timeout", "1")
    assert status == 1 and "W1 is WRONG" in output, output


@pytest.mark.parametrize(
    ("name", "plain", "unusual"),
    [
        ("CLASSIFIER", "self.V -= lr *", "self.V -= 0.1 * lr *"),
        ("CLASSIFIER", "X.T @ delta", "(X.T @ delta + 0.1 * np.sign(self.V))"),
        ("CLASSIFIER", "X.T @ delta", "X.T @ delta / np.linalg.norm(X.T @ delta)"),
        ("SCRIPT", "second += hidden.T", "second += 0.3 * hidden.T"),
    ],
)
def test_training_loop_with_its_own_rule_gets_no_verdict(check, name, plain, unusual):
    source = replace_once(getattr(sources, name), plain, unusual).replace("first + X.T", "first + 0.1 * X.T")
    status, output = check(source, "--timeout", "1")
    assert status == 2 and "its step" in output, output


def test_update_that_returns_the_old_weights_is_wrong(check):
    source = f"""{sources.PLANAR}
def update_parameters(parameters, grads, learning_rate):
    updated = {{name: value - learning_rate * grads["d" + name] for name, value in parameters.items()}}
    return updated
"""
    assert "update_parameters is right too" in check(source)[1]
    status, output = check(replace_once(source, "return updated", "return parameters"))
    assert status == 1 and ":   return parameters" in output and "unchanged" in output, output


def test_update_inside_the_loop_is_wrong_only_if_it_applies_a_running_sum(check):
    head, _, tail = sources.MINI_BATCH.partition("        rate = eta")
    source = head + textwrap.indent("        rate = eta" + tail, "    ")
    status, output = check(source, "--timeout", "0")
    assert status == 1 and "running sum sum_w" in output and ":   self.weights =" in output, output
    online = source.replace("weights, sum_w)", "weights, parts_w)").replace(
        "biases, sum_b)", "biases, parts_b)"
    )
    status, output = check(online, "--timeout", "2")
    assert status == 0 and "update_mini_batch was not checked" in output, output


def add_penalty(cost_parameter, backward_parameter):
    """PLANAR with a penalty on W1, whose λ is declared as given."""
    source = replace_once(sources.PLANAR, "cost(A2, Y)", f"cost(A2, Y, parameters, {cost_parameter})")
    source = replace_once(source, "/ Y.shape[1]", '/ Y.shape[1] + lambd / 2 * np.sum(parameters["W1"] ** 2)')
    source = replace_once(source, "cache, X, Y)", f"cache, X, Y, {backward_parameter})")
    return replace_once(source, "dZ1 @ X.T / m", 'dZ1 @ X.T / m + lambd * parameters["W1"]')


@pytest.mark.parametrize(
    "declarations",
    [("lambd", "lambd=0"), ("lambd=0", "lambd"), ("lambd=0", "lambd=0"), ("lambd=1", "lambd=2")],
)
def test_cost_and_backward_pass_get_the_same_nonzero_lambda(check, declarations):
    source = (
        add_penalty(*declarations) + "def plain_cost(A2, Y):\n    return compute_cost(A2, Y, {'W1': 0}, 0)\n"
    )
    assert check(source, "--timeout", "0")[0] == 0
    status, output = check(replace_once(source, "lambd / 2", "lambd"), "--timeout", "0")
    assert status == 1 and "W1 is WRONG" in output, output


def test_overlapping_windows_show_an_overwritten_gradient(check):
    assert check(sources.CS231N_WINDOWS)[0] == 0
    status, output = check(replace_once(sources.CS231N_WINDOWS, "dx[window] +=", "dx[window] ="))
    assert status == 1 and "passes with:   dx[window] +=" in output and "'pool_height': 4" in output, output


def test_stride_of_two_shows_a_backward_pass_that_ignores_it(check):
    source = replace_once(sources.CS231N_WINDOWS, 'dout.shape, conv_param["stride"]', "dout.shape, 1")
    status, output = check(source, "--timeout", "0")
    assert status == 1 and "WRONG: conv_backward_naive." in output and "'stride': 2" in output, output


def test_missing_scaling_statement_is_inserted_after_the_shared_gradient(check):
    source = replace_once(sources.SEPARATE_SCALING, "        dscores /= len(X)\n", "")
    status, output = check(source, "--timeout", "20")
    assert status == 1 and ":   dscores[range(len(X)), y] -= 1" in output and "dscores /= " in output, output


def test_update_that_changes_a_shape_is_wrong_without_a_fix(check):
    source = replace_once(sources.DEEP_UPDATE, '"] -= learning_rate', '"] = W - learning_rate')
    status, output = check(source, "--timeout", "0")
    assert status == 1 and "changes its shape" in output, output


def test_stray_factor_in_a_hidden_delta_is_attributed_to_that_layer(check):
    source = replace_once(sources.IN_PLACE, "d1 = d2 @", "d1 = 0.25 * d2 @")
    status, output = check(source, "--timeout", "0")
    assert status == 1 and "W1 and b1 are WRONG" in output, output


def test_layer_may_refuse_overlapping_windows(check):
    line = "    x, out, size, stride = cache\n"
    status, output = check(replace_once(sources.CS231N_WINDOWS, line, f"{line}    assert size == stride\n"))
    assert status == 0 and "'stride': 2} it raises AssertionError" in output, output


def test_number_of_classes_may_be_the_literal_ten(check):
    source = replace_once(sources.IN_PLACE, "(y - output)", "(np.eye(10)[y] - output)")
    status, output = check(source)
    assert status == 0 and "9 examples in rows" in output, output


def test_number_of_training_iterations_is_the_number_of_epochs(check):
    source = sources.IN_PLACE.replace("epochs=10000", "epochs").replace(
        "epochs", "number_of_training_iterations"
    )
    assert check(source)[0] == 0


def test_script_may_compare_lists_entry_by_entry(check):
    source = """import math
inputs, targets, weights = [[1, 2], [0.5, -1]], [[0, 1], [1, 0]], [[0.1, 0.2], [0.3, 0.4]]
for epoch in range(100):
    for x, y in zip(inputs, targets):
        a = [math.tanh(row[0] * x[0] + row[1] * x[1]) for row in weights]
        for k in range(2):
            for i in range(2):
                weights[k][i] -= (a[k] - y[k]) * (1 - a[k] ** 2) * x[i]
"""
    assert check(source)[0] == 0
    assert check(replace_once(source, "* x[i]", "* x[k]"))[0] == 1


def test_missing_test_data_does_not_hide_an_exception_of_the_backward_pass(check):
    source = replace_once(sources.DEEP, "dZ @ A.T", "dZ @ A") + "A, W, b = load_test_case()\n"
    status, output = check(source, "--timeout", "20")
    assert status == 1 and "dZ @ A.T" in output, output


# Bugs that one guess or another would hide.


@pytest.mark.parametrize(
    ("name", "replacements", "expected_text"),
    [
        ("IN_PLACE", [("d1.sum(axis=0)", "d1.mean(axis=0)")], "b1 is WRONG"),
        ("IN_PLACE", [("(1 - output)", "(2 + output)"), ("(1 - self.hidden)", "X[:, :1]")], "WRONG"),
        (
            "IN_PLACE",
            [
                ("rate=0.1", "rate=1e-5"),
                ("d1 = d2 @ self.W2.T * self.hidden * (1 - self.hidden)", "pass"),
                ("self.W1 +=", "d1 = d2 @ self.W2.T * self.hidden * (1 - self.hidden); self.W1 +="),
            ],
            "W1 and b1 are WRONG",
        ),
        ("PLANAR", [("dZ2 = A2 - Y", "dZ2 = (A2 - Y) * A2 * (1 - A2)")], "right for squared error"),
        ("PLANAR", [(" + (1 - Y) * np.log(1 - A2)", "")], "right for binary cross-entropy"),
        ("PLANAR", [("m = X.shape[1]", "m = 1")], "9 times too large"),
        ("DEEP_UPDATE", [(" / A.shape[1]", ""), ("dZ.mean", "dZ.sum")], "9 times too large"),
        ("COURSE", [("lambda_ / (2 * m)", "lambda_ / 2")], "J is WRONG: lambda_not_over_m"),
        ("COURSE", [("return J, np.r_", "return 0, 0 * np.r_")], "J and the gradient are WRONG"),
    ],
)
def test_bug_is_reported_without_a_search(check, name, replacements, expected_text):
    source = getattr(sources, name)
    for old, new in replacements:
        source = replace_once(source, old, new)
    status, output = check(source, "--timeout", "0")
    assert status == 1 and expected_text in output, output


@pytest.mark.parametrize(
    ("source", "expected_call"),
    [
        ("def solve(a, b):\n    return a", "nn.check_model(params,"),
        (
            sources.IN_PLACE.replace("n_outputs, l", "n_outputs, config, device, l"),
            "net = NeuralNetwork(...)",
        ),
    ],
)
def test_unknown_convention_gets_the_call_to_write(check, source, expected_call):
    status, output = check(source)
    assert status == 2 and expected_call in output and output.count("\n") == 1


def test_textbook_options_apply_or_are_refused(check):
    status, output = check(sources.COURSE, "--sizes", "2", "3", "2", "--lam", "0")
    assert status == 0 and "without λ: 2-3-2." in output
    assert check(sources.COURSE, "--activation", "tanh", "--timeout", "0")[0] == 1
    status, output = check(sources.NIELSEN, "--activation", "tanh")
    assert status == 2 and "--activation cannot apply" in output
    status, output = check(sources.COURSE, "--activation", "tahn")
    assert status == 2 and "'tahn'" in output and "guessed" not in output


@pytest.mark.skipif(not shutil.which("octave"), reason="needs octave on the path")
@pytest.mark.parametrize(
    ("factor", "expected_status", "expected_text"),
    [
        (" .* a2 .* (1 - a2)", 0, "J and the gradient are right"),
        ("", 1, "WRONG: missing_slope"),
        (" .* slope(a2)", 2, ".m: it raised OctaveError: 'slope' undefined"),
    ],
)
def test_octave_file(check, tmp_path, factor, expected_status, expected_text):
    (tmp_path / "sigmoid.m").write_text("function g = sigmoid(z)\n  g = 1 ./ (1 + exp(-z));\nend\n")
    source = replace_once(sources.OCTAVE, " .* a2 .* (1 - a2)", factor)
    status, output = check("\ufeff% λ\r\n" + source, target="it's nnCostFunction (1).m")
    assert status == expected_status and expected_text in output, output


def test_octave_file_without_octave(check, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, output = check(sources.OCTAVE, target="nnCostFunction.m")
    assert status == 2 and "not on the path" in output
