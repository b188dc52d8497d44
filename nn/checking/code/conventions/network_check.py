"""The verdict on a network whose calls, and perhaps whose loss, had to be guessed.

Code is wrong only if it disagrees with its own loss, its sign is reversed, or its result is the gradient of
no loss of its outputs. A wrong guess does not pass by accident, so any loss that fits makes it right.
"""

import contextlib
import math
import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from autodiff.reports import Report
from nn.checking.code.conventions.arguments import list_returned_names
from nn.checking.code.conventions.harness import Harness
from nn.checking.code.conventions.harness_search import HarnessSearch
from nn.checking.code.conventions.losses import CandidateLoss, is_gradient_of_no_loss, list_losses
from nn.checking.code.conventions.networks import (
    NetworkCode,
    find_classes,
    find_function_groups,
    list_update_names,
)
from nn.checking.code.conventions.request import (
    CheckRequest,
    PendingCheck,
    UnsupportedCodeError,
    describe_failure,
)
from nn.checking.code.conventions.signs import NEGATIVE_GRADIENT, has_negative_rate, may_add_gradient
from nn.checking.code.model_report import format_location
from nn.checking.code.names import has_function_role
from nn.checking.code.oracle.comparison import Status
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.verdict import FACTOR_MISMATCH, REPEATED_UPDATE, Verdict

_LEARNING_RATE = 0.5  # a tiny one would hide a δ that is computed from updated weights
_MAX_CANDIDATE_COUNT = 4  # of pairs of a harness and a loss, for a search or for a check of the update


class _Outcome(NamedTuple):
    """The oracle's verdict on one harness with one loss."""

    harness: Harness
    loss: CandidateLoss
    verdict: Verdict

    @property
    def wrong_kinds(self) -> set[str]:
        return {self.verdict.results[name].cause_kind for name in self.verdict.list_names("wrong")}

    @property
    def is_negated(self) -> bool:
        return self.wrong_kinds == {"sign"} and not self.verdict.list_names("right")

    @property
    def match_count(self) -> int:
        """The arrays that are a multiple of this loss's gradient. One of them identifies the loss."""
        sizes = {array.name: array.initial_values.size for array in self.verdict.model.parameters}
        return sum(
            (x.status == "right" and not x.is_negligible) or x.cause_kind in ("factor", "sign")
            for name, x in self.verdict.results.items()
            if sizes.get(name, 0) > 1
        )

    def compute_mismatch_score(self) -> tuple[float, ...]:
        errors = [min(x.relative_error, 1.0) for x in self.verdict.results.values() if x.relative_error >= 0]
        is_scalar = self.harness.targets.size == 1  # then every error in δ looks like a normalization
        mean_error = round(float(np.mean(errors or 1)), 1)
        agreement = self.match_count + len(self.verdict.list_names("right")) if self.match_count else 0
        return "shape" in self.wrong_kinds, -agreement, is_scalar, not self.verdict.doubt, mean_error


class Decision(NamedTuple):
    """The verdict on the code, and the outcome that it rests on. `reason` is set if it is unknown."""

    status: Status
    outcome: _Outcome | None = None
    reason: str = ""
    notes: Sequence[str] = ()


def find_class_checks(request: CheckRequest) -> Iterator[PendingCheck]:
    """Nielsen's `Network`, and classes that update their attributes."""
    return (PendingCheck(x.name, partial(_check_code, request, x)) for x in find_classes(request))


def find_function_checks(request: CheckRequest) -> Iterator[PendingCheck]:
    """deeplearning.ai's forward, cost and backward functions, and others that pass the weights along."""
    return (PendingCheck(x.name, partial(_check_code, request, x)) for x in find_function_groups(request))


def _check_code(request: CheckRequest, code: NetworkCode) -> Report:
    """A negative learning rate may be meant for other code in the file, so a pass with either sign stands."""
    rates = [-_LEARNING_RATE, _LEARNING_RATE] if has_negative_rate(request) else [_LEARNING_RATE]
    decisions = [_judge_pipelines(request, code, rate) for rate in rates]
    return make_report(min(decisions, key=lambda decision: decision.status != "right"))


def _judge_pipelines(request: CheckRequest, code: NetworkCode, learning_rate: float) -> Decision:
    """The decision on the first pipeline that gets a verdict, or else on an exception."""
    searches, decisions = [], []
    for pipeline in code.pipelines:
        searches.append(search := HarnessSearch(request, code, pipeline, learning_rate))
        if not search.harnesses:
            continue
        # One example or fewer layers must not hide an exception of a batch or of a deeper network.
        raising = [x for x in search.raising if all(x.is_more_general_than(y) for y in search.harnesses)]
        decision = _judge_exceptions(raising)
        if not decision or (decision.status == "unknown" and not raising[0].expects_batch):
            decision = judge_harnesses(search.harnesses)
        if decision.status != "unknown":
            return decision
        decisions.append(decision)
    if decisions:
        return min(decisions, key=lambda decision: decision.outcome is None)
    raising = [harness for search in searches for harness in search.raising]
    furthest = max(searches, key=lambda search: (search.failure_rank, len(search.pipeline) == 1))
    decision = _judge_exceptions(raising)
    if decision and (decision.status == "wrong" or isinstance(furthest.error, (ValueError, LookupError))):
        return decision
    raise furthest.error


def _run_check(harness: Harness, loss: CandidateLoss, suspect_function_name: str = "") -> _Outcome:
    sign = -1 if harness.is_step and loss.is_likelihood else 1
    examples = harness.split_examples()

    def compute_loss() -> float:
        return sign * sum(map(loss.compute, examples)) / len(examples)

    model = UserModel(harness.instance.params, compute_loss, harness.run_backward, harness.is_step)
    model.allows_penalty = not (loss.is_own and harness.is_exact)
    model.allows_factors |= not (loss.is_own or harness.is_exact)
    model.suspect_function_name = suspect_function_name
    # The gradient of squared error is customarily written without its constant factor.
    return _Outcome(
        harness, loss, Verdict(model, model.allows_penalty or loss.closest_name == "squared error")
    )


def judge_harnesses(harnesses: list[Harness]) -> Decision:
    """The decision on the most general calls that the code accepts: on a batch, and with the most layers."""
    harnesses = harnesses + [x.make_mini_batch() for x in harnesses if x.layout.is_wrapped]
    harnesses.sort(key=Harness.measure_generality, reverse=True)
    groups = [list(group) for _, group in groupby(harnesses, Harness.measure_generality)]
    failures: list[str] = []
    for group in groups:
        if not (outcomes := _check_group(group, failures)):
            continue
        closest = (
            outcomes[-1]
            if outcomes[-1].verdict.is_right
            else min(outcomes, key=_Outcome.compute_mismatch_score)
        )
        may_take_one = closest.harness.is_batch and not groups[-1][0].is_batch
        if may_take_one and closest.verdict.doubt == REPEATED_UPDATE:
            continue  # it updates after each example
        may_take_one &= not closest.harness.expects_batch
        if may_take_one and "shape" in closest.wrong_kinds:
            continue  # code for one example ran on the batch only by broadcasting
        if may_take_one and not closest.match_count and not closest.verdict.is_right:
            singles = next(group for group in groups if not group[0].is_batch)
            if any(x.verdict.is_right for x in _check_group(singles, failures)):
                return Decision("unknown", closest, "it is right for one example, but not for a batch")
        return _judge_outcomes(outcomes, groups[-1])
    return Decision("unknown", reason=failures[0])


def _check_group(harnesses: list[Harness], failures: list[str]) -> list[_Outcome]:
    """The outcome for each harness with each loss, the code's own first, until one is right."""
    pairs = [(harness, loss) for harness in harnesses for loss in list_losses(harness)]
    outcomes: list[_Outcome] = []
    for harness, loss in sorted(pairs, key=lambda pair: not pair[1].is_own):
        try:
            outcome = _run_check(harness, loss)
            if outcome.verdict.is_right and harness.targets.size == 1 and not harness.holds_targets:
                outcome = _run_check(harness.invert_targets(), loss)  # y = 1 hides every term in 1 − y
            if outcome.verdict.error is not None:
                raise outcome.verdict.error
        except Exception as error:  # such as a result that is no gradient
            failures.append(describe_failure(error))
            continue
        outcomes.append(outcome)
        if outcome.verdict.is_right:
            break
    return outcomes


def _judge_outcomes(outcomes: list[_Outcome], simplest_harnesses: list[Harness]) -> Decision:
    last, own = outcomes[-1], [x for x in outcomes if x.loss.is_own]
    # A cost that is none of the usual losses may be a metric, or may have been called wrongly.
    if not any(x.match_count for x in own) and any(x.match_count or x.verdict.doubt for x in outcomes):
        own = [x for x in own if x.loss.is_usual or x.harness.is_exact]
    is_contested = any(x.harness is last.harness or x.wrong_kinds for x in own)
    if last.verdict.is_right and (last.loss.is_own or not is_contested):
        return _judge_updates(last)
    ranked = sorted(own or outcomes, key=_Outcome.compute_mismatch_score)
    closest, notes = ranked[0], []
    if last.verdict.is_right and not closest.match_count:
        notes.append(f"It is right for {last.loss.name}. If you meant that, correct the cost instead.")
    if decision := _judge_with_update(ranked) or _judge_stored_gradient(closest):
        return decision
    if not closest.wrong_kinds:
        causes = {closest.verdict.results[name].cause: name for name in closest.verdict.list_names("unknown")}
        reason = "; ".join(f"{name}: {cause}" for cause, name in causes.items())
        return Decision("unknown", closest, closest.verdict.doubt or reason)
    if closest.is_negated and not closest.harness.is_step and may_add_gradient(closest.harness.request):
        return Decision("unknown", closest, NEGATIVE_GRADIENT)
    if not closest.match_count and closest.wrong_kinds <= {"shape", "transpose"}:
        return Decision("unknown", reason="its results do not have the shapes of the weights")
    if (
        own
        or closest.match_count
        or closest.is_negated
        or all(map(is_gradient_of_no_loss, simplest_harnesses))
    ):
        return Decision("wrong", closest, notes=notes)
    reason = "it backpropagates some loss, but none of the usual ones or of those in the file"
    return Decision("unknown", closest, reason)


def _check_update(outcome: _Outcome, name: str) -> _Outcome:
    return _run_check(outcome.harness.append_update(name), outcome.loss, suspect_function_name=name)


def _judge_with_update(ranked: list[_Outcome]) -> Decision | None:
    """The decision on a backward function that may leave a sign, a sum, a transpose or 1/m to the update."""
    for failed in ranked[:_MAX_CANDIDATE_COUNT]:
        harness = failed.harness
        is_exact = harness.is_exact and failed.loss.is_own
        if harness.is_step or "other" in failed.wrong_kinds or (is_exact and failed.loss.is_likelihood):
            continue
        for name in list_update_names(harness.instance.functions, harness.pipeline):
            with contextlib.suppress(Exception):  # it is no update of these weights, or needs other arguments
                step = _check_update(failed, name)
                if step.is_negated and failed.is_negated:
                    return Decision("wrong", failed)
                # Any positive factor passes as a step, so a missing 1/m must be seen to be made up for.
                is_scaled = math.isclose(step.verdict.factor, _LEARNING_RATE, rel_tol=1e-3)
                may_lack_mean = is_exact and "factor" in failed.wrong_kinds and not is_scaled
                if step.verdict.is_right and not step.verdict.list_names("unchecked") and not may_lack_mean:
                    note = f"{harness.pipeline[0]} alone is not the gradient; {name} makes up for that."
                    return Decision("right", step, notes=[note])
    return None


def _judge_stored_gradient(failed: _Outcome) -> Decision | None:
    """For a backward method and an update that fail together: the decision on the attributes between them."""
    harness = failed.harness
    if len(harness.pipeline) > 1 and harness.instance.is_object and failed.verdict.doubt != FACTOR_MISMATCH:
        with contextlib.suppress(Exception):
            backward = replace(harness, pipeline=harness.pipeline[:1], is_step=False, stores_gradient=True)
            if (outcome := _run_check(backward, failed.loss)).verdict.is_right:
                return _judge_updates(outcome)
    return None


def _judge_updates(passed: _Outcome) -> Decision:
    """Check each separate update as plain gradient descent. Only its sign or its shape can be wrong."""
    harness, notes = passed.harness, []
    if harness.is_step:
        return Decision("right", passed)
    selected_name = harness.request.method_name if harness.instance.is_object else harness.request.name
    for name in list_update_names(harness.instance.functions, harness.pipeline):
        if selected_name not in ("", name):
            continue
        try:
            step = _check_update(passed, name)
            verdict, options = step.verdict, harness.request.options
            is_reshaped = "shape" in step.wrong_kinds and step.match_count  # a match confirms the arguments
            is_repaired = isinstance(verdict.error, (ValueError, LookupError)) and verdict.judge_exception()
            if "sign" in step.wrong_kinds or is_reshaped or is_repaired:
                return Decision("wrong", step, notes=(f"{harness.pipeline[0]} is right; {name} is not.",))
            if verdict.error is not None:
                raise verdict.error
        except Exception as error:
            notes.append(f"{name} was not checked: {describe_failure(error)}.")
            continue
        others = [x for x, result in verdict.results.items() if result.status != "right"]
        if verdict.doubt == FACTOR_MISMATCH:
            details = verdict.make_report(options.answers, options.timeout).details
            notes += [f"{name} was not checked: {FACTOR_MISMATCH}.", *details]
        elif others:
            notes.append(f"{name} was not checked for {', '.join(others)}: it is not plain gradient descent.")
        else:
            decay = " with weight decay" if verdict.penalized_names else ""
            notes.append(f"{name} is right too, as a step of plain gradient descent{decay}.")
    unchecked = ["The code that applies this gradient to the weights was not checked."]
    return Decision("right", passed, notes=notes or unchecked)


def _judge_exceptions(harnesses: list[Harness]) -> Decision | None:
    """A backward pass that raises is wrong if one edit, which leaves the guessed data alone, repairs it."""
    pairs = []
    for is_batch in True, False:
        candidates = [x for x in harnesses if x.is_batch == is_batch and x.is_batch >= x.expects_batch]
        # Nielsen's takes one example. deeplearning.ai's cost is for one output, unless that is a softmax.
        candidates = [x for x in candidates if not (is_batch and x.is_nielsen and not x.expects_batch)]
        binary = [
            x for x in candidates if x.is_exact and 1 in x.targets.shape and np.ptp(x.compute_outputs()[0])
        ]
        for harness in (binary or candidates)[:1]:
            name = harness.pipeline[-1]  # its effect cannot be observed
            returned_names = list_returned_names(harness.instance.functions[name])
            harness.is_step = not has_function_role(name, "backward") or not returned_names
            losses = list_losses(harness)
            pairs += [(harness, loss) for loss in losses[: 1 if losses[0].is_own else 2]]
    decisions = []
    for harness, loss in pairs:
        with contextlib.suppress(ValueError, TypeError, LookupError):
            outcome = _run_check(harness, loss)
            if (error := outcome.verdict.error) is not None:
                if outcome.verdict.judge_exception() and not _may_adapt_to_guess(outcome, error):
                    return Decision("wrong", outcome)
                decisions.append(Decision("unknown", outcome, describe_failure(error)))
    return decisions[0] if decisions else None


def _may_adapt_to_guess(outcome: _Outcome, error: BaseException) -> bool:
    """Whether the edited statement has a literal size, or reads targets whose format was guessed."""
    assert outcome.verdict.location is not None
    tokens = set(re.findall(r"\w+", outcome.verdict.location.statement))
    targets = outcome.harness.values["targets"]
    return not outcome.harness.is_exact and (
        any(token == "reshape" or (token.isdecimal() and int(token) > 2) for token in tokens)
        or any(
            name in tokens and type(value) is type(targets) and np.array_equal(value, targets)
            for frame, _ in traceback.walk_tb(error.__traceback__)
            for name, value in frame.f_locals.items()
        )
    )


def make_report(decision: Decision) -> Report:
    """The report, with the calls and the loss that it rests on. Raises `UnsupportedCodeError` if unknown."""
    if decision.outcome is None:
        raise UnsupportedCodeError(decision.reason)
    harness, loss, verdict = decision.outcome
    answers, timeout = harness.request.options.answers, harness.request.options.timeout
    report = verdict.make_report(answers, 0 if decision.reason == NEGATIVE_GRADIENT else timeout)
    if decision.status == "unknown":
        if verdict.doubt == FACTOR_MISMATCH:
            raise UnsupportedCodeError(decision.reason, report)
        if verdict.location is None or not report.has_fix:
            raise UnsupportedCodeError(decision.reason)
        condition = "" if loss.is_own else f"If {loss.name} is meant:\n"
        report.details = [condition + format_location(verdict.location, report.fix)]
        raise UnsupportedCodeError(decision.reason, report)
    decay = ", with weight decay" if verdict.penalized_names else ""
    prefix = "The loss is" if loss.is_own else "The loss that fits is" if report.ok else "The closest loss is"
    lines = [f"Called: {harness.describe_calls()}.", f"{prefix} {loss.name}{decay}.", *decision.notes]
    if not loss.is_own and (name := next(iter(harness.list_own_costs()), None)):
        lines.append(f"Your {name} was not used: it did not fit with the arguments that glassgrad guessed.")
    details = [*report.details, "\n".join(lines)]
    return Report(report.ok, report.verdict, details, line_number=report.line_number, fix=report.fix)
