"""Translators from ONNX `Resize`, `Upsample` and `ConvTranspose` to graph IR operations."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ...formats import FloatArray
from ...ops import BilinearResize, ConvTranspose, Layer, NearestResize
from ...ops.window import Window
from ...passes.ir.axis_view import invert_permutation
from ...passes.ir.operations import LayerOperation, Reshape, Transpose
from ...support.errors import SystolixError
from .node_context import NodeContext, UnmetRequirementError
from .nodes import get_default_opset

FACTOR_REQUIREMENT = "integer scale factors, on the spatial axes alone"
SAMPLING_REQUIREMENT = "nearest pixels at `i // factor`, or bilinear `half_pixel` or `asymmetric`"
RESIZE_MODES_OPSET = 11
"""The first opset in which `Resize` has `coordinate_transformation_mode` and `nearest_mode`."""

_ROUNDINGS: Mapping[str, Callable[[FloatArray], FloatArray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def translate_resize(context: NodeContext) -> None:
    x = context.get_variable()
    shape, factors = context.get_shape(x), _compute_factors(context)
    # A model converted from TensorFlow may be NHWC.
    rank = len(shape)
    perm = tuple(range(rank)) if factors[1:2] == [1] else (0, rank - 1, *range(1, rank - 1))
    if rank < 3 or factors[0] != 1 or factors[perm[1]] != 1:
        raise UnmetRequirementError(FACTOR_REQUIREMENT, f"its scale factors are {factors}")
    layer_type = _select_layer_type(context, [(shape[axis], factors[axis]) for axis in perm[2:]])
    if max(factors) == 1:
        context.emit_operation(Reshape(), x)
        return
    x = context.emit_operation(Transpose(perm), x, shape=tuple(shape[axis] for axis in perm))
    layer = layer_type(name="", input=x, factors=tuple(factors[axis] for axis in perm[2:]))
    x = context.emit_operation(
        LayerOperation(layer),
        x,
        shape=tuple(context.get_shape(context.output)[axis] for axis in perm),
    )
    context.emit_operation(Transpose(invert_permutation(perm)), x)


def _has_modes(context: NodeContext) -> bool:
    return (get_default_opset(context.graph.model) or 0) >= RESIZE_MODES_OPSET


def _compute_factors(context: NodeContext) -> list[int]:
    """Return the integer scale factor of each axis."""
    factors, remainders = np.divmod(
        context.get_shape(context.output), context.get_shape(context.get_variable())
    )
    index = 2 if _has_modes(context) else 1
    scales = (
        context.get_constant(index, "scales")
        if context.has_input(index)
        else np.array(context.get_attribute("scales", []))
    )
    # A scale of 2.1 may give the same size as 2, but samples other coordinates.
    is_stretch = context.get_attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
    if remainders.any() or (scales % 1).any() or not is_stretch:
        sizes = context.get_shape(context.output), context.get_shape(context.get_variable())
        ratios = scales if scales.size else np.divide(*sizes)
        policy = "" if is_stretch else " with a keep_aspect_ratio_policy"
        text = ", ".join(f"{ratio:g}" for ratio in ratios.flat)
        raise UnmetRequirementError(FACTOR_REQUIREMENT, f"its scale factors are [{text}]{policy}")
    return [int(factor) for factor in factors]


def _select_layer_type(context: NodeContext, axes: list[tuple[int, int]]) -> Callable[..., Layer]:
    """Return the type of resize layer that samples the same input coordinates as the node.

    `axes` has the input size and the scale factor of each spatial axis.
    """
    mode, has_modes = context.get_attribute("mode", "nearest"), _has_modes(context)
    transformation = context.get_attribute(
        "coordinate_transformation_mode", "half_pixel" if has_modes else "asymmetric"
    )
    rounding = context.get_attribute("nearest_mode", "round_prefer_floor" if has_modes else "floor")
    actual = f"its mode is {mode} with {transformation}" + (
        f" and {rounding}" if mode == "nearest" else ""
    )
    if mode not in ("nearest", "linear") or rounding not in _ROUNDINGS:
        raise UnmetRequirementError(SAMPLING_REQUIREMENT, actual)
    coordinates = _compute_coordinates(transformation, axes)
    if mode == "nearest":
        coordinates = _ROUNDINGS[rounding](coordinates)
    if np.array_equal(coordinates, np.floor(_compute_coordinates("asymmetric", axes))):
        return NearestResize
    for supported in ("half_pixel", "asymmetric"):
        if mode == "linear" and np.array_equal(coordinates, _compute_coordinates(supported, axes)):
            return partial(BilinearResize, half_pixel=supported == "half_pixel")
    raise UnmetRequirementError(SAMPLING_REQUIREMENT, actual)


def _compute_coordinates(transformation: str, axes: list[tuple[int, int]]) -> FloatArray:
    """Return the input coordinate of each output index, concatenated over `axes`."""
    coordinates = []
    for size, factor in axes:
        indices = np.arange(size * factor)
        match transformation:
            case "half_pixel" | "pytorch_half_pixel" | "half_pixel_symmetric":
                axis_coordinates = (indices + 0.5) / factor - 0.5
            case "asymmetric":
                axis_coordinates = indices / factor
            case "tf_half_pixel_for_nn":
                axis_coordinates = (indices + 0.5) / factor
            case "align_corners":
                axis_coordinates = indices * (size - 1) / max(len(indices) - 1, 1)
            case _:
                raise UnmetRequirementError(
                    SAMPLING_REQUIREMENT, f"its coordinate transformation is {transformation}"
                )
        coordinates.append(axis_coordinates.clip(0, size - 1))
    return np.concatenate(coordinates)


def translate_conv_transpose(context: NodeContext) -> None:
    weights, groups = context.get_constant(1, "weights"), context.get_attribute("group", 1)
    channels, group_outputs, *kernel = weights.shape
    _, input_channels, *spatial = context.get_shape(context.get_variable())
    bias = (
        context.get_constant(2, "bias")
        if context.has_input(2)
        else np.zeros(group_outputs * groups, weights.dtype)
    )
    if (
        input_channels != channels
        or channels % groups
        or context.get_attribute("kernel_shape", kernel) != kernel
    ):
        raise SystolixError(
            f"its weights of shape {list(weights.shape)} do not match "
            f"{input_channels} input channels, group={groups} "
            f"and kernel_shape={context.get_attribute('kernel_shape', kernel)}"
        )
    strides, dilations = (
        context.get_attribute("strides") or 1,
        context.get_attribute("dilations") or 1,
    )
    window = Window.from_options(kernel, strides, dilations, context.get_attribute("pads") or 0)
    output_padding = np.array(context.get_attribute("output_padding") or [0] * len(kernel))
    auto_pad = context.get_attribute("auto_pad", "NOTSET")
    if context.get_attribute("output_shape") or auto_pad.startswith("SAME"):
        full_size = np.subtract(spatial, 1) * window.stride + window.extent + output_padding
        excess = full_size - context.get_shape(context.output)[2:]
        total_padding, output_padding = (
            np.maximum(excess, 0),
            output_padding - np.minimum(excess, 0),
        )
        pad_before = (
            total_padding // 2 if auto_pad == "SAME_UPPER" else total_padding - total_padding // 2
        )
        window = Window.from_options(
            kernel, strides, dilations, [*pad_before, *(total_padding - pad_before)]
        )
    grouped_weights = weights.reshape(groups, -1, group_outputs, *kernel).swapaxes(1, 2)
    context.emit_layer(
        ConvTranspose,
        weights=np.ascontiguousarray(grouped_weights.reshape(groups * group_outputs, -1, *kernel)),
        bias=bias,
        window=window,
        groups=groups,
        output_padding=tuple(output_padding.tolist()),
    )
