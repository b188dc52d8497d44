"""Formulas that are written once, in the Θ notation's quantities, and translated into any notation.

>>> l, delta = "l", Quantity("delta", "l+1")
>>> rule = equate(Quantity("delta", l), Quantity("theta", l, "weights").T @ delta)
>>> for key in "theta", "W", "nielsen":
...     print(format_formula(rule, Notation(key, 4)))
δ⁽ˡ⁾ = Θ⁽ˡ⁾[:, 1:]ᵀδ⁽ˡ⁺¹⁾
δnetₖ = W⁽ᵏ⁺¹⁾δnetₖ₊₁
δˡ = (wˡ⁺¹)ᵀδˡ⁺¹
"""

from collections.abc import Sequence
from dataclasses import dataclass

from autodiff import OPS
from autodiff.formulas.expressions import Call, Formula, NamedValue, Symbol, Text, has_head
from autodiff.formulas.matrices import (
    EXAMPLES,
    Shape,
    Variable,
    make_array_product,
    make_identifier,
    transpose_formula,
)
from autodiff.formulas.writers import Writer
from nn.activations import Activation
from nn.notation import WEIGHT_QUANTITIES, Layer, MatrixPart, Name, Notation

_SLICES = {"weights": ":, 1:", "biases": ":, 0"}
_SCALARS = ("loss", "J", "g", "m", "lam", "lr")
_TRANSLITERATIONS = str.maketrans({
    "Θ": "Theta", "δ": "delta_", "Δ": "Delta_", "∇": "nabla_", "∂": "d", "ŷ": "y_hat", "λ": "lam",
    "ℒ": "loss", "Ē": "E_mean",
})  # fmt: skip


@dataclass(frozen=True)
class Quantity(Formula):
    """A quantity under its Θ name: x, y, z, a, delta, theta, Delta, D, loss, J, g, m, lam or lr.

    Without `layer` it is the bare symbol. `part` selects columns of a matrix, and `j` and `i` one entry.
    """

    name: str
    layer: Layer | None = None
    part: MatrixPart = "all"
    j: int | str | None = None
    i: int | str | None = None


LOSS, COST, M, LAM, LR = map(Quantity, ("loss", "J", "m", "lam", "lr"))


def equate(left: Formula, right: Formula) -> Formula:
    """left = right."""
    return Call("=", (left, right))


def get_g_layer(activations: Sequence[Activation], l: Layer) -> Layer | None:
    """The layer in the name of layer l's g, or None if one g serves the whole network.

    A softmax or linear output is never called g, so it does not count as another function.
    """
    named = activations[:-1] if activations[-1] in ("softmax", "linear") else activations
    return l if any(g != named[0] for g in named) else None


def make_g_prime(argument: Formula, layer: Layer | None = None) -> Formula:
    """g′(argument), or g⁽ˡ⁾′(argument) for the g of one layer."""
    return Call("prime", (Quantity("g", layer), argument))


def make_sum(term: Formula, index: Formula = EXAMPLES) -> Formula:
    """Σ term, over the examples or over the index."""
    return Call("Σ", (term, index))


def make_slice(array: Formula, index: str) -> Formula:
    """array[index], where `index` is as Python writes it."""
    return Call("slice", (array, Text(index)))


def make_symbol(name: Name) -> Formula:
    """A name as a formula. One such as ∂C/∂w is typeset as a fraction."""
    numerator, _, denominator = name.base.partition("/∂")
    if denominator and numerator.startswith("∂"):
        return Call("∂", (Symbol(numerator[1:]), Symbol(denominator, name.sup, name.sub)))
    return Symbol(*name)


def name_value(value: float, notation: Notation, quantity: str, l: int, *indices: int) -> NamedValue:
    """A number of a pass under its name, which `Notation.get_name` gives for the other arguments."""
    return NamedValue(make_symbol(notation.get_name(quantity, l, *indices)), float(value))


def format_formula(formula: Formula, notation: Notation) -> str:
    """A formula of quantities as plain text in the notation."""
    return Writer().write(translate_formula(formula, notation))


def translate_formula(formula: Formula, notation: Notation, sizes: Sequence[int] = ()) -> Formula:
    """The formula in the notation's symbols and layout. With `sizes`, its variables have their shapes."""
    if isinstance(formula, Quantity):
        return _translate_quantity(formula, notation, sizes)
    if not isinstance(formula, Call):
        return formula
    args = tuple(translate_formula(arg, notation, sizes) for arg in formula.args)
    if formula.head is OPS["*"]:
        return make_array_product(*args)
    if formula.head == "ᵀ" and isinstance(operand := args[0], Call) and operand.head == "ᵀ":
        return operand.args[0]
    if formula.head in ("new", "∂", "norm²") and has_head(args[-1], "ᵀ"):  # the transpose moves outward
        untransposed = Call(formula.head, (*args[:-1], transpose_formula(args[-1])))
        return untransposed if formula.head == "norm²" else untransposed.T
    if formula.head == "=" and has_head(args[0], "ᵀ"):  # Wᵀ = … is written as W = …
        return Call("=", tuple(map(transpose_formula, args)))
    return Call(formula.head, args)


def _translate_quantity(quantity: Quantity, notation: Notation, sizes: Sequence[int]) -> Formula:
    name, l, part = quantity.name, quantity.layer, quantity.part
    if name in WEIGHT_QUANTITIES and quantity.j is None:
        has_bias_column = notation.matrix_parts == ("all",)
        if part != "all" and has_bias_column:
            return make_slice(_translate_quantity(Quantity(name, l), notation, sizes), _SLICES[part])
        is_bias = part == "biases"
        symbol = notation.get_symbol(name, is_bias) if l is None else notation.get_part_name(name, l, part)
        shape: Shape = ("rows", "columns")
        if sizes and isinstance(l, int):
            shape = (sizes[l], sizes[l - 1] + has_bias_column)
        if notation.entry.is_transposed and l is not None and not is_bias:
            return _make_variable(symbol, shape[::-1]).T
        return _make_variable(symbol, shape[:1] if is_bias else shape)
    array_name = notation.get_symbol(name) if l is None else notation.get_name(name, l)
    if name in _SCALARS:
        return _make_variable(array_name, ())
    if quantity.j is None:
        width = sizes[l - 1] if sizes and isinstance(l, int) else "units"
        return _make_variable(array_name, (width, "m") if notation.entry.is_batched else (width,))
    # In code, an entry with a letter for its index stands for all entries at once.
    index = f"[{quantity.j - 1}]" if isinstance(quantity.j, int) else ""
    entry = notation.get_name(name, "l" if l is None else l, quantity.j, quantity.i)
    return _make_variable(entry, (), _make_identifier(array_name) + index)


def _make_variable(name: Name, shape: Shape, identifier: str | None = None) -> Formula:
    match make_symbol(name):
        case Call("∂", (Symbol(numerator), Symbol(denominator))):
            variable = _make_variable(name._replace(base=denominator), shape)
            return Call("∂", (_make_variable(Name(numerator), ()), variable))
    return Variable(*name, shape, identifier or _make_identifier(name))


def _make_identifier(name: Name) -> str:
    """Θ⁽¹⁾ is Theta1, δnet₂ is delta_net2, and Cₓ is C_x."""
    base = make_identifier(name.base.translate(_TRANSLITERATIONS))
    return base + make_identifier(name.sup) + (f"_{name.sub}" if name.sub.isalpha() else name.sub)
