"""Lowering: translates each layer to sums of integer convolutions (see `lowered_ir`).

`LOWERINGS` is the compiler's only operator-specific code.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from systolix_model import ops
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.support.errors import SystolixError, prefix_layer_errors

from ...spec.config import CoreConfig
from ..lowered_program import LoweredProgram
from ..tensor_buffers import ChannelView
from . import channelwise, data_movement, linear, max_pool
from .builder import LoweringBuilder

LOWERINGS: Mapping[type[ops.Layer], Callable[[LoweringBuilder, Any], ChannelView]] = {
    ops.Conv: linear.lower_conv,
    ops.ConvTranspose: linear.lower_conv_transpose,
    ops.Dense: linear.lower_dense,
    ops.MaxPool: max_pool.lower_max_pool,
    ops.AveragePool: channelwise.lower_average_pool,
    ops.BilinearResize: channelwise.lower_bilinear_resize,
    ops.Gate: channelwise.lower_gate,
    ops.Select: data_movement.lower_select,
    ops.Concat: data_movement.lower_concat,
    ops.StridedSlice: data_movement.lower_strided_slice,
    ops.NearestResize: data_movement.lower_nearest_resize,
    ops.SpaceToDepth: data_movement.lower_space_to_depth,
    ops.DepthToSpace: data_movement.lower_depth_to_space,
}
"""By the float layer's class. Each takes the quantized layer, and returns a view of its output."""


def lower_layers(
    fixed: FixedNetwork,
    layers: Sequence[ops.FixedLayer],
    outputs: Collection[str],
    core: CoreConfig,
    batch: int,
) -> LoweredProgram:
    """Lower `layers` for one program. Each of `outputs` becomes one whole tensor buffer."""
    float_layers = [layer.float_layer for layer in layers]
    builder = LoweringBuilder(fixed.types, float_layers, core, batch)
    builder.channel_orders = data_movement.find_preferred_channel_orders(float_layers, fixed.types)
    for layer in layers:
        name, lowering = layer.float_layer.name, LOWERINGS.get(type(layer.float_layer))
        with prefix_layer_errors(name):
            if lowering is None:
                raise SystolixError(
                    f"the compiler has no lowering for a {layer.float_layer.kind} layer"
                )
            builder.layer = name
            builder.views[name] = view = lowering(builder, layer)
            if name in outputs:
                is_written = view.is_whole and view.buffers[0] not in builder.inputs.values()
                builder.outputs[name] = (view if is_written else builder.emit_copy(view)).buffers[0]
    return LoweredProgram(
        lowered_layers=builder.lowered_layers, inputs=builder.inputs, outputs=builder.outputs
    )
