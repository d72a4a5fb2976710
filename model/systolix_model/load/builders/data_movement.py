"""Builders of data-movement layers, which copy values without arithmetic."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...ops import (
    Concat,
    DepthToSpace,
    Select,
    SpaceToDepth,
    StridedSlice,
)
from ...ops.common.space_depth import BlockOrder
from ...ops.tensors import Shapes
from ...support.errors import SystolixError
from ..options import Sizes, parse_numbers
from .layer_spec import LayerSpec, parse_axis_sizes


def concat(inputs: Sequence[str], *, name: str | None = None) -> LayerSpec:
    """Concatenate the named layers along the channel axis."""
    if isinstance(inputs, str):
        raise SystolixError(f"concat takes a list of names, not {inputs!r}")
    return LayerSpec("concat", name, None, lambda name, *_: Concat(name=name, inputs=tuple(inputs)))


def select(
    channels: Sizes | slice, *, name: str | None = None, input: str | None = None
) -> LayerSpec:
    """Select the listed channels, or a slice of them such as "8:16"."""

    def build_layer(name: str, input: str, shapes: Shapes) -> Select:
        selection = (
            _parse_slice(channels) if isinstance(channels, str) and ":" in channels else channels
        )
        if isinstance(selection, slice):
            selection = _resolve_slice(selection, shapes[input][0])
        return Select(name=name, input=input, channels=parse_numbers("channels", selection, int))

    return LayerSpec("select", name, input, build_layer)


def shuffle(groups: int, *, name: str | None = None, input: str | None = None) -> LayerSpec:
    """ShuffleNet's channel shuffle: the first channel of each group, then the second, and so on."""

    def build_layer(name: str, input: str, shapes: Shapes) -> Select:
        if groups < 1 or (channel_count := shapes[input][0]) % groups:
            raise SystolixError(f"{groups} groups do not divide its {shapes[input][0]} channels")
        order = np.arange(channel_count).reshape(groups, -1).T.ravel()
        return Select(name=name, input=input, channels=tuple(order.tolist()))

    return LayerSpec("shuffle", name, input, build_layer)


def strided_slice(cells: str, *, name: str | None = None, input: str | None = None) -> LayerSpec:
    """Apply one Python slice per spatial axis. `cells` is text such as "1::2, :-1"."""

    def build_layer(name: str, input: str, shapes: Shapes) -> StridedSlice:
        slices, spatial = list(map(_parse_slice, str(cells).split(","))), shapes[input][1:]
        if len(slices) != len(spatial):
            raise SystolixError(f"its input needs {len(spatial)} slices, not {cells!r}")
        ranges = list(map(_resolve_slice, slices, spatial, strict=True))
        starts, stops, steps = zip(*((r.start, r.stop, r.step) for r in ranges), strict=True)
        return StridedSlice(name=name, input=input, starts=starts, stops=stops, steps=steps)

    return LayerSpec("slice", name, input, build_layer)


def space_to_depth(
    factor: Sizes, *, order: BlockOrder = "dcr", name: str | None = None, input: str | None = None
) -> LayerSpec:
    """The order "dcr" is ONNX's and Keras', and "crd" is PyTorch's."""

    def build_layer(name: str, input: str, shapes: Shapes) -> SpaceToDepth:
        factors = parse_axis_sizes("factor", factor, shapes[input])
        return SpaceToDepth(name=name, input=input, factors=factors, order=order)

    return LayerSpec("space_to_depth", name, input, build_layer)


def depth_to_space(
    factor: Sizes, *, order: BlockOrder = "dcr", name: str | None = None, input: str | None = None
) -> LayerSpec:
    """The inverse of `space_to_depth`."""

    def build_layer(name: str, input: str, shapes: Shapes) -> DepthToSpace:
        factors = parse_axis_sizes("factor", factor, shapes[input])
        return DepthToSpace(name=name, input=input, factors=factors, order=order)

    return LayerSpec("depth_to_space", name, input, build_layer)


def _parse_slice(text: str) -> slice:
    with suppress(ValueError):
        if 2 <= len(bounds := text.split(":")) <= 3:
            return slice(*(int(bound) if bound.strip() else None for bound in bounds))
    raise SystolixError(f"{text.strip()!r} is not a slice such as 2:8 or ::2")


def _resolve_slice(selection: slice, size: int) -> range:
    """Resolve a slice on an axis of `size`. Unlike in Python, a bound out of range raises."""
    if any(abs(bound or 0) > size for bound in (selection.start, selection.stop)):
        raise SystolixError(f"a slice goes beyond an axis of {size}")
    if selection.step is not None and selection.step < 1:
        raise SystolixError(f"a slice's step must be at least 1, not {selection.step}")
    if not (indices := range(size)[selection]):
        raise SystolixError(f"a slice takes nothing from an axis of {size}")
    return indices
