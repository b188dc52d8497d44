"""What every convention is given, and what it hands back."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from autodiff.reports import Report
from nn.checking.code.calls import describe_exception
from nn.checking.code.conventions.arguments import UnboundParameterError
from nn.checking.code.loading import LazyModule, LoadError
from nn.checking.code.model_report import ModelReport
from nn.checking.code.names import get_role


class UnsupportedCodeError(ValueError):
    """The code got no verdict. `report` may still show how its numbers differ, and at which line."""

    def __init__(self, reason: str, report: Report | None = None) -> None:
        super().__init__(reason)
        self.report = report
        self.line_number = report.line_number if report is not None else None
        self.fix = report.fix if report is not None else None


class PendingCheck(NamedTuple):
    """Code that looks like a convention. `run` returns a verdict or raises `UnsupportedCodeError`."""

    name: str
    run: Callable[[], Report]


class Options(NamedTuple):
    """The command's options. `textbook` holds the keywords of `check_backprop` that describe the network."""

    answers: bool = True
    timeout: float = 8.0
    notation: str = "theta"
    textbook: Mapping[str, Any] = {}


@dataclass
class CheckRequest:
    """A file to check. `name` and `method_name` select a part of it, and are empty if not given."""

    module: LazyModule
    options: Options
    name: str = ""
    method_name: str = ""
    load_errors: dict[str, LoadError] = field(default_factory=dict)

    @cached_property
    def definitions(self) -> dict[str, Any]:
        """The file's functions and classes. One whose definition raises is put in `load_errors`."""
        definitions = {}
        for name in dict.fromkeys(filter(None, [*self.module.list_definitions(), self.name])):
            try:
                # A fix may call a function that the code never looks up, so each one is made a global now.
                definitions[name] = self.module.namespace[name] = self.module.resolve_name(name)
            except LoadError as error:
                self.load_errors[name] = error
            except KeyError:
                continue
        return definitions

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        """Every function of the file, since the selected one may need the others."""
        return {name: x for name, x in self.definitions.items() if callable(x) and not inspect.isclass(x)}

    @property
    def classes(self) -> dict[str, type]:
        """The selected class, or every class if no name was given."""
        return {
            name: x for name, x in self.definitions.items() if inspect.isclass(x) and self.is_selected(name)
        }

    def is_selected(self, *names: str) -> bool:
        """Whether a check that involves `names` was asked for."""
        return not self.name or self.name in names

    def override_globals(self, values: Mapping[str, Any]) -> None:
        """Replace each global whose role is in `values`: functions in notebooks often read `X` or `m`."""
        for name, role in self._global_roles.items():
            if role in values:
                self.module.namespace[name] = values[role]

    @cached_property
    def _global_roles(self) -> dict[str, str]:
        names = {name for statement in self.module.statements for name in statement.bound_names}
        return {name: get_role(name) or "" for name in names - self.definitions.keys()}


def describe_failure(error: BaseException) -> str:
    """Why a guessed call gave no result, as a clause."""
    if isinstance(error, (LoadError, UnboundParameterError, UnsupportedCodeError)):
        return str(error)
    return describe_guessed_call(describe_exception(error)[0])


def describe_guessed_call(failure: str) -> str:
    """`failure`, such as "raised ValueError: …", in one line that does not blame the code for it."""
    if re.match(r"raised (?:NameError|OctaveError: '\w+' undefined)", failure):  # no argument causes that
        return f"it {failure}".replace("\n ", ", at")
    return f"with the arguments that glassgrad guessed, it {failure}".replace("\n ", ", at")


def require_verdict(report: ModelReport) -> ModelReport:
    """`report`, if it passes or names a wrong array. Otherwise raises `UnsupportedCodeError`."""
    if report.ok or report.wrong:
        return report
    if report.error is not None:
        raise UnsupportedCodeError(describe_failure(report.error))
    raise UnsupportedCodeError("; ".join(dict.fromkeys(report.causes.values())) or report.verdict)
