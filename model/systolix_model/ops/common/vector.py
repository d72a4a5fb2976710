"""An integer array with its format and axis names, for export as a test vector for external RTL."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...formats import Format, IntArray
from ..tensors import ChannelQuantParams, TensorTypes
from .ranges import get_array_width

KERNEL_AXES = ("kernel",)

_SPATIAL_AXES = ("depth", "row", "column")
_MIN_INTEGER_BITS = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Vector:
    meaning: str
    """The description in the manifest and the generated files."""
    quantized_values: IntArray
    axes: tuple[str, ...]
    signed: bool
    bits: int
    fracs: IntArray
    """Fraction bits: one number, or one for each output channel or position."""
    is_operand: bool = True
    """Whether it represents real values. False for shifts and indices."""
    channel_params: ChannelQuantParams | None = None

    @classmethod
    def from_format(
        cls,
        meaning: str,
        quantized_values: IntArray,
        value_format: Format,
        axes: tuple[str, ...] | None = None,
    ) -> Self:
        """Without `axes`, `quantized_values` is a batch of a tensor."""
        return cls(
            meaning=meaning,
            quantized_values=quantized_values,
            axes=axes or get_axis_names("sample", quantized_values.ndim),
            signed=value_format.signed,
            bits=value_format.bits,
            fracs=np.array(value_format.frac),
        )

    @classmethod
    def from_tensor(
        cls, meaning: str, types: TensorTypes, name: str, quantized_values: IntArray
    ) -> Self:
        vector = cls.from_format(meaning, quantized_values, types.formats[name])
        return replace(vector, channel_params=types.channel_params.get(name))

    @classmethod
    def from_integers(cls, meaning: str, integers: IntArray, axes: tuple[str, ...]) -> Self:
        """Make a vector of plain integers, such as shifts or indices."""
        return cls(
            meaning=meaning,
            quantized_values=integers,
            axes=axes,
            signed=True,
            bits=max(_MIN_INTEGER_BITS, get_array_width(integers)),
            fracs=np.array(0),
            is_operand=False,
        )

    @property
    def frac(self) -> int | None:
        return int(self.fracs.min()) if self.fracs.min() == self.fracs.max() else None

    @property
    def dtype(self) -> np.dtype[np.integer]:
        """The narrowest C integer type that holds a word."""
        size = np.min_scalar_type((1 << self.bits) - 1).itemsize
        return np.dtype(f"<{'i' if self.signed else 'u'}{size}")


def make_zero_point_vectors(types: TensorTypes, role: str, name: str) -> dict[str, Vector]:
    """Return the zero points of the tensor `name`, or `{}` if it has no `channel_params`."""
    if name not in types.channel_params:
        return {}
    meaning = f"the code that stands for zero in each channel of the {role}"
    return {
        f"{role}_zero": Vector.from_integers(meaning, types.get_zero_points(name), ("channel",))
    }


def get_axis_names(first_axis: str, axis_count: int) -> tuple[str, ...]:
    """Return `axis_count` names: `first_axis`, "channel", and then the spatial axes."""
    return (first_axis, "channel", *get_spatial_axis_names(max(axis_count - 2, 0)))[:axis_count]


def get_spatial_axis_names(rank: int) -> tuple[str, ...]:
    names = (*(f"axis{index}" for index in range(rank - len(_SPATIAL_AXES))), *_SPATIAL_AXES)
    return names[len(names) - rank :]
