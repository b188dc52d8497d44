"""The precision of a submission: the one that the instructor asked for, or the one that its entries show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autodiff.formatting import format_count
from nn.checking.homework.submission import Entry


@dataclass(frozen=True)
class Precision:
    """`decimals` places, or `digits` significant digits, or either if both are set."""

    decimals: int | None
    digits: int | None
    is_truncating: bool = False  # further digits are cut off instead of rounded
    scale: float = 1.0  # a number may also be rounded after it is multiplied by this

    @property
    def is_too_coarse(self) -> bool:
        """Whether a rule keeps one digit only, which most wrong calculations would also satisfy."""
        return self.decimals == 1 or self.digits == 1

    def list_units(self, x: Any, min_count: int = 2) -> list[Any]:
        """The value of x's last digit under each rule. Intermediate results keep at least `min_count`."""
        units = []
        for scale in {1.0, self.scale}:
            if self.decimals is not None:
                units.append(10.0 ** -max(self.decimals, min_count) / scale)
            if self.digits is not None:
                exponent = np.floor(np.log10(np.maximum(abs(x * scale), 1e-290)))
                units.append(10.0 ** (exponent + 1 - max(self.digits, min_count)) / scale)
        return units

    def __str__(self) -> str:
        rules = ((self.decimals, "decimal place"), (self.digits, "significant digit"))
        return " or ".join(format_count(count, noun) for count, noun in rules if count is not None)


def infer_precision(entries: Sequence[Entry]) -> Precision:
    """The precision that fits the most entries. An exact one, such as 0.5, fits any finer precision."""
    rows = [(entry.decimals, entry.digits, entry.is_exact) for entry in entries if entry.digits]
    if not rows:
        return Precision(max([4, *(entry.decimals for entry in entries)]), None)
    *columns, is_exact = map(np.array, zip(*rows))
    (decimal_matches, decimals), (digit_matches, digits) = (
        max((int(np.sum((counts == n) | (is_exact & (counts < n)))), int(n)) for n in set(counts))
        for counts in columns
    )
    # A rule need not fit every entry, since a float loses its trailing zeros.
    min_matches = min(max(decimal_matches, digit_matches) - 1, 0.7 * len(rows))
    return Precision(
        max(decimals, 1) if decimal_matches >= min_matches else None,
        digits if digit_matches >= min_matches else None,
    )
