"""`glassgrad check`: check the backpropagation in users' files."""

import argparse
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

lazy from tqdm import tqdm

lazy from nn._internal.validation import validate_nonnegative_float
lazy from nn.checking.code.conventions.request import Options
lazy from nn.checking.code.conventions.table import validate_options
lazy from nn.checking.code.worker import FileResult, check_in_worker
lazy from nn.notation import resolve_notation

_SUFFIXES = (".py", ".ipynb", ".m")
_MAX_TIME_LIMIT = 86_400  # seconds
_TEXTBOOK_OPTIONS = ("sizes", "activation", "output", "loss", "lam")


def add_command(commands: Any) -> None:
    """Declare the subcommand and its options."""
    command = commands.add_parser(
        "check",
        help="find the mistake in your own backpropagation code",
        description="Check the backpropagation in files and find the wrong line. It runs the files' code.",
        epilog="The exit status is 1 if any file is wrong, else 2 if any has no verdict, else 0.",
    )
    command.set_defaults(run=_run_check)
    add = command.add_argument
    add(
        "targets",
        nargs="+",
        metavar="FILE[:NAME]",
        help="a .py, .ipynb or .m file, or a directory of them; NAME is a function, class or Class.method",
    )
    add("--json", action="store_true", help="print one JSON object for each file")
    add("--hints", action="store_true", help="give the wrong line, but not the fix or the right formula")
    add(
        "--timeout",
        type=float,
        default=8.0,
        metavar="SECONDS",
        help="for the search for the wrong line (default: 8)",
    )
    add(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="for the whole check of one file (default: 30, or 3 times a longer --timeout)",
    )
    add("--jobs", type=int, metavar="N", help="the number of files checked at once (default: one a core)")
    add = command.add_argument_group("for a cost function in the style of exercise 4").add_argument
    add("--sizes", nargs="+", type=int, metavar="N", help="the layer sizes, if your code needs certain ones")
    add("--activation", metavar="NAME", help="the hidden activation that it uses (default: sigmoid)")
    add("--output", metavar="NAME", help="its output activation (default: sigmoid)")
    add("--loss", metavar="NAME", help="its loss (default: by the output layer)")
    add("--lam", type=float, metavar="λ", help="the λ to try beside 0; give 0 if your code has none")
    add("--notation", default="theta", metavar="NAME", help="the notation of the report (default: theta)")


def parse_target(target: str) -> tuple[Path, str]:
    """The path and the name, which may be empty. A path can hold colons too, as C:\\work\\net.py does."""
    match = re.fullmatch(r"(.+\.(?:py|ipynb|m)):([^:/\\]*)", target, re.IGNORECASE | re.DOTALL)
    if not match or Path(target).is_file():
        return Path(target).expanduser(), ""
    if match[2] and not re.fullmatch(r"\w+(?:\.\w+)?", match[2]):
        raise ValueError(
            f"expected a function, a class or Class.method after the colon, but got {match[2]!r}"
        )
    return Path(match[1]).expanduser(), match[2]


def _expand_target(target: str) -> Iterator[tuple[Path, str]]:
    """The (path, name) of a file, or of each source file below a directory, in sorted order."""
    path, name = parse_target(target)
    if not path.is_dir():
        yield path, name
        return
    paths = []
    for directory, directory_names, filenames in path.walk():
        directory_names[:] = [
            x for x in directory_names if x[0] != "." and not (directory / x / "pyvenv.cfg").exists()
        ]
        paths += [directory / x for x in filenames if x[0] != "." and x.lower().endswith(_SUFFIXES)]
    if not paths:
        raise ValueError(f"the directory {path} has no .py, .ipynb or .m file")
    yield from ((path, "") for path in sorted(paths))


def _run_check(arguments: argparse.Namespace) -> tuple[str, bool | None]:
    options = Options(
        answers=not arguments.hints,
        timeout=validate_nonnegative_float(arguments.timeout, "--timeout"),
        notation=resolve_notation(arguments.notation),
        textbook={name: x for name in _TEXTBOOK_OPTIONS if (x := getattr(arguments, name)) is not None},
    )
    validate_options(options)
    time_limit = arguments.time_limit
    if time_limit is None:
        time_limit = min(max(30.0, 3 * options.timeout), _MAX_TIME_LIMIT)
    if not 0 < time_limit <= _MAX_TIME_LIMIT:
        raise ValueError(
            f"--time-limit must be above 0 and at most {_MAX_TIME_LIMIT}, but got {time_limit:g}"
        )
    if arguments.jobs is not None and arguments.jobs < 1:
        raise ValueError(f"--jobs must be at least 1, but got {arguments.jobs}")
    targets = [pair for target in arguments.targets for pair in _expand_target(target)]
    is_single_file = len(targets) == 1 and not Path(arguments.targets[0]).is_dir()

    with ThreadPoolExecutor(arguments.jobs or os.process_cpu_count()) as executor:
        pending = executor.map(
            lambda target: check_in_worker(target[0], target[1], options, time_limit), targets
        )
        shows_progress = not is_single_file and sys.stderr.isatty()
        results = list(tqdm(pending, total=len(targets), leave=False) if shows_progress else pending)
    counts = Counter(result.verdict for result in results)
    ok = False if counts["wrong"] else None if counts["unknown"] else True
    rows = [(str(path), result) for (path, _), result in zip(targets, results)]
    if arguments.json:
        return "\n".join(json.dumps({"path": path} | result._asdict()) for path, result in rows), ok
    if not is_single_file:
        totals = f"{counts['right']} right, {counts['wrong']} wrong, {counts['unknown']} unknown"
        return "\n".join([*(_format_row(*row) for row in rows), totals]), ok
    if ok is None:
        print("glassgrad:", results[0].message, file=sys.stderr)
    return "" if ok is None else results[0].message, ok


def _format_row(path: str, result: FileResult) -> str:
    location = f" (line {result.line_number})" if result.line_number else ""
    return f"{result.verdict:<8}{path}{location}: {result.message.partition('\n')[0]}"
