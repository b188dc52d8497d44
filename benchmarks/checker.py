"""How often `glassgrad check` gives a verdict on public programs, and finds the line of an injected bug.

Usage: python benchmarks/checker.py DIRECTORY [BUG_COUNT [OPTION…]]

checker_sample.csv lists the programs. DIRECTORY holds a checkout of each one's commit in OWNER/NAME. They
are run, in temporary copies, so read them first; some import `past`, from the package `future`. Each correct
program that passes gets BUG_COUNT seeded bugs (4 by default), one at a time, in its `backward_lines`: ranges
such as 20-31, or 7:20-31 in a notebook's cell 7. Each OPTION is passed to the checker.

The labels are a language model's, from reading the code. No rule of the checker may be fitted to this sample.
"""

import csv
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from checker_mutations import list_mutations

VERDICTS = {0: "right", 1: "wrong", 2: "unknown"}
# A blamed statement starts a line of the report. Without a verdict, the statement that raised follows "at".
LOCATION = re.compile(r"(?:^\s*|, at )(\S+?)(?:, cell (\d+))?, line (\d+): ", re.MULTILINE)


def read_cells(path):
    """The lines of each cell, by its number. A file that is no notebook is cell 0."""
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".ipynb":
        return {0: text.split("\n")}
    return {number: "".join(x["source"]).split("\n") for number, x in enumerate(json.loads(text)["cells"], 1)}


def replace_line(path, cell, line_number, line):
    lines = read_cells(path)[cell]
    lines[line_number - 1] = line
    text = "\n".join(lines)
    if cell:
        notebook = json.loads(path.read_text(encoding="utf-8"))
        notebook["cells"][cell - 1]["source"] = text
        text = json.dumps(notebook)
    path.write_text(text, encoding="utf-8")


def draw_bugs(path, program, count):
    """(kind, cell, line number, line) for `count` bugs, each of another kind."""
    cells, bugs_by_kind = read_cells(path), defaultdict(list)
    for cell_text, first, last in re.findall(r"(?:(\d+):)?(\d+)-(\d+)", program["backward_lines"]):
        lines = cells[cell := int(cell_text or 0)]
        for line_number in range(int(first), int(last) + 1):
            for kind, line in list_mutations(lines[line_number - 1], "\n".join(lines)):
                bugs_by_kind[kind].append((kind, cell, line_number, line))
    generator = random.Random(program["repository"])
    kinds = generator.sample(sorted(bugs_by_kind), len(bugs_by_kind))
    return [generator.choice(bugs_by_kind[kind]) for kind in kinds[:count]]


def run_checker(checkout, program, options, bug=None):
    """The verdict, and the (file name, cell, line number) of each statement that the report blames."""
    with tempfile.TemporaryDirectory() as directory:
        root = shutil.copytree(checkout, Path(directory, "checkout"), ignore=shutil.ignore_patterns(".git"))
        path = root / program["path"]
        if bug:
            replace_line(path, *bug[1:])
        # As in the author's editor, the checkout's root is importable.
        search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(root)]))
        result = subprocess.run(
            [sys.executable, "-P", Path(sys.executable).with_name("glassgrad"), "check", path.name, *options],
            cwd=path.parent,
            env=os.environ | {"PYTHONPATH": search_path},
            capture_output=True,
            text=True,
        )
    matches = LOCATION.findall(result.stdout + result.stderr)
    return VERDICTS[result.returncode], {(name, int(cell or 0), int(line)) for name, cell, line in matches}


def main(directory, bug_count=4, *options):
    with Path(__file__).with_name("checker_sample.csv").open(encoding="utf-8") as file:
        programs = list(csv.DictReader(file))
    program_counts, bug_counts = Counter(), Counter()
    for program in programs:
        checkout = Path(directory, program["repository"])
        path = checkout / program["path"]
        verdict, _ = run_checker(checkout, program, options)
        program_counts[f"{program['kind']}, labelled {program['model_label']}: {verdict}"] += 1
        print(f"{program['repository']}: labelled {program['model_label']}, {verdict}", flush=True)
        for bug in draw_bugs(path, program, int(bug_count)) if verdict == "right" else ():
            kind, cell, line_number, line = bug
            bug_verdict, locations = run_checker(checkout, program, options, bug)
            is_found = locations == {(path.name, cell, line_number)}
            outcome = f"{bug_verdict}, {'its' if is_found else 'another' if locations else 'no'} line"
            bug_counts[outcome] += 1
            print(f"    {outcome:<22}{kind}, line {line_number}: {line.strip()}", flush=True)
    # A bug that is called right may change no number: read each of them.
    for title, counts in ("programs", program_counts), ("injected bugs", bug_counts):
        print(f"\n{counts.total()} {title}")
        for outcome, count in sorted(counts.items()):
            print(f"{count:5}  {outcome}")


if __name__ == "__main__":
    main(*sys.argv[1:])
