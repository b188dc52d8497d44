"""The `glassgrad` command. Each subcommand's `run(options)` returns its output and whether it passed."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from nn.cli import check, derive, explain, practice


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0, 1 for a check that fails, or 2 for bad input or no verdict."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")  # Windows' code pages have no δ or Θ
    try:
        options = _build_parser().parse_args(argv)
        text, ok = options.run(options)
    except (ValueError, ArithmeticError, IndexError, OSError) as error:
        print("glassgrad:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    try:
        print(text, end="\n" if text else "", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails too
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` may close the pipe early
            print(f"glassgrad: cannot write the output: {error.strerror}", file=sys.stderr)
            return 2
    return {True: 0, False: 1, None: 2}[ok]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def _build_parser() -> _Parser:
    parser = _Parser(prog="glassgrad", description="See and check every number of backpropagation.")
    parser.add_argument("--version", action="version", version=f"glassgrad {version('glassgrad')}")
    commands = parser.add_subparsers(required=True, metavar="{explain,practice,derive,check}")
    for command in explain, practice, derive, check:
        command.add_command(commands)
    return parser
