"""Files that were opened before the check. Writes to them raise no audit event, and name no path."""

import contextlib
import io
import mmap
import os
import shelve
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np


def is_writable_file(value: Any) -> bool:
    """Whether `value` is an open file on disk, with no compression or other state in between."""
    if not isinstance(value, (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)):
        return False
    buffer = getattr(value, "buffer", value)
    raw = getattr(buffer, "raw", buffer)
    return isinstance(raw, io.FileIO) and not raw.closed and raw.writable() and os.path.isfile(raw.fileno())


def reject_mapped_array(array: np.ndarray) -> None:
    """Raise if writing to `array` would write to a file."""
    owner: Any = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    mapping = owner.base.obj if isinstance(owner.base, memoryview) else owner.base
    if isinstance(mapping, mmap.mmap) and getattr(owner, "mode", "r+") != "c":
        raise ValueError(
            f"the check would write to {getattr(owner, 'filename', 'a file')} through a memory-mapped array; "
            "load it without mmap_mode, or with mmap_mode='r'"
        )


@contextlib.contextmanager
def redirect_writes(file: Any) -> Iterator[None]:
    """Make an open file or shelf write to a temporary copy."""
    with contextlib.ExitStack() as stack:
        if isinstance(file, shelve.Shelf):
            stack.callback(vars(file).update, dict(vars(file)))
            with contextlib.suppress(ValueError):  # it is closed
                vars(file).update(dict={key: file.dict[key] for key in file.dict.keys()}, cache={})  # type: ignore[attr-defined]  # noqa: SIM118
            yield
            return
        file.flush()
        original = stack.enter_context(open(os.dup(file.fileno()), "rb", buffering=0))
        substitute = stack.enter_context(tempfile.TemporaryFile(buffering=0))
        position = original.tell()
        if file.readable():
            original.seek(0)
            shutil.copyfileobj(original, substitute)
        substitute.seek(position)
        os.dup2(substitute.fileno(), file.fileno(), inheritable=False)
        try:
            yield
        finally:
            if not file.closed:
                file.flush()
                os.dup2(original.fileno(), file.fileno(), inheritable=False)
                file.seek(position)
