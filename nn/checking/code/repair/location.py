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
from nn.checking.code.repair.search import Candidate, Search
from nn.checking.code.repair.statements import SourceStatement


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
    check: GradientCheck, program: UserProgram, timeout: float, names: Collection[str] | None = None
) -> SearchResult:
    """Search for the statement that makes the arrays `names` differ; by default, the wrong ones."""
    if not timeout:
        return SearchResult()
    search = Search(check.model, program, check, check.up_to_factor)
    search.run(timeout)
    if search.fix:
        return SearchResult(_locate_fix(search.fix))
    if search.suspicion and search.suspicion.first_mismatch:
        statement, variable = search.suspicion.first_mismatch
        note = f"No fix was found, but this is the first gradient that is not ∂loss/∂{variable or 'z'}."
        return SearchResult(_locate_statement(statement, note))
    if search.partial_fix:
        repaired = ", ".join(sorted(search.repaired_names))
        note = f"An edit of this line repairs {repaired}, but no single edit repairs every array."
        return SearchResult(_locate_statement(search.partial_fix.statement, note))
    return SearchResult(note="The search found no single edit that passes the check.")


def locate_exception(
    model: UserModel, up_to_factor: bool, program: UserProgram, error: BaseException, timeout: float
) -> SearchResult:
    """Search for an edit after which the check passes. Without one, the result is the line that raises."""
    frames = [x for x in traceback.extract_tb(error.__traceback__) if is_user_file(x.filename)]
    path, line_number = (frames[-1].filename, frames[-1].lineno or 0) if frames else ("", 0)
    if timeout:
        failed_statements = [
            statement
            for statement in program.statements
            if statement.function.code.co_filename == path
            and 0 <= line_number - statement.node.lineno <= statement.text.count("\n")
        ]
        search = Search(model, program, None, up_to_factor)
        search.run(timeout, failed_statements[-1] if failed_statements else None)
        if search.fix:
            return SearchResult(_locate_fix(search.fix))
    if text := linecache.getline(path, line_number).strip():
        return SearchResult(Location(path, line_number, text, note="The exception is raised here."))
    return SearchResult()


def _locate_statement(statement: SourceStatement, note: str) -> Location:
    path = statement.function.code.co_filename
    return Location(path, statement.node.lineno, statement.format_text(statement.text), note=note)


def _locate_fix(candidate: Candidate) -> Location:
    statement, destination = candidate.statement, candidate.edit.destination
    path, text = statement.function.code.co_filename, candidate.edit.format_result(statement)
    if insertion := candidate.edit.insertion:
        if comment_line := statement.find_following_comments().get(insertion):
            return Location(path, comment_line, statement.function.lines[comment_line - 1].strip(), insertion)
        text += f"\n{insertion}"
        return Location(path, statement.node.lineno, *map(statement.format_text, (statement.text, text)))
    line_number = statement.node.lineno if destination else statement.find_line_number(text)
    if destination and isinstance(destination.node, ast.Return):
        text += f"  # moved to after the value of line {destination.node.lineno} is computed"
    elif destination:
        block = f"the block of line {destination.node.lineno}"
        text += f"  # moved below {block if destination.is_header else f'line {destination.node.end_lineno}'}"
    return Location(path, line_number, statement.format_text(statement.text), statement.format_text(text))
