"""Converters from TFLite's data movement operators (reshape, pad, slice, resize) to ONNX nodes.

Output sizes come from the shapes that the file declares. An operator keeps its input's layout,
channels-first (NCHW) or channels-last (NHWC), where it can.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .model_file import TfliteOperator, TfliteTensor, get_enum_name
from .onnx_builder import (
    Converter,
    OnnxBuilder,
    UnsupportedOperatorError,
    get_channels_first_order,
    to_int64,
)

REVERSE_SLICE_END = np.iinfo(np.int64).min
"""The ONNX `end` of a reversed slice that includes index 0, since -1 means the last index."""


def _select_layout(builder: OnnxBuilder, *tensors: TfliteTensor) -> tuple[bool, Sequence[int]]:
    """Return whether to work channels-first, and that layout's order of TFLite axes."""
    is_channels_first, rank = builder.is_channels_first(*tensors), tensors[0].rank
    return is_channels_first, get_channels_first_order(rank) if is_channels_first else range(rank)


def _convert_reshape(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    shape = to_int64(operator.output.shape)
    builder.set_output(
        operator, builder.add_node("Reshape", builder.get_operand(operator.get_input()), shape)
    )


def _convert_transpose(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    order = (builder.get_integers(operator, 1) % operator.output.rank).tolist()
    builder.set_output(
        operator,
        builder.add_node("Transpose", builder.get_operand(operator.get_input()), perm=order),
    )


def _convert_pad(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    is_channels_first, order = _select_layout(builder, operator.get_input())
    pads, mode = builder.get_integers(operator, 1)[list(order)], "constant"
    if operator.kind == "MIRROR_PAD":
        mirror = get_enum_name("MirrorPadMode", operator.get_option("mode"))
        if mirror == "SYMMETRIC" and pads.max() > 1:
            raise UnsupportedOperatorError(
                f"its SYMMETRIC padding is {pads.max()} wide; the limit is 1"
            )
        mode = "edge" if mirror == "SYMMETRIC" else "reflect"
    fill = [builder.get_operand(operand) for operand in operator.inputs[2:] if operand]
    fill = [operand if isinstance(operand, str) else operand.reshape(()) for operand in fill]
    value = builder.add_node(
        "Pad",
        builder.get_operand(operator.get_input(), is_channels_first),
        pads.T.ravel(),
        *fill,
        mode=mode,
    )
    builder.set_output(operator, value, is_channels_first)


def _convert_concatenation(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    operands = [operand for operand in operator.inputs if operand]
    is_channels_first, order = _select_layout(builder, *operands)
    axis = order.index(operator.get_option("axis") % len(order))
    builder.set_output(
        operator,
        builder.add_node(
            "Concat",
            *(builder.get_operand(tensor, is_channels_first) for tensor in operands),
            axis=axis,
        ),
        is_channels_first,
    )


def _convert_pack(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    axis = operator.get_option("axis")
    operands = [
        builder.add_node("Unsqueeze", builder.get_operand(tensor), to_int64([axis]))
        for tensor in operator.inputs
        if tensor
    ]
    builder.set_output(operator, builder.add_node("Concat", *operands, axis=axis))


def _add_slice(
    builder: OnnxBuilder,
    operator: TfliteOperator,
    source: TfliteTensor,
    ranges: Sequence[range],
    output_index: int = 0,
) -> None:
    """Slice `source` by one range per axis. The output may omit axes of length 1."""
    result = operator.outputs[output_index]
    keeps_axes = tuple(map(len, ranges)) == result.shape
    is_channels_first, order = (
        _select_layout(builder, source) if keeps_axes else (False, range(source.rank))
    )
    slices = [
        (
            axis_range.start,
            axis_range.stop if axis_range.stop >= 0 else REVERSE_SLICE_END,
            position,
            axis_range.step,
        )
        for position, axis in enumerate(order)
        if (axis_range := ranges[axis]) != range(source.shape[axis])
    ]
    value = builder.add_node(
        "Slice" if slices else "Identity",
        builder.get_operand(source, is_channels_first),
        *to_int64(slices).T,
    )
    if not keeps_axes:
        value = builder.add_node("Reshape", value, to_int64(result.shape))
    builder.set_output(operator, value, is_channels_first, output_index)


def _convert_split(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    source = operator.get_input(1 if operator.kind == "SPLIT" else 0)
    if operator.kind == "UNPACK":
        axis, sizes = operator.get_option("axis"), [1] * len(operator.outputs)
    else:
        axis = builder.get_integers(operator, 0 if operator.kind == "SPLIT" else 2).item()
        sizes = [output.shape[axis] for output in operator.outputs]
    ranges, start = list(map(range, source.shape)), 0
    for output_index, size in enumerate(sizes):
        ranges[axis], start = range(start, start + size), start + size
        _add_slice(builder, operator, source, ranges, output_index)


def _convert_slice(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    spans = zip(builder.get_integers(operator, 1).tolist(), operator.output.shape, strict=True)
    _add_slice(
        builder,
        operator,
        operator.get_input(),
        [range(start, start + size) for start, size in spans],
    )


def _convert_strided_slice(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    source = operator.get_input()
    starts, stops, steps = (builder.get_integers(operator, index).tolist() for index in (1, 2, 3))

    def is_masked(mask: str, index: int) -> bool:
        return bool(operator.get_option(f"{mask}Mask") >> index & 1)

    slices: list[slice] = []
    ellipsis_index = len(starts)
    for index, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        start = None if is_masked("begin", index) else start
        if is_masked("ellipsis", index):
            ellipsis_index = len(slices)
        elif is_masked("shrinkAxis", index):
            slices.append(slice(start, (start or 0) + 1 or None))
        elif not is_masked("newAxis", index):
            stop += (start or 0) if operator.get_option("offset") else 0
            slices.append(slice(start, None if is_masked("end", index) else stop, step))
    slices[ellipsis_index:ellipsis_index] = [slice(None)] * (source.rank - len(slices))
    _add_slice(
        builder,
        operator,
        source,
        [range(size)[axis_slice] for size, axis_slice in zip(source.shape, slices, strict=True)],
    )


def _convert_gather(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    if operator.get_option("batchDims"):
        raise UnsupportedOperatorError(
            f"its batch_dims is {operator.get_option('batchDims')}, not 0"
        )
    source, indices = operator.get_input(), builder.get_integers(operator, 1)
    is_channels_first, order = (
        _select_layout(builder, source) if indices.ndim == 1 else (False, range(source.rank))
    )
    axis = order.index(operator.get_option("axis") % source.rank)
    builder.set_output(
        operator,
        builder.add_node(
            "Gather", builder.get_operand(source, is_channels_first), indices, axis=axis
        ),
        is_channels_first,
    )


def _convert_pixel_shuffle(op_type: str, builder: OnnxBuilder, operator: TfliteOperator) -> None:
    value = builder.get_operand(operator.get_input(), is_channels_first=True)
    builder.set_output(
        operator,
        builder.add_node(op_type, value, blocksize=operator.get_option("blockSize")),
        is_channels_first=True,
    )


def _convert_resize(mode: str, builder: OnnxBuilder, operator: TfliteOperator) -> None:
    transformation = "asymmetric"
    if operator.get_option("alignCorners"):
        if operator.get_option("halfPixelCenters"):
            raise UnsupportedOperatorError("it sets both align_corners and half_pixel_centers")
        transformation = "align_corners"
    elif operator.get_option("halfPixelCenters"):
        transformation = "half_pixel"
    value = builder.add_node(
        "Resize",
        builder.get_operand(operator.get_input(), is_channels_first=True),
        "",
        "",
        to_int64(operator.output.shape)[list(get_channels_first_order(4))],
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode="floor" if transformation == "asymmetric" else "round_prefer_ceil",
    )
    builder.set_output(operator, value, is_channels_first=True)


SHAPE_INPUTS = {
    "EXPAND_DIMS": 1,
    "RESHAPE": 1,
    "RESIZE_BILINEAR": 1,
    "RESIZE_NEAREST_NEIGHBOR": 1,
    "TRANSPOSE_CONV": 0,
}
"""The index of the input that only restates the output's shape. Its producer is not converted."""

CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("EXPAND_DIMS", "RESHAPE", "SQUEEZE"), _convert_reshape),
    **dict.fromkeys(("MIRROR_PAD", "PAD", "PADV2"), _convert_pad),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _convert_split),
    "CONCATENATION": _convert_concatenation,
    "DEPTH_TO_SPACE": partial(_convert_pixel_shuffle, "DepthToSpace"),
    "GATHER": _convert_gather,
    "PACK": _convert_pack,
    "RESIZE_BILINEAR": partial(_convert_resize, "linear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_convert_resize, "nearest"),
    "SLICE": _convert_slice,
    "SPACE_TO_DEPTH": partial(_convert_pixel_shuffle, "SpaceToDepth"),
    "STRIDED_SLICE": _convert_strided_slice,
    "TRANSPOSE": _convert_transpose,
}
