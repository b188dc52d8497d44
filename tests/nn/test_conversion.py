"""Networks from scikit-learn and PyTorch, compared with those libraries."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import nn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["length", "depth", "mass"])
SPECIES = np.array(["Gentoo", "Adelie", "Chinstrap"])[X.to_numpy().argmax(axis=1)]
OPTIONS = {"hidden_layer_sizes": (4, 3), "max_iter": 10, "solver": "lbfgs", "random_state": 0}


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
def test_a_classifier_keeps_its_probabilities_names_and_cost(activation):
    estimator = MLPClassifier(activation=activation, alpha=0.3, **OPTIONS).fit(X, SPECIES)
    net, Y = nn.MLP.from_sklearn(estimator), OneHotEncoder().fit_transform(SPECIES[:, None])
    assert (net.feature_names, net.class_names) == (tuple(X.columns), ("Adelie", "Chinstrap", "Gentoo"))
    assert_allclose(net.predict(X.iloc[:, ::-1]), estimator.predict_proba(X), atol=1e-14)
    assert_allclose(nn.backprop(net, X, Y, lam=0.3).J, estimator.loss_)
    assert net.accuracy(X, Y) == estimator.score(X, SPECIES)


def test_a_binary_classifier_has_one_output_for_its_second_class():
    labels = np.where(SPECIES == "Gentoo", "Gentoo", "other")
    estimator = MLPClassifier(**OPTIONS).fit(X, labels)
    net = nn.MLP.from_sklearn(estimator)
    assert net.class_names == ("Gentoo", "other")
    assert_allclose(net.predict(X), estimator.predict_proba(X)[:, 1:])
    assert net.accuracy(X, labels == "other") == estimator.score(X, labels)


def test_a_multi_label_classifier_keeps_its_score():
    estimator = MLPClassifier(**OPTIONS).fit(X.to_numpy(), Y := (X > 0).to_numpy())
    net = nn.MLP.from_sklearn(estimator)
    assert net.feature_names is net.class_names is None
    assert net.accuracy(X, Y) == estimator.score(X.to_numpy(), Y)


def test_a_regressor_keeps_its_predictions():
    estimator = MLPRegressor(**OPTIONS).fit(X, X.iloc[:, :2] ** 2)
    assert_allclose(nn.MLP.from_sklearn(estimator).predict(X), estimator.predict(X))


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (MLPClassifier(), ValueError, "not fitted"),
        (MLPRegressor(loss="poisson"), ValueError, "loss='poisson'.*from_weights"),
        (LogisticRegression(), TypeError, "got LogisticRegression"),
        (make_pipeline(MLPClassifier()), TypeError, "Pipeline: pass its last step"),
    ],
)
def test_other_estimators_are_rejected_by_name(estimator, error, message):
    with pytest.raises(error, match=message):
        nn.MLP.from_sklearn(estimator)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="install torch to compare from_torch with it")
    torch.manual_seed(0)
    return torch


@pytest.mark.parametrize("biases", [(True, True), (False, False), (True, False)])
def test_a_sequential_keeps_its_outputs_and_gradients(torch, biases):
    layers = torch.nn
    first, last = layers.Linear(3, 4, biases[0]), layers.Linear(4, 3, biases[1])
    hidden = layers.Sequential(first, layers.Dropout(), layers.Tanh())
    model = layers.Sequential(layers.Flatten(), hidden, last, layers.Identity(), layers.Softmax(1)).eval()
    net, Y = nn.MLP.from_torch(model), nn.one_hot(SPECIES)
    assert (net.activations, net.has_bias) == (["tanh", "softmax"], any(biases))

    inputs = torch.tensor(X.to_numpy())
    assert_allclose(net.predict(X), model.double()(inputs).detach())
    layers.functional.cross_entropy(model[:-1](inputs), torch.tensor(Y)).backward()
    assert_allclose(nn.backprop(net, X, Y).dW[1].T, first.weight.grad)


def test_a_linear_layer_without_an_activation_is_linear(torch):
    layers = torch.nn
    model = layers.Sequential(layers.Linear(3, 2), layers.Linear(2, 2), layers.ReLU(), layers.Linear(2, 1))
    net = nn.MLP.from_torch(model)
    assert net.activations == ["linear", "relu", "linear"]
    assert_allclose(net.predict(X), model.double()(torch.tensor(X.to_numpy())).detach())


def test_an_unsupported_layer_is_rejected_by_name(torch):
    layers = torch.nn

    class Doubled(layers.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    linear, hooked = layers.Linear(2, 2), layers.Linear(2, 2)
    hooked.register_forward_hook(lambda module, inputs, outputs: 2 * outputs)
    cases = {
        "layer 1, GELU": [layers.GELU()],
        "BatchNorm1d": [layers.BatchNorm1d(2)],
        "Doubled": [Doubled(2, 2)],
        r"Dropout.*eval\(\)": [layers.Dropout()],
        "replace LogSoftmax": [layers.LogSoftmax(1)],
        "dim=-1": [layers.Softmax(0)],
        "layer 2, Tanh.*at most one": [layers.ReLU(), layers.Tanh()],
        "output layer only": [layers.Softmax(1), layers.Linear(2, 2)],
        "one parameter twice": [linear],
        "forward hooks": [hooked],
    }
    for message, later_layers in cases.items():
        with pytest.raises(ValueError, match=message):
            nn.MLP.from_torch(layers.Sequential(linear, *later_layers))
    with pytest.raises(TypeError, match="got Doubled"):
        nn.MLP.from_torch(Doubled(2, 2))


def test_a_computed_weight_is_converted_and_changes_no_buffer(torch):
    parametrizations = torch.nn.utils.parametrizations
    normalized = parametrizations.weight_norm(torch.nn.Linear(2, 2))
    assert_allclose(nn.MLP.from_torch(normalized).W[1].T, normalized.weight.detach(), rtol=1e-6)
    spectral = parametrizations.spectral_norm(torch.nn.Linear(30, 30), n_power_iterations=1)
    expected = [buffer.tolist() for buffer in spectral.buffers()]
    with contextlib.suppress(ValueError):  # in training mode, its weight changes until it has converged
        nn.MLP.from_torch(spectral)
    assert [buffer.tolist() for buffer in spectral.buffers()] == expected


def test_a_sequential_that_computes_another_function_is_rejected_and_left_unchanged(torch):
    layers = torch.nn
    replaced, plain = layers.ReLU(), layers.Linear(2, 2)
    replaced.forward = lambda x: x.clamp(0, 6)  # equal to relu on small inputs
    with pytest.raises(ValueError, match="replaced forward"):
        nn.MLP.from_torch(layers.Sequential(plain, replaced))
    with pytest.raises(ValueError, match="outputs differ"):
        nn.MLP.from_torch(layers.Sequential(plain, layers.Flatten(0), layers.Softmax(-1)))
    hook = layers.modules.module.register_module_forward_hook(lambda module, inputs, outputs: outputs + 1)
    with hook, pytest.raises(ValueError, match="global hook"):
        nn.MLP.from_torch(plain)
    assert_allclose(nn.MLP.from_torch(plain).W[1].T, plain.weight.detach())
    assert (plain.weight.dtype, plain.weight.grad, plain.training) == (torch.float32, None, True)
