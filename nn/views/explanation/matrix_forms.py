"""The blocks that differ between the notations in more than their symbols: vectors and matrices."""

from collections.abc import Mapping, Sequence

import numpy as np

from autodiff.formulas.blocks import Block, Caption, Given, Identity, Note, Summary
from autodiff.formulas.expressions import Call, Formula, Matrix, Text
from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.equations import rules
from nn.equations.symbols import Quantity, make_symbol, name_value, translate_formula
from nn.notation import Notation

MAX_WORKED_UNITS = 6  # a layer up to this wide is worked in full, and so is a Θ between two such layers
_MAX_WRITTEN_TARGETS = 10


def is_large(theta: Array) -> bool:
    """Whether a matrix shaped like Θ is too large to write out."""
    return max(len(theta), len(theta[0]) - 1) > MAX_WORKED_UNITS


def make_example_givens(p: Pass, notation: Notation, row: int = 0) -> list[Block]:
    """One example's x and y."""
    x, a, y = (make_symbol(notation.get_name(quantity, 1)) for quantity in ("x", "a", "y"))
    inputs = _make_vector(notation, "a", 1, p.X[row])
    targets = _make_vector(notation, "y", len(p.sizes), p.Y[row])
    x = x if a == x else Call("=", (a, x))
    if len(inputs) > MAX_WORKED_UNITS + 1:
        blocks: list[Block] = [Note(t"The inputs {x} are {len(inputs):,} numbers.")]
    elif notation.feature_names:
        blocks = [Given(entry, entry) for entry in inputs]
    else:
        blocks = [Given(x, _make_column(inputs))]
    written = targets if len(targets) <= _MAX_WRITTEN_TARGETS else [*targets[:3], Text("…"), targets[-1]]
    return [*blocks, Given(y, _make_column(written))]


def make_matrices(notation: Notation, quantity: str, matrices: Mapping[int, Array]) -> list[Block]:
    """Each Θ⁽ˡ⁾ (as givens), Δ⁽ˡ⁾ or D⁽ˡ⁾ that is small enough to write out, in the notation's arrays."""
    block_type = Given if quantity == "theta" else Summary
    blocks: list[Block] = []
    for l in [l for l in matrices if not is_large(matrices[l])]:
        entries = np.empty(matrices[l].shape, dtype=object)
        for (row, i), value in np.ndenumerate(matrices[l]):
            entries[row, i] = name_value(value, notation, quantity, l, row + 1, i)
        for part in notation.matrix_parts:
            array = notation.get_part(entries, part)
            right = _make_column(array) if part == "biases" else Matrix(tuple(map(tuple, array)))
            blocks.append(block_type(make_symbol(notation.get_part_name(quantity, l, part)), right))
    return blocks


def describe_matrices(notation: Notation) -> Note:
    """How the weight matrices are laid out."""
    if notation.matrix_parts == ("all",):
        return Note(t"Column 0 of each {make_symbol(notation.get_symbol('theta'))} holds the biases.")
    layout = "inputs × outputs" if notation.entry.is_transposed else "outputs × inputs"
    return Note(f"Each weight matrix is {layout}.")


def make_matrix_form(p: Pass, notation: Notation, l: int, row: int = 0) -> list[Block]:
    """All of δ⁽ˡ⁾ as one matrix equation, with the example's values if the layer is narrow."""
    rule = rules.make_delta(l, p.net.activations, p.loss)
    left, formula = (translate_formula(side, notation, p.sizes) for side in (Quantity("delta", l), rule))
    caption = Caption("For the whole layer, in matrix form:")
    if p.sizes[l - 1] > MAX_WORKED_UNITS:
        return [caption, Identity(left, (formula,))]
    deltas = _make_vector(notation, "delta", l, p.delta[l].reshape(p.m, -1)[row])
    return [caption, Summary(left, _make_column(deltas) if len(deltas) > 1 else deltas[0], (formula,))]


def _make_column(entries: Sequence[Formula]) -> Formula:
    """A column vector, as the matrix equations need it, written on one line as a transposed row."""
    row = Matrix((tuple(entries),))
    return row.T if len(entries) > 1 else row


def _make_vector(notation: Notation, quantity: str, l: int, values: Array) -> Sequence[Formula]:
    return [name_value(x, notation, quantity, l, j) for j, x in enumerate(values, 1)]
