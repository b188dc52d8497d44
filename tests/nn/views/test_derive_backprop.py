"""nn.derive_backprop: its text, and its equations run as NumPy against the graph."""

import math
import random
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff
import nn
from nn.cli import main
from nn.notation import NOTATIONS

CUBE = autodiff.define_op("cube", lambda x: x**3 / 9, lambda x, out: x * x / 3)
ACTIVATIONS = {
    **{name: name for name in ("sigmoid", "tanh", "relu", "linear")},
    "swish": lambda z: z * z.sigmoid(),
    "leaky": lambda z: z if z > 0 else 0.1 * z,
    "elu": lambda z: autodiff.where(z > 0, z, z.exp() - 1),
    "clip": lambda z: max(-1, min(z, 1)),
    "hard": lambda z: autodiff.minimum(autodiff.maximum(z, 0), 0.5),
    "numpy": lambda z: np.where(z > 0, np.log1p(abs(z)), np.arctan(z)),
    "mask": lambda z: (z > 0) * z,
    "root": lambda z: (z + 1).sqrt() if z > 0 else z.softplus(),
    "defined": lambda z: CUBE(z.tanh()),
}


def compute_huber_loss(outputs, targets):
    errors = [abs(a - y) for a, y in zip(outputs, targets)]
    return sum(e * e / 2 if e < 0.5 else (e - 0.25) / 2 for e in errors)


LOSSES = {
    "default": None,
    "squared_error": "squared_error",
    "huber": compute_huber_loss,
    "mean": lambda a, y: sum((a_j - y_j) ** 2 for a_j, y_j in zip(a, y)) / len(a),
    "weighted": lambda a, y: sum(k * abs(a_j - y_j) for k, (a_j, y_j) in enumerate(zip(a, y), 1)),
    "logits": lambda a, y: autodiff.logsumexp(a) - autodiff.dot(a, y),
    "norm": lambda a, y: (np.sum((np.array(a) - y) ** 2) + 1).sqrt(),
    "linear": lambda a, y: sum(a),
    "first": lambda a, y: (a[0] - y[0]) ** 2,
}


def compile_backprop(derivation):
    namespace = {}
    exec(derivation.python(), namespace)
    return namespace["backprop"]


def convert_matrices(thetas, notation, has_bias):
    """Matrices shaped like Θ, as the lists of arrays that each source uses."""
    if notation in ("theta", "bishop"):
        return [thetas]
    weights = [theta[:, 1:].T if notation == "W" else theta[:, 1:] for theta in thetas]
    biases = [theta[:, :1] if notation == "deeplearning.ai" else theta[:, 0] for theta in thetas]
    return [weights, biases] if has_bias else [weights]


def assert_matches_graph(net, loss, notation, X, Y, lam):
    p = nn.backprop(net, X, Y, loss, lam)
    arrays = convert_matrices(list(net.theta.values()), notation, net.has_bias)
    data = (X.T, Y.T) if notation == "deeplearning.ai" else (X, Y)
    cost, grads = compile_backprop(nn.derive_backprop(net, loss, notation))(*arrays, *data, lam)
    assert cost == pytest.approx(p.J, rel=1e-9, abs=1e-12)
    expected = convert_matrices(list(p.D.values()), notation, net.has_bias)
    for actual_list, expected_list in zip(grads if len(arrays) > 1 else [grads], expected, strict=True):
        for actual, array in zip(actual_list, expected_list, strict=True):
            np.testing.assert_allclose(actual, array, rtol=1e-8, atol=1e-11, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("notation", NOTATIONS)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    sizes=st.lists(st.integers(1, 4), min_size=2, max_size=5),
    hidden=st.sampled_from(list(ACTIVATIONS)),
    output=st.sampled_from([*ACTIVATIONS, "softmax", "softmax", "sigmoid"]),
    loss=st.sampled_from(list(LOSSES)),
    bias=st.booleans(),
    m=st.integers(1, 4),
)
def test_the_generated_function_matches_the_graph(notation, seed, sizes, hidden, output, loss, bias, m):
    rng = np.random.default_rng(seed)
    net = nn.MLP(sizes, ACTIVATIONS[hidden], ACTIVATIONS.get(output, output), seed=seed, bias=bias)
    X, Y = rng.normal(size=(m, sizes[0])), rng.dirichlet(np.ones(sizes[-1]), size=m)
    assert_matches_graph(net, LOSSES[loss], notation, X, Y, lam=seed % 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("output", ["sigmoid", "softmax"])
def test_the_generated_function_survives_saturation(output):
    net = nn.MLP.from_theta([[[0, 1000], [0, -1000]]], output=output)
    assert_matches_graph(net, None, "theta", np.ones((1, 1)), np.array([[0.0, 1.0]]), lam=0)


@pytest.mark.parametrize("notation", NOTATIONS)
def test_a_loss_may_take_a_class_label(notation):
    net, X = nn.MLP([2, 4, 3], output="softmax", seed=0), np.arange(6.0).reshape(3, 2)
    labels = np.array([[2.0], [0.0], [1.0]])
    assert_matches_graph(net, lambda a, y: -autodiff.take(a, y[0]).log(), notation, X, labels, lam=1)


def test_the_generated_function_passes_check_backprop():
    net = nn.MLP([3, 5, 3], seed=0)
    assert nn.check_backprop(compile_backprop(nn.derive_backprop(net)), sizes=net.sizes).ok


def test_the_W_notation_goes_back_through_U_and_V_untransposed():
    text = str(nn.derive_backprop(nn.MLP([2, 3, 3, 2], output="linear"), notation="W"))
    assert re.search(r"net₃ = Uᵀh₂ \+ B3 +\(2×3\)\(3×1\)→2×1", text)
    assert re.search(r"δnet₂ = \(Uδnet₃\) ⊙ g′\(net₂\) +\(3×2\)\(2×1\)→3×1", text)
    assert "δnet₁ = (Vδnet₂) ⊙ g′(net₁)" in text and "ᵀδ" not in text
    assert "δnet₂,ⱼ = (Σₖ Uⱼₖ · δnet₃,ₖ) · g′(net₂,ⱼ)" in text and "V is square" in " ".join(text.split())


@pytest.mark.parametrize(
    ("notation", "equations"),
    [
        ("theta", ["Δ⁽¹⁾ = Σ δ⁽²⁾[1; a⁽¹⁾]ᵀ", "D⁽¹⁾ = (1/m)Δ⁽¹⁾ + (λ/m)[0  Θ⁽¹⁾[:, 1:]]", "new Θ = Θ − αD"]),
        ("nielsen", ["z² = w²a¹ + b²", "δ² = ((w³)ᵀδ³) ⊙ σ′(z²)", "∂Cₓ/∂b³ⱼ = δ³ⱼ", "new w = w − η ∂C/∂w"]),
        (
            "deeplearning.ai",
            ["dZ[2] = A[2] − Y", "dW[1] = (1/m)dZ[1]A[0]ᵀ + (λ/m)W[1]", "db[1] = (1/m) Σ dZ[1]"],
        ),
        ("bishop", ["δ⁽²⁾ = y − t", "δ⁽¹⁾ⱼ = (Σₖ w⁽²⁾ₖⱼ · δ⁽²⁾ₖ) · h′(a⁽¹⁾ⱼ)", "= δ⁽²⁾ⱼ · z⁽¹⁾ᵢ"]),
    ],
)
def test_each_notation_has_the_equations_of_its_source(notation, equations):
    text = str(nn.derive_backprop(nn.MLP([2, 4, 1]), notation=notation))
    assert [equation for equation in equations if equation not in text] == []


@pytest.mark.parametrize(
    ("output", "loss", "expected"),
    [
        ("sigmoid", None, ["g′(z⁽²⁾ⱼ) = a⁽²⁾ⱼ · (1 − a⁽²⁾ⱼ)", "cancels", "δ⁽²⁾ = a⁽²⁾ − y\n"]),
        ("softmax", None, ["diag(a⁽²⁾) − a⁽²⁾(a⁽²⁾)ᵀ", "= −yₖ/a⁽²⁾ₖ", "δ⁽²⁾ = a⁽²⁾ − y\n"]),
        ("softmax", "squared_error", ["δ⁽²⁾ = a⁽²⁾ ⊙ (a⁽²⁾ − y − Σₖ a⁽²⁾ₖ · (a⁽²⁾ₖ − yₖ))"]),
        ("tanh", None, ["g′(z⁽²⁾ⱼ) = 1 − (a⁽²⁾ⱼ)²", "δ⁽²⁾ = (a⁽²⁾ − y) ⊙ g′(z⁽²⁾)"]),
        (ACTIVATIONS["leaky"], None, ["g′(z⁽²⁾ⱼ) = {1 if z⁽²⁾ⱼ > 0; 0.1 otherwise}"]),
        ("linear", LOSSES["mean"], ["loss = (1/3) Σⱼ (a⁽²⁾ⱼ − yⱼ)²", "δ⁽²⁾ = ∂loss/∂a⁽²⁾\n"]),
    ],
)
def test_the_output_delta_follows_the_loss_and_activation(output, loss, expected):
    text = str(nn.derive_backprop(nn.MLP([2, 3], output=output), loss))
    assert [part for part in expected if part not in text] == []


@pytest.mark.parametrize("notation", NOTATIONS)
def test_a_derivation_has_no_weights_and_no_absent_biases(notation):
    first, second = (
        nn.derive_backprop(nn.MLP([2, 3, 1], seed=seed, bias=False), None, notation) for seed in (0, 1)
    )
    assert str(first) == str(second) and "bias" not in str(first).replace("It has no biases.", "")


def test_the_sections_make_up_the_derivation():
    derivation = nn.derive_backprop(nn.MLP([2, 3, 1]))
    assert str(derivation).endswith("\n\n".join(str(derivation.section(k)) for k in (1, 2, 3, 4)))
    with pytest.raises(IndexError, match="from 1 to 4"):
        derivation.section(0)


def double_and_halve(z):
    for _ in range(60):
        z = (z + z) / 2
    return z


@pytest.mark.parametrize(
    "activation",
    [
        lambda z: z * (z.data > 0),
        lambda z: z * (random.random() < 0.5),
        lambda z: z * (random.random() < 0.9999),
        lambda z: z.tanh() if isinstance(z, autodiff.Value) else z,
        autodiff.define_op("erf", math.erf, lambda x, out: 2 * math.exp(-x * x) / math.pi**0.5),
        double_and_halve,
    ],
)
def test_a_function_with_no_formula_stays_a_symbol_and_has_no_code(activation):
    random.seed(0)
    derivation = nn.derive_backprop(nn.MLP([2, 3, 1], activation))
    assert "in layer 2 is left as a symbol" in str(derivation) and "⊙ g⁽²⁾′(z⁽²⁾)" in str(derivation)
    with pytest.raises(ValueError, match="activation of layer 2 cannot be written as NumPy"):
        derivation.python()


def test_a_rarely_random_loss_stays_a_symbol_and_its_generator_is_restored():
    rng = np.random.default_rng(0)
    derivation = nn.derive_backprop(nn.MLP([2, 1]), lambda a, y: (a[0] - y[0]) ** 2 * (rng.random() < 0.9999))
    with pytest.raises(ValueError, match="draws random numbers"):
        derivation.python()
    assert rng.random() == np.random.default_rng(0).random()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("notation", NOTATIONS)
def test_the_latex_compiles_and_fits_the_page(tmp_path, notation):
    net = nn.MLP([400, 25, 25, 10], ACTIVATIONS["elu"], "softmax")
    nn.derive_backprop(net, notation=notation).save(tmp_path / "d.tex")
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "d.tex"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0 and b"Overfull" not in run.stdout, run.stdout
    assert "U+" not in (tmp_path / "d.tex").read_text(encoding="utf-8")


def test_bad_arguments_say_what_to_do(tmp_path):
    net = nn.MLP([1, 1, 1], output="linear", bias=False)
    weight = autodiff.Value(1.0)
    for call, error, message in [
        (lambda: nn.derive_backprop(nn.backprop(net, [1], [1])), TypeError, r"p\.net, p\.loss"),
        (lambda: nn.derive_backprop(net, "cross_entropy"), ValueError, "sigmoid or softmax"),
        (lambda: nn.derive_backprop(net, lambda a, y: a), TypeError, "must return one Value"),
        (lambda: nn.derive_backprop(nn.MLP([1, 1, 1], math.tanh)), TypeError, "into a float"),
        (lambda: nn.derive_backprop(net, lambda a, y: a[int(y[0])]).python(), ValueError, r"autodiff\.take"),
        (lambda: nn.derive_backprop(net, notation="V"), ValueError, "unknown notation"),
        (lambda: nn.derive_backprop(net.with_parameters([weight, weight])), ValueError, "tied"),
        (lambda: nn.derive_backprop(net).save(tmp_path / "d.pdf"), ValueError, r"\.html, \.py"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_command_prints_and_saves_a_models_derivation(tmp_path, capsys):
    model, code = tmp_path / "model.json", tmp_path / "backprop.py"
    nn.MLP([4, 5, 3], "relu", "softmax").save(model)
    assert main(["derive"]) == 0 and "2-3-3-2" in capsys.readouterr().out
    assert main(["derive", str(model), "--notation", "nielsen", "--out", str(code)]) == 0
    assert "a² = relu(z²)" in capsys.readouterr().out and "def backprop(weights, biases" in code.read_text()
    assert main(["derive", "--python"]) == 0 and capsys.readouterr().out.startswith("import numpy")


def test_the_command_never_overwrites_the_model(tmp_path, capsys):
    model = tmp_path / "model.json"
    nn.MLP([2, 1]).save(model)
    model = model.rename(tmp_path / "model.txt")
    original = model.read_bytes()
    assert main(["derive", str(model), "--out", str(model)]) == 2
    assert model.read_bytes() == original and "overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("notation", "hidden", "output"),
    [
        ("theta", "g⁽²⁾", "g⁽³⁾"),
        ("W", "g₁", "g₂"),
        ("nielsen", "σ²", "σ³"),
        ("deeplearning.ai", "g[1]", "g[2]"),
        ("bishop", "h⁽¹⁾", "h⁽²⁾"),
    ],
)
def test_different_activations_have_different_symbols(notation, hidden, output):
    net = nn.MLP([2, 2, 1], "tanh", "sigmoid", seed=0)
    p = nn.backprop(net, [1, 2], [1], "squared_error")
    for document in nn.derive_backprop(net, notation=notation), nn.explain(p, notation=notation):
        assert set(re.findall(r"(\S+)′\(", str(document))) == {hidden, output}


@pytest.mark.parametrize("output", ["tanh", "linear", "softmax"])
def test_one_activation_keeps_the_plain_symbol(output):
    net = nn.MLP([2, 2, 2, 2], "tanh", output, seed=0)
    for document in nn.derive_backprop(net), nn.explain(nn.backprop(net, [1, 2], [1, 0])):
        assert set(re.findall(r"(\S+)′\(", str(document))) == {"g"}
        assert not re.search(r"g′\(\S+\) = 1$", str(document), re.MULTILINE)  # a linear output has no g


def test_a_loop_on_a_symbol_is_not_traced_forever():
    def scale_by_ceiling(z):
        count = 1
        while z > count:
            count += 1
        return count * z

    assert "combinations of branches" in str(nn.derive_backprop(nn.MLP([1, 1, 1], scale_by_ceiling)))
