"""Atomic writes of a model, a picture or a page."""

import os
import shutil
from pathlib import Path


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """Write through a temporary file, so that a failure leaves any existing file intact."""
    expanded_path = Path(path).expanduser()
    target = expanded_path.resolve()
    temporary_path = target.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        if expanded_path.exists() and not expanded_path.is_file():  # never replace a pipe or a device
            expanded_path.write_bytes(content)
            return
        with temporary_path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            target.open("ab").close()  # raises if it is read-only, which replacing would not
            shutil.copymode(target, temporary_path)
        os.replace(temporary_path, target)
    except OSError as error:
        raise type(error)(f"{path}: {error.strerror or error}") from None
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
