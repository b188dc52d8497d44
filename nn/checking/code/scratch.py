"""A scratch working directory for checked code: a step that saves its weights would save our random ones.

An audit hook sees each access to a path before it happens. It copies a file into the scratch directory when
a relative path first names it, and refuses writes elsewhere. It guards against accidents, not hostile code.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, wraps
from pathlib import Path
from typing import Any

# For each audit event, the indices of the paths that it changes. These act on a symlink, not on its target.
_ENTRY_EVENTS = {"os.rename": (0, 1), "os.link": (0, 1), "os.symlink": (1,)} | dict.fromkeys(
    ["os.remove", "os.mkdir", "os.rmdir", "shutil.rmtree"], (0,)
)
_WRITE_EVENTS = {"os.truncate", "os.chmod", "os.chown", "os.utime", "sqlite3.connect", "glassgrad.write"}
_LISTING_EVENTS = {"os.listdir", "os.scandir"}
_READ_EVENTS = {"open", "os.chdir", "glassgrad.read", *_LISTING_EVENTS}
_PROCESS_EVENTS = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.startfile"}
_PROCESS_EVENTS |= {"_posixsubprocess.fork_exec", "_winapi.CreateProcess"}  # as multiprocessing starts one

_active_directories: list[_ScratchDirectory] = []  # at most one
_thread_state = threading.local()


class _ScratchDirectory:
    """`path` stands for each of `sources`. Its ancestors stand for theirs, so that ../data.csv is found."""

    def __init__(self, root: Path, sources: Sequence[Path]) -> None:
        self._root, self.sources = root, sources
        self.path = root.joinpath(*sources[0].parts[1:])
        self.path.mkdir(parents=True, exist_ok=True)
        self._writable_paths = [root, Path(os.devnull)]
        self._copied_paths: set[Path] = set()
        self._other_threads = set(threading.enumerate()) - {threading.current_thread()}

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Prepare the paths that `event` is about to access, or raise PermissionError."""
        is_checked_code = threading.current_thread() not in self._other_threads
        if event in _PROCESS_EVENTS and is_checked_code and not _is_library_import():
            raise PermissionError(f"checked code may not start a process ({event})")
        if event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            self._writable_paths.append(Path(os.fsdecode(arguments[0])).resolve())
        is_write = event in _WRITE_EVENTS or event in _ENTRY_EVENTS
        if not is_write and event not in _READ_EVENTS:
            return
        for name in (arguments[index] for index in _ENTRY_EVENTS.get(event, (0,))):
            if not isinstance(name, (str, bytes, os.PathLike)):
                continue  # a file descriptor or a stream
            path = Path(os.fsdecode(name))
            if event == "sqlite3.connect" and str(path).startswith("file:/"):
                path = Path.from_uri(str(path).partition("?")[0])
            is_entry = event in _ENTRY_EVENTS and path.name != ".."
            path = path.parent.resolve() / path.name if is_entry else path.resolve()
            if event == "os.symlink":  # a copy of the user's own link would be in the way
                self._copied_paths.add(path)
            if path.is_relative_to(self._root):
                self._copy_original(path, is_listed=event in _LISTING_EVENTS)
            if is_write or (
                event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not path.is_dir()
            ):
                self._authorize_write(path, is_checked_code)

    def _authorize_write(self, path: Path, is_checked_code: bool) -> None:
        if not is_checked_code:
            if path.is_relative_to(self._root):  # the file would be deleted with the scratch directory
                raise PermissionError(
                    f"cannot write {path.name} by a relative path while another thread runs a glassgrad check"
                )
        elif not any(map(path.is_relative_to, self._writable_paths)) and not _is_library_import():
            raise PermissionError(
                f"checked code may not change {path}; use a relative path, which is redirected to a scratch "
                "directory, or skip the write during the check"
            )

    def _copy_original(self, path: Path, is_listed: bool = False) -> None:
        """Copy the file that `path` stands for, once. A listed directory gets empty placeholders."""
        if path == self._root:
            return
        self._copy_original(path.parent)
        if (path in self._copied_paths and not is_listed) or path.is_symlink() or not path.parent.is_dir():
            return
        self._copied_paths.add(path)
        candidates = (source / os.path.relpath(path, self.path) for source in self.sources)
        original = next(filter(os.path.exists, candidates), None)
        if original and original.is_file() and not is_listed:
            shutil.copyfile(original, path)
        elif original and original.is_dir():
            path.mkdir(exist_ok=True)
            for child in original.iterdir() if is_listed else ():
                if (placeholder := path / child.name) not in self._copied_paths:
                    placeholder.mkdir(exist_ok=True) if child.is_dir() else placeholder.touch()


def _is_library_import() -> bool:
    """Whether the event comes from importing an installed package, which may build its caches."""
    frame = sys._getframe().f_back
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    is_imported = frame and frame.f_back and frame.f_back.f_code.co_filename.startswith("<frozen importlib")
    return bool(frame and is_imported and "-packages" in frame.f_code.co_filename)


@contextlib.contextmanager
def enter_scratch_directory(data_directories: Sequence[Path] = ()) -> Iterator[Path]:
    """Change to a scratch directory that mirrors the working directory, and then `data_directories`."""
    _install_audit_hook()
    _audit_torch_writer()
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="glassgrad-", ignore_cleanup_errors=True)
        )
        directory = _ScratchDirectory(Path(root).resolve(), [Path.cwd(), *data_directories])
        for name in "exists", "isfile", "isdir", "getsize":  # np.loadtxt tests a path before it opens it
            stack.callback(setattr, os.path, name, function := getattr(os.path, name))
            setattr(os.path, name, _add_audit_event(function, "glassgrad.read", 0))
        stack.enter_context(contextlib.chdir(directory.path))
        stack.callback(_active_directories.clear)
        _active_directories.append(directory)
        yield Path(root).resolve()


def get_working_directory() -> Path:
    """The user's working directory, also while a scratch directory stands for it."""
    return _active_directories[0].sources[0] if _active_directories else Path.cwd()


@contextlib.contextmanager
def suspend_auditing() -> Iterator[None]:
    """Exempt this thread's accesses, which are the checker's own."""
    _thread_state.is_suspended = True
    try:
        yield
    finally:
        _thread_state.is_suspended = False


@cache  # an audit hook cannot be removed, so it is installed once
def _install_audit_hook() -> None:
    events = {*_ENTRY_EVENTS, *_WRITE_EVENTS, *_READ_EVENTS, *_PROCESS_EVENTS}
    events |= {"import", "tempfile.mkstemp", "tempfile.mkdtemp"}

    def dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events and not getattr(_thread_state, "is_suspended", False):
            for directory in _active_directories:
                with suspend_auditing():
                    _audit_torch_writer()
                    directory.handle_event(event, arguments)

    sys.addaudithook(dispatch_event)


def _audit_torch_writer() -> None:
    """torch.save opens its file in C++, which raises no audit event. Once torch is loaded, add one."""
    writer: Any = getattr(sys.modules.get("torch._C"), "PyTorchFileWriter", None)
    if writer and not hasattr(writer.__init__, "__wrapped__"):
        writer.__init__ = _add_audit_event(writer.__init__, "glassgrad.write", 1)


def _add_audit_event(function: Callable[..., Any], event: str, path_index: int) -> Callable[..., Any]:
    @wraps(function)
    def call_function(*arguments: Any, **keywords: Any) -> Any:
        sys.audit(event, *arguments[path_index:], *keywords.values())
        return function(*arguments, **keywords)

    return call_function
