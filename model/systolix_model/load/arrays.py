"""Arrays from `.npy`, `.npz` and `.safetensors` files, local or on the Hugging Face hub."""

import os
import re
import zipfile
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from ..formats import FloatArray
from ..ops.shapes import MAX_WEIGHTS
from ..support.errors import SystolixError, format_names, suggest_names, wrap_read_errors
from ..support.file_guard import protect_inputs
from ..support.paths import expand_home, normalize_path
from .hub import download_file
from .options import Source

MAX_ARRAY_VALUES = 4 * MAX_WEIGHTS
"""The limit on an array that is loaded into memory. A `.npy` file is memory-mapped, with no
limit.
"""

_FILE_PATTERN = re.compile(r"(?P<file>.+\.(?:npy|npz|safetensors))(?::(?P<key>.+))?", re.IGNORECASE)
_HUB_PATTERN = re.compile(
    r"hf:(?P<repository>[^/:@]+/[^/:@]+)(?:@(?P<revision>refs/(?:pr|convert)/[^/:]+|[^/:]+))?"
    r"(?:/(?P<file>[^:]+))?(?::(?P<key>.+))?",
)


@dataclass(frozen=True)
class StoredArray:
    """A reference to an array in a file. `key` may be `None` if the file holds only one array."""

    path: Path
    key: str | None = None

    @classmethod
    def from_text(
        cls, source: object, directory: Path = Path(), key: str | None = None
    ) -> StoredArray | None:
        """Parse `FILE[:KEY]` or `hf:OWNER/MODEL[@REVISION][/FILE][:KEY]`, or else return `None`.

        `FILE` is relative to `directory`. `key` is the default for a source that has none.
        """
        if isinstance(source, StoredArray):
            return source
        if not isinstance(source, str | os.PathLike):
            return None
        text = os.fspath(source)
        if match := _HUB_PATTERN.fullmatch(text):
            file = match["file"] or "model.safetensors"
            if not _FILE_PATTERN.fullmatch(file):
                raise SystolixError(f"{file} is not a .npy, .npz or .safetensors file")
            key = match["key"] or key
            revision = match["revision"] and unquote(match["revision"])
            return cls(download_file(match["repository"], file, revision), key)
        if match := _FILE_PATTERN.fullmatch(text):
            return cls(normalize_path(directory / expand_home(match["file"])), match["key"] or key)
        return None

    def __str__(self) -> str:
        return f"{self.path}:{self.key}" if self.key else str(self.path)

    def replace_key(self, key: str) -> StoredArray:
        return replace(self, key=key)

    def list_keys(self) -> list[str]:
        """Return the keys of all arrays in the file."""
        if self._suffix == ".npy":
            return []
        with wrap_read_errors(self.path, self._suffix):
            if self._suffix == ".npz":
                with zipfile.ZipFile(self.path) as archive:
                    return [name.removesuffix(".npy") for name in archive.namelist()]
            from safetensors import safe_open

            with safe_open(self.path, "numpy") as file:
                return list(file.keys())

    def read_array(self, max_value_count: int = MAX_ARRAY_VALUES) -> NDArray[Any]:
        """Memory-map a `.npy` file. Other formats raise, unread, above `max_value_count` values."""
        protect_inputs([self.path])
        with wrap_read_errors(self.path, self._suffix):
            if self._suffix == ".npy":
                if self.key:
                    raise SystolixError(f"{self.path} holds one array and has no key {self.key!r}")
                return np.lib.format.open_memmap(self.path, mode="r")
            read = _read_npz if self._suffix == ".npz" else _read_safetensors
            return read(self.path, self._resolve_key(), max_value_count)

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower()

    def _resolve_key(self) -> str:
        keys = self.list_keys()
        if not keys:
            raise SystolixError(f"{self.path} holds no arrays")
        if self.key is None and len(keys) > 1:
            raise SystolixError(
                f"{self.path} holds several arrays ({format_names(keys)}); choose one as FILE:KEY"
            )
        if self.key is not None and self.key not in keys:
            raise SystolixError(
                f"{self.path} has no array {self.key!r}; {suggest_names(self.key, keys)}"
            )
        return self.key or keys[0]


def read_float_array(
    source: Source | StoredArray, description: str, max_value_count: int = MAX_ARRAY_VALUES
) -> FloatArray:
    """Return the finite float values of an array, or of the file that `source` names."""
    if stored := StoredArray.from_text(source):
        array, description = stored.read_array(max_value_count), f"{description} {stored}"
    elif isinstance(source, str | os.PathLike):
        raise SystolixError(f"{description} {source} is not a .npy, .npz or .safetensors file")
    else:
        array = to_array(source, description)
    _check_size(description, array.size, max_value_count)
    return to_float_array(array, description)


def read_weights(source: Source | StoredArray, description: str = "the weights") -> FloatArray:
    """Like `read_float_array`, limited to the `MAX_WEIGHTS` values of one layer."""
    return read_float_array(source, description, MAX_WEIGHTS)


def get_source_paths(*sources: object) -> tuple[Path, ...]:
    """Return the paths that `sources` refer to, skipping in-memory values."""
    references = (StoredArray.from_text(source) or source for source in sources)
    paths = (
        reference.path if isinstance(reference, StoredArray) else reference
        for reference in references
    )
    return tuple(Path(path) for path in paths if isinstance(path, str | os.PathLike))


def to_array(values: object, description: str) -> NDArray[Any]:
    """Convert any array-like value, including an `Fxp`."""
    with wrap_read_errors(description, "an array"):
        array = np.asarray(values.get_val() if hasattr(values, "get_val") else values)
    if array.ndim == 0 and array.dtype.kind in "OS":
        raise SystolixError(
            f"{description} must be an array or a file, not {type(values).__name__}"
        )
    if np.ma.is_masked(values):
        raise SystolixError(f"there are masked values in {description}; fill them in")
    return array


def to_float_array(array: NDArray[Any], description: str) -> FloatArray:
    """Convert to float32 if that is lossless, and otherwise to float64. NaN and infinity raise."""
    _check_real_dtype(description, array.dtype)
    fits_float32 = np.can_cast(array.dtype, np.float32)
    float_values: FloatArray = np.asarray(array, np.dtype("float32" if fits_float32 else "float64"))
    if not np.isfinite(float_values).all():
        raise SystolixError(f"found NaN or infinity in {description}")
    return float_values


def _read_npz(path: Path, key: str, max_value_count: int) -> NDArray[Any]:
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
        is_version_1 = np.lib.format.read_magic(member) == (1, 0)
        read_header = (
            np.lib.format.read_array_header_1_0
            if is_version_1
            else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read_header(member)
        _check_size(f"{path}:{key}", prod(shape), max_value_count)
        _check_real_dtype(f"{path}:{key}", dtype)  # One string element can have any size.
        member.seek(0)
        return np.lib.format.read_array(member)


def _read_safetensors(path: Path, key: str, max_value_count: int) -> NDArray[Any]:
    import ml_dtypes  # noqa: F401  (registers bfloat16 with numpy)
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        _check_size(f"{path}:{key}", prod(file.get_slice(key).get_shape()), max_value_count)
        return np.asarray(file.get_tensor(key))


def _check_size(description: str, value_count: int, max_value_count: int) -> None:
    if value_count > max_value_count:
        raise SystolixError(
            f"there are {value_count:,} values in {description}; the limit is {max_value_count:,}"
        )


def _check_real_dtype(description: str, dtype: np.dtype[Any]) -> None:
    if not np.can_cast(dtype, np.float64):
        raise SystolixError(f"{description} must hold real numbers, not {dtype}")
