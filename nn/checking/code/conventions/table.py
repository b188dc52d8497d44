"""The table of conventions, and the check of a whole file."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import autodiff
from autodiff.reports import Report
from nn._internal.parameter_layout import validate_sizes
from nn.checking.code.conventions import course, cs231n, network_check, scripts
from nn.checking.code.conventions.advice import describe_missing_convention, write_model_check
from nn.checking.code.conventions.request import (
    CheckRequest,
    Options,
    PendingCheck,
    UnsupportedCodeError,
    describe_failure,
)
from nn.checking.code.loading import LoadError, open_module
from nn.checking.code.names import has_function_role
from nn.checking.trials import make_trial


class Convention(NamedTuple):
    """A way to write backpropagation. `find_checks` recognises it by names and signatures."""

    title: str
    find_checks: Callable[[CheckRequest], Iterator[PendingCheck]]
    uses_textbook: bool = False  # whether --sizes, --activation, --output, --loss, --lam and --notation apply


def _find_engine_checks(request: CheckRequest) -> Iterator[PendingCheck]:
    for name, cls in request.classes.items():
        if hasattr(cls, "backward") and (hasattr(cls, "__add__") or hasattr(cls, "__mul__")):
            yield PendingCheck(name, partial(autodiff.check_engine, cls))


_CALL_INDEPENDENT_ERRORS = (LoadError, ImportError, NameError, MemoryError, OSError)
# The first convention that gives a verdict is the file's.
CONVENTIONS = [
    Convention("a Value class", _find_engine_checks),
    Convention("a CS231n network", cs231n.find_network_checks),
    Convention("exercise 4's cost function", course.find_course_checks, uses_textbook=True),
    Convention("a network class", network_check.find_class_checks),
    Convention("forward, cost and backward functions", network_check.find_function_checks),
    Convention("CS231n layers", cs231n.find_layer_checks),
    Convention("a training loop", scripts.find_script_checks),
]


def check_file(path: Path, name: str, options: Options) -> Report:
    """Check the function, class or `Class.method` called `name` in `path`; with no name, all that it has.

    Raises `UnsupportedCodeError` if there is no verdict, and another ValueError or OSError for a bad file.
    """
    validate_options(options)
    if path.suffix.lower() == ".m":
        if name not in ("", path.stem, "nnCostFunction"):
            raise ValueError(f"Octave runs the first function of {path.name}, so leave out :{name}")
        try:
            return course.check_octave_file(path, options)
        except UnsupportedCodeError as error:
            raise UnsupportedCodeError(
                f"cannot check {path.name}: {error}. Expected the course's [J, grad] = "
                "nnCostFunction(nn_params, input_layer_size, hidden_layer_size, num_labels, X, y, lambda)"
            ) from None
    if path.suffix.lower() not in (".py", ".ipynb"):
        raise ValueError(f"expected a .py, .ipynb or .m file, but got {path}")
    with open_module(path) as module:
        class_name, _, method_name = name.partition(".")
        return _check_request(CheckRequest(module, options, class_name, method_name))


def validate_options(options: Options) -> None:
    """Raise now, so that a bad option is not reported as a failure of the user's code."""
    if options.textbook:
        validate_sizes(options.textbook.get("sizes", (2, 2)))
        defaults = {"activation": "sigmoid", "output": "sigmoid", "loss": None, "lam": 0}
        make_trial(**{**defaults, **options.textbook, "sizes": [2, 3, 2]})


def _check_request(request: CheckRequest) -> Report:
    _validate_name(request)
    options = request.options
    needs_textbook = bool(options.textbook) or options.notation != Options().notation
    failures: dict[str, BaseException] = {}  # why each part of the file was not checked
    load_failures = {name: error for name, error in request.load_errors.items() if _is_relevant(name)}
    for convention in CONVENTIONS:
        reports = {}
        for name, run_check in convention.find_checks(request):
            try:
                if needs_textbook and not convention.uses_textbook:
                    raise UnsupportedCodeError(
                        f"it is {convention.title}, so {_list_flags(options)} cannot apply"
                    )
                reports[name] = run_check()
            except (Exception, SystemExit) as error:
                failures.setdefault(name, error)
        if reports:
            skipped = {name: x for name, x in failures.items() if name.partition(".")[0] not in reports}
            return _combine_reports(reports, {**skipped, **load_failures})
    raise _explain_no_verdict(request, {**failures, **load_failures})


def _is_relevant(name: str) -> bool:
    """Whether a definition with this name may be one that should be checked."""
    return name[0].isupper() or has_function_role(name, "forward", "backward", "cost")


def _list_flags(options: Options) -> str:
    return ", ".join(f"--{name}" for name in options.textbook) or "--notation"


def _validate_name(request: CheckRequest) -> None:
    definitions, filename = request.definitions, request.module.path.name
    if request.name in request.load_errors:
        raise request.load_errors[request.name]
    if request.name and not callable(definitions.get(request.name)):
        names = ", ".join(name for name in definitions if name != request.name) or "none"
        raise ValueError(f"{filename} has no function or class {request.name}; it defines {names}")
    owner = definitions.get(request.name)
    if request.method_name and not callable(getattr(owner, request.method_name, None)):
        names = ", ".join(name for name, x in vars(owner).items() if inspect.isfunction(x)) or "none"
        raise ValueError(f"{request.name} has no method {request.method_name}; it defines {names}")


def _prefix_name(name: str, verdict: str) -> str:
    return verdict if verdict.startswith(f"{name} ") else f"{name}: {verdict}"


def _combine_reports(reports: dict[str, Report], skipped: dict[str, BaseException]) -> Report:
    not_checked = "\n".join(f"{name} was not checked: {describe_failure(x)}." for name, x in skipped.items())
    wrong = {name: report for name, report in reports.items() if not report.ok}
    name, first = next(iter((wrong or reports).items()))
    if len(reports) == 1:
        verdict, details = _prefix_name(name, first.verdict), [*first.details, not_checked]
    else:
        verdict = (
            f"WRONG: {', '.join(wrong)}." if wrong else f"All {len(reports)} that were checked are right."
        )
        passed = "\n".join(f"{name}: {report.verdict}" for name, report in reports.items() if report.ok)
        details = [passed, not_checked, *(f"{name}: {report}" for name, report in wrong.items())]
    return Report(not wrong, verdict, details, line_number=first.line_number, fix=first.fix)


def _explain_no_verdict(request: CheckRequest, failures: dict[str, BaseException]) -> UnsupportedCodeError:
    """Why the file was not judged, and the call of `check_model` to write if that would help."""
    no_convention = UnsupportedCodeError(describe_missing_convention(request))
    subject, error = next(iter(failures.items()), (request.name, no_convention))
    location = f"{subject} in {request.module.path.name}" if subject else request.module.path.name
    paragraphs = [f"cannot check {location}: {describe_failure(error).rstrip('.')}."]
    report = error.report if isinstance(error, UnsupportedCodeError) else None
    paragraphs += report.details if report is not None else []
    if report is None and not isinstance(error, _CALL_INDEPENDENT_ERRORS):
        paragraphs.append("That does not mean that it is wrong. To check it from Python, on a few examples:")
        paragraphs.append(write_model_check(request, subject))
    return UnsupportedCodeError("\n\n".join(paragraphs), report)
