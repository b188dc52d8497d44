"""The table of notations: what each book calls the numbers of a pass, and how it lays out its matrices.

Callers always use the Θ notation's quantities and indices. A `Notation` translates them for display.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

lazy from autodiff.formulas.writers import Writer

type Layer = int | str  # a layer's number, or a generic layer: "l", "l+1", "l-1", "L" or "L-1"
type MatrixPart = Literal["all", "weights", "biases"]

UNIT_QUANTITIES = ("z", "a", "delta")
WEIGHT_QUANTITIES = ("theta", "Delta", "D")
_COLUMNS = {"all": slice(None), "weights": slice(1, None), "biases": 0}


class NodeIndex(NamedTuple):
    """Where a node is in a pass: kind "z" or "a" with (l, j), or kind "theta" with (l, j, i)."""

    kind: str
    l: int
    j: int
    i: int | None = None


class Name(NamedTuple):
    """A symbol in parts, for typesetting: Name("δ", "(2)", "1"). `str` gives it as plain text, δ⁽²⁾₁.

    `base` may hold a user's column or class name, so it must be escaped.
    """

    base: str
    sup: str = ""
    sub: str = ""

    def __str__(self) -> str:
        return Writer().write_scripts(*self)


class Keyword(NamedTuple):
    """A keyword of `check_numbers`. Its entry under key k is `part` of `quantity` in layer k + `offset`."""

    quantity: str
    offset: int = 0
    part: MatrixPart = "all"


@dataclass(frozen=True, kw_only=True)
class NotationEntry:
    """One notation. In `symbols`, a "_" starts a subscript."""

    title: str
    symbols: Mapping[str, str]
    keywords: Mapping[str, Keyword]
    bias_symbols: Mapping[str, str] | None = None  # None: the biases are column 0 of each matrix
    input_layer: int = 1  # the number of the input layer
    weight_offset: int = 1  # a matrix has the number of the layer that it leaves, plus this
    layer_format: str = "({})"  # the superscript of a layer's number
    is_layer_subscript: bool = False  # net₁,₂ rather than z⁽²⁾₂
    is_transposed: bool = False  # matrices are inputs × outputs
    is_batched: bool = False  # a layer's values are a matrix with a column for each example
    matrix_letters: str = ""  # a letter for each matrix, while there are enough
    example_brackets: str = "[]"
    layer_titles: tuple[str, str, str] = ("layer {}", "layer {}", "layer {}")  # input, hidden, output
    index_note: str  # how to read the indices, for learners
    scaling_note: str = (  # where the mean over the examples is taken; {quantity} stands for its symbol
        "So the division by {m} happens once, in {D}. Neither {delta}, which belongs to one example, nor the "
        "sum {Delta} contains it."
    )


_PASS_KEYWORDS = {quantity: Keyword(quantity) for quantity in (*UNIT_QUANTITIES, *WEIGHT_QUANTITIES)}


def _make_matrix_keywords(quantity: str, weights: str, biases: str, offset: int = 0) -> dict[str, Keyword]:
    return {weights: Keyword(quantity, offset, "weights"), biases: Keyword(quantity, offset, "biases")}


_THETA_SYMBOLS = {
    "x": "x", "y": "y", "z": "z", "a": "a", "delta": "δ", "theta": "Θ", "Delta": "Δ", "D": "D",
    "loss": "loss", "J": "J", "g": "g", "m": "m", "lam": "λ", "lr": "α", "l": "l", "L": "L",
}  # fmt: skip

NOTATIONS = {
    "theta": NotationEntry(
        title="Θ",
        symbols=_THETA_SYMBOLS,
        keywords=_PASS_KEYWORDS,
        weight_offset=0,
        index_note="A superscript is the layer and a subscript the unit. A weight has two subscripts: the "
        "unit that it feeds, then the unit that it comes from.",
    ),
    "W": NotationEntry(
        title="W",
        symbols=_THETA_SYMBOLS
        | {"z": "net", "a": "h", "delta": "δnet", "theta": "W", "Delta": "ΔW", "D": "dW"}
        | {"input": "x", "output": "ŷ", "l": "k", "L": "out"},
        bias_symbols={"theta": "B", "Delta": "ΔB", "D": "dB"},
        keywords=_PASS_KEYWORDS
        | {"delta_net": Keyword("delta", 1)}
        | _make_matrix_keywords("theta", "W", "B")
        | _make_matrix_keywords("D", "dW", "dB"),
        input_layer=0,
        is_layer_subscript=True,
        is_transposed=True,
        matrix_letters="WVU",
        layer_titles=("input layer", "hidden layer {}", "output layer"),
        index_note="A unit's subscripts are its layer, counted from the first hidden one, then its position. "
        "A weight's are the unit that it comes from, then the unit that it feeds.",
    ),
    # Michael Nielsen, Neural Networks and Deep Learning, chapter 2. ∇w is nabla_w of his network.py.
    "nielsen": NotationEntry(
        title="Nielsen",
        symbols=_THETA_SYMBOLS
        | {"theta": "w", "Delta": "∇w", "D": "∂C/∂w", "loss": "C_x", "J": "C", "g": "σ", "m": "n", "lr": "η"},
        bias_symbols={"theta": "b", "Delta": "∇b", "D": "∂C/∂b"},
        keywords=_PASS_KEYWORDS
        | _make_matrix_keywords("theta", "w", "b", -1)
        | _make_matrix_keywords("Delta", "nabla_w", "nabla_b", -1)
        | _make_matrix_keywords("D", "dw", "db", -1),
        layer_format="{}",
        index_note="A superscript is the layer, not a power, and a subscript is the unit. A weight has the "
        "number of the layer that it enters, and two subscripts: the unit that it feeds, then the unit that "
        "it comes from.",
    ),
    # Andrew Ng, Neural Networks and Deep Learning (deeplearning.ai), weeks 3 and 4.
    "deeplearning.ai": NotationEntry(
        title="deeplearning.ai",
        symbols=_THETA_SYMBOLS
        | {"x": "X", "y": "Y", "z": "Z", "a": "A", "delta": "dZ", "loss": "ℒ"}
        | {"theta": "W", "Delta": "ΔW", "D": "dW"},
        bias_symbols={"theta": "b", "Delta": "Δb", "D": "db"},
        keywords=_PASS_KEYWORDS
        | {"Z": Keyword("z", 1), "A": Keyword("a", 1), "dZ": Keyword("delta", 1)}
        | {"dA": Keyword("a_gradient", 1)}
        | _make_matrix_keywords("theta", "W", "b")
        | _make_matrix_keywords("D", "dW", "db"),
        input_layer=0,
        layer_format="[{}]",
        is_batched=True,
        example_brackets="()",
        index_note="The number in square brackets is the layer, counted from 0 for the input, and a "
        "subscript is the unit. A weight has two subscripts: the unit that it feeds, then the unit that it "
        "comes from.",
        scaling_note="So the division by {m} happens once, in {D}, which is a derivative of the cost {J}. It "
        "is not in {delta}, which is the derivative of each example's own loss {loss}.",
    ),
    # Christopher Bishop, Pattern Recognition and Machine Learning, sections 5.1 and 5.3.
    "bishop": NotationEntry(
        title="Bishop",
        symbols=_THETA_SYMBOLS
        | {"y": "t", "z": "a", "a": "z", "input": "x", "output": "y", "g": "h", "m": "N", "lr": "η"}
        | {"theta": "w", "Delta": "∂E/∂w", "D": "∂Ē/∂w", "loss": "E_n", "J": "Ē"},
        keywords=_PASS_KEYWORDS
        | {"a": Keyword("z", 1), "z": Keyword("a", 1), "delta": Keyword("delta", 1)}
        | {"w": Keyword("theta"), "dE": Keyword("Delta"), "dw": Keyword("D")},
        input_layer=0,
        index_note="A superscript is the layer, counted from the first hidden one, and a subscript is the "
        "unit. A weight has two subscripts: the unit that it feeds, then the unit that it comes from.",
        scaling_note="Bishop adds up the examples' losses, so his gradient is {Delta}. The cost {J} divides "
        "that total, and the penalty, by {m}, which only rescales the learning rate.",
    ),
}

_KEYS = {key.lower(): key for key in NOTATIONS} | {"θ": "theta"}


def resolve_notation(notation: object) -> str:
    """The key of `NOTATIONS` that `notation=` means, in any letter case."""
    if not isinstance(notation, str) or notation.lower() not in _KEYS:
        raise ValueError(f"unknown notation {notation!r}: use one of {', '.join(map(repr, NOTATIONS))}")
    return _KEYS[notation.lower()]


class Notation:
    """One notation, applied to a network of `n_layers` layers, the input layer included.

    >>> for key in NOTATIONS:
    ...     notation = Notation(key, 4)
    ...     print(*(notation.get_name("theta", 2, 3, i) for i in (1, 0)), notation.get_name("delta", 2, 3))
    Θ⁽²⁾₃₁ Θ⁽²⁾₃₀ δ⁽²⁾₃
    V₁₃ B2₃ δnet₁,₃
    w³₃₁ b³₃ δ²₃
    W[2]₃₁ b[2]₃ dZ[1]₃
    w⁽²⁾₃₁ w⁽²⁾₃₀ δ⁽¹⁾₃
    """

    def __init__(
        self,
        notation: str,
        n_layers: int,
        feature_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
        has_bias: bool = True,
    ) -> None:
        self.key = resolve_notation(notation)
        self.entry, self.n_layers = NOTATIONS[self.key], n_layers
        self.feature_names, self.class_names, self.has_bias = feature_names, class_names, has_bias

    @classmethod
    def from_network(cls, notation: str, net: Any) -> Self:
        """The notation for an MLP, with its column and class names."""
        # The single output of a binary classifier is the probability of its second class.
        classes = net.class_names and net.class_names[-net.sizes[-1] :]
        return cls(notation, len(net.sizes), net.feature_names, classes, net.has_bias)

    # Names.

    def get_symbol(self, quantity: str, is_bias: bool = False) -> Name:
        """What a quantity is called whichever its layer. Also "loss", "J", "g", "m", "lam" and "lr"."""
        symbols = (is_bias and self.entry.bias_symbols) or self.entry.symbols
        if quantity not in symbols:
            raise ValueError(f"unknown quantity {quantity!r}: use one of {', '.join(symbols)}")
        base, _, sub = symbols[quantity].partition("_")
        return Name(base, "", sub)

    def get_name(
        self, quantity: str, l: Layer, j: int | str | None = None, i: int | str | None = None
    ) -> Name:
        """The name of one number, given by the Θ notation's indices.

        x, y, z, a and delta take the layer l and the unit j; theta, Delta and D take l, the row j and the
        column i, where 0 is the bias. Without j it is the whole vector or matrix, or with i=0 the biases.
        An index may be a letter. g takes only l.
        """
        if quantity in WEIGHT_QUANTITIES:
            return self._get_weight_name(quantity, l, j, i)
        is_input = quantity == "x" or (quantity == "a" and l == 1)
        if isinstance(j, int) and (is_input or quantity == "y"):
            label = self.get_unit_label(1 if is_input else self.n_layers, j)
            if label is not None:  # a label such as "0" must not read as a number
                is_word = is_input and label[:1].isalpha()
                return Name(
                    label if is_word else f"{self.get_symbol('x' if is_input else 'y').base}({label})"
                )
        if quantity == "a":
            role = "input" if is_input else "output" if l in (self.n_layers, "L") else "a"
            quantity = role if role in self.entry.symbols else "a"
        base = self.get_symbol(quantity).base
        if quantity not in (*UNIT_QUANTITIES, "g"):
            return Name(base, "", _join_indices(j))
        if self.entry.is_layer_subscript:
            return Name(base, "", self.format_layer(l) + ("" if j is None else f",{j}"))
        return Name(base, self.entry.layer_format.format(self.format_layer(l)), _join_indices(j))

    def _get_weight_name(self, quantity: str, l: Layer, j: int | str | None, i: int | str | None) -> Name:
        entry, is_bias = self.entry, i == 0 and self.entry.bias_symbols is not None
        base, number = self.get_symbol(quantity, is_bias).base, self.format_layer(l, entry.weight_offset)
        indices = (j,) if is_bias else (i, j) if entry.is_transposed else (j, i)
        sub = _join_indices(*indices)
        if entry.matrix_letters and isinstance(l, int):
            if is_bias:
                return Name(base + number, "", sub)
            if self.n_layers - 1 <= len(entry.matrix_letters):
                return Name(base[:-1] + entry.matrix_letters[l - 1], "", sub)
        return Name(base, entry.layer_format.format(number), sub)

    def get_unit_label(self, l: int, j: int) -> str | None:
        """The user's name for unit j (from 1): an input's column or an output's class. Else None."""
        labels = self.feature_names if l == 1 else self.class_names if l == self.n_layers else None
        if not labels or not 1 <= j <= len(labels):
            return None
        return "".join(c if c.isprintable() else " " for c in labels[j - 1])

    def format_layer(self, l: Layer, offset: int = 0) -> str:
        """The number that this notation gives to layer l, plus `offset`."""
        if isinstance(l, int):
            return str(l - 1 + self.entry.input_layer + offset)
        match = re.fullmatch("([lL])([-+][0-9])?", l)
        if not match:
            raise ValueError(f"a generic layer is written as 'l', 'l+1' or 'L', but got {l!r}")
        offset += int(match[2] or 0)
        return self.entry.symbols[match[1]] + (f"{offset:+}".replace("-", "−") if offset else "")

    def get_layer_title(self, l: int) -> str:
        """What layer l is called, such as "layer 2" or "hidden layer 1"."""
        role = 0 if l == 1 else 2 if l == self.n_layers else 1
        return self.entry.layer_titles[role].format(self.format_layer(l))

    # Layout.

    @property
    def matrix_parts(self) -> tuple[MatrixPart, ...]:
        """The arrays in which this notation writes one Θ."""
        if not self.has_bias:
            return ("weights",)
        return ("weights", "biases") if self.entry.bias_symbols else ("all",)

    def get_part_name(self, quantity: str, l: Layer, part: MatrixPart) -> Name:
        """The name of one of `matrix_parts`."""
        return self.get_name(quantity, l, i=0 if part == "biases" else None)

    def get_part(self, matrix: Any, part: MatrixPart) -> Any:
        """That part of a NumPy array shaped like Θ, as this notation lays it out. The biases are a vector.

        The result is a view, so `get_part(matrix, part)[...] = written` converts back to Θ's layout.
        """
        selected = matrix[:, _COLUMNS[part]]
        return selected.T if self.entry.is_transposed else selected


def format_label(symbol: str, l: int, *indices: int) -> str:
    """A name in the Θ notation, such as δ⁽²⁾₁ or Θ⁽¹⁾₃,₁₂, in plain text."""
    return str(Name(symbol, f"({l})", _join_indices(*indices)))


def _join_indices(*indices: int | str | None) -> str:
    texts = [str(index) for index in indices if index is not None]
    return ("," if any(len(text) > 1 for text in texts) else "").join(texts)
