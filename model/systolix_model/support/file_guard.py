"""Tracks the inputs and outputs of one command or API call, so that no output destroys another.

Readers call `protect_inputs`, and the writers in `files` and `output_directory` call
`check_output`. Outside a `guard_files` block, neither has any effect.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from .errors import SystolixError
from .paths import AnyPath, FileIdentity, get_file_identity, normalize_path, resolve_path

CHECKSUM_MANIFEST_NAME = ".systolix-files.json"
"""The file in which an output directory records the checksums of its generated files."""
_OUTPUT_SUFFIXES = frozenset(
    {".fst", ".html", ".json", ".npy", ".npz", ".sxq", ".toml", ".vcd", ".xml"}
)
"""Of the files that options name. None is an image, so none is a sample of an input directory."""


@dataclass
class FileGuard:
    inputs: dict[FileIdentity, Path] = field(default_factory=dict)
    """The absolute paths of input files and input directories."""
    outputs: dict[str, Path] = field(default_factory=dict)
    """The output files that options name, by option."""


_active_guard: ContextVar[FileGuard | None] = ContextVar("file_guard", default=None)


@contextmanager
def guard_files() -> Iterator[FileGuard]:
    """Track files for the duration of the block. A nested block shares the outer one's guard."""
    token = _active_guard.set(guard := _get_guard())
    try:
        yield guard
    finally:
        _active_guard.reset(token)


def protect_inputs(sources: Iterable[object]) -> None:
    """Declare input files and input directories for `check_output`. Non-paths are ignored."""
    guard = _get_guard()
    for source in sources:
        if isinstance(source, str | PathLike):
            path = normalize_path(source)
            if isinstance(identity := get_file_identity(path), tuple):
                guard.inputs[identity] = path.absolute()
    for option_name, path in guard.outputs.items():
        check_output(path, option_name=option_name)


def reserve_output(path: Path, option_name: str) -> None:
    """Declare, before any work, the file that an option names. No other output may use it."""
    check_unreserved(path, option_name)
    check_output(path, option_name=option_name)
    _get_guard().outputs[option_name] = path


def is_input(path: AnyPath) -> bool:
    identity = get_file_identity(path)
    input_path = _get_guard().inputs.get(identity)
    # An input of an earlier call may have been deleted since, and its inode number reused.
    return input_path is not None and get_file_identity(input_path) == identity


def check_output(path: Path, *, option_name: str = "writing", is_generated: bool = False) -> None:
    """Raise if `path` is an input, or an existing file in an input directory.

    So that a command can be repeated, the second rule exempts a file with one of
    `_OUTPUT_SUFFIXES`, and one that Systolix recorded as its own (`is_generated`).
    """
    target = resolve_path(path)
    if target.name == CHECKSUM_MANIFEST_NAME and not is_generated:
        raise SystolixError(f"{option_name} {path} would overwrite the record of generated files")
    if not target.is_file():
        return
    if is_input(target):
        raise SystolixError(f"{option_name} {path} would overwrite an input; choose another path")
    directories = (*target.parents, *normalize_path(path).absolute().parents)
    is_replaceable = is_generated or target.suffix.lower() in _OUTPUT_SUFFIXES
    if not is_replaceable and any(map(is_input, directories)):
        raise SystolixError(
            f"{option_name} {path} would overwrite an input directory's file; "
            "choose another path, or delete that file first"
        )


def check_unreserved(path: Path, output_name: str) -> None:
    """Raise if another output has reserved `path`, or if one of the two lies inside the other."""
    for option_name, reserved in _get_guard().outputs.items():
        if option_name == output_name:
            continue
        first, second = resolve_path(reserved), resolve_path(path)
        is_nested = first in second.parents or second in first.parents
        if is_nested or get_file_identity(first) == get_file_identity(second):
            shared_path = path if second in first.parents else reserved
            raise SystolixError(
                f"{option_name} and {output_name} both name {shared_path}; choose another path"
            )


def _get_guard() -> FileGuard:
    return _active_guard.get() or FileGuard()
