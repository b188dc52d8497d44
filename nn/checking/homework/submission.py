"""Hand-worked numbers, parsed into entries that keep the digits with which they were written."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.checking.textbook import Key, ReferenceBackprop, list_keys
from nn.notation import NOTATIONS, UNIT_QUANTITIES, WEIGHT_QUANTITIES, Keyword, Notation, resolve_notation

_MAX_DIGITS = 12  # further digits of a float are rounding error
_COMMON_KEYWORDS = {name: Keyword(name) for name in ("J", "penalty", "losses")} | {"grad": Keyword("D")}

# A space between digits may only group them in threes, so that "1 1/2" is not read as 11/2.
_IGNORED_SPACE = re.compile(
    r"(?<=\d)\s(?=\d{3})|(?<=[.,]\d{3})\s|(?<=\s\d{3})\s|(?<![\d\s])\s+|\s+(?![\d\s])"
)
_ASCII_SPELLINGS = str.maketrans("−–—,", "---.")
_APPROXIMATION_MARK = re.compile(r"^[=≈~]|(…|\.{3})$")
_POWER_OF_TEN = re.compile(r"[×x*·]10\^")

type Position = tuple[Key, tuple[int, ...]]  # a quantity, and an index into its array of expected numbers


@dataclass(frozen=True)
class Entry:
    """One cell of a submission, beside the right number. `number` is NaN if the cell is not a number."""

    key: Key
    index: tuple[int, ...]
    number: Decimal
    is_text: bool  # so its trailing zeros were kept
    expected: float
    is_unchanged_weight: bool  # a new weight that equals the old one

    @cached_property
    def value(self) -> float:
        return float(self.number)

    @cached_property
    def decimals(self) -> int:
        return 0 if self.number.is_nan() else max(-300, min(-int(self.number.as_tuple().exponent), 300))

    @cached_property
    def digits(self) -> int:
        """The count of significant digits, which is 0 for a zero or a NaN."""
        return len(self.number.as_tuple().digits) if self.value else 0

    @property
    def is_exact(self) -> bool:
        return math.isclose(self.value, self.expected, rel_tol=1e-11)


class Submission:
    """The keywords of `check_numbers`, read in the notation that they belong to.

    entries    the cells that are not gaps, in the order of the computation
    required   the positions of the required numbers
    expected   the pass's array for each quantity
    """

    def __init__(
        self, p: Pass, lr: float | None, numbers: Mapping[str, Any], required: list[str], notation: str | None
    ) -> None:
        self.p, self.lr, names = p, lr, [*numbers, *required]
        key = _select_notation(names, notation)
        self._keywords = _COMMON_KEYWORDS | dict(NOTATIONS[key].keywords)
        self._layout, self.notation = (Notation.from_network(k, p.net) for k in (key, notation or key))
        quantities = {self._keywords[name].quantity: name for name in names}
        if lr is None and (name := quantities.get("theta")):
            raise ValueError(f"{name} holds the weights after one update, so it needs that update's lr=")
        keys = list_keys(len(p.sizes), lr is not None, "a_gradient" in quantities)
        self.expected = _get_expected_numbers(p, lr, keys)

        entries = (entry for name in numbers for entry in self._parse_keyword(name, numbers[name]))
        order = {key: k for k, key in enumerate(keys)}
        self.entries = sorted(entries, key=lambda entry: (order[entry.key], entry.index))
        layouts = (layouts[0] for name in required for layouts in self._list_layouts(name).values())
        positions = {x for layout in layouts for x in layout.flat if x and x[0] != ("a", 1)}
        self.required: list[Position] = sorted(positions, key=lambda x: (order[x[0]], x[1]))

    def _parse_keyword(self, name: str, values: Any) -> Iterator[Entry]:
        layouts = self._list_layouts(name)
        if name not in _COMMON_KEYWORDS and not isinstance(values, Mapping):
            raise TypeError(
                f"{name} must be a dictionary by layer, as in {name}={{{min(layouts)}: [...]}}, "
                f"but got {type(values).__name__}"
            )
        for number, cells in ({0: values} if name in _COMMON_KEYWORDS else values).items():
            number = int(number) if isinstance(number, str) and number.isdecimal() else number  # a JSON key
            if number not in layouts:
                valid = ", ".join(f"{name}[{k}]" for k in sorted(layouts))
                raise KeyError(f"there is no {name}[{number!r}], only {valid}")
            label = name if name in _COMMON_KEYWORDS else f"{name}[{number}]"
            for position, cell in () if cells is None else _pair_cells(cells, layouts[number], label):
                if position and (parsed := parse_number(cell)) is not None:
                    key, index = position
                    is_unchanged = key[0] == "theta" and float(parsed) == self.p.theta[key[1]][index]
                    expected = float(self.expected[key][index])
                    yield Entry(key, index, parsed, isinstance(cell, str), expected, is_unchanged)

    def _list_layouts(self, name: str) -> dict[int, list[Any]]:
        """By the keyword's layer number, each array of positions that its values may be shaped like.

        None stands for a cell that is not marked: a bias unit's, or a bias of a network that has none.
        """
        (quantity, offset, part), layouts = self._keywords[name], {}
        for key in (key for key in self.expected if key[0] == quantity):
            shape = self.expected[key].shape
            positions = np.fromiter(((key, index) for index in np.ndindex(shape)), object).reshape(shape)
            if quantity in WEIGHT_QUANTITIES:
                if not self.p.net.has_bias:
                    positions[:, 0] = None
                matrices = [positions, positions[:, 1:]]
                layouts[key[1] - offset] = (
                    matrices if part == "all" else [self._layout.get_part(positions, part)]
                )
            elif key[1]:
                has_example_columns = self._layout.entry.is_batched and name not in UNIT_QUANTITIES
                views = positions, np.column_stack([np.full(len(positions), None), positions])
                layouts[key[1] - offset] = [view.T if has_example_columns else view for view in views]
            else:
                layouts[0] = [positions]
        if name == "grad":
            unrolled = np.concatenate([layouts[l][0].ravel("F") for l in sorted(layouts)])
            return {0: [unrolled[unrolled.astype(bool)]]}
        return layouts


def _select_notation(names: Collection[str], notation: str | None) -> str:
    """The first notation that has all these keywords, starting with the given one."""
    # Bishop's a and z mean the opposite of everyone else's, so that notation is never inferred.
    keys = [
        *([] if notation is None else [resolve_notation(notation)]),
        *(k for k in NOTATIONS if k != "bishop"),
    ]
    tables = {key: [*_COMMON_KEYWORDS, *NOTATIONS[key].keywords] for key in keys}
    key = max(tables, key=lambda key: sum(name in tables[key] for name in names))
    if unknown := [name for name in names if name not in tables[key]]:
        raise TypeError(
            f"check_numbers has no quantity {unknown[0]!r} in the {key!r} notation: use one of "
            f"{', '.join(tables[key])}, or choose another notation="
        )
    return key


def _get_expected_numbers(p: Pass, lr: float | None, keys: Iterable[Key]) -> dict[Key, Array]:
    """The graph's numbers. A pass does not keep ∂loss/∂a or new weights, which are one step from them."""
    reference = ReferenceBackprop(p, lr)
    for quantity, l in list_keys(len(p.sizes), has_update=False):
        array = getattr(p, quantity)
        reference.results[quantity, l] = np.atleast_2d(array[l]) if l else np.atleast_1d(array)
    return {key: reference[key] for key in keys}


def _pair_cells(values: Any, layouts: list[Any], label: str) -> Iterator[tuple[Position | None, Any]]:
    """Each cell with its position in the layout of its shape. A vector may be flat, a row or a column."""
    values = values.tolist() if np.ma.isMaskedArray(values) else values  # which gives None for the gaps
    if getattr(values, "dtype", None) == np.float32:  # widening it would add digits
        values = np.strings.mod("%.6g", values).astype(float)
    if isinstance(values, (list, tuple)) and (rows := [row for row in values if np.ndim(row) == 1]):
        values = [[None] * len(rows[0]) if row is None else row for row in values]
    cells = np.array(values, dtype=object)
    if any(isinstance(cell, (list, tuple, np.ndarray)) for cell in cells.flat):
        raise ValueError(f"the rows of {label} differ in length: write None for each gap")
    for layout in sorted(layouts, key=lambda layout: layout.shape != cells.shape):
        if layout.squeeze().shape == cells.squeeze().shape:
            return zip(layout.flat, cells.flat)
    shapes = [layout.shape for layout in layouts]
    hint = "it looks transposed" if cells.shape[::-1] in shapes else "write None for each gap"
    raise ValueError(
        f"{label} has shape {cells.shape}, but must have {' or '.join(map(str, shapes))}: {hint}"
    )


def parse_number(cell: Any) -> Decimal | None:
    """The number in a cell, or NaN if it is not a finite number. None for a gap.

    The gaps are None, NaN, pandas' NA, a blank, a dash and "?".
    """
    text = _IGNORED_SPACE.sub("", str(cell)).translate(_ASCII_SPELLINGS)
    text = _POWER_OF_TEN.sub("e", _APPROXIMATION_MARK.sub("", text))
    if text.lower() in ("", "-", "--", "?", "none", "nan", "<na>"):
        return None
    try:
        is_decimal = isinstance(cell, (str, Decimal)) and "/" not in text
        number = Decimal(text if is_decimal else f"{float(Fraction(text)):.{_MAX_DIGITS}g}")
        if math.isfinite(number):
            return Context(prec=_MAX_DIGITS).create_decimal(number)
    except ValueError, ArithmeticError:
        pass
    return Decimal("NaN")
