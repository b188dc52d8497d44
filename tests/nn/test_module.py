"""Users' own models: finding their parameters, recording their nodes, and differentiating them."""

import collections
import dataclasses
import itertools
import json
import math
import pickle
import random

import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax, softmax

import autodiff
import nn
from autodiff import Value

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 2)), RNG.integers(2, size=(6, 1)).astype(float)
TOKENS = RNG.integers(4, size=(5, 3))
NEXT_TOKENS = RNG.integers(4, size=(5, 3))


def make_values(shape, seed=0):
    return np.vectorize(Value, otypes=[object])(np.random.default_rng(seed).normal(size=shape))


def get_data(values):
    return np.vectorize(lambda value: value.data)(values)


class Function(nn.Module):
    """A model that computes `function(self, x)` from the attributes that it is given."""

    def __init__(self, function=None, **attributes):
        self.function = function
        vars(self).update(attributes)

    def __call__(self, x):
        return self.function(self, x)


class ScalarRNN(nn.Module):
    """h ← tanh(w·h + u·x) from h = 0, which returns the last h."""

    def __init__(self):
        self.w, self.u = Value(0.7), Value(-0.4)

    def __call__(self, xs):
        h = 0.0
        for x in xs:
            h = nn.record("z", self.w * h + self.u * x).tanh()
        return h


class Bigram(nn.Module):
    """A row of logits for each token."""

    def __init__(self, finish=list):
        self.table, self.finish = make_values((4, 4)).tolist(), finish

    def __call__(self, tokens):
        return [self.finish(nn.record("logits", autodiff.take(self.table, token))) for token in tokens]


def assert_engines_agree(model, X, Y, loss=None, lam=0.5):
    """The compiled objective gives the eager pass, whose gradient is the derivative of its J."""
    p, theta = nn.backprop(model, X, Y, loss, lam), nn.Module.unroll(model)
    objective = nn.objective(model, X, Y, loss, lam)
    J, gradient = objective(theta)
    assert objective.is_compiled
    assert_allclose([J, *gradient], [p.J, *p.grad], rtol=1e-10, atol=1e-13)
    differences = textbook.central_differences(
        lambda vector: nn.backprop(model.with_theta(vector), X, Y, loss, lam).J, theta
    )
    assert_allclose(p.grad, differences, atol=1e-7)
    return p


# Parameters.


def test_parameters_are_found_once_in_attributes_containers_and_submodules():
    shared, matrix = Value(1.0), make_values((2, 1))
    model = Function(
        a=shared, rows=[[Value(2.0)], (shared,)], gates={"in": Value(3.0)}, W=matrix, unit=nn.Neuron(1)
    )
    model.cached_result, model.size = shared * 2, 3
    names = ["a", "rows[0][0]", "gates.in", "W[0, 0]", "W[1, 0]", "unit.b", "unit.w[0]"]
    expected = [shared, model.rows[0][0], model.gates["in"], *matrix.flat, model.unit.b, model.unit.w[0]]
    assert list(map(id, model.parameters())) == list(map(id, expected))
    assert [(name, id(value)) for name, value in model.named_parameters()] == list(
        zip(names, map(id, expected))
    )


def test_parameters_of_plain_helper_objects_are_trained():
    @dataclasses.dataclass(slots=True)
    class Affine:
        scale: Value

    class Block:
        def __init__(self):
            self.affine = Affine(Value(2.0))

    model = Function(lambda self, x: self.block.affine.scale * x[0], block=Block())
    assert model.state_dict() == {"block.affine.scale": 2}
    assert_allclose(assert_engines_agree(model, X, Y, lam=0).grad, np.mean((2 * X[:, :1] - Y) * X[:, :1]))


def test_a_reference_to_the_owner_or_a_stored_pass_adds_no_parameters():
    model = Function(lambda self, x: self.child.w * x[0], child=Function(w=Value(2.0)))
    model.child.owner = model
    model.last_pass = nn.backprop(model, X, Y)
    assert model.state_dict() == {"child.w": 2}
    assert model.copy().child.owner.child.w is not model.child.w


def test_an_override_of_parameters_sets_their_order_and_freezes_the_rest():
    class Partial(nn.Module):
        def __init__(self):
            self.frozen, self.w, self.b = Value(3.0), Value(2.0), Value(1.0)

        def __call__(self, x):
            return self.frozen * (self.w * x[0] + self.b)

        def parameters(self):
            yield from (self.b, self.w, self.b)

    model = Function(lambda self, x: self.part(x), part=Partial())
    assert model.state_dict() == {"part.b": 1, "part.w": 2, "part.frozen": 3}
    errors = 3 * (2 * X[:, 0] + 1) - Y[:, 0]
    for module in (model, model.part):
        p = assert_engines_agree(module, X, Y, lam=0)
        assert_allclose(p.grad, [np.mean(3 * errors), np.mean(3 * errors * X[:, 0])])


def test_a_copy_keeps_ties_and_bound_methods_and_shares_no_array():
    weight = Value(2.0)
    model = Function(lambda self, x: self.a * self.b * self.mask[0], a=weight, b=weight, mask=np.ones(1))
    model.run = model.__call__
    duplicate = model.with_theta([3.0])
    model.mask[0] = 0
    assert duplicate.a is duplicate.b
    assert duplicate.run([]).data == 9


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (Function(lambda self, x: x[0]), ValueError, "no parameters"),
        (Function(lambda self, x: None, w=Value(1.0)), TypeError, "returned None"),
        (Function(lambda self, x: {"y": self.w}, w=Value(1.0)), TypeError, "holds a dict"),
        (Function(lambda self, x: [[self.w], self.w], w=Value(1.0)), TypeError, "equal length"),
        (type("Empty", (nn.Module,), {"parameters": lambda self: [[1]]})(), TypeError, "flat list"),
        (lambda x: x, TypeError, "nn.Module.*function"),
    ],
)
def test_an_invalid_model_is_rejected_with_its_cause(model, error, message):
    with pytest.raises(error, match=message):
        nn.backprop(model, X, Y)


def test_a_parameter_reached_through_a_closure_or_a_precomputed_node_is_rejected():
    weight = Value(2.0)
    closure = Function(lambda self, x: weight * x[0], w=weight)
    precomputed = Function(lambda self, x: self.doubled * x[0], w=weight, doubled=weight * 2)
    for model, message in (closure, "reaches w through a closure"), (precomputed, "doubled is a Value"):
        with pytest.raises(ValueError, match=message):
            nn.backprop(model, X, Y)


def test_untrainable_weights_and_state_between_examples_are_rejected():
    class Shared(Function):
        w = Value(2.0)

    def create_lazily(self, x):
        return vars(self).setdefault("w", Value(2.0)) * x[0] + self.b

    def count_calls(self, x):
        self.call_count += 1
        return self.b * self.call_count

    def accumulate_state(self, x):
        self.h = (self.h + self.b * x[0]).tanh()
        return self.h

    cases = [
        (Shared(lambda self, x: self.w * self.b), "class attribute"),
        (Function(lambda self, x: self.w[0] * self.b, w=collections.deque([Value(2.0)])), "deque"),
        (Function(create_lazily), "first call"),
        (Function(count_calls, call_count=0), "carries state"),
        (Function(accumulate_state, h=0.0), "carries state"),
        (Function(lambda self, x: self.b * np.add(self.h, 1, out=self.h)[0], h=np.zeros(1)), "carries state"),
    ]
    for model, message in cases:
        model.b = Value(1.0)
        with pytest.raises(ValueError, match=message):
            nn.backprop(model, X, Y)


def test_predict_rejects_state_between_examples_and_lazily_created_weights():
    def accumulate_state(self, x):
        self.h[0] = self.h[0] + self.b * x[0]
        return self.h[0]

    def create_lazily(self, x):
        return vars(self).setdefault("w", Value(random.random())) * x[0]

    model = Function(accumulate_state, h=[0.0], b=Value(1.0))
    for inputs in X, X[0]:
        with pytest.raises(ValueError, match="carries state"):
            model.predict(inputs)
    assert model.h == [0.0]
    with pytest.raises(ValueError, match="first call"):
        Function(create_lazily).predict(X)


def test_a_method_assigned_to_a_layer_is_not_ignored():
    net = nn.MLP.from_theta([[[1, 2, 3]]], output="linear")
    forward = net.layers[0].forward
    net.layers[0].forward = lambda x: forward([2 * x_i for x_i in x])
    assert net.predict([1, 1]).tolist() == [11]
    with pytest.raises(ValueError, match="closure"):
        nn.backprop(net, X, Y)


def test_a_hidden_softmax_layer_is_not_standard():
    net = nn.MLP([2, 3, 1], seed=0)
    net.layers[0] = nn.Layer(2, 3, "softmax", seed=0)
    assert not net.is_standard
    assert nn.check_gradient(net, X, Y)


def test_a_weight_outside_the_model_is_rejected_but_a_constant_is_not():
    weights = [Value(2.0), Value(3.0)]
    with pytest.raises(ValueError, match=r"reads function.weights\[0\] from a global"):
        nn.train(Function(lambda self, x: autodiff.dot(weights, x) + self.b, b=Value(0.0)), X, Y)

    model = Function(lambda self, x: self.b * self.scale * Value(3.0), b=Value(1.0), scale=2.0)
    assert nn.backprop(model, X, Y, loss=lambda outputs, _: weights[0] * outputs[0]).grad.tolist() == [12]
    net = nn.MLP.from_theta([[[1, 0, 0]]], output=lambda z: weights[0] * z)
    with pytest.raises(ValueError, match=r"reads .*weights\[0\]"):
        nn.backprop(net, X[0], [0])


def test_the_penalty_excludes_leaves_that_an_earlier_call_stored():
    def store_inputs(self, x):
        self.inputs = list(map(Value, x))
        return self.w * self.inputs[0]

    model = Function(store_inputs, w=Value(2.0))
    model([5.0, 7.0])
    assert nn.backprop(model, [[1, 1]], [2], lam=1).J == 2**2 / 2
    assert_array_equal(model.predict([[3, 0]]), [[6]])


@pytest.mark.parametrize("row_count", [1, 4000])
@pytest.mark.parametrize("z", [-1000, -30, 0.5, 14, 30, 40, 1000])
@pytest.mark.parametrize("y", [0, 0.25, 1])
def test_recording_a_saturated_sigmoid_changes_no_result(z, y, row_count):
    model = Function(lambda self, x: nn.record("a", (self.w * x[0]).sigmoid()), w=Value(z))
    inputs, targets = np.ones((row_count, 1)), np.full(row_count, y)
    p = nn.backprop(model, inputs, targets)
    expected = [y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z), expit(z) - y]
    J, gradient = nn.objective(model, inputs, targets)([z])
    assert_allclose([[p.J, *p.grad], [J, *gradient]], [expected] * 2, rtol=1e-8, atol=1e-12)
    if (z >= 30 and y < 1) or (z == -1000 and y > 0):
        assert np.isnan(p.grads["a"]).all()
    else:
        assert_allclose(p.grads["a"], (y and -y / expit(z)) + (1 - y and (1 - y) / expit(-z)), rtol=1e-8)


@pytest.mark.parametrize(
    ("z", "target", "row_count"),
    [*itertools.product([3, 700, 730, 5000], [[1], [0, 1]], [1]), (3, [1], 2500), (730, [0, 1], 2500)],
)
def test_cross_entropy_of_a_saturated_softmax_is_exact(z, target, row_count):
    model = Function(lambda self, x: nn.record("a", autodiff.softmax([self.w * x[0], 0.0])), w=Value(z))
    inputs, targets = np.ones((row_count, 1)), [target] * row_count
    p = nn.backprop(model, inputs, targets)
    J, gradient = nn.objective(model, inputs, targets)([z])
    assert_allclose([[p.J, *p.grad], [J, *gradient]], [[np.logaddexp(0, z), expit(z)]] * 2)
    assert_allclose(p.grads["a"][0, 0], [0, -1 / expit(-z) if z == 3 else np.nan])


def test_cross_entropy_accepts_probabilities_from_a_formula():
    def normalize_scores(self, x):
        exponentials = [(w * x[0]).exp() for w in self.w]
        return [exponential / sum(exponentials) for exponential in exponentials]

    model = Function(normalize_scores, w=[Value(1.0), Value(3.0)])
    assert_allclose(nn.backprop(model, [[1]], [0], loss="cross_entropy").J, -log_softmax([1, 3])[0])
    model = Function(lambda self, x: 1 / (1 + (-self.w * x[0]).exp()), w=Value(2.0))
    assert_allclose(nn.backprop(model, [[1]], [0], loss="cross_entropy").grad, [expit(2)])
    for logits in lambda self, x: [self.w, self.w], lambda self, x: [self.w * 0.5, self.w * 0.25]:
        with pytest.raises(ValueError, match="needs a sigmoid or softmax"):
            nn.backprop(Function(logits, w=Value(0.5)), [[1]], [[0, 1]], loss="cross_entropy")


def test_a_model_may_store_its_intermediate_nodes():
    def run_model(self, x):
        self.states = [Value(0.0)]
        self.states.append(self.states[0] + self.w * x[0])
        return self.states[-1]

    p = assert_engines_agree(Function(run_model, w=Value(2.0)), X, Y, lam=0)
    assert_allclose(p.grad, np.mean((2 * X[:, :1] - Y) * X[:, :1]))


def test_a_model_may_define_forward_and_a_method_named_unroll():
    class Model(nn.Module):
        def __init__(self):
            self.w = Value(2.0)

        def unroll(self, xs):
            return [self.w * x for x in xs]

        def forward(self, xs):
            return self.unroll(xs)

    assert_allclose(Model().predict(X), 2 * X)
    assert_allclose(nn.backprop(Model(), X, X).step(0).w.data, 2)
    nn.train(model := Model(), X, 3 * X)
    assert_allclose(model.w.data, 3, rtol=1e-6)


# Saving weights by name.


def test_weights_are_restored_by_name_whatever_their_order(tmp_path):
    source = Function(a=Value(0.1), layer=nn.Layer(1, 1, seed=0))
    source.feature_names = ("größe",)
    source.save_weights(path := tmp_path / "weights.json")
    target = Function(layer=nn.Layer(1, 1, seed=1), a=Value(5.0))
    target.load_weights(path)
    assert (target.state_dict(), target.feature_names) == (source.state_dict(), ("größe",))
    assert json.loads(path.read_bytes())["weights"]["a"] == 0.1
    with pytest.raises(ValueError, match="load_weights"):
        nn.load(path)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"a": 5}, r"1 missing, \['b'\]"),
        ({"a": 5, "b": 5, "c": 5}, r"1 unexpected, \['c'\]"),
        ({"a": 5, "b": math.nan}, "'b' has NaN"),
        ({"a": 5, "b": [1, 2]}, "'b' must be one number"),
    ],
)
def test_a_failed_load_changes_no_weight(state, message):
    model = Function(a=Value(1.0), b=Value(2.0))
    with pytest.raises(ValueError, match=message):
        model.load_state_dict(state)
    assert model.state_dict() == {"a": 1, "b": 2}


# Inputs, outputs and losses.


@pytest.mark.parametrize("output", ["sigmoid", "softmax", "tanh", "linear"])
def test_a_module_that_wraps_an_mlp_has_its_default_loss_and_penalty(output):
    thetas, X, Y = textbook.random_problem([2, 3, 2], m=4, seed=0)
    model = Function(lambda self, x: self.net(x), net=nn.MLP.from_theta(thetas, output=output))
    loss = "cross_entropy" if output in ("sigmoid", "softmax") else "squared_error"
    expected = textbook.backprop(thetas, ["sigmoid", output], X, Y, loss, lam=0.5)
    p = assert_engines_agree(model, X, Y)
    assert p.loss == loss
    assert_allclose([p.J, *p.grad], [expected.J, *expected.grad])


def test_lambda_covers_every_parameter_but_the_biases_of_neurons():
    model = Function(lambda self, x: 0 * self.b, b=Value(3.0), unit=nn.Neuron(1))
    model.unit.roll([5, 4])
    p = nn.backprop(model, X, np.zeros(6), lam=12)
    assert_allclose([p.penalty, *p.grad], [3**2 + 4**2, 6, 0, 8])


@pytest.mark.parametrize(("z", "y", "J"), [(400, 0, 400), (-800, 1, 800), (37, 1, math.exp(-37))])
def test_cross_entropy_of_a_saturated_sigmoid_is_exact(z, y, J):
    model = Function(lambda self, x: (self.w * x[0]).sigmoid(), w=Value(z))
    assert_allclose(nn.backprop(model, [[1]], [y]).J, J)
    assert_allclose(nn.objective(model, [[1]], [y])([z])[0], J)


@pytest.mark.parametrize(("finish", "loss"), [(list, "softmax_cross_entropy"), (autodiff.softmax, None)])
def test_class_indices_and_one_hot_rows_give_the_negative_log_likelihood(finish, loss):
    model = Bigram(finish)
    log_probabilities = log_softmax(get_data(model.table), axis=1)[TOKENS, NEXT_TOKENS]
    for targets in (NEXT_TOKENS, np.eye(4)[NEXT_TOKENS]):
        assert_allclose(
            assert_engines_agree(model, TOKENS, targets, loss).losses, -log_probabilities.sum(axis=1)
        )
    padded_targets = np.where([True, True, False], NEXT_TOKENS, -1)
    p = assert_engines_agree(model, TOKENS, padded_targets, loss)
    assert_allclose(p.losses, -log_probabilities[:, :2].sum(axis=1))


@pytest.mark.parametrize(
    ("targets", "loss", "message"),
    [
        (NEXT_TOKENS, None, "softmax_cross_entropy"),
        (NEXT_TOKENS, "cross_entropy", "softmax_cross_entropy"),
        (np.full((5, 3), 4), "softmax_cross_entropy", "from 0 to 3, or -1"),
        (np.full((5, 3), 0.5), "softmax_cross_entropy", "integer"),
        (np.ones((5, 3, 4)), "softmax_cross_entropy", "sum to 1"),
        (NEXT_TOKENS[:4], "softmax_cross_entropy", "5 rows and Y has 4"),
    ],
)
def test_invalid_targets_for_logits_are_rejected(targets, loss, message):
    with pytest.raises(ValueError, match=message):
        nn.backprop(Bigram(), TOKENS, targets, loss)


def test_the_logit_loss_is_rejected_for_probabilities_and_for_an_mlp():
    with pytest.raises(ValueError, match="returns logits: use 'cross_entropy'"):
        nn.backprop(Bigram(autodiff.softmax), TOKENS, NEXT_TOKENS, "softmax_cross_entropy")
    with pytest.raises(ValueError, match="output='softmax'"):
        nn.backprop(nn.MLP([2, 2], output="linear"), X, X, "softmax_cross_entropy")


def test_an_example_arrives_with_the_shape_and_container_of_its_row():
    images = RNG.normal(size=(3, 2, 2))
    array_model = Function(lambda self, x: self.w * (x + x)[1, 0], w=Value(2.0))
    list_model = Function(lambda self, x: self.w * (x + x)[3][0], w=Value(2.0))
    assert_allclose(array_model.predict(images), 4 * images[:, 1, :1])
    assert_allclose(list_model.predict(images.tolist()), 2 * images[:, 1, :1])
    assert_engines_agree(array_model, images, np.ones(3))
    assert_engines_agree(list_model, images.tolist(), np.ones(3))


def test_integer_tokens_can_index_a_list_on_the_eager_engine(capsys):
    model = Function(lambda self, tokens: self.table[tokens[0]], table=make_values(4).tolist())
    expected = np.mean((get_data(model.table)[TOKENS[:, 0]] - 1) ** 2 / 2)
    assert_allclose(nn.objective(model, TOKENS, np.ones(5))(model.unroll())[0], expected)
    assert "take" in capsys.readouterr().err


def test_a_custom_loss_receives_the_outputs_as_returned_and_one_value_as_a_list():
    pair = Function(lambda self, x: {"mean": self.w * x[0], "scale": self.w.exp()}, w=Value(0.5))
    p = assert_engines_agree(pair, X, Y, lambda outputs, y: (outputs["mean"] - y[0]) ** 2 / outputs["scale"])
    assert_allclose(p.losses, (0.5 * X[:, 0] - Y[:, 0]) ** 2 / math.exp(0.5))
    single = Function(lambda self, x: self.w * x[0], w=Value(0.5))
    assert_allclose(nn.backprop(single, X, Y, lambda outputs, y: outputs[0]).losses, 0.5 * X[:, 0])


def test_predict_keeps_the_shape_of_the_outputs():
    expected = softmax(get_data(Bigram().table), axis=1)[TOKENS]
    assert_allclose(Bigram(autodiff.softmax).predict(TOKENS), expected, strict=True)
    assert_allclose(Bigram(autodiff.softmax).predict(TOKENS[0]), expected[0], strict=True)


def test_accuracy_reads_the_output_activation_from_the_graph():
    model = Function(lambda self, x: (self.w * x[0]).sigmoid(), w=Value(1.0))
    assert model.accuracy([[-1], [1], [2], [3]], [-1, 1, 1, -1]) == 0.75


def test_accuracy_takes_the_class_indices_that_training_takes():
    model = Function(lambda self, x: [self.w * x_j for x_j in x], w=Value(1.0))
    assert model.accuracy([[1, 0], [0, 1], [1, 2], [3, 2]], [0, 1, 1, 1]) == 0.75
    assert repr(model) == "<Function with 1 parameter>"


def test_flat_inputs_that_may_be_many_examples_are_rejected():
    model = Function(lambda self, x: self.w * x[0], w=Value(1.0))
    for loss in (None, lambda outputs, y: (outputs[0] - y[0]) ** 2):
        with pytest.raises(ValueError, match="pass a column"):
            nn.backprop(model, [1, 2, 3], [2, 4, 6], loss)
    with pytest.raises(ValueError, match="pad sequences"):
        nn.backprop(model, [[1, 2], [3]], [2, 4])


@pytest.mark.parametrize("make_rng", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_models_own_generator_gives_each_example_a_new_number(make_rng):
    def run_model(self, x):
        self.mask = self.rng.random()
        return nn.record("noise", self.w * self.mask)

    model = Function(run_model, w=Value(1.0), rng=make_rng(0))
    draws = np.concatenate([nn.backprop(model, X, Y).values["noise"].ravel() for _ in range(2)])
    reference_rng = make_rng(0)
    assert len(set(draws) & {reference_rng.random() for _ in range(100)}) == 12


# Recording.


def compute_rnn_reference(X, Y, w=0.7, u=-0.4):
    z, h = np.empty_like(X), 0
    for t in range(X.shape[1]):
        z[:, t] = w * h + u * X[:, t]
        h = np.tanh(z[:, t])
    factors = 1 - np.tanh(z) ** 2
    factors[:, :-1] *= w
    return z, (h - Y)[:, None] * np.cumprod(factors[:, ::-1], axis=1)[:, ::-1]


@pytest.mark.parametrize("row_count", [1, 3, 2000], ids=["one example", "eager", "compiled"])
def test_recorded_gradients_are_delta_through_time(row_count):
    X, Y = RNG.normal(size=(row_count, 5)), RNG.normal(size=row_count)
    z, delta = compute_rnn_reference(X, Y)
    p = nn.backprop(ScalarRNN(), X, Y, lam=1)
    assert_allclose(p.values["z"], z[:, :, None], strict=True)
    assert_allclose(p.grads["z"], delta[:, :, None], strict=True)


@pytest.mark.parametrize("row_count", [4, 1000], ids=["eager", "compiled"])
def test_recorded_parameters_and_inputs_get_the_gradient_of_one_call(row_count, capsys):
    def run_model(self, x):
        first, second, inputs = nn.record("w", self.w), nn.record("w", self.w), nn.record("x", x)
        return first * inputs[0] + second * inputs[1]

    X = RNG.normal(size=(row_count, 2))
    p = nn.backprop(Function(run_model, w=Value(3.0)), X, np.zeros(row_count), lambda outputs, y: outputs[0])
    assert_allclose(p.grads["w"], X[:, :, None])
    assert_allclose(p.grads["x"], np.full((row_count, 1, 2), 3))
    assert_allclose(p.grad, X.sum() / row_count)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("row_count", [2, 4000], ids=["eager", "compiled"])
def test_a_recorded_selection_gets_the_gradient_of_its_own_use(row_count, capsys):
    def run_model(self, x):
        h = [self.w * 1.0, self.w * 2.0]
        return 2 * nn.record("e", autodiff.take(h, x[0])) + sum(h)

    indices = np.arange(row_count)[:, None] % 2
    p = nn.backprop(Function(run_model, w=Value(1.0)), indices, np.zeros(row_count))
    assert_allclose(p.grads["e"][:, 0], 2 * (2 * (indices + 1) + 3))
    assert capsys.readouterr().err == ""


def test_a_selected_sigmoid_keeps_its_default_loss():
    model = Function(lambda self, x: autodiff.take([self.w.sigmoid()], x[0]), w=Value(400.0))
    assert nn.backprop(model, [[0]], [0]).J == 400


def test_a_recorded_sigmoid_output_gets_its_gradient():
    model = Function(lambda self, x: nn.record("a", (self.w * x[0]).sigmoid()), w=Value(1.0))
    a = expit(X[:, :1])
    assert_allclose(assert_engines_agree(model, X, Y).grads["a"][:, 0], (a - Y) / (a * (1 - a)))


def test_discarding_the_new_nodes_of_a_recorded_parameter_is_rejected():
    def run_model(self, x):
        nn.record("w", self.w)
        return self.w * x[0]

    with pytest.raises(ValueError, match=r"h = nn.record\('w', h\)"):
        nn.backprop(Function(run_model, w=Value(1.0)), X, Y)


def test_shorter_calls_and_shorter_examples_are_padded_with_nan():
    def run_model(self, x):
        return sum(sum(nn.record("h", [self.w * k] * width)) for k, width in enumerate(x, 1) if width)

    p = nn.backprop(Function(run_model, w=Value(1.0)), [[1, 0], [1, 2]], [0, 0])
    assert_array_equal(p.values["h"], [[[1, math.nan], [math.nan] * 2], [[1, math.nan], [2, 2]]])
    assert_allclose(p.grad, (1 * 1 + 5 * 5) / 2)
    assert p.example(0).values["h"].shape == (1, 1, 1)


@pytest.mark.parametrize("copy_pass", [lambda p: p, lambda p: pickle.loads(pickle.dumps(p))])
def test_the_graph_of_one_example_holds_the_recorded_nodes_and_the_parameters(copy_pass):
    p = copy_pass(nn.backprop(ScalarRNN(), [1.0, 2.0, 3.0], [0.5], lam=1))
    z, delta = compute_rnn_reference(np.array([[1.0, 2.0, 3.0]]), 0.5)
    nodes = [node for call in p.recorded_nodes["z"] for node in call]
    assert {*nodes, *p.output_nodes, *p.parameter_nodes.values()} <= set(autodiff.topological_order(p.root))
    assert [node.label for node in nodes] == ["z[0]", "z[1]", "z[2]"]
    assert_allclose([(node.data, node.grad) for node in nodes], np.vstack([z, delta]).T)
    assert_allclose([p.root.data, p.parameter_nodes["u"].grad], [p.J, delta[0] @ [1, 2, 3] - 0.4])


def test_record_outside_a_pass_labels_and_returns_the_same_nodes():
    nodes = [Value(1.0) * 2, Value(2.0, "mine")]
    assert nn.record("h", nodes) is nodes
    assert [node.label for node in nodes] == ["h[0]", "mine"]
    with pytest.raises(TypeError, match="a name and then the values"):
        nn.record(nodes, "h")


def test_a_missing_name_or_layer_attribute_says_what_exists():
    p = nn.backprop(ScalarRNN(), X, Y)
    with pytest.raises(KeyError, match=r"recorded names are \['z'\]"):
        p.values["h"]
    for read in (lambda: p.delta, lambda: p.unit(2, 1), lambda: p.weight(1, 1, 1)):
        with pytest.raises(AttributeError, match=r"nn\.record"):
            read()


# Subclasses of MLP, and tied weights.

THETAS = textbook.random_problem([2, 3, 1], m=1, seed=0)[0]


class ScaledForward(nn.MLP):
    def forward(self, x):
        return super().forward([2 * x_j for x_j in x])


class ScaledCall(nn.MLP):
    def __call__(self, x):
        return super().__call__([2 * x_j for x_j in x])


@pytest.mark.parametrize("subclass", [ScaledForward, ScaledCall])
def test_an_override_of_forward_or_call_is_used_everywhere(subclass, tmp_path):
    net = subclass.from_theta(THETAS)
    expected = textbook.backprop(THETAS, ["sigmoid"] * 2, 2 * X, Y, "cross_entropy", lam=0.5)
    p = assert_engines_agree(net, X, Y)
    assert_allclose([p.J, *p.grad], [expected.J, *expected.grad])
    assert_allclose(net.predict(X), expected.a[3])
    assert (p.has_layers, net.is_standard) == (subclass is ScaledForward, False)
    if p.has_layers:
        assert_allclose(p.delta[2], expected.delta[2])
    with pytest.raises(ValueError, match="save_weights"):
        net.save(tmp_path / "net.json")


def test_a_subclass_with_its_own_constructor_is_built_from_matrices_and_copied():
    class Fixed(nn.MLP):
        def __init__(self):
            super().__init__([2, 3, 1])

    net = Fixed.from_theta(THETAS).copy()
    assert type(net) is Fixed
    assert_allclose(net.predict(X), textbook.backprop(THETAS, ["sigmoid"] * 2, X, Y, "cross_entropy").a[3])


def test_a_recorded_output_of_an_mlp_gets_its_gradient():
    class Recorded(nn.MLP):
        def forward(self, x):
            return [(z, nn.record(f"a{l}", a)) for l, (z, a) in enumerate(super().forward(x), 2)]

    p = assert_engines_agree(Recorded.from_theta(THETAS), X, Y)
    a = textbook.backprop(THETAS, ["sigmoid"] * 2, X, Y, "cross_entropy").a[3]
    assert_allclose([p.grads["a3"][:, 0], p.delta[3]], [(a - Y) / (a * (1 - a)), a - Y])


def test_cross_entropy_follows_an_overridden_output_and_not_its_z():
    class Tempered(nn.MLP):
        def forward(self, x):
            *hidden_layers, (z, _) = super().forward(x)
            return [*hidden_layers, (z, [(z_j / 2).sigmoid() for z_j in z])]

    a = expit(textbook.backprop(THETAS, ["sigmoid"] * 2, X, Y, "cross_entropy").z[3] / 2)
    p = assert_engines_agree(Tempered.from_theta(THETAS), X, Y)
    assert_allclose(p.losses, -np.log(np.where(Y, a, 1 - a))[:, 0])


def test_the_parameters_of_a_subclass_or_an_activation_follow_the_weights():
    class Gained(nn.MLP):
        def forward(self, x):
            return super().forward([self.gain * x_j for x_j in x])

    net = Gained.from_theta(THETAS, Function(lambda self, z: (self.slope * z).tanh(), slope=Value(0.5)))
    net.gain = Value(2.0)
    p = assert_engines_agree(net, X, Y)
    assert len(p.grad) == 13 + 2
    assert_array_equal(p.theta[2], THETAS[1])


def test_tied_weights_train_as_one():
    net = nn.MLP.from_theta(THETAS)
    parameters = net.parameters()
    parameters[4] = parameters[3]
    tied = net.with_parameters(parameters)
    untied_D = textbook.backprop(tied.theta.values(), ["sigmoid"] * 2, X, Y, "cross_entropy").D[1]
    p = assert_engines_agree(tied, X, Y, lam=0)
    assert len(tied.parameters()) == len(p.grad) == 12
    assert_allclose(p.D[1][:2, 1], untied_D[:2, 1].sum())

    history = nn.train(tied, X, Y, lam=0.1, epochs=10)
    assert tied.weight(1, 1, 1) is tied.weight(1, 2, 1)
    assert_allclose(nn.backprop(tied, X, Y, lam=0.1).J, history.J[-1])


class Warmup:
    """A helper object that holds no Value."""

    def __init__(self):
        self.step_count, self.scale = 0, 2.0

    def advance(self):
        self.step_count += 1
        return 1.0 if self.step_count > 100 else 0.1


def apply_warmup(self, x):
    self.step_count += 1
    return self.w * (1.0 if self.step_count > 100 else 0.1)


def scale_by_running_maximum(self, x):
    self.largest = autodiff.maximum(self.largest, abs(x[0]))
    return self.w * self.largest


def average_recent_inputs(self, x):
    self.window.append(x[0])
    return self.w * sum(self.window)


@pytest.mark.parametrize(
    "function",
    [
        apply_warmup,
        lambda self, x: self.w * self.warmup.advance(),
        scale_by_running_maximum,
        average_recent_inputs,
    ],
)
def test_state_with_a_late_effect_or_in_a_helper_is_rejected_and_left_unchanged(function):
    state = {"step_count": 0, "warmup": Warmup(), "largest": 0.0, "window": collections.deque(maxlen=3)}
    model = Function(function, w=Value(1.0), **state)
    for run_job in model.predict, lambda X: nn.backprop(model, X, Y):
        with pytest.raises(ValueError, match="carries state"):
            run_job(X)
    assert (model.warmup.step_count, len(model.window)) == (0, 0)


@pytest.mark.parametrize("draw", [random.random, np.random.random, RNG.random])
def test_a_random_model_may_store_its_nodes_but_not_read_them_in_the_next_call(draw):
    def store_state(self, x):
        self.h = (self.w * draw(), [draw()])
        return self.h[0]

    def carry_state(self, x):
        self.h = (0.5 * self.h[0] + self.w * draw(), [draw()])
        return self.h[0]

    assert len(set(Function(store_state, w=Value(1.0), h=(0.0,)).predict(X).flat)) == len(X)
    with pytest.raises(ValueError, match=r"carries state in self\.h"):
        Function(carry_state, w=Value(1.0), h=(0.0,)).predict(X)


def test_a_model_may_log_its_inputs_and_fill_a_cache():
    def scale_input(self, x):
        self.log.append(x[0])
        self.last_mask = [random.random() < 2]
        self.buffer = np.zeros_like(self.buffer) + x[0]
        return self.w * self.cache.setdefault(x[0], 2 * x[0]) * self.last_mask[0]

    model = Function(scale_input, w=Value(3.0), log=[], cache={}, buffer=np.zeros(2))
    assert_allclose(model.predict(X), 6 * X[:, :1])
    assert_allclose(nn.backprop(model, X, Y, lambda a, y: a[0]).grad, [2 * X[:, 0].mean()])


def test_a_copy_and_a_pass_have_their_own_helper_objects():
    model = Function(lambda self, x: self.w * self.warmup.scale, w=Value(3.0), warmup=Warmup())
    duplicate, p = model.copy(), nn.backprop(model, X, Y)
    model.warmup.scale = 5.0
    assert [m.predict([0]).item() for m in (model, duplicate, p.net)] == [15, 6, 6]


class Embedding(nn.Module):
    def __init__(self):
        self.last_row = None
        self.block = Function(lambda self, x: vars(self).update(last_input=x) or self.w * x[0], w=Value(9.0))
        self.table = [[Value(1.0)], [Value(2.0)]]

    def __call__(self, x):
        self.last_row = self.table[x[0]]
        return self.block(self.last_row)


@dataclasses.dataclass
class DataclassEmbedding(nn.Module):
    last_row: list
    table: list

    def __call__(self, x):
        self.last_row[:] = self.table[x[0]]
        return self.last_row


@pytest.mark.parametrize("model", [Embedding(), DataclassEmbedding([], [[Value(1.0)], [Value(2.0)]])])
def test_storing_a_parameter_in_a_call_changes_neither_order_nor_names(model):
    expected = list(model.state_dict().items())
    model([1])
    assert list(model.state_dict().items()) == list(model.copy().state_dict().items()) == expected


def test_one_example_with_several_axes_is_recognized_after_training(tmp_path):
    def make_model():
        return Function(lambda self, x: self.w * np.sum(x), w=Value(2.0))

    model, restored, sequences = make_model(), make_model(), np.arange(36.0).reshape(6, 3, 2)
    nn.train(model, sequences, Y, epochs=0)
    model.save_weights(tmp_path / "weights.json")
    restored.load_weights(tmp_path / "weights.json")
    for m in model, restored:
        assert m.predict(sequences[0]).tolist() == [30]
        assert m.predict(sequences[0, :2]).tolist() == [12]
        assert m.predict(sequences[:1]).tolist() == [[30]]
        assert nn.backprop(m, sequences[0], [29], lambda a, y: a[0] - y[0]).J == 1


@pytest.mark.parametrize(
    "count_features", [lambda x: (x[0] > 1) + (x[1] > 1), lambda x: (x[0] > 1) * (x[1] > 1) + (x[1] > 1)]
)
def test_a_sum_of_numpy_bools_is_a_logical_or_on_both_engines(count_features):
    inputs = np.zeros((50, 2))
    inputs[7] = 2
    model = Function(lambda self, x: self.w * count_features(x), w=Value(1.0))
    assert nn.objective(model, inputs, np.zeros(50), lambda a, y: a[0])([1.0])[0] == pytest.approx(1 / 50)
