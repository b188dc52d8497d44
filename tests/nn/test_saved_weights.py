"""Every Value that a model's output depends on is trained and saved, frozen and saved, or refused by name."""

import collections
import json
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import nn
from autodiff import Value

RELEASED_FILES = Path(__file__).with_name("released_files")  # written by version 0.2.0
X, Y = [[1.0], [2.0], [-1.0]], [[3.0], [5.0], [-1.0]]  # y = 2x + 1


class Line(nn.Module):
    """w·x + b, where `store(self, w)` chooses the attribute that holds w, and `fetch(self)` returns it."""

    def __init__(self, store, fetch, w):
        self.b, self.fetch = Value(0.5), fetch
        store(self, Value(w))

    def __call__(self, x):
        return self.fetch(self) * x[0] + self.b


class SlottedHelper:
    __slots__ = ("w",)

    def __init__(self, w):
        self.w = w


class FrozenPart(nn.Module):
    def __init__(self, w):
        self.w = w

    def parameters(self):
        return []


def make_getter(w):
    return lambda: w


STORES = {  # name: how the attribute is built, how it is read, and what training does with it
    "w": (lambda w: w, lambda w: w, "trained"),
    "w.k[0]": (lambda w: {"k": (w,)}, lambda w: w["k"][0], "trained"),
    "w[0, 0]": (lambda w: np.array([[w]]), lambda w: w[0, 0], "trained"),
    "w.w": (SlottedHelper, lambda w: w.w, "trained"),
    "w[0].w": (lambda w: [FrozenPart(w)], lambda w: w[0].w, "frozen"),
    "w[0]": (lambda w: [w * 1.0], lambda w: w[0], "refused"),
    "w.queue[0]": (lambda w: {"queue": collections.deque([w])}, lambda w: w["queue"][0], "refused"),
    "w.w[0]": (lambda w: make_getter([w]), lambda w: w()[0], "refused"),
    "w.set[0]": (lambda w: {"set": {w}}, lambda w: next(iter(w["set"])), "refused"),
}


def make_line(name, w, is_assigned_later=False):
    build, read, _ = STORES[name]

    def store(model, w):
        model.w = build(w)

    model = Line((lambda *_: None) if is_assigned_later else store, lambda model: read(model.w), w)
    if is_assigned_later:
        store(model, Value(w))
    return model


@pytest.mark.parametrize("name", STORES)
def test_a_value_is_trained_or_frozen_or_refused_by_name(name):
    model, outcome = make_line(name, 3.0), STORES[name][2]
    if outcome == "refused":
        with pytest.raises(ValueError, match="would never be trained") as error_info:
            nn.backprop(model, X, Y)
        assert f" {name} " in str(error_info.value)
    else:
        errors = np.ravel(X) * 3 + 0.5 - np.ravel(Y)
        expected = [errors.mean(), np.mean(errors * np.ravel(X))]
        assert_allclose(nn.backprop(model, X, Y).grad, expected if outcome == "trained" else expected[:1])


@pytest.mark.parametrize("is_assigned_later", [False, True])
@pytest.mark.parametrize("name", STORES)
def test_a_new_instance_computes_the_same_after_loading(name, is_assigned_later, tmp_path):
    source = make_line(name, 3.0, is_assigned_later)
    assert source.state_dict() == {"b": 0.5, name: 3.0}
    source.save_weights(path := tmp_path / "weights.json")
    from_file, from_state = (make_line(name, -7.0, is_assigned_later) for _ in range(2))
    from_file.load_weights(path)
    from_state.load_state_dict(source.state_dict())
    assert from_file([2.0]).data == from_state([2.0]).data == 6.5


def test_a_class_attribute_is_saved_and_is_refused_by_name():
    class Shared(Line):
        gain = Value(3.0)

    model = Shared(lambda *_: None, lambda model: model.gain, 0.0)
    assert model.state_dict() == {"b": 0.5, "gain": 3.0}
    with pytest.raises(ValueError, match="reads gain from"):
        nn.backprop(model, X, Y)


def test_a_weight_that_an_update_replaced_with_a_computed_value_is_saved(tmp_path):
    model = make_line("w", 3.0)
    model([2.0]).backward()
    model.w -= 0.1 * model.w.grad
    model.save_weights(path := tmp_path / "weights.json")
    (restored := make_line("w", 0.0)).load_weights(path)
    assert restored.w.data == pytest.approx(2.8)
    with pytest.raises(ValueError, match=r"Line's w is a Value computed beforehand.*w\.data -= "):
        nn.train(model, X, Y)


class Classifier(nn.Module):
    def __init__(self, seed, is_frozen, width=2):
        self.features, self.head = nn.Layer(1, width, "tanh", seed=seed), nn.Neuron(2, seed=seed)
        self.is_frozen = is_frozen

    def __call__(self, x):
        self.inputs = list(map(Value, x))
        self.hidden = self.features(self.inputs)
        return self.head(self.hidden[:2])

    def parameters(self):
        return (self.features.parameters() if not self.is_frozen else []) + self.head.parameters()


def test_what_a_call_stored_does_not_prevent_loading(tmp_path):
    source, restored = Classifier(0, is_frozen=True), Classifier(1, is_frozen=True)
    expected = source([2.0]).data
    source.save_weights(path := tmp_path / "weights.json")
    restored.load_weights(path)
    assert restored([2.0]).data == expected
    assert "hidden" not in path.read_text()


@pytest.mark.parametrize(("width", "cause"), [(3, "2 missing"), (1, "2 unexpected")])
def test_frozen_weights_of_another_size_are_rejected(width, cause):
    with pytest.raises(ValueError, match=cause):
        Classifier(0, True, width).load_state_dict(Classifier(0, True).state_dict())


def test_a_module_over_the_weight_limit_is_rejected(monkeypatch):
    monkeypatch.setattr("nn._internal.parameter_layout.MAX_WEIGHTS", 6)
    with pytest.raises(ValueError, match="Classifier has 7 weights, over the limit"):
        Classifier(0, is_frozen=True)
    model = make_line("w", 1.0)
    model.added = [Value(0.0) for _ in range(5)]
    for run_job in model.state_dict, lambda: model.predict(X), lambda: nn.backprop(model, X, Y):
        with pytest.raises(ValueError, match="7 weights, over the limit"):
            run_job()


# Files of the released version.


@pytest.mark.parametrize("is_frozen", [False, True])
def test_released_weights_load_with_or_without_the_frozen_ones(is_frozen):
    model = Classifier(5, is_frozen)
    features = model.features.unroll()
    model.load_weights(RELEASED_FILES / ("frozen_weights.json" if is_frozen else "weights.json"))
    assert_array_equal(model.head.unroll(), [0.5, 0.6, 0.7])
    assert_array_equal(model.features.unroll(), features if is_frozen else [0.1, 0.2, 0.3, 0.4])
    assert model.feature_names == ("größe",)


@pytest.mark.parametrize(("name", "version"), [("w", 2), ("w.w", 3), ("w[0].w", 3), ("w.set[0]", 3)])
def test_only_a_file_of_format_2_may_lack_what_that_format_did_not_hold(name, version, tmp_path):
    model = make_line(name, 3.0)
    model.save_weights(path := tmp_path / "weights.json")
    assert json.loads(path.read_bytes())["format"] == version
    if version == 3:
        path.write_text('{"format": 2, "weights": {"b": 7.0}}')
        model.load_weights(path)
        assert model.state_dict() == {"b": 7.0, name: 3.0}
    if STORES[name][2] != "refused":
        path.write_text(json.dumps({"format": version, "weights": {"b": 1.0}}))
        with pytest.raises(ValueError, match="1 missing"):
            model.load_weights(path)


def test_released_weights_of_a_tied_network_with_a_learned_activation_load(tmp_path):
    class Scaled(nn.Module):
        def __init__(self):
            self.slope = Value(0.0)

        def __call__(self, z):
            return self.slope * z

    net = nn.MLP([1, 1, 1], Scaled(), "linear")
    net.layers[1].neurons[0].b = net.layers[0].neurons[0].b
    net.load_weights(path := RELEASED_FILES / "tied_weights.json")
    assert net.predict([10]).item() == 1 + 4 * 3 * (1 + 2 * 10)
    net.save_weights(tmp_path / "weights.json")
    assert json.loads((tmp_path / "weights.json").read_bytes()) == json.loads(path.read_bytes())


def test_a_released_model_of_format_2_loads_and_is_saved_again_unchanged(tmp_path):
    net = nn.load(path := RELEASED_FILES / "model_format_2.json")
    assert (net.feature_names, net.class_names, net.has_bias) == (("a", "b"), ("no", "yes"), False)
    assert_allclose(net.predict([1, 1]), autodiff.sigmoid(math.tanh(3) * 0.5 + math.tanh(7) / 3))
    net.save(tmp_path / "net.json")
    assert (tmp_path / "net.json").read_text() == path.read_text()
