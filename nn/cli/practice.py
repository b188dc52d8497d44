"""`glassgrad practice`: a page with a course of backpropagation problems."""

import argparse
import random
from pathlib import Path
from typing import Any

from autodiff.validation import validate_integer
from nn.notation import NOTATIONS, resolve_notation
lazy from nn.views.explorer.course import build_course


def add_command(commands: Any) -> None:
    parser = commands.add_parser("practice", help="write a page of problems that checks your answers")
    parser.set_defaults(run=_run_practice)
    add = parser.add_argument
    add(
        "--sizes",
        nargs="+",
        type=int,
        metavar="N",
        help="one network, such as 2 3 1 (default: a course of five)",
    )
    add("--loss", default="squared_error", metavar="NAME", help="squared_error (default) or cross_entropy")
    add("--notation", default="theta", metavar="NAME", help=f"one of {', '.join(NOTATIONS)} (default: theta)")
    add("--seed", type=int, metavar="N", help="the same seed gives the same numbers (default: random)")
    add("--out", type=Path, default=Path("practice.html"), metavar="FILE", help="default: practice.html")


def _run_practice(options: argparse.Namespace) -> tuple[str, bool]:
    seed = random.randrange(10_000) if options.seed is None else validate_integer("--seed", options.seed, 0)
    build_course(options.sizes, resolve_notation(options.notation), seed, options.loss).save(options.out)
    return f"Wrote {options.out} with --seed {seed}. Open it in a browser.", True
