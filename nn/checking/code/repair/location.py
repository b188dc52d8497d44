"""The wrong line of a failed check. Nothing here changes a verdict."""

import ast
import contextlib
import linecache
import traceback
from collections.abc import Collection
from typing import NamedTuple

from nn.checking.code.model_report import Location
from nn.checking.code.oracle.gradient_check import GradientCheck
from nn.checking.code.oracle.snapshot import is_user_file
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.repair.program import UserProgram
from nn.checking.code.repair.search import Candidate, ExceptionSearch, MismatchSearch
from nn.checking.code.repair.statements import SourceStatement
from nn.checking.code.repair.verification import Verifier


class SearchResult(NamedTuple):
    """The wrong statement, or a `note` on why none was found."""

    location: Location | None = None
    note: str = ""


def trace_program(model: UserModel) -> UserProgram:
    """The user's functions that the loss and the gradient of `model` call."""

    def call_functions() -> None:
        for call in model.compute_loss, model.call_function:
            with contextlib.suppress(Exception):
                call({})

    return UserProgram(call_functions)


def locate_mismatch(
    check: GradientCheck, program: UserProgram, timeout: float, names: Collection[str]
) -> SearchResult:
    """Search for the statement that makes the arrays `names` differ from the true gradient."""
    if not timeout:
        return SearchResult()
    wrong_names = set(names)
    with program.install_codes({}):
        search = MismatchSearch(Verifier(check, wrong_names), program)
    search.run(timeout)
    if search.fix:
        return SearchResult(_locate_fix(search.fix))
    # A mismatch reaches every wrong array, so one bug there explains more than a partial fix does.
    if search.ranking and (statement := search.ranking.first_mismatch):
        note = "No fix was found, but this is the first gradient that differs from the one it is named for."
        return SearchResult(_locate_statement(statement, note))
    if search.partial_fix:
        repaired = ", ".join(name for name in check.results if name in search.repaired_names)
        note = f"An edit of this line repairs {repaired}, but no single edit repairs every array."
        return SearchResult(_locate_statement(search.partial_fix.statement, note))
    if search.ranking and (statement := search.ranking.find_only_source(wrong_names)):
        note = "No fix was found, but this is the only line that reaches exactly the wrong arrays."
        return SearchResult(_locate_statement(statement, note))
    if not program.has_all_sources:
        reason = "Python has no source for the code, as after exec() of a string"
    else:
        reason = search.failure or "no single edit passes the check"
    return SearchResult(note=f"The search did not find the wrong line: {reason}.")


def locate_exception(
    model: UserModel, up_to_factor: bool, program: UserProgram, error: BaseException, timeout: float
) -> SearchResult:
    """Search for an edit after which the check passes. Without one, the result is the line that raises."""
    if timeout:
        search = ExceptionSearch(model, up_to_factor, program)
        search.run(timeout)
        if search.fix:
            return SearchResult(_locate_fix(search.fix))
    frames = [x for x in traceback.extract_tb(error.__traceback__) if is_user_file(x.filename)]
    path, line_number = (frames[-1].filename, frames[-1].lineno or 0) if frames else ("", 0)
    if text := linecache.getline(path, line_number).strip():
        return SearchResult(Location(path, line_number, text, note="The exception is raised here."))
    return SearchResult()


def _locate_statement(statement: SourceStatement, note: str) -> Location:
    path = statement.function.code.co_filename
    return Location(path, statement.node.lineno, statement.format_text(statement.text), note=note)


def _locate_fix(candidate: Candidate) -> Location:
    statement, destination = candidate.statement, candidate.edit.destination
    path, text = statement.function.code.co_filename, candidate.edit.format_result(statement)
    line_number = statement.node.lineno if destination else statement.find_line_number(text)
    if destination and isinstance(destination.node, ast.Return):
        text += f"  # moved to after the value of line {destination.node.lineno} is computed"
    elif destination:
        block = f"the block of line {destination.node.lineno}"
        text += f"  # moved below {block if destination.is_header else f'line {destination.node.end_lineno}'}"
    return Location(path, line_number, statement.format_text(statement.text), statement.format_text(text))
