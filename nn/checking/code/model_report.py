"""The report of `check_model` and `check_layer`."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from autodiff.formatting import format_number
from autodiff.reports import Report, format_filename
from nn.checking.code.oracle.comparison import ArrayResult

_MAX_LISTED_NAMES = 6


@dataclass(frozen=True)
class Location:
    """A statement in the user's code, and its corrected text if one passed the check."""

    path: str
    line_number: int
    statement: str
    fix: str | None = None
    note: str = ""


class ModelReport(Report):
    """What `check_model` or `check_layer` found.

    ok                            whether no array is wrong or unknown
    verdicts                      "right", "wrong", "unknown" or "unchecked", by array name
    wrong                         the names of the wrong arrays
    causes, relative_errors       how each array differs, and by how much
    cause_kinds                   for each wrong array: "sign", "factor", "transpose", "shape", "zero", …
    factor                        a step's learning rate, or the factor that `up_to_factor` accepted
    error                         the exception that the gradient or the step raised
    path, line_number, statement  the wrong statement
    fix                           its corrected text
    has_fix                       whether an edit passed the check, even if `answers` hides it
    """

    def __init__(
        self,
        results: dict[str, ArrayResult],
        location: Location | None = None,
        *,
        answers: bool = True,
        factor: float = math.nan,
        error: BaseException | None = None,
        notes: Sequence[str] = (),
        is_step: bool = False,
    ) -> None:
        # A single array has no name of the user's.
        self._subject = ("The step" if is_step else "The gradient") if list(results) == ["params"] else ""
        self.verdicts: dict[str, str] = {name: result.status for name, result in results.items()}
        self.wrong = self._list_names("wrong")
        self.causes = {name: result.cause for name, result in results.items() if result.cause}
        self.cause_kinds: dict[str, str] = {name: results[name].cause_kind for name in self.wrong}
        self.relative_errors = {name: result.relative_error for name, result in results.items()}
        self.factor = None if math.isnan(factor) else factor
        self.error = error
        self.path = location.path if location else None
        self.statement = location.statement if location else None
        fix = location.fix if location and answers else None
        ok = bool(self._list_names("right")) and not self.wrong and not self._list_names("unknown")
        self.has_fix = location is not None and location.fix is not None
        self._summary = format_location(location, fix) if location else ""
        details = ["" if self.has_fix and not error else self._format_causes(), *notes, self._summary]
        super().__init__(
            ok,
            self._format_verdict(),
            details,
            line_number=location.line_number if location else None,
            fix=fix,
        )

    def add_nonfinite_result(self, name: str, location: Location | None) -> None:
        """Fail the check, since `name` holds or gives a NaN or an infinity at the user's own parameters."""
        failure = f"{name} is NOT FINITE at the given parameters."
        if self.ok:
            self.verdict, self.details = failure, [f"At random parameters: {self.verdict}"]
        else:
            self.details.append(failure)
        self.ok = False
        self.details += [format_location(location)] if location else []
        if location and self.path is None:
            self.path, self.line_number = location.path, location.line_number
            self.statement = location.statement

    def __repr__(self) -> str:
        is_location_only = self.details == [self._summary]
        return f"{self.verdict}\n{self._summary}" if is_location_only else super().__repr__()

    def _list_names(self, status: str) -> list[str]:
        return [name for name, verdict in self.verdicts.items() if verdict == status]

    def _format_verdict(self) -> str:
        predicates = {
            "wrong": ("is WRONG", "are WRONG"),
            "right": ("is right", "are right"),
            "unknown": ("could not be judged",) * 2,
            "unchecked": ("was not checked", "were not checked"),
        }
        clauses = [
            f"{self._subject or _join_names(names)} {predicate[len(names) > 1]}"
            for status, predicate in predicates.items()
            if (names := self._list_names(status))
        ]
        return "; ".join(clauses) + "."

    def _format_causes(self) -> str:
        names_by_cause = defaultdict(list)
        for name, cause in self.causes.items():
            names_by_cause[cause].append(name)
        lines = [
            f"{'Cause' if self._subject else _join_names(names)}: {cause}."
            for cause, names in names_by_cause.items()
        ]
        has_factor = self.factor is not None and not math.isclose(self.factor, 1, rel_tol=1e-4)
        if has_factor and set(self.verdicts.values()) <= {"right", "unchecked"}:
            lines.append(f"The factor on the true gradient is {format_number(float(f'{self.factor:.4g}'))}.")
        return "\n".join(lines[:20] + ["…"] * (len(lines) > 20))


def format_location(location: Location, fix: str | None = None) -> str:
    """The statement with its file and line, its note, and `fix` if there is one."""
    prefix = f"{format_filename(location.path)}, line {location.line_number}:"
    lines = [_format_statement(prefix, location.statement), location.note]
    if fix is not None:
        lines.append(_format_statement("The check passes with:", fix))
    return "\n".join(filter(None, lines))


def _format_statement(prefix: str, statement: str) -> str:
    return f"{prefix}   " + statement.replace("\n", "\n" + " " * (len(prefix) + 3))


def _join_names(names: list[str]) -> str:
    if len(names) > _MAX_LISTED_NAMES:
        names = [*names[: _MAX_LISTED_NAMES - 2], f"{len(names) - _MAX_LISTED_NAMES + 2} more"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
