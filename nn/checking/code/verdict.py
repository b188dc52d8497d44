"""The rule that turns a mismatch between a gradient and its loss into a verdict."""

import contextlib
import math
import sys
from collections import Counter
from dataclasses import replace
from functools import cached_property, partial
from types import CodeType

import numpy as np

from nn.checking.code.model_report import Location, ModelReport
from nn.checking.code.oracle.causes import format_rounded
from nn.checking.code.oracle.comparison import ArrayResult, Comparison, fit_factor
from nn.checking.code.oracle.doubts import detect_doubt
from nn.checking.code.oracle.gradient_check import GradientCheck
from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.snapshot import is_user_file
from nn.checking.code.oracle.user_model import GradientCallError, UserModel
from nn.checking.code.repair.location import locate_exception, locate_mismatch, trace_program
from nn.checking.code.repair.program import UserProgram, monitor_events
from nn.checking.code.safeguards import SafeguardRemover

REPEATED_UPDATE = "step() updates the parameters several times; make it one update, on the examples of loss()"
FACTOR_MISMATCH = "the arrays differ from the gradient only by positive factors, which may be intended"
_EXCEPTION_TIMEOUT = 20.0  # seconds; this search decides a verdict, so the user's timeout does not apply
_MAX_EPSILON_ERROR = 0.02  # the relative error that an epsilon may cause in code whose source is missing


class Verdict:
    """Whether the gradient or the step of `model` is right.

    results  an `ArrayResult` for each parameter
    doubt    why a mismatch is not called wrong, or an empty string
    error    the exception that the gradient or the step raised
    """

    def __init__(self, model: UserModel, up_to_factor: bool = False) -> None:
        self.model, self.up_to_factor = model, up_to_factor or model.is_step
        self.results: dict[str, ArrayResult] = {}
        self.doubt, self.factor = "", math.nan
        self.error: BaseException | None = None
        self.location: Location | None = None
        self.penalized_names: list[str] = []
        self._notes: list[str] = []
        self._searched_names: list[str] = []
        self._does_loss_raise = False
        with model.isolate_calls():
            try:
                self._check = GradientCheck(model, self.up_to_factor)
            except GradientCallError as error:
                self.error = error.__cause__
            except (ValueError, LookupError) as error:
                # One function often computes both, so a shape error in its backward half reaches loss() too.
                if not self._is_raised_by_gradient(error):
                    raise
                self.error, self._does_loss_raise = error, True
            else:
                self._apply_rule()

    def list_names(self, status: str) -> list[str]:
        """The arrays with this status."""
        return [name for name, result in self.results.items() if result.status == status]

    @property
    def is_right(self) -> bool:
        """Whether some array is right, and none is wrong or unknown."""
        return bool(self.list_names("right")) and not self.list_names("wrong") + self.list_names("unknown")

    def judge_exception(self) -> bool:
        """Whether code that raises is wrong. The call may be at fault, so one edit must make it pass."""
        model, error = self.model, self.error
        if error is not None and not self.results:
            with model.isolate_calls():
                self._program.set_transformers([SafeguardRemover(self._program.hooks)])
                timeout = 0 if isinstance(error, (MemoryError, OSError)) else _EXCEPTION_TIMEOUT
                self.location, _ = locate_exception(model, self.up_to_factor, self._program, error, timeout)
            message = f"{type(error).__name__}: {' '.join(str(error).split())}".rstrip(": ")
            result = ArrayResult(
                "unknown", cause=f"{model.function_name} raises {message}", cause_kind="error"
            )
            names = [array.name for array in model.arrays if array.has_weight_name or not array.is_attribute]
            if self.location and self.location.fix:
                result.status, names = "wrong", model.parameter_names
            elif self._does_loss_raise:
                raise error
            self.results = dict.fromkeys(names or ["params"], result)
        return bool(self.list_names("wrong"))

    def make_report(self, answers: bool, timeout: float) -> ModelReport:
        """The report, after a search for the wrong line that takes at most `timeout` seconds."""
        if self.error is not None:
            self.judge_exception()
        elif timeout and self._searched_names:
            with self.model.isolate_calls():
                self.location, note = locate_mismatch(
                    self._check, self._program, timeout, self._searched_names
                )
            self._notes += [note] if self.list_names("wrong") else []
        if self.doubt == FACTOR_MISMATCH and self.location:  # the fix would be a guess at what was meant
            self.location = replace(self.location, fix=None, note="This line sets a factor that differs.")
        return ModelReport(
            self.results,
            self.location,
            answers=answers,
            factor=self.factor if self.up_to_factor else math.nan,
            error=self.error,
            notes=self._notes,
            is_step=self.model.is_step,
        )

    @cached_property
    def _program(self) -> UserProgram:
        return trace_program(self.model)

    def _apply_rule(self) -> None:
        model = self.model
        if self._check.comparison and self._check.comparison.wrong_names:
            self._remove_safeguards()
        self.results, self.factor = dict(self._check.results), self._check.factor
        if comparison := self._check.comparison:
            self.penalized_names = comparison.penalized_names
            self._searched_names = [
                x for x in self.list_names("unknown") if self.results[x].cause_kind == "zero"
            ]
        if comparison and comparison.wrong_names:
            with self._program.install_codes({}) if self._program.transformers else contextlib.nullcontext():
                is_repeated = model.is_step and _is_update_repeated(model, comparison.references[0].point)
                self.doubt = REPEATED_UPDATE if is_repeated else detect_doubt(self._check, comparison)
            if self.doubt:
                self._mark_inconclusive(dict.fromkeys(comparison.wrong_names, self.doubt))
            else:
                self._classify_mismatches(comparison)
        cause = "step() does not update it" if model.is_step else "gradient() returns nothing for it"
        self.results |= {name: ArrayResult("unchecked", cause=cause) for name in model.constant_bias_names}

    def _classify_mismatches(self, comparison: Comparison) -> None:
        """Leave as wrong only what no rounded constant, frozen layer or second learning rate explains."""
        differing_names = comparison.wrong_names
        for name in differing_names:
            result = self.results[name]
            may_be_epsilon = result.relative_error < _MAX_EPSILON_ERROR and not self._program.has_all_sources
            if self.model.is_step and result.cause_kind == "zero":
                self._mark_inconclusive({name: result.cause})
            elif result.cause_kind in ("other", "factor") and (result.is_marginal or may_be_epsilon):
                cause = f"{result.cause}; a rounded constant or an epsilon may explain so small a difference"
                self._mark_inconclusive({name: cause})
        scaled_names = [
            name for name in self.list_names("wrong") if self.results[name].cause_kind == "factor"
        ]
        if scaled_names and self.model.allows_factors:
            for name in scaled_names + self.list_names("right"):
                factor = format_rounded(fit_factor(comparison.claims[name], comparison.measurements[name])[0])
                cause = f"the factor on the true gradient is {factor}"
                self.results[name] = ArrayResult("unknown", 0.0, cause, cause_kind="factor")
            self.doubt, self.factor = "" if self.list_names("wrong") else FACTOR_MISMATCH, math.nan
        # An array that the loss does not use shows a bug in the loss, which no fix may change.
        if not any(result.cause_kind == "unused" for result in self.results.values()):
            self._searched_names += differing_names

    def _mark_inconclusive(self, causes: dict[str, str]) -> None:
        for name, cause in causes.items():
            self.results[name] = replace(self.results[name], status="unknown", cause=cause)

    def _remove_safeguards(self) -> None:
        """Repeat the check without epsilons and clipping, if the code has any. `_program` then omits them."""
        program, previous = self._program, self._check
        point = previous.references[0].point
        program.set_transformers([remover := SafeguardRemover(program.hooks)])
        if remover.has_candidates:
            with program.install_codes({}), contextlib.suppress(Exception):
                remover.keep_activations(partial(self.model.compute_loss, point))
                self.model.compute_gradient(point)
                check = GradientCheck(self.model, self.up_to_factor) if remover.has_removed_any else None
                if check and check.comparison and _count_unknown(check) <= _count_unknown(previous):
                    self._check = check
                    if not check.comparison.wrong_names:
                        self._notes.append(
                            "The code's epsilons and clipping were left out of the comparison."
                        )
                    return
        program.set_transformers([])

    def _is_raised_by_gradient(self, error: Exception) -> bool:
        try:
            self.model.calls_loss_first = False
            self.model.call_function({})
        except GradientCallError as other:
            return str(other.__cause__) == str(error)
        return False


def _count_unknown(check: GradientCheck) -> int:
    return sum(result.status == "unknown" for result in check.results.values())


def _is_update_repeated(model: UserModel, point: Arrays) -> bool:
    """Whether one line of the step changes the same entry twice, as a loop over examples does."""
    array = min(model.parameters, key=lambda x: (x.name in model.frozen_names, x.initial_values.size))
    change_counts: Counter[tuple[object, int]] = Counter()
    previous_values, previous_line = point[array.name], None

    def record_line(code: CodeType, line_number: int) -> None:
        nonlocal previous_values, previous_line
        if is_user_file(code.co_filename):
            values = array.read_values(point[array.name], model.snapshot)
            if values.shape == previous_values.shape:
                indices = np.flatnonzero(values != previous_values)[:8]
                change_counts.update((previous_line, int(index)) for index in indices)
                previous_values = values
            previous_line = code, line_number

    with monitor_events([sys.monitoring.events.LINE], record_line):
        model.call_function(point)
    return any(count > 1 for count in change_counts.values())
