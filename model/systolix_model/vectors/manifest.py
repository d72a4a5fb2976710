"""`vectors.json`, the manifest that gives the layout, width and meaning of every vector file.

The dataclasses' field names are its keys.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from ..formats import Overflow, Rounding
from ..ops.window import Shape, Window
from ..support.errors import SystolixError, format_option
from ..support.output_directory import FileName
from . import Order

MANIFEST_NAME = "vectors.json"
VERSION = 1
MAX_WORD_BITS = 64


@dataclass(frozen=True, kw_only=True)
class Tensor:
    """Integers of `bits` bits, in two's complement if signed. The last axis runs fastest."""

    meaning: str
    hex: FileName
    npy: FileName
    c_array: str
    axes: tuple[str, ...]
    shape: Shape
    signed: bool
    bits: Annotated[int, Field(ge=1, le=MAX_WORD_BITS)]
    frac: int | None
    """The float value of an integer `q` is `q * 2**-frac`. `None` if it varies within the
    tensor.
    """
    fracs: tuple[int, ...] | None
    """Set if `frac` is `None`: one per output channel or, in an average pool, per position."""
    ap_fixed: str | None
    """The type that holds every value exactly, and rounds and overflows as the model does."""
    gains: tuple[float, ...] | None = None
    zeros: tuple[int, ...] | None = None
    """Zero points. If set, `q` in channel `c` means `(q - zeros[c]) * 2**-frac / gains[c]`."""


@dataclass(frozen=True, kw_only=True)
class LayerVectors:
    name: str
    kind: str
    folder: str
    reads: tuple[str, ...]
    """The names of its input tensor, and of any residual or gate."""
    window: Window | None
    groups: int
    rounding: Rounding
    overflow: Overflow
    clamp: tuple[int | None, int | None]
    """The activation, as the minimum and the maximum quantized output."""
    arithmetic: tuple[str, ...]
    tensors: dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: Literal["systolix-vectors"] = "systolix-vectors"
    version: int = VERSION
    model: str
    notes: tuple[str, ...]
    samples: int
    order: Order
    skipped: tuple[str, ...]
    """Layers without vectors: those computed in float, and those that only move values."""
    layers: Annotated[tuple[LayerVectors, ...], Field(min_length=1)]

    def to_json(self) -> bytes:
        return TypeAdapter(Manifest).dump_json(self, indent=2) + b"\n"

    def find_layer(self, name: str | None) -> LayerVectors:
        """Find a layer by its name or subdirectory. `name` may be `None` if there is only one
        layer.
        """
        if name is None and len(self.layers) == 1:
            return self.layers[0]
        layers_by_name = {layer.folder: layer for layer in self.layers}
        layers_by_name |= {layer.name: layer for layer in self.layers}
        if name is not None and name in layers_by_name:
            return layers_by_name[name]
        cause = "the vectors cover several layers" if name is None else f"no layer is {name!r}"
        names = ", ".join(repr(layer.name) for layer in self.layers)
        raise SystolixError(f"{cause}; give {format_option('layer')} one of {names}")


@dataclass(frozen=True)
class _Header:
    """The fields that every version of the manifest has."""

    format: Literal["systolix-vectors"]
    version: int


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_NAME
    try:
        text = path.read_bytes()
        if (version := TypeAdapter(_Header).validate_json(text).version) != VERSION:
            raise SystolixError(
                f"{path} has version {version}, and this Systolix reads version {VERSION}"
            )
        return TypeAdapter(Manifest).validate_json(text)
    except OSError as error:
        raise SystolixError(
            f"cannot read {path}: {error.strerror}; "
            "give the directory that `systolix vectors` wrote"
        ) from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the file"
        raise SystolixError(f"{path} is damaged, at {location}: {first_error['msg']}") from None
