"""Writes the commands' machine-readable results: strict JSON, and `.npy` or `.npz` arrays."""

import json
import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from systolix_model.formats import FloatArray, Format
from systolix_model.support.errors import SystolixError
from systolix_model.support.files import replace_atomically

from .parameter_types import STDOUT

JSON_VERSION = 1


def write_json(path: Path, result: Mapping[str, object]) -> None:
    text = json.dumps(
        _to_json_value({"json_version": JSON_VERSION, **result}), indent=2, allow_nan=False
    )
    if path == STDOUT:
        click.echo(text)
        return
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text + "\n")


def get_fields(result: Any, *excluded_names: str) -> dict[str, Any]:
    """Return a dataclass's fields as a dictionary, without recursing as `asdict` does."""
    names = (field.name for field in fields(result))
    return {name: getattr(result, name) for name in names if name not in excluded_names}


def _to_json_value(value: object) -> object:
    match value:
        case Format() | Path():
            return str(value)
        case np.ndarray() | np.generic():
            return _to_json_value(value.tolist())
        case float():
            # JSON has no infinity, which is the SQNR of an exact result.
            return value if math.isfinite(value) else None
        case Mapping():
            return {str(key): _to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_to_json_value(item) for item in value]
    return _to_json_value(get_fields(value)) if is_dataclass(value) else value


def require_array_file_type(path: Path | None, outputs: Sequence[str]) -> None:
    """Raise `SystolixError` if there are several `outputs` and `path` is not a `.npz` file."""
    if path and len(outputs) > 1 and path.suffix.lower() != ".npz":
        raise SystolixError(f"several outputs ({', '.join(outputs)}) need a .npz file, not {path}")


def write_arrays(path: Path, arrays: Mapping[str, FloatArray]) -> None:
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if path.suffix.lower() == ".npy":
            (array,) = arrays.values()
            np.save(file, array)
            return
        # np.savez takes the names as keywords, and so cannot store one called "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
