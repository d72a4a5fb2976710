"""Path normalization, file identity, and redaction of local directories from text."""

import os
import re
from pathlib import Path

type AnyPath = str | os.PathLike[str]
type FileIdentity = tuple[int, int] | Path

_ABSOLUTE_PATH_START = re.compile(r"(?:(?<![\w.~/])|(?<=(?<!\S)-\w))/(?!/)")
"""At the start of a word, or attached to a short option as in `-o/tmp/out`."""


def resolve_path(path: AnyPath) -> Path:
    """Return the absolute path that a write to `path` reaches: no `~`, `..` or symbolic link."""
    return Path(os.path.realpath(expand_home(path)))


def normalize_path(path: AnyPath) -> Path:
    """Expand `~` and resolve `..`, so that every system call reaches what `resolve_path` does.

    The rest keeps the user's spelling, for messages: a relative path stays relative.
    """
    expanded = expand_home(path)
    if os.pardir not in expanded.parts or expanded.exists():
        return expanded
    resolved = resolve_path(expanded)
    return resolved if expanded.is_absolute() else Path(os.path.relpath(resolved))


def get_file_identity(path: AnyPath) -> FileIdentity:
    """Return a key that is equal for all names of one file, including hard links.

    It is the device and inode numbers, or the resolved path if the file does not exist.
    """
    try:
        status = normalize_path(path).stat()
    except OSError:
        return resolve_path(path)
    return status.st_dev, status.st_ino


def redact_paths(text: str) -> str:
    """Remove this machine's directories from `text`, for a file that others will read.

    An absolute path below the working directory becomes relative, and any other loses its
    directories. Only existing directories count, so a layer name such as `/head/Conv` is kept.
    """
    pieces, index = [], 0
    working_directory = Path.cwd()
    while match := _ABSOLUTE_PATH_START.search(text, index):
        start = end = match.start()
        while (slash := text.find("/", end + 1)) > 0 and Path(text[start:slash]).is_dir():
            end = slash
        pieces.append(text[index:start])
        if end == start:
            pieces.append("/")
        elif working_directory in (directory := resolve_path(text[start:end])).parents:
            is_root = working_directory == working_directory.parent
            pieces.append("" if is_root else f"{directory.relative_to(working_directory)}/")
        index = end + 1
    return "".join(pieces) + text[index:]


def expand_home(path: AnyPath) -> Path:
    """Like `Path.expanduser`, which raises for a file name such as `~old.npy`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
