"""`check_numbers`: marking hand-worked numbers against a pass."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autodiff.validation import describe_type, validate_integer
from nn._internal.network_protocols import validate_standard_mlp
from nn._internal.validation import validate_nonnegative_float
from nn.backpropagation import Pass
from nn.checking.homework.marking import mark_submission
from nn.checking.homework.precision import Precision
from nn.checking.homework.report import NumbersReport
from nn.checking.homework.submission import Submission


def check_numbers(
    p: Pass,
    *,
    lr: float | None = None,
    notation: str | None = None,
    decimals: int | None = None,
    digits: int | None = None,
    required: Iterable[str] | None = None,
    answers: bool = True,
    **numbers: Any,
) -> NumbersReport:
    """Mark hand-worked numbers, and explain the first wrong one.

    `numbers` are J, losses, penalty and grad; z, a, delta, Delta and D as `{layer: values}`, with or without
    the bias entries; theta, the weights after one update by `lr`; or the same under another notation's
    names. Without `notation`, the first one that has all the keywords is used, but never Bishop's.

    An entry is a number or a string, such as "0.250", "−1.2e-3", "1.2×10^-3", "≈ 0,25" or "1/4". None, NaN,
    a blank, a dash and "?" are gaps. Anything else is a wrong answer.

    `decimals` or `digits` is the precision that was asked for; without one it is read from the entries.
    A gap in a `required` quantity is a missing answer. `answers=False` gives hints and no right number.
    """
    if not isinstance(p, Pass):
        raise TypeError(f"check_numbers takes a Pass, but got {describe_type(p)}: call nn.backprop first")
    validate_standard_mlp(p.net, "check_numbers")
    precision = _validate_precision(decimals, digits)
    lr = None if lr is None else validate_nonnegative_float(lr, "lr")
    numbers = {keyword: values for keyword, values in numbers.items() if values is not None}
    required = [required] if isinstance(required, str) else list(() if required is None else required)
    with np.errstate(all="ignore"):  # a bound or a replayed mistake may leave a function's domain
        submission = Submission(p, lr, numbers, required, notation)
        if not submission.entries and not submission.required:
            raise ValueError("there are no numbers to check: give some, as in J=0.82 or delta={2: [-0.0127]}")
        return NumbersReport(mark_submission(submission, precision), answers)


def _validate_precision(decimals: int | None, digits: int | None) -> Precision | None:
    if decimals is not None and digits is not None:
        raise ValueError(f"give decimals= or digits=, but got both: {decimals!r} and {digits!r}")
    if decimals is not None:
        return Precision(validate_integer("decimals", decimals, 0, 12), None)
    return None if digits is None else Precision(None, validate_integer("digits", digits, 1, 12))
