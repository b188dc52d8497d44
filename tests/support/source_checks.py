"""`glassgrad check` on a string, in this process."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import convention_fixtures

from nn.checking.code.conventions.request import Options
from nn.checking.code.conventions.table import check_file

SEARCH_TIMEOUT = 60  # only a backstop: the search is bounded by a count of evaluations


class Result(NamedTuple):
    verdict: str
    text: str
    line_number: int | None
    fix: str | None


def check_source(source, target="net.py", other_files=(), timeout=0, **options):
    """Save `source` under `target`, which may end in `:NAME`, and check it."""
    filename, _, name = target.partition(":")
    with tempfile.TemporaryDirectory() as directory:
        for other_name, text in {filename: source, **dict(other_files)}.items():
            Path(directory, other_name).write_text(text, encoding="utf-8")
        try:
            report = check_file(Path(directory, filename), name, Options(timeout=timeout, **options))
        except ValueError as error:
            return Result(
                "unknown", str(error), getattr(error, "line_number", None), getattr(error, "fix", None)
            )
    return Result("right" if report.ok else "wrong", str(report), report.line_number, report.fix)


def edit_source(name_or_source, *replacements):
    """A fixture, or any source, with each (old, new) replaced. Each old text must occur once."""
    source = getattr(convention_fixtures, name_or_source, name_or_source)
    for old, new in replacements:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def find_line_number(source, text):
    return source[: source.index(text)].count("\n") + 1
