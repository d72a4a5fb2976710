"""The builder with which lowering rules append layers and convert tensors between layouts.

A view (`AxisView`) is a transpose and reshape of a layer's output, its source. Materializing a view
adds a `Rearrange` layer, unless the source already has that order and shape.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

from ...ops import Layer, Rearrange
from ...ops.window import Shape
from ..ir.axis_view import AxisView, drop_batch_axis, invert_permutation
from ..ir.layer_graph import LayerGraph
from ..ir.operation_graph import Node
from ..ir.operations import HostOperation, LayerOperation


class LayerBuilder:
    """Appends the layers that implement `node` to `layer_graph`."""

    node: Node

    def __init__(self, layer_graph: LayerGraph) -> None:
        self.layer_graph = layer_graph
        self._rearrange_keys: dict[tuple[str, Shape, Shape], str] = {}

    def add_layer(self, layer: Layer, shape: Shape) -> AxisView:
        return self.layer_graph.add_layer(layer, shape, [self.node])

    def lower_layer_operation(self, operation: LayerOperation, *views: AxisView) -> AxisView:
        keys = dict(zip(self.node.inputs, map(self.materialize_view, views), strict=True))
        layer = operation.layer.rename_tensors(lambda name: keys.get(name, name))
        return self.add_layer(layer, layer.infer_checked_shape(self.layer_graph.shapes))

    def lower_host_operation(self, operation: HostOperation, *views: AxisView) -> AxisView:
        input_views = dict(zip(self.node.inputs, views, strict=True))
        layer = self.layer_graph.graph.make_host_node(self.node.output, input_views)
        return self.add_layer(replace(layer, reason=operation.reason), layer.shape)

    def materialize_view(self, view: AxisView, shape: Shape | None = None) -> str:
        """Return the key of a layer in `view`'s order, with `shape` or else the view's shape."""
        shape = drop_batch_axis(view.shape) if shape is None else shape
        if view.preserves_order and view.source_shape == shape:
            return view.source
        cache_key = (view.source, view.axes, shape)
        if cache_key not in self._rearrange_keys:
            layer = Rearrange(name="", input=view.source, axes=view.axes, shape=shape)
            self._rearrange_keys[cache_key] = self.layer_graph.add_layer(layer, shape).source
        return self._rearrange_keys[cache_key]

    def rearrange_source(self, view: AxisView, shape: Shape) -> AxisView:
        """Return an equal view that is only a reshape of a source with `shape`."""
        return AxisView.from_source(self.materialize_view(view, shape), shape, view.shape)

    def transpose_view(self, view: AxisView, perm: Sequence[int]) -> AxisView:
        result = view.transpose_view(perm)
        if result is None:
            result = self.rearrange_source(view, drop_batch_axis(view.shape)).transpose_view(perm)
        assert result is not None
        return result

    def move_axis_to_channels(
        self, view: AxisView, axis: int
    ) -> tuple[AxisView, Callable[[AxisView], AxisView]]:
        """Return a view whose source has `axis` as channels, and the inverse function."""
        perm = (axis, *(other for other in range(len(view.shape)) if other != axis))
        moved = self.transpose_view(view, perm)
        channels, *other_sizes = moved.shape
        if not (moved.preserves_order and moved.source_shape[:1] == (channels,)):
            spatial = tuple(size for index, size in enumerate(other_sizes) if index or size > 1)
            moved = self.rearrange_source(
                moved, (channels, *(spatial if prod(other_sizes) > 1 else ()))
            )

        def restore_layout(result: AxisView) -> AxisView:
            reshaped = result.reshape_view((result.source_shape[0], *other_sizes))
            return self.transpose_view(reshaped, invert_permutation(perm))

        return moved.reshape_view((1, *moved.source_shape)), restore_layout

    def match_layout(self, view: AxisView, reference: AxisView) -> AxisView:
        """Return a view of `view`'s values, whose source has the layout of `reference`'s source."""
        if (view.source_shape, view.nontrivial_axes) == (
            reference.source_shape,
            reference.nontrivial_axes,
        ):
            return replace(reference, source=view.source)
        moved = self.transpose_view(
            view.reshape_view(reference.transposed_shape), invert_permutation(reference.axes)
        )
        return replace(reference, source=self.materialize_view(moved, reference.source_shape))
