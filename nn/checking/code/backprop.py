"""`check_backprop`: a cost-and-gradient function compared with the textbook, and its mistakes named."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from autodiff.reports import Report
from nn._internal.parameter_layout import validate_sizes
from nn._internal.validation import Array, validate_nonnegative_float
from nn.activations import Activation
from nn.checking.code.calls import (
    CallForm,
    CallResult,
    call_user_function,
    list_call_forms,
    list_gradient_layouts,
    parse_returned_value,
)
from nn.checking.code.diagnosis import Diagnosis, Variants
from nn.checking.code.isolation import isolate_user_code
from nn.checking.code.model_report import ModelReport
from nn.checking.code.oracle.snapshot import StateSnapshot
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.verdict import Verdict
from nn.checking.mistakes import MISTAKES, describe_mistake
from nn.checking.replay import MistakeReplay, MistakeVariant
from nn.checking.trials import LAMBDAS, Trial, make_trial
from nn.losses import Loss
from nn.notation import Notation, resolve_notation

# For each depth: first with no Θ square, then with one that is square without its biases, or with them.
_SHALLOW_SIZES = [[3, 6, 4], [2, 4, 4], [5, 2, 3]]
_DEEP_SIZES = [[2, 5, 3, 6], [4, 3, 3, 2], [2, 4, 4, 4]]
_COURSE_SIZES = [400, 25, 10]  # for code that has them as literals


def check_backprop(
    fn: Callable[..., Any],
    sizes: Sequence[int] | None = None,
    activation: Activation | Sequence[Activation] = "sigmoid",
    output: Activation = "sigmoid",
    loss: Loss | None = None,
    *,
    lam: float | None = None,
    notation: str = "theta",
    answers: bool = True,
    timeout: float = 8.0,
) -> BackpropReport:
    """Try your own cost-and-gradient function on small networks, name its mistakes and find their line.

    `fn(thetas, X, Y, lam)` gets a list of Θ matrices and a row of X and Y for each example. It returns
    `(J, grads)`, with grads as a list of matrices or unrolled column by column. The course's
    `fn(nn_params, input_layer_size, hidden_layer_size, num_labels, X, y, lam)` works too, unchanged.
    That may unroll by column or by row, and take labels from 0, from 1 or one-hot. Either form may expect a
    column of ones in X, and may leave out lam. Numbers must agree to 2e-6 of each matrix's largest entry.

    sizes                     for code that is written for one shape; by default several shapes are tried
    activation, output, loss  the network that the code is meant for
    lam                       the λ to try beside 0, by default 1.7; give 0 if the code ignores its λ
    notation                  the notation of the report
    answers                   False withholds the right formulas, the right numbers and the fix
    timeout                   cuts the search for the line short; 0 skips it. The search needs a right J.
    """
    notation, timeout = resolve_notation(notation), validate_nonnegative_float(timeout, "timeout")
    with isolate_user_code(), StateSnapshot(None, [fn]).protect_state():
        diagnosis = diagnose_function(fn, sizes, activation, output, loss, lam)
        located = locate_error(fn, diagnosis, answers, timeout)
    return BackpropReport(diagnosis, located, notation, answers)


def diagnose_function(
    fn: Callable[..., Any],
    sizes: Sequence[int] | None = None,
    activation: Activation | Sequence[Activation] = "sigmoid",
    output: Activation = "sigmoid",
    loss: Loss | None = None,
    lam: float | None = None,
    forms: Sequence[CallForm] = (),
) -> Diagnosis:
    """The diagnosis under the best of `forms`, by default of all that fit the signature of `fn`."""
    lam = None if lam is None else validate_nonnegative_float(lam, "lam")
    forms = forms or list_call_forms(fn, needs_lam=bool(lam))
    lambdas = sorted({0.0, lam or 0.0}) if lam is not None or not forms[0].has_lam else LAMBDAS
    if sizes is not None:
        sizes = validate_sizes(sizes)
    elif isinstance(activation, (list, tuple)):
        sizes = [3, *range(5, 5 + len(activation)), 4]
    if sizes and len(sizes) != 3 and not (forms := [form for form in forms if not form.course]):
        raise ValueError(f"the course's function has one hidden layer, so sizes needs 3 numbers, not {sizes}")
    replay_gradient = cache(_replay_gradient)

    @cache
    def get_trial(shape: tuple[int, ...], lam: float) -> Trial:
        return make_trial(shape, activation, output, loss, lam)

    def run_trials(form: CallForm, shapes: Sequence[Sequence[int]]) -> list[CallResult]:
        trials = (get_trial(tuple(shape), lam) for shape in shapes for lam in lambdas)
        return [call_user_function(fn, form, trial) for trial in trials]

    def diagnose_form(form: CallForm, sizes: Sequence[int] | None) -> Diagnosis:
        default_groups = [_SHALLOW_SIZES] if form.course else [_SHALLOW_SIZES, _DEEP_SIZES]
        groups = [run_trials(form, shapes) for shapes in ([[sizes]] if sizes else default_groups)]
        if sizes and all(result.failure for result in groups[0]):
            # A transposed Θ raises on most shapes. Only a square one shows what the code computes.
            square_results = run_trials(form, [[sizes[0], *[sizes[1]] * len(sizes[1:])]])
            groups[0] += [result for result in square_results if not result.failure]
        # Code may be written for one depth, so a depth at which it never runs is skipped.
        checked = [group for group in groups if any(result.layouts for result in group)] or groups[:1]
        results = sorted((result for group in checked for result in group), key=lambda x: x.trial.p.lam)
        skipped = [group[0] for group in groups if not any(group is other for other in checked)]
        return Diagnosis(form, results, skipped, replay_gradient)

    diagnoses: list[Diagnosis] = []
    for form_sizes, has_ones in product([sizes] if sizes else [None, _COURSE_SIZES], [False, True]):
        is_fallback = form_sizes is not sizes
        if any(x.cost_mistakes is not None or (is_fallback and x.has_forward_pass) for x in diagnoses):
            break
        for form in (x for x in forms if not is_fallback or (x.course and x.is_unrolled)):
            diagnosis = diagnose_form(form._replace(has_ones=has_ones), form_sizes)
            if diagnosis.is_right:
                return diagnosis
            # A failure is reported for X as the manual gives it, unless the ones get it to a later exception.
            if diagnosis.succeeded or not has_ones or np.isfinite(diagnosis.failed[0].line_number):
                diagnoses.append(diagnosis)
    return _select_diagnosis(fn, sorted(diagnoses, key=Diagnosis.compute_mismatch_score))


def _select_diagnosis(fn: Callable[..., Any], ranked: list[Diagnosis]) -> Diagnosis:
    """The first, unless nothing explains it and another form raises only after a right forward pass."""
    best = ranked[0]
    raising = next((x for x in ranked if not x.succeeded and x.failed[0].is_forward_right), None)
    if raising is None or not best.succeeded or (best.cost_mistakes, best.gradient_mistakes) != (None, None):
        return best
    verdict = check_own_cost(fn, best.form, best.succeeded[0].trial)
    if verdict and verdict.list_names("right"):
        return best  # it is written for another loss
    raising.is_form_confirmed = True
    return raising


def _replay_gradient(trial: Trial, variants: Variants) -> list[Array]:
    try:
        return MistakeReplay(trial.p, variants).compute_gradient()
    except ValueError:  # code with these mistakes would have raised, so they explain no numbers
        return []


def locate_error(
    fn: Callable[..., Any], diagnosis: Diagnosis, answers: bool, timeout: float
) -> ModelReport | None:
    """The oracle's report, if the search finds the wrong line. That needs a right J to compare with."""
    is_J_wrong = diagnosis.succeeded and diagnosis.cost_mistakes != ()
    if not timeout or diagnosis.is_right or is_J_wrong or len(diagnosis.gradient_mistakes or ()) > 1:
        return None
    verdict = check_own_cost(fn, diagnosis.form, diagnosis.select_failing_trial())
    with contextlib.suppress(Exception):  # J raises too, and no edit repairs it
        report = verdict.make_report(answers, timeout) if verdict else None
        return report if report is not None and report.wrong and report.line_number else None
    return None


def check_own_cost(fn: Callable[..., Any], form: CallForm, trial: Trial) -> Verdict | None:
    """Compare the gradient of `fn` with differences of its own J. None if that cannot be done."""
    thetas = {f"Theta{l}": np.array(theta) for l, theta in trial.theta.items()}

    def call_function() -> tuple[float, list[Array] | Array]:
        return parse_returned_value(fn(*form.make_arguments(trial, list(thetas.values())).values()))

    def compute_gradient() -> dict[str, Array]:
        gradient = call_function()[1]
        matrices = gradient if isinstance(gradient, list) else None
        return dict(zip(thetas, matrices or list_gradient_layouts(gradient, trial.sizes, form.order)[""]))

    try:
        return Verdict(UserModel(thetas, lambda: call_function()[0], compute_gradient, is_step=False))
    except Exception, SystemExit:  # the diagnosis has recorded how the function fails
        return None


class BackpropReport(Report):
    """What `check_backprop` found.

    ok                      whether every call gave the right numbers and left its arguments unchanged
    J_ok, gradient_ok       whether each was right in every call that returned
    mistakes                the ids of the mistakes that reproduce the wrong numbers; empty if none do
    convention              how the function was called
    path, line_number, fix  the wrong statement's location and its corrected text; each None if unknown
    """

    def __init__(
        self, diagnosis: Diagnosis, located: ModelReport | None, notation: str = "theta", answers: bool = True
    ) -> None:
        self.convention = diagnosis.form
        self.path = located.path if located is not None else None
        self.line_number = located.line_number if located is not None else None
        self.fix = located.fix if located is not None else None
        cost_mistakes, gradient_mistakes = diagnosis.cost_mistakes, diagnosis.gradient_mistakes
        self.J_ok, self.gradient_ok = cost_mistakes == (), gradient_mistakes == ()
        # A mistake in J is described in any case, but must not pass for the cause of an unexplained gradient.
        variants = () if gradient_mistakes is None else (*gradient_mistakes, *(cost_mistakes or ()))
        ids = {variant.id for variant in variants}

        def describe_variant(variant: MistakeVariant, location: str) -> str:
            location += f", for layer {variant.scope} only" if isinstance(variant.scope, int) else ""
            layer_count = max(len(result.trial.sizes) for result in diagnosis.succeeded + diagnosis.failed)
            text = describe_mistake(variant, Notation(notation, layer_count), location)
            return text if answers else text.partition("\n")[0]

        details = [_describe_trials(diagnosis)]
        if diagnosis.failed:
            details.append(f"On {diagnosis.failed[0].trial} it {diagnosis.failed[0].failure}")
        if mutated := " and ".join(diagnosis.mutated_arguments):
            ids.add("mutates_parameters")
            details.append(describe_variant(MistakeVariant("mutates_parameters"), f"it wrote to {mutated}"))
        parts = [
            ("J", cost_mistakes, diagnosis.describe_wrong_J),
            ("the gradient", gradient_mistakes, diagnosis.describe_wrong_gradient),
        ]
        for subject, mistakes, describe_numbers in parts if diagnosis.succeeded else ():
            details += [describe_variant(variant, f"in {subject}") for variant in mistakes or ()]
            if mistakes is None:
                numbers = describe_numbers(notation, answers)
                details.append(f"No known mistake, or pair of them, reproduces {subject}.\n{numbers}")
        if located is not None:
            details.append(located.details[-1])
        self.mistakes = [id for id in MISTAKES if id in ids]
        super().__init__(
            diagnosis.is_right and not mutated,
            self._format_verdict(diagnosis),
            details,
            line_number=self.line_number,
            fix=self.fix,
        )

    def _format_verdict(self, diagnosis: Diagnosis) -> str:
        failure = diagnosis.failed[0].failure.splitlines()[0] if diagnosis.failed else ""
        if not diagnosis.succeeded:
            return f"The function {failure}"
        if self.J_ok and self.gradient_ok:
            if failure:
                return f"The numbers are right on some networks, but on others the function {failure}"
            verdict = "J and the gradient are right"
            if diagnosis.mutated_arguments:
                verdict += ", but the arguments were changed"
            elif diagnosis.skipped:
                verdict += f" for networks of {len(diagnosis.succeeded[0].trial.sizes)} layers"
        elif self.J_ok:
            verdict = "J is right, but the gradient is WRONG"
        elif self.gradient_ok:
            verdict = "The gradient is right, but J is WRONG"
        else:
            verdict = "J and the gradient are WRONG"
        return f"{verdict}: {', '.join(self.mistakes)}." if self.mistakes else f"{verdict}."


def _describe_trials(diagnosis: Diagnosis) -> str:
    results = diagnosis.succeeded + diagnosis.failed
    networks = ", ".join(dict.fromkeys("-".join(map(str, result.trial.sizes)) for result in results))
    regularization = "each with and without λ" if any(x.trial.p.lam for x in results) else "without λ"
    lines = [str(diagnosis.form), f"Networks tried, {regularization}: {networks}."]
    for result in diagnosis.skipped:
        reason = (result.failure or "returned a gradient of another shape.").splitlines()[0]
        lines.append(
            f"Networks of {len(result.trial.sizes)} layers were not checked. That is fine if it is written "
            f"for one depth;\nthere it {reason}"
        )
    if diagnosis.is_form_confirmed:
        lines.append("Its forward pass is right when it is called in this way.")
    elif not diagnosis.succeeded:
        lines.append("If it is written for one shape of network, give those sizes.")
    elif diagnosis.cost_mistakes is None and diagnosis.gradient_mistakes is None:
        lines.append("If it is meant for another activation, output or loss, give those.")
    elif MistakeVariant("missing_regularisation", "J") in (diagnosis.cost_mistakes or ()):
        lines.append("If it is meant to have no λ, give lam=0.")
    return "\n".join(lines)
