"""Mutual exclusion between the processes and threads that write into one directory."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from .errors import SystolixError
from .paths import resolve_path

_locked_directories: ContextVar[tuple[Path, ...]] = ContextVar("locked_directories", default=())


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold a reentrant, exclusive lock on it.

    The lock is on the directory itself, so it leaves no lock file and ends with its process.
    Directories that were created here and are still empty afterwards are removed.
    """
    target = resolve_path(directory)
    if target in _locked_directories.get():
        yield
        return
    with ExitStack() as stack:
        try:
            created = [path for path in (target, *target.parents) if not path.exists()]
            stack.callback(os.close, _acquire_lock(target))
        except OSError as error:
            raise SystolixError(
                f"cannot write to the directory {directory}: {error.strerror}"
            ) from None
        token = _locked_directories.set((*_locked_directories.get(), target))
        try:
            yield
        finally:
            _locked_directories.reset(token)
            with suppress(OSError):
                for path in created:
                    path.rmdir()


def _acquire_lock(directory: Path) -> int:
    """Return a locked descriptor. It retries if the previous holder removed the directory."""
    while True:
        directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack, suppress(FileNotFoundError):
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(descriptor), directory.stat()):
                stack.pop_all()
                return descriptor
