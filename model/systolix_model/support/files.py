"""Atomic file replacement, so that an interrupted write leaves no partial file."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import SystolixError
from .file_guard import check_output
from .paths import resolve_path


@contextmanager
def replace_atomically(path: Path, *, is_generated: bool = False) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` only if the block completes.

    A replaced file keeps its mode and, where permitted, its owner and group. An input is never
    replaced: `check_output` defines that rule and `is_generated`.
    """
    target = resolve_path(path)
    temporary_path = target.parent / f".{secrets.token_hex(4)}.{target.name}"
    try:
        check_output(path, is_generated=is_generated)
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise SystolixError(f"cannot write {path}: it is not an ordinary file")
        target.parent.mkdir(parents=True, exist_ok=True)
        if target_exists := target.is_file():
            temporary_path.touch(0o600)  # A private file must not be readable while it is written.
        yield temporary_path
        if target_exists:
            with suppress(OSError):
                os.chown(temporary_path, -1, target.stat().st_gid)
                os.chown(temporary_path, target.stat().st_uid, -1)
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise SystolixError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
