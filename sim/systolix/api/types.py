"""Re-exports the public types and layer builders of the model and hardware packages."""

from systolix_hw.spec.config import CoreConfig
from systolix_model.formats import Format, Overflow, Rounding
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.graph.model import Model
from systolix_model.graph.network import Network
from systolix_model.load.builders import (
    average_pool,
    concat,
    conv,
    conv_transpose,
    dense,
    depth_to_space,
    gate,
    global_average_pool,
    max_pool,
    network,
    prelu,
    resize,
    select,
    shuffle,
    space_to_depth,
    strided_slice,
)
from systolix_model.support.errors import AccuracyError, SystolixError

__all__ = [
    "AccuracyError",
    "CoreConfig",
    "FixedNetwork",
    "Format",
    "Model",
    "Network",
    "Overflow",
    "Rounding",
    "SystolixError",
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
    "prelu",
    "resize",
    "select",
    "shuffle",
    "space_to_depth",
    "strided_slice",
]
