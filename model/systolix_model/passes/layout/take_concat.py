"""Lowering rules for `Take` and `Concatenate`.

The core selects and concatenates along the channel axis, so another axis is first moved there. An
ascending range on a spatial axis becomes a `StridedSlice` instead.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from ...ops import Concat, Select
from ...ops.shapes import MAX_SPATIAL_AXES
from ..ir.axis_view import AxisView
from ..ir.operations import Concatenate, Take
from ..layer_passes.fusions import make_slice
from .layer_builder import LayerBuilder


def lower_take(builder: LayerBuilder, operation: Take, view: AxisView) -> AxisView:
    indices, source_axis = operation.indices, view.find_source_axis(operation.axis)
    index_range = _to_ascending_range(indices)
    if index_range == range(view.shape[operation.axis]):
        return view
    if source_axis and index_range and len(view.source_shape) <= 1 + MAX_SPATIAL_AXES:
        ranges = [
            index_range if axis == source_axis else range(size)
            for axis, size in enumerate(view.source_shape)
        ]
        shape = tuple(map(len, ranges))
        source = builder.add_layer(make_slice(view.source, ranges[1:]), shape).source
        return replace(view, source=source, source_shape=shape)
    moved, restore = builder.move_axis_to_channels(view, operation.axis)
    layer = Select(name="", input=moved.source, channels=tuple(indices))
    return restore(builder.add_layer(layer, (len(indices), *moved.source_shape[1:])))


def _to_ascending_range(indices: Sequence[int]) -> range | None:
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    index_range = range(indices[0], indices[-1] + 1, max(step, 1))
    return index_range if index_range == indices or tuple(index_range) == tuple(indices) else None


def lower_concatenate(builder: LayerBuilder, operation: Concatenate, *views: AxisView) -> AxisView:
    axis = operation.axis
    if len(views) == 1:
        return views[0]
    is_contiguous = prod(views[0].shape[:axis]) == 1 and all(view.preserves_order for view in views)
    spatial_shapes = {view.source_shape[1:] for view in views}
    if is_contiguous and len(spatial_shapes) == 1 and all(view.source_shape for view in views):
        return _add_concat(builder, [view.source for view in views])

    reference_view = next((view for view in views if view.find_source_axis(axis) == 0), views[0])
    moved, restore = builder.move_axis_to_channels(reference_view, axis)
    perm = (axis, *(other for other in range(len(reference_view.shape)) if other != axis))
    sources = [
        builder.materialize_view(
            builder.transpose_view(view, perm), (view.shape[axis], *moved.source_shape[1:])
        )
        for view in views
    ]
    return restore(_add_concat(builder, sources))


def _add_concat(builder: LayerBuilder, sources: list[str]) -> AxisView:
    layer = Concat(name="", inputs=tuple(sources))
    return builder.add_layer(layer, layer.infer_checked_shape(builder.layer_graph.shapes))
