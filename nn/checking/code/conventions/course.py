"""Exercise 4 of Andrew Ng's course, in Python and in Octave, and `check_backprop`'s list of matrices."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from autodiff.reports import Report
from nn._internal.parameter_layout import roll_matrices
from nn.checking.code.backprop import BackpropReport, check_own_cost, diagnose_function, locate_error
from nn.checking.code.calls import LABEL_FORMATS, CallForm, list_call_forms
from nn.checking.code.conventions.arguments import (
    BoundCall,
    UnboundParameterError,
    list_returned_names,
    list_roles,
)
from nn.checking.code.conventions.octave import open_octave_function
from nn.checking.code.conventions.request import (
    CheckRequest,
    Options,
    PendingCheck,
    UnsupportedCodeError,
    describe_guessed_call,
    require_verdict,
)
from nn.checking.code.diagnosis import Diagnosis, find_wrong_layer
from nn.checking.code.names import DERIVATIVE_NAME, has_function_role

_LIST_ROLES = ("parameters", "inputs", "targets", "lam")
_COURSE_ROLES = ("parameters", "input_size", "hidden_size", "output_size", "inputs", "targets", "lam")
_MATRIX_NAMES = {"Theta1": 0, "theta1": 0, "theta_1": 0, "Theta2": 1, "theta2": 1, "theta_2": 1}


def check_octave_file(path: Path, options: Options) -> Report:
    """Check the course's nnCostFunction.m. Octave unrolls by column and counts from 1."""
    forms = [CallForm(course=True, first_label=label, column=label is not None) for label in (1, None)]
    with open_octave_function(path) as function:
        return _check_function(function, forms, options._replace(timeout=0), is_course_cost=True)


def find_course_checks(request: CheckRequest) -> Iterator[PendingCheck]:
    """Functions of (weights, X, y) that return J and the gradient, and pairs that return one each."""
    calls = {
        name: call
        for name, function in request.functions.items()
        if name == request.name or _is_cost_or_gradient(name)
        if (call := _bind_call(function, is_selected=name == request.name))
    }
    costs = {name: call for name, call in calls.items() if not DERIVATIVE_NAME.search(name)}
    for name, call in calls.items():
        returned_names = list_returned_names(call.function)
        returns_cost = len(returned_names) > 1 and not DERIVATIVE_NAME.search(returned_names[0])
        partners = [other for other, cost in costs.items() if cost.uses_role("lam") == call.uses_role("lam")]
        if name not in costs and partners and not returns_cost:
            partner = request.name if request.name in partners else partners[-1]
            if request.is_selected(name, partner):
                check = partial(_check_python_code, request, costs[partner], call)
                yield PendingCheck(f"{partner} and {name}", check)
        elif request.is_selected(name) and (returns_cost or name == request.name):
            yield PendingCheck(name, partial(_check_python_code, request, call, None))


def _is_cost_or_gradient(name: str) -> bool:
    is_candidate = has_function_role(name, "cost", "backward", "gradient")
    return is_candidate and not has_function_role(name, "check", "train")


def _bind_call(function: Callable[..., Any], is_selected: bool) -> BoundCall | None:
    roles = list_roles(function)
    if len(roles) == 7 and roles[4:6] == ["inputs", "targets"]:
        return BoundCall.from_positions(function, _COURSE_ROLES)
    try:
        call = BoundCall(
            function, _MATRIX_NAMES, _COURSE_ROLES, _COURSE_ROLES, [_LIST_ROLES[:3], _LIST_ROLES]
        )
    except UnboundParameterError:
        pass
    else:
        has_weights = call.uses_role("parameters") or any(name in str(call) for name in _MATRIX_NAMES)
        if has_weights and call.uses_role("inputs") and call.uses_role("targets") and "cache" not in roles:
            return call if is_selected or "targets" in roles else None
    if is_selected and len(roles) in (4, 7) and not {"cache", "outputs"} & set(roles):
        return BoundCall.from_positions(function, _COURSE_ROLES if len(roles) == 7 else _LIST_ROLES)
    return None


def _check_python_code(request: CheckRequest, cost: BoundCall, gradient: BoundCall | None) -> Report:
    def call_code(values: dict[str, Any], matrices: Sequence[Any]) -> Any:
        data = {role: value for role, value in values.items() if role != "parameters"}
        request.override_globals(data | {"example_count": len(values["inputs"])})
        named_matrices = {
            name: matrices[index] for name, index in _MATRIX_NAMES.items() if index < len(matrices)
        }
        result = cost(values, named_matrices)
        if gradient is not None:
            return result[0] if isinstance(result, tuple) else result, gradient(values, named_matrices)
        if not isinstance(result, tuple) or len(result) <= 2:
            return result
        # Either J, Theta1_grad, Theta2_grad, or J and the unrolled gradient with more after them.
        return result[:2] if np.squeeze(result[1]).ndim == 1 else (result[0], result[1:3])

    def call_in_form(*arguments: Any) -> Any:
        roles = _LIST_ROLES if len(arguments) <= len(_LIST_ROLES) else _COURSE_ROLES
        is_list = isinstance(arguments[0], list)
        return call_code(
            dict(zip(roles, arguments)),
            arguments[0] if is_list else roll_matrices(arguments[0], arguments[1:4]),
        )

    has_lam = cost.uses_role("lam")
    list_form, *forms = (x._replace(has_lam=has_lam) for x in list_call_forms(call_in_form, needs_lam=True))
    if not cost.uses_role("hidden_size"):
        forms = [list_form, *forms, *(form._replace(is_unrolled=False) for form in forms[::2])]
    return _check_function(
        call_in_form, forms, request.options, is_course_cost=has_lam, is_pair=bool(gradient)
    )


def _check_function(
    function: Callable[..., Any],
    forms: Sequence[CallForm],
    options: Options,
    is_course_cost: bool,
    is_pair: bool = False,
) -> Report:
    """The textbook judges J and names mistakes. Whether the gradient is wrong is up to the code's own J."""
    diagnosis = diagnose_function(function, **options.textbook, forms=forms)

    def make_report() -> Report:
        located = locate_error(function, diagnosis, options.answers, options.timeout)
        return BackpropReport(diagnosis, located, options.notation, options.answers)

    has_gradient = any(x.any() for result in diagnosis.succeeded for x in result.layouts.get("", []))
    is_cost_specified = bool(options.textbook.keys() - {"sizes", "lam"}) or (
        is_course_cost and not is_pair and diagnosis.cost_mistakes is not None
    )
    is_cost_wrong = diagnosis.succeeded and is_cost_specified and not diagnosis.is_cost_approximate
    if diagnosis.is_right or is_cost_wrong or diagnosis.is_form_confirmed:
        return make_report()
    if diagnosis.cost_mistakes is None and not any(result.layouts for result in diagnosis.succeeded):
        return _check_exception(function, diagnosis, options)
    # An unfinished exercise returns zeros, which are the gradient of its constant J.
    if not has_gradient or (diagnosis.failed and diagnosis.cost_mistakes == ()):
        return make_report()

    forms = [diagnosis.form]
    if diagnosis.form.course and not diagnosis.is_cost_approximate:  # J does not confirm the labels' format
        forms += [
            diagnosis.form._replace(first_label=label, column=column) for label, column in LABEL_FORMATS
        ]
    trial = max(diagnosis.succeeded, key=lambda x: (bool(find_wrong_layer(x)), x.trial.p.lam)).trial
    verdicts = [x for form in dict.fromkeys(forms) if (x := check_own_cost(function, form, trial))]
    verdicts = [verdict for verdict in verdicts if verdict.error is None]
    if not verdicts:
        raise UnsupportedCodeError("its gradient could not be compared with its J")
    verdict = min(verdicts, key=lambda verdict: not verdict.is_right)
    if verdict.list_names("wrong") and (diagnosis.cost_mistakes, diagnosis.gradient_mistakes) != (None, None):
        return make_report()
    report = require_verdict(verdict.make_report(options.answers, options.timeout))
    if diagnosis.is_cost_approximate:
        return report
    advice = "If another network or loss is meant, give --activation, --output or --loss"
    if report.ok and is_course_cost and diagnosis.cost_mistakes is None:
        details = [diagnosis.describe_wrong_J(options.notation, options.answers), f"{advice}."]
        raise UnsupportedCodeError(
            "its gradient matches its J, but J is not the course's", Report(False, "", details)
        )
    differences = ", ".join(variant.id for variant in diagnosis.cost_mistakes or ())
    suffix = f": it differs by {differences}" if differences else ""
    report.details.append(f"That is for your own J, which is not the course's{suffix}.\n{advice}.")
    return report


def _check_exception(function: Callable[..., Any], diagnosis: Diagnosis, options: Options) -> Report:
    """For a function that returns no gradient in any form."""
    failure = diagnosis.failed[0].failure if diagnosis.failed else "returned a gradient of another shape"
    # The networks are small, so a large number in an exception is a size that the code is written for.
    has_fixed_size = re.match(r".*\d{3}", failure)
    if (
        not has_fixed_size
        and (report := locate_error(function, diagnosis, options.answers, math.inf)) is not None
    ):
        return report
    raise UnsupportedCodeError(describe_guessed_call(failure))
