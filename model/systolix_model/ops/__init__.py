"""The operators of the network IR, one module each, with their float and fixed-point semantics.

`layer` defines the float interface of an operator, and `fixed` the quantized one. `window`,
`shapes`, `tensors`, `activation`, `activation_functions`, `output_stage` and `precision` define the
types that those use, and `common` has base classes and kernels. A new operator needs no export
here: `find_operator_classes` scans every module.
"""

import importlib
import pkgutil

from .activation import IDENTITY, RELU, Activation, Clip, Leaky
from .activation_functions import PRE_ACTIVATION, Formula
from .average_pool import AveragePool, FixedAveragePool, Reciprocal
from .bilinear_resize import BilinearResize, FixedBilinearResize
from .common.data_movement import DataMovementOp
from .common.fixed_linear import FixedLinear
from .common.linear import Linear
from .concat import Concat
from .conv import Conv
from .conv_transpose import ConvTranspose
from .dense import Dense
from .depth_to_space import DepthToSpace
from .fixed import FixedCoreLayer, FixedLayer
from .gate import FixedGate, Gate
from .host_node import HostNode
from .layer import CoreLayer, Layer, QuantizationContext
from .max_pool import FixedMaxPool, MaxPool
from .nearest_resize import NearestResize
from .output_stage import ActivationTable, ChannelMultipliers, IntermediateFormat, OutputStage
from .rearrange import Rearrange
from .select import Select
from .space_to_depth import SpaceToDepth
from .strided_slice import StridedSlice
from .tensors import ChannelQuantParams, TensorTypes

__all__ = [
    "IDENTITY",
    "PRE_ACTIVATION",
    "RELU",
    "Activation",
    "ActivationTable",
    "AveragePool",
    "BilinearResize",
    "ChannelMultipliers",
    "ChannelQuantParams",
    "Clip",
    "Concat",
    "Conv",
    "ConvTranspose",
    "CoreLayer",
    "DataMovementOp",
    "Dense",
    "DepthToSpace",
    "FixedAveragePool",
    "FixedBilinearResize",
    "FixedCoreLayer",
    "FixedGate",
    "FixedLayer",
    "FixedLinear",
    "FixedMaxPool",
    "Formula",
    "Gate",
    "HostNode",
    "IntermediateFormat",
    "Layer",
    "Leaky",
    "Linear",
    "MaxPool",
    "NearestResize",
    "OutputStage",
    "QuantizationContext",
    "Rearrange",
    "Reciprocal",
    "Select",
    "SpaceToDepth",
    "StridedSlice",
    "TensorTypes",
    "find_operator_classes",
]


def find_operator_classes() -> list[type]:
    """Return every float or fixed layer class in this package that has a stored tag."""
    names = [module.name for module in pkgutil.walk_packages(__path__, f"{__name__}.")]
    return [
        member
        for name in names
        for member in vars(importlib.import_module(name)).values()
        if isinstance(member, type) and issubclass(member, Layer | FixedLayer)
        if member.__module__ == name and member.stored.tag
    ]
