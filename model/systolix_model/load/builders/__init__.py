"""Builds networks in Python: `network((3, 32, 32), conv(w, b, pad=1), max_pool(2), dense(v))`.

Each builder returns a `LayerSpec`, which `network` turns into a layer once the input shape is
known. A layer reads the previous one unless `input` names another.
"""

from .activations import ACTIVATIONS, parse_activation, prelu
from .data_movement import concat, depth_to_space, select, shuffle, space_to_depth, strided_slice
from .layer_spec import INPUT_NAME, LayerSpec, network
from .unweighted import average_pool, gate, global_average_pool, max_pool, resize
from .weighted import conv, conv_transpose, dense

__all__ = [
    "ACTIVATIONS",
    "INPUT_NAME",
    "LayerSpec",
    "average_pool",
    "concat",
    "conv",
    "conv_transpose",
    "dense",
    "depth_to_space",
    "gate",
    "global_average_pool",
    "max_pool",
    "network",
    "parse_activation",
    "prelu",
    "resize",
    "select",
    "shuffle",
    "space_to_depth",
    "strided_slice",
]
