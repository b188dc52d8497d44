"""Keeping checked code away from the user's files, streams, logs and global random generators."""

import contextlib
import io
import logging
import os
import random
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nn.checking.code.scratch import enter_scratch_directory

_lock = threading.RLock()  # the working directory belongs to the process, so checks run one at a time


class _NullStream(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


@contextlib.contextmanager
def isolate_user_code(*data_directories: Path) -> Iterator[None]:
    """Run code in a scratch directory, with no input, output, logging or warnings. Calls may be nested.

    A relative path is read from the working directory or else from `data_directories`. A write by any other
    path, or the start of a process, raises PermissionError.
    """
    with _lock, contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(np.errstate(all="ignore"))
        if not isinstance(sys.stdin, _NullStream):  # this is the outermost call
            replacements = dict.fromkeys(["stdin", "stdout", "stderr"], _NullStream())
            import_path = [os.path.abspath(entry) for entry in sys.path]  # "" means the working directory
            for name, value in (replacements | {"path": import_path}).items():
                stack.callback(setattr, sys, name, getattr(sys, name))
                setattr(sys, name, value)
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
            stack.callback(
                _remove_log_handlers, stack.enter_context(enter_scratch_directory(data_directories))
            )
        yield


def _remove_log_handlers(scratch_directory: Path) -> None:
    """Remove the handlers that the checked code created, which would discard every later record."""
    for logger in logging.root, *logging.root.manager.loggerDict.values():
        for handler in list(getattr(logger, "handlers", ())):
            is_in_scratch = Path(getattr(handler, "baseFilename", "")).is_relative_to(scratch_directory)
            if is_in_scratch or isinstance(vars(handler).get("stream"), _NullStream):
                logger.removeHandler(handler)  # type: ignore[union-attr]
                handler.close()
