"""A small branching float network that has every layer type and every kind of activation."""

from dataclasses import replace

import numpy as np

from support.networks import make_conv_layer, make_normal_array
from systolix_model import ops
from systolix_model.graph.network import Network, NetworkInput
from systolix_model.ops.window import Window

SWISH = ops.Formula(
    "mul",
    (ops.PRE_ACTIVATION, ops.Formula("sigmoid", (ops.Formula("mul", (ops.PRE_ACTIVATION, 1.7)),))),
)


def make_all_operators_network():
    window = Window.from_options((3, 3), pad=1)
    slopes = ops.Leaky((0.1, 0.25, -0.5, 0.0))
    layers = (
        make_conv_layer(
            make_normal_array(4, 3, 3, 3) / 4,
            make_normal_array(4),
            name="stem",
            window=window,
            activation="silu",
        ),
        ops.Select(name="half", input="stem", channels=(3, 1)),
        make_conv_layer(
            make_normal_array(4, 2, 3, 3) / 3,
            name="side",
            input="half",
            window=window,
            activation=slopes,
        ),
        ops.Concat(name="both", inputs=("side", "stem")),
        ops.AveragePool(name="mean", input="both", window=Window.from_kernel((4, 4))),
        ops.Dense(
            name="excite",
            input="mean",
            weights=make_normal_array(8, 8),
            bias=make_normal_array(8),
            activation="hardsigmoid",
        ),
        ops.Gate(name="gated", input="both", gate="excite", activation="mish"),
        ops.DepthToSpace(name="wide", input="gated", factors=(2, 2), order="crd"),
        ops.StridedSlice(name="some", input="wide", starts=(1, 0), stops=(5, 8), steps=(1, 2)),
        ops.SpaceToDepth(name="deep", input="some", factors=(2, 2)),
        ops.NearestResize(name="blocky", input="deep", factors=(2, 3)),
        ops.BilinearResize(name="smooth", input="deep", factors=(2, 3)),
        ops.MaxPool(name="most", input="smooth", window=window),
        ops.ConvTranspose(
            name="up",
            input="deep",
            weights=make_normal_array(8, 4, 3, 3) / 4,
            bias=np.ones(8, np.float32),
            window=Window.from_options((3, 3), (2, 3), pad=(1, 0)),
            output_padding=(1, 0),
            groups=2,
            residual="blocky",
            activation=SWISH,
        ),
        make_conv_layer(
            make_normal_array(8, 8, 1, 1) / 3, name="head", input="up", residual="most"
        ),
    )
    return Network(
        name="modern", inputs=(NetworkInput(shape=(3, 4, 4)),), layers=layers, outputs=("head",)
    )


def randomize_zero_points(quantized, rng):
    """Return the quantized network with random per-channel zero points on most layers."""
    types, layers = replace(quantized.types, channel_params={}), []
    for layer in quantized.layers:
        name = layer.float_layer.name
        if isinstance(layer, ops.DataMovementOp):
            types.channel_params[name] = layer.propagate_channel_params(types)
        elif name not in ("excite", "head"):
            value_format, channel_count = quantized.formats[name], types.get_channel_count(name)
            zero_points = rng.integers(
                value_format.quant_min // 2, value_format.quant_max // 2, channel_count
            )
            if name == "gated":  # DepthToSpace merges each group of four channels.
                zero_points = zero_points[:2].repeat(4)
            types.channel_params[name] = ops.ChannelQuantParams(
                inverse_scales=np.ones(channel_count), zero_points=zero_points
            )
        if name == "head":
            layer = replace(layer, residual_weights=rng.integers(-999, 999, 8))
        layers.append(layer)
    return replace(quantized, layers=tuple(layers), channel_params=types.channel_params)
