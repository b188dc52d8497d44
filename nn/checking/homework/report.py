"""The report of `check_numbers`: a mark for each number, the score, and the text with or without answers."""

import math
from dataclasses import dataclass, replace

from autodiff import Explanation, format_number
from autodiff.formatting import format_count
from autodiff.reports import Report, format_table
from nn.checking.homework.marking import Marking
from nn.checking.homework.mistake_search import find_mistakes
from nn.checking.homework.precision import Precision
from nn.checking.homework.submission import Entry, Position
from nn.checking.mistakes import describe_mistake
from nn.equations.worked import explain_number
from nn.notation import WEIGHT_QUANTITIES

_MAX_ROWS = 40
_MAX_MISSING_NAMES = 12
_TOO_FEW_DIGITS, _NOT_A_NUMBER = "too few digits", "NOT A NUMBER"


@dataclass(frozen=True)
class Mark:
    """The verdict on one number. `carried` is true of a wrong one that follows from an earlier wrong one."""

    name: str
    quantity: str
    layer: int
    index: tuple[int, ...]
    given: float  # NaN for an answer that is missing or is not a number
    expected: float
    ok: bool
    carried: bool
    status: str


class NumbersReport(Report):
    """The result of `check_numbers`.

    marks, wrong   every given number and the wrong ones, in the order of the computation
    missing        the required numbers that were not given
    score          the share of the required numbers, or else of the given ones, that are right or carried
    first          the first wrong number, or None
    explanation    how that one is worked, or None
    mistakes       the ids of the known mistakes that reproduce the submission, if any do
    """

    def __init__(self, marking: Marking, answers: bool) -> None:
        self._marking, self._submission, self._answers = marking, marking.submission, answers
        self._entries, self._notation = self._submission.entries, self._submission.notation
        self.marks = list(map(self._make_mark, range(len(self._entries))))
        self.wrong = [mark for mark in self.marks if not mark.ok]
        self.first = self.wrong[0] if self.wrong else None

        given = {(entry.key, entry.index) for entry in self._entries}
        lost = {((mark.quantity, mark.layer), mark.index) for mark in self.wrong if not mark.carried}
        counted = set(self._submission.required) or given
        self.score = len(counted & given - lost) / len(counted)
        self.missing = [self._make_missing_mark(x) for x in self._submission.required if x not in given]

        variants = find_mistakes(marking) if marking.error_count else ()
        self.mistakes = [variant.id for variant in variants]
        self.explanation = self.first and self._explain_entry(self._entries[self.marks.index(self.first)])
        summary = [self._format_table(), self._format_missing(), *self._list_notes()]
        hints = [*(describe_mistake(x, self._notation) for x in variants), str(self.explanation or "")]
        details = summary + hints if answers else hints + summary
        super().__init__(not self.wrong and not self.missing, self._format_verdict(), details)

    # Marks.

    def _make_mark(self, k: int) -> Mark:
        marking, entry = self._marking, self._entries[k]
        expected, is_carried = float(marking.factors[k] * marking.expected[k]), bool(marking.carried_flags[k])
        if entry.number.is_nan():
            status = _NOT_A_NUMBER
        elif marking.correct_flags[k]:
            is_coarse = marking.precision.is_too_coarse and not marking.is_precision_required
            is_short = min(entry.digits, entry.decimals) < 2 and not math.isclose(entry.value, expected)
            status = _TOO_FEW_DIGITS if is_coarse and is_short else "ok"
        elif is_carried:
            status = "wrong, but follows from the above"
        elif (
            marking.is_precision_required and entry.digits and round(expected, entry.decimals) == entry.value
        ):
            status = _TOO_FEW_DIGITS
        else:
            is_negated = entry.digits and abs(entry.value + expected) <= marking.units[k] + 0.02 * abs(
                expected
            )
            status = "WRONG SIGN" if is_negated else "WRONG"
        name = self._format_name((entry.key, entry.index))
        return Mark(name, *entry.key, entry.index, entry.value, expected, status == "ok", is_carried, status)

    def _make_missing_mark(self, position: Position) -> Mark:
        key, index = position
        expected = float(self._submission.expected[key][index])
        return Mark(self._format_name(position), *key, index, math.nan, expected, False, False, "missing")

    def _format_name(self, position: Position) -> str:
        ((quantity, l), index), notation = position, self._notation
        if quantity in ("J", "penalty"):
            return str(notation.get_symbol("J")) if quantity == "J" else quantity
        if quantity in WEIGHT_QUANTITIES:
            name = str(notation.get_name(quantity, l, index[0] + 1, index[1]))
            return f"new {name}" if quantity == "theta" else name
        if quantity == "a_gradient":
            name = f"d{notation.get_name('a', l, index[1] + 1)}"
        else:
            name = str(notation.get_name(quantity, l, index[1] + 1) if l else notation.get_symbol("loss"))
        return f"{name} of example {index[0]}" if self._submission.p.m > 1 else name

    # Text.

    def _format_verdict(self) -> str:
        if not (first := self.first):
            if self.missing:
                count = format_count(len(self.missing), "required number")
                verb = "are" if self.missing[1:] else "is"
                others = " The numbers given are right." if self.marks else ""
                return f"{count} {verb} missing, first {self.missing[0].name}.{others}"
            subject = (
                f"All {len(self.marks):,} numbers given are" if self.marks[1:] else "The one number given is"
            )
            return f"{subject} right, allowing for rounding to {self._format_precision()}."
        if first.status == _NOT_A_NUMBER:
            return f"The answer for {first.name} is not a number."
        if first.status == _TOO_FEW_DIGITS and self._marking.is_precision_required:
            return f"{first.name} has too few digits: write each number to {self._marking.precision}."
        if first.status == _TOO_FEW_DIGITS:
            return "The sheet has too few digits to judge: write each number with at least two."
        if not self._answers:
            return f"{first.name} is the first wrong number."
        given, expected = self._format_numbers(self.marks.index(first))
        return f"{first.name} is the first wrong number: it should be {expected}, but you wrote {given}."

    def _format_precision(self) -> str:
        """The coarsest precision to which any entry was held."""
        precision, strict = self._marking.precision, replace(self._marking, allows_shorter_entries=False)
        shorter = [
            e for e, is_shorter in zip(self._entries, self._marking.units > strict.units) if is_shorter
        ]
        if not shorter:
            return str(precision)
        decimals, digits = min(e.decimals for e in shorter), min(e.digits for e in shorter)
        coarsest = Precision(None, digits) if precision.decimals is None else Precision(decimals, None)
        return f"{coarsest} in the shortest entry"

    def _format_numbers(self, k: int) -> tuple[str, str]:
        """Entry k, and its right value to at least the digits that were written or required."""
        entry, expected, unit = self._entries[k], self.marks[k].expected, self._marking.units[k]
        digits = math.floor(math.log10(abs(expected))) + 1 - round(math.log10(unit)) if expected else 0
        given = "?" if entry.number.is_nan() else f"{entry.number:g}".replace("-", "−")
        return given, format_number(expected, min(max(4, entry.digits, digits), 12))

    def _format_table(self) -> str:
        marks, indices = self.marks, list(range(len(self.marks)))
        if len(marks) > _MAX_ROWS:
            indices = [k for k in indices if not marks[k].ok][:_MAX_ROWS] or indices[:10]
        if self._answers:
            rows = [(marks[k].name, *self._format_numbers(k), marks[k].status) for k in indices]
            lines = [format_table(("number", "yours", "right", ""), rows, "<>><")]
        else:  # a right entry is an answer too, so no number is shown
            lines = [format_table(("number", ""), [(marks[k].name, marks[k].status) for k in indices], "<<")]
        if len(indices) < len(marks):
            lines.append(f"({len(marks) - len(indices):,} more are not shown)")
        if count := self._marking.error_count:
            lines.append(
                f"Wrong: {count:,} of {len(marks):,}, allowing for rounding to {self._format_precision()}."
            )
        return "\n".join(lines) if marks else ""

    def _format_missing(self) -> str:
        names, hidden_count = [mark.name for mark in self.missing], len(self.missing) - _MAX_MISSING_NAMES
        more = f" and {hidden_count:,} more" if hidden_count > 0 else ""
        return f"Missing: {', '.join(names[:_MAX_MISSING_NAMES])}{more}." if names else ""

    def _list_notes(self) -> list[str]:
        marking, factor = self._marking, self._marking.factor
        delta, y, m = map(self._notation.get_symbol, ("delta", "y", "m"))
        a = self._notation.get_name("a", len(self._submission.p.sizes)).base
        unchanged = {e.is_unchanged_weight for e in self._entries if e.key[0] == "theta" and not e.is_exact}
        notes = {
            f"Accepted convention: {delta} = {y} − {a}, which the update adds.": factor < 0,
            f"Accepted convention: {delta} includes the 1/{m} of the mean over the examples.": 0 < factor < 1,
            "Accepted convention: the biases are held fixed in the update.": marking.has_fixed_biases,
            "Accepted: further digits are cut off instead of rounded.": marking.precision.is_truncating,
            "These are also the weights before the update, which shows only with more digits.": (
                unchanged == {True} and not self.wrong
            ),
        }
        return [note for note, applies in notes.items() if applies]

    def _explain_entry(self, entry: Entry) -> Explanation:
        (quantity, l), index, p = entry.key, entry.index, self._submission.p
        row, j, i = (
            (0, index[0] + 1, index[1]) if quantity in WEIGHT_QUANTITIES else (index[0], index[-1] + 1, 0)
        )
        lr, digits = self._submission.lr if quantity == "theta" else None, max(4, entry.digits)
        return explain_number(
            p, self._notation, quantity, l, j, i, row=row, lr=lr, digits=digits, numbers=self._answers
        )
