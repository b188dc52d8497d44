"""Reshaping a vector of inputs into an image."""

import math
from typing import Literal

import numpy as np

from nn._internal.validation import Array

type Order = Literal["F", "C"]

IMAGE_SIDES = range(8, 41)  # a square number of inputs is treated as an image if its side is in this range


def validate_order(order: Order) -> Order:
    """`order`, if it is "F" or "C"."""
    if order not in ("F", "C"):
        raise ValueError(
            f'order must be "F" (pixels unrolled by column, as in the course) or "C" (by row, as in '
            f"NumPy and scikit-learn), but got {order!r}"
        )
    return order


def fold_input_image(x: Array, order: Order | None) -> Array | None:
    """One example as an image with values from 0 to 1, or None if `order` is None or x is not an image."""
    side = math.isqrt(len(x))
    if order is None or side * side != len(x) or side not in IMAGE_SIDES:
        return None
    return np.reshape((x - x.min()) / (np.ptp(x) or 1.0), (side, side), validate_order(order))
