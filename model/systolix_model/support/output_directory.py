"""Writes generated files into a directory where the user may edit them or keep other files.

A hidden manifest records the SHA-256 checksum of each generated file. A file that still has that
checksum is unedited, and safe to replace or remove. Each command writes its own `Group` of files.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, StringConstraints, ValidationError

from .directory_lock import lock_directory
from .errors import SystolixError, format_option
from .file_guard import CHECKSUM_MANIFEST_NAME, check_output, check_unreserved, is_input
from .files import replace_atomically
from .paths import FileIdentity, get_file_identity, normalize_path

_MERGE_HINT = "move it out of the directory, and then make your changes in the one that is written"

Group = Literal[
    "core", "program", "model", "vectors", "figures", "sweep", "soc", "built", "bitstream"
]
Files = Mapping[str, bytes]
FileStream = Iterable[tuple[str, bytes]]
"""(name, content) pairs produced lazily, for groups that are too large to keep in memory."""

FILE_NAME_PATTERN = r"^(\w+/)?\w+\.\w+$"
FileName = Annotated[str, StringConstraints(pattern=FILE_NAME_PATTERN)]


class _ChecksumManifest(BaseModel):
    version: Literal[1] = 1
    groups: dict[str, dict[FileName, str]] = {}
    """Checksums by group and file name. Groups that a later release adds are preserved."""


def write_files(
    directory: Path,
    groups: Mapping[Group, Files | FileStream],
    *,
    force: bool,
    keep_edits: Collection[Group] = (),
) -> None:
    """Replace the files of `groups`, and remove the unedited files that they no longer include.

    Nothing in `directory` changes until every file has been checked and fully written. In the
    groups `keep_edits`, a file whose generated content is unchanged keeps the user's edits, and
    `force` does not overwrite them. No input is replaced or removed. A user's file that already has
    the expected content is not recorded as generated.
    """
    directory, output_name = normalize_path(directory), "a generated file"
    try:
        with lock_directory(directory):
            manifest = _read_manifest(directory)
            recorded = {
                file_name: checksum
                for files in manifest.groups.values()
                for file_name, checksum in files.items()
            }
            for name in (CHECKSUM_MANIFEST_NAME, *recorded):
                check_unreserved(directory / name, output_name)
            stale_names = {name for group in groups for name in manifest.groups.pop(group, {})}
            paths: dict[FileIdentity, Path] = {}
            with ExitStack() as stack:
                # The stack unwinds in reverse, so the manifest is replaced last.
                manifest_path = stack.enter_context(
                    replace_atomically(directory / CHECKSUM_MANIFEST_NAME, is_generated=True)
                )
                for group, files in groups.items():
                    checksums = manifest.groups[group] = {}
                    for name, content in files.items() if isinstance(files, Mapping) else files:
                        path, recorded_checksum = directory / name, recorded.get(name)
                        check_unreserved(path, output_name)
                        if (
                            first_path := paths.setdefault(get_file_identity(path), path)
                        ) is not path:
                            raise SystolixError(
                                f"{first_path} and {path} are one file; "
                                "remove the link between them"
                            )
                        keeps_edits = group in keep_edits
                        is_written = _needs_writing(
                            path, recorded_checksum, content, force, keeps_edits
                        )
                        if is_written:
                            temporary_path = stack.enter_context(
                                replace_atomically(path, is_generated=True)
                            )
                            temporary_path.write_bytes(content)
                        if (
                            is_written
                            or keeps_edits
                            or recorded_checksum == _compute_checksum(content)
                        ):
                            checksums[name] = _compute_checksum(content)
                        stale_names.discard(name)
                        for other_checksums in manifest.groups.values():
                            if other_checksums is not checksums:
                                other_checksums.pop(name, None)
                manifest_path.write_bytes(manifest.model_dump_json(indent=2).encode() + b"\n")
            for name in stale_names:
                _remove_if_unedited(directory / name, recorded[name])
    except OSError as error:
        raise SystolixError(
            f"cannot write to the directory {directory}: {error.strerror}"
        ) from None


def list_generated_files(directory: Path, *groups: Group) -> set[Path]:
    """Return the files of `groups` that the manifest of `directory` records, edited or not."""
    try:
        recorded = _read_manifest(directory).groups
    except OSError:
        return set()
    return {directory / name for group in groups for name in recorded.get(group, {})}


def find_edited_files(directory: Path, group: Group) -> list[Path]:
    """Return the existing files of `group` whose content differs from the recorded checksum."""
    return [
        path
        for name, checksum in _read_manifest(directory).groups.get(group, {}).items()
        if (path := directory / name).is_file() and _compute_checksum(path.read_bytes()) != checksum
    ]


def _read_manifest(directory: Path) -> _ChecksumManifest:
    try:
        manifest = _ChecksumManifest.model_validate_json(
            (directory / CHECKSUM_MANIFEST_NAME).read_bytes()
        )
    except FileNotFoundError, ValidationError:
        # Treat every file as the user's, so that none is overwritten.
        return _ChecksumManifest()
    # Release 0.2.0 listed a SoC's model in this group even when the file was the user's own.
    manifest.groups.get("program", {}).pop("model.sxq", None)
    return manifest


def _needs_writing(
    path: Path, recorded_checksum: str | None, content: bytes, force: bool, keeps_edits: bool
) -> bool:
    """Return whether to write `content`, or raise if that would destroy a file of the user's.

    `recorded_checksum` is the checksum that the manifest has for `path`.
    """
    if path.is_dir():
        raise SystolixError(f"{path} is a directory, where a file must be written")
    if not path.exists():
        return True
    checksum, existing_checksum = _compute_checksum(content), _compute_checksum(path.read_bytes())
    if keeps_edits and recorded_checksum == checksum:
        return False
    if existing_checksum == checksum:
        # A recorded file is rewritten, so that its modification time triggers a user's build.
        return recorded_checksum == checksum and not is_input(path)
    check_output(path, is_generated=recorded_checksum is not None)
    if existing_checksum == recorded_checksum or (force and not keeps_edits):
        return True
    cause = (
        "has been edited since Systolix wrote it"
        if recorded_checksum
        else f"was not written by Systolix, according to {CHECKSUM_MANIFEST_NAME}"
    )
    hint = f"choose another directory, or replace it with {format_option('force', True)}"
    raise SystolixError(f"{path} {cause}; {_MERGE_HINT if keeps_edits else hint}")


def _remove_if_unedited(path: Path, recorded_checksum: str) -> None:
    if (
        path.is_file()
        and not is_input(path)
        and _compute_checksum(path.read_bytes()) == recorded_checksum
    ):
        path.unlink()
        with suppress(OSError):  # Fails unless the subdirectory is now empty.
            path.parent.rmdir()


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
