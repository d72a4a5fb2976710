"""Tensor storage as the compiler represents it: NHWC buffers, and views of their channels.

A tensor is a `ChannelView`, which maps each channel to a channel of some `TensorBuffer`.
Concatenating, splitting and shuffling channels therefore copy nothing: the consumer's weights are
permuted instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np
from numpy.typing import NDArray

from systolix_model.formats import Format
from systolix_model.ops.window import Shape

Box = tuple[range, ...]
"""A range of indices on each axis."""
Int64Array = NDArray[np.int64]


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorBuffer:
    """A dense NHWC array that is written and allocated as one unit.

    `grid` is `(batch, *spatial)`. Each pixel has `pitch` values of `value_bytes` each, of which the
    first `channel_count` are defined.
    """

    name: str
    grid: Shape
    channel_count: int
    pitch: int
    value_bytes: int

    @cached_property
    def pixel_bytes(self) -> int:
        return self.pitch * self.value_bytes

    @cached_property
    def size_bytes(self) -> int:
        return prod(self.grid) * self.pixel_bytes

    @cached_property
    def box(self) -> Box:
        return tuple(map(range, self.grid))


@dataclass(frozen=True, eq=False, kw_only=True)
class ChannelView:
    """A tensor whose channel `c` is `channel_indices[c]` of `buffers[buffer_indices[c]]`."""

    buffers: tuple[TensorBuffer, ...]
    buffer_indices: Int64Array
    channel_indices: Int64Array
    format: Format
    zero_points: Int64Array

    @classmethod
    def from_buffer(
        cls, buffer: TensorBuffer, value_format: Format, zero_points: Int64Array
    ) -> Self:
        channel_indices = np.arange(buffer.channel_count)
        buffer_indices = np.zeros_like(channel_indices)
        return cls(
            buffers=(buffer,),
            buffer_indices=buffer_indices,
            channel_indices=channel_indices,
            format=value_format,
            zero_points=zero_points,
        )

    @classmethod
    def concatenate_views(cls, views: Sequence[ChannelView]) -> Self:
        buffers = tuple(dict.fromkeys(buffer for view in views for buffer in view.buffers))
        buffer_indices = [
            np.array(list(map(buffers.index, view.buffers)))[view.buffer_indices] for view in views
        ]
        return cls(
            buffers=buffers,
            buffer_indices=np.concatenate(buffer_indices),
            channel_indices=np.concatenate([view.channel_indices for view in views]),
            format=views[0].format,
            zero_points=np.concatenate([view.zero_points for view in views]),
        )

    @property
    def grid(self) -> Shape:
        return self.buffers[0].grid

    @property
    def channel_count(self) -> int:
        return len(self.channel_indices)

    @property
    def is_whole(self) -> bool:
        """Whether the view is all the channels of one buffer, in order."""
        return np.array_equal(
            self.channel_indices, np.arange(sum(buffer.channel_count for buffer in self.buffers))
        )

    def select_channels(self, channels: Int64Array) -> Self:
        used_indices, buffer_indices = np.unique(self.buffer_indices[channels], return_inverse=True)
        buffers = tuple(self.buffers[index] for index in used_indices)
        channel_indices, zero_points = self.channel_indices[channels], self.zero_points[channels]
        return replace(
            self,
            buffers=buffers,
            buffer_indices=buffer_indices,
            channel_indices=channel_indices,
            zero_points=zero_points,
        )

    def find_contiguous_runs(self) -> list[Int64Array]:
        """Group the view's channels into runs that are contiguous in one buffer."""
        order = np.lexsort((self.channel_indices, self.buffer_indices))
        breaks = (np.diff(self.buffer_indices[order]) != 0) | (
            np.diff(self.channel_indices[order]) != 1
        )
        return np.split(order, np.flatnonzero(breaks) + 1)
