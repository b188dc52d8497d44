"""Checking a file in a process of its own, so that a hang, a crash or an exit affects only that file."""

import faulthandler
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

from autodiff.reports import format_filename
from nn.checking.code.conventions.request import Options
from nn.checking.code.conventions.table import check_file
from nn.checking.code.isolation import isolate_user_code
from nn.checking.code.oracle.snapshot import is_user_file

_MEMORY_LIMIT = 4 * 2**30  # bytes
_STARTUP_SECONDS = 30  # the worker enforces its own time limit once it has started
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")


class FileResult(NamedTuple):
    """The outcome for one file. `message` is the whole report, whose first line is a summary."""

    verdict: Literal["right", "wrong", "unknown"]
    line_number: int | None
    fix: str | None
    message: str


def check_in_worker(path: Path, name: str, options: Options, time_limit: float) -> FileResult:
    """`check_file` in a new process, which is ended after `time_limit` seconds."""
    with tempfile.TemporaryDirectory(prefix="glassgrad-", ignore_cleanup_errors=True) as directory:
        result_path, stack_path = Path(directory, "result.json"), Path(directory, "stack.txt")
        stack_path.touch()
        # With TMPDIR, the scratch directory of a worker that is killed is deleted too.
        environment = {"TMPDIR": directory, "MPLBACKEND": "agg", "PYTHONPATH": os.pathsep.join(sys.path)}
        environment |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        try:
            status = subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                input=pickle.dumps((path.absolute(), name, options, time_limit, result_path, stack_path)),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | environment,
                timeout=time_limit + _STARTUP_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            return FileResult("unknown", None, None, f"cannot check {path.name}: the worker did not respond")
        if result_path.exists() and (text := result_path.read_text()):
            return FileResult(*json.loads(text))
        stack = _ESCAPE.sub(lambda match: chr(int(match[0][2:], 16)), stack_path.read_text(errors="replace"))

    frames = _FRAME.findall(stack)
    if options.timeout and any(Path(x[0]).parent == Path(__file__).with_name("repair") for x in frames):
        return check_in_worker(path, name, options._replace(timeout=0), time_limit)  # only the search failed
    if stack.startswith("Timeout"):
        reason = f"it was still running after {time_limit:g} seconds (--time-limit)"
    elif crash := re.match("Fatal Python error: (.*)", stack):
        reason = f"it crashed Python ({crash[1]})"
    else:
        reason = f"it ended the process with exit status {status}"
    line_number = None
    if frame := next((frame for frame in frames if is_user_file(frame[0])), None):
        line_number = int(frame[1])
        reason += f", in {frame[2]} at {format_filename(frame[0])}, line {line_number}"
    return FileResult("unknown", line_number, None, f"cannot check {path.name}: {reason}.")


def _run_worker(
    path: Path, name: str, options: Options, time_limit: float, result_path: Path, stack_path: Path
) -> NoReturn:
    if sys.platform == "linux":  # macOS does not enforce a memory limit, and Windows has no `resource`
        import resource

        # Octave inherits the limit on processor time, so it cannot loop forever after this process has ended.
        for kind, limit in (
            (resource.RLIMIT_DATA, _MEMORY_LIMIT),
            (resource.RLIMIT_CPU, 2 * int(time_limit) + 10),
        ):
            soft_limit, hard_limit = resource.getrlimit(kind)
            if soft_limit == resource.RLIM_INFINITY or soft_limit > limit:
                resource.setrlimit(kind, (limit, hard_limit))
    exit_process = os._exit
    with (
        stack_path.open("w") as stack_file,
        result_path.open("w") as result_file,
        isolate_user_code(path.parent),
    ):

        def exit_with_stack(status: int) -> NoReturn:
            faulthandler.dump_traceback(stack_file, all_threads=False)
            exit_process(status)

        os._exit = exit_with_stack
        faulthandler.enable(stack_file)
        # This watchdog is a C thread: it ends a loop inside a library, and a worker whose parent is gone.
        faulthandler.dump_traceback_later(time_limit, file=stack_file, exit=True)
        try:
            report = check_file(path, name, options)
            result = FileResult(
                "right" if report.ok else "wrong", report.line_number, report.fix, str(report)
            )
        except (ValueError, OSError) as error:
            line_number, fix = getattr(error, "line_number", None), getattr(error, "fix", None)
            result = FileResult("unknown", line_number, fix, str(error))
        except BaseException as error:
            result = FileResult(
                "unknown", None, None, f"cannot check {path.name}: the check raised {error!r}"
            )
        print(json.dumps(result), file=result_file, flush=True)
        exit_process(0)  # the code's threads, finalizers and atexit functions must not outlive the isolation


if __name__ == "__main__":
    _run_worker(*pickle.load(sys.stdin.buffer))
