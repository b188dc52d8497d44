"""The table of notations, against what each source writes."""

import numpy as np
import pytest

import nn
from nn.equations.symbols import Quantity, equate, format_formula, make_sum
from nn.notation import NOTATIONS, Notation

# In a network of 3 layers: the weight from hidden unit 2 to output 1, that output's bias, hidden unit 2's
# weighted sum, activation and error, output 1, and its target.
EXPECTED_NAMES = {
    "theta": "Θ⁽²⁾₁₂ Θ⁽²⁾₁₀ z⁽²⁾₂ a⁽²⁾₂ δ⁽²⁾₂ a⁽³⁾₁ y₁",
    "W": "V₂₁ B2₁ net₁,₂ h₁,₂ δnet₁,₂ ŷ₁ y₁",
    "nielsen": "w³₁₂ b³₁ z²₂ a²₂ δ²₂ a³₁ y₁",
    "deeplearning.ai": "W[2]₁₂ b[2]₁ Z[1]₂ A[1]₂ dZ[1]₂ A[2]₁ Y₁",
    "bishop": "w⁽²⁾₁₂ w⁽²⁾₁₀ a⁽¹⁾₂ z⁽¹⁾₂ δ⁽¹⁾₂ y₁ t₁",
}


@pytest.mark.parametrize("key", NOTATIONS)
def test_symbols_and_layer_numbers(key):
    indices = [("theta", 2, 1, 2), ("theta", 2, 1, 0), ("z", 2, 2), ("a", 2, 2), ("delta", 2, 2)]
    indices += [("a", 3, 1), ("y", 3, 1)]
    assert " ".join(str(Notation(key, 3).get_name(*index)) for index in indices) == EXPECTED_NAMES[key]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("theta", [[[1, 2, 3], [4, 5, 6]]]),
        ("bishop", [[[1, 2, 3], [4, 5, 6]]]),
        ("W", [[[2, 5], [3, 6]], [1, 4]]),
        ("nielsen", [[[2, 3], [5, 6]], [1, 4]]),
        ("deeplearning.ai", [[[2, 3], [5, 6]], [1, 4]]),
    ],
)
def test_matrices_convert_to_and_from_each_layout(key, expected):
    notation, theta, restored = Notation(key, 2), np.array([[1, 2, 3], [4, 5, 6]]), np.zeros((2, 3))
    assert [notation.get_part(theta, part).tolist() for part in notation.matrix_parts] == expected
    for part, array in zip(notation.matrix_parts, expected):
        notation.get_part(restored, part)[...] = array
    assert (restored == theta).all()


def test_an_equation_is_transposed_with_its_matrix():
    outer_product = Quantity("delta", "l+1") @ Quantity("a", "l").T
    rule = equate(Quantity("Delta", "l", "weights"), make_sum(outer_product))
    assert format_formula(rule, Notation("W", 3)) == "ΔW⁽ᵏ⁺¹⁾ = Σ hₖ(δnetₖ₊₁)ᵀ"
    assert format_formula(rule, Notation("nielsen", 3)) == "∇wˡ⁺¹ = Σ δˡ⁺¹(aˡ)ᵀ"


def test_a_numeric_label_does_not_read_as_a_number_or_an_index():
    net = nn.MLP([2, 1])
    net.feature_names, net.class_names = ("0", "mass"), ("3", "8")
    notation = Notation.from_network("theta", net)
    names = [notation.get_name("a", 1, 1), notation.get_name("a", 1, 2), notation.get_name("y", 2, 1)]
    assert list(map(str, names)) == ["x(0)", "mass", "y(8)"]


def test_an_unknown_notation_lists_the_known_ones():
    assert Notation("Nielsen", 2).key == "nielsen"
    with pytest.raises(ValueError, match=r"'goodfellow'.*'deeplearning\.ai', 'bishop'"):
        Notation("goodfellow", 2)
