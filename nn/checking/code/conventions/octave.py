"""The course's nnCostFunction.m, called through the `octave` command."""

import contextlib
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import numpy as np
lazy import scipy.io

from nn.checking.code.conventions.request import UnsupportedCodeError
from nn.checking.code.scratch import get_working_directory, suspend_auditing
from nn.checking.code.sources import read_text

_TIMEOUT_SECONDS = 20
_END_MARKER = b"<end of call>\n"
# One process serves every call, since Octave takes longer to start than all of them do. Each byte on its
# standard input requests one. The directories come from call.mat, so that no path needs quoting.
_SCRIPT = r"""
while !isempty(fread(stdin, 1))
  load call.mat;
  addpath(cellfun(@char, directories, 'UniformOutput', false){:}, '-end');
  try
    [J, grad] = checked_function(inputs{:});
    J = full(double(J));
    grad = full(double(grad));
    save -v7 result.mat J grad;
  catch failure
    message = double(failure.message);
    save -v7 result.mat message;
  end
  fputs(stderr, "<end of call>\n");
end
"""


class OctaveError(RuntimeError):
    """The function raised an error in Octave."""


@contextlib.contextmanager
def open_octave_function(path: Path) -> Iterator[Callable[..., tuple[Any, Any]]]:
    """A Python function that passes its arguments to the function in `path`, and returns (J, gradient)."""
    source = read_text(path)
    if not (executable := shutil.which("octave")):
        raise UnsupportedCodeError("it needs GNU Octave, but `octave` is not on the path")
    command = [executable, "--norc", "--quiet", "--no-history", "--no-window-system", "--eval", _SCRIPT]
    path = path.absolute()
    with tempfile.TemporaryDirectory() as root:
        directory = Path(root, *path.parent.parts[1:])  # as deep as the original, for addpath('../lib')
        directory.mkdir(parents=True, exist_ok=True)
        # Octave finds a function by its file's name, which a download may have made "ex4 (1).m".
        (directory / "checked_function.m").write_text(source, encoding="utf-8")
        with suspend_auditing():
            _copy_libraries(source, path.parent, directory, Path(root))
            process = Popen(command, cwd=directory, bufsize=0, stdin=PIPE, stdout=DEVNULL, stderr=PIPE)
        with process:
            try:
                yield partial(_call_function, process, directory, path)
            finally:
                process.kill()


def _copy_libraries(source: str, origin: Path, destination: Path, root: Path) -> None:
    """Copy the .m files of private/, and of each directory that a line with `addpath` names."""
    arguments = " ".join(re.findall(r"addpath(.*)", source))
    for name in {"private", *re.findall(r"(?:\.\./)*\w[\w./-]*", arguments)}:
        for library_path in (origin / name).rglob("*.m"):
            copy_path = (destination / name / library_path.relative_to(origin / name)).resolve()
            if copy_path.is_relative_to(root.resolve()):
                copy_path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(library_path, copy_path)


def _call_function(process: Any, directory: Path, path: Path, *arguments: Any) -> tuple[Any, Any]:
    inputs = [np.asarray(argument, float) for argument in arguments]
    directories = [np.frombuffer(bytes(x), np.uint8)[None] for x in (path.parent, get_working_directory())]
    variables = {"inputs": np.fromiter(inputs, object), "directories": np.fromiter(directories, object)}
    with suspend_auditing():  # the directory may be older than the scratch directory
        scipy.io.savemat(directory / "call.mat", variables, oned_as="column")
    watchdog = threading.Timer(_TIMEOUT_SECONDS, process.kill)
    watchdog.start()
    try:
        with contextlib.suppress(OSError):  # the process has ended, which the read below reports
            process.stdin.write(b".")
        has_returned = any(line.endswith(_END_MARKER) for line in process.stderr)
    finally:
        watchdog.cancel()
    if not has_returned:
        raise OctaveError(f"the function ended Octave, or did not return within {_TIMEOUT_SECONDS} seconds")
    result = scipy.io.loadmat(directory / "result.mat")
    if "message" in result:
        message = result["message"].astype(np.uint8).tobytes().decode(errors="replace")
        message = message.replace(str(directory / "checked_function.m"), path.name)
        raise OctaveError(" ".join(message.replace("checked_function", path.stem).split()))
    return result["J"], result["grad"]
