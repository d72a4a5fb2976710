"""A content-addressed cache of tool output, safe to share between parallel processes.

Each entry is a directory, `<cache>/<kind>/<key>`. It is complete once it has a manifest, which
lists its files with their checksums, and it is used only while they all match.
"""

import hashlib
import json
import os
import shutil
import stat
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from systolix_model.support.errors import SystolixError

_FORMAT_VERSION = 2
"""Part of every key, so that releases with different manifest formats can share a cache."""
_MANIFEST = ".complete"
_EVICTION_AGE_SECONDS = 30 * 24 * 3600
_CHUNK_BYTES = 1 << 20


def get_cache_directory() -> Path:
    return Path(os.environ.get("SYSTOLIX_CACHE") or platformdirs.user_cache_dir("systolix"))


def compute_cache_key(*parts: object) -> str:
    """Hash all the inputs that determine an entry's content. Each part needs a stable `repr`."""
    return hashlib.sha256(repr((_FORMAT_VERSION, parts)).encode()).hexdigest()[:24]


def ensure_cache_entry(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """Return the entry's directory, calling `build` to fill it unless it is already intact.

    A build that fails or is killed leaves its logs there, but no manifest, so it is never used.
    """
    if directory := find_intact_entry(kind, key):
        return directory
    directory = _get_entry_directory(kind, key)
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with _make_entry_lock(directory):
            if not find_intact_entry(kind, key):
                _evict_unused_entries(directory.parent)
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                build(directory)
                _write_manifest(directory)
    except OSError as error:
        raise SystolixError(
            f"cannot write to the cache: {error}; set SYSTOLIX_CACHE to use another directory"
        ) from None
    return directory


def find_intact_entry(kind: str, key: str) -> Path | None:
    """Return the entry's directory, or None if it is missing or a checksum differs.

    Needs no lock and no write permission, so it works on a read-only cache.
    """
    directory = _get_entry_directory(kind, key)
    with suppress(OSError):
        os.utime(directory / _MANIFEST)  # Record the use, to prevent eviction.
    try:
        checksums = dict(json.loads((directory / _MANIFEST).read_bytes()))
        intact = all(
            _compute_checksum(directory / name) == checksum for name, checksum in checksums.items()
        )
    except OSError, TypeError, ValueError:
        return None
    return directory if intact else None


def _get_entry_directory(kind: str, key: str) -> Path:
    return get_cache_directory().resolve() / kind / key


def _write_manifest(directory: Path) -> None:
    files = (path for path in directory.rglob("*") if path.is_file())
    checksums = {str(path.relative_to(directory)): _compute_checksum(path) for path in files}
    (directory / _MANIFEST).write_text(json.dumps(checksums))


def _compute_checksum(path: Path) -> str:
    """Size, CRC-32 and executable bit. Not cryptographic: every run checks a whole simulator."""
    crc, status = 0, path.stat()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
    executable = " executable" if status.st_mode & stat.S_IXUSR else ""
    return f"{status.st_size} {crc:08x}{executable}"


def _make_entry_lock(directory: Path, timeout: float = -1) -> FileLock:
    return FileLock(directory.with_name(f"{directory.name}.lock"), timeout=timeout)


def _evict_unused_entries(kind_directory: Path) -> None:
    for manifest in kind_directory.glob(f"*/{_MANIFEST}"):
        try:
            with _make_entry_lock(manifest.parent, timeout=0):
                if time.time() - manifest.stat().st_mtime > _EVICTION_AGE_SECONDS:
                    manifest.unlink()
                    shutil.rmtree(manifest.parent)
        except TimeoutError, FileNotFoundError:
            continue  # Another process is building the entry, or has evicted it.
