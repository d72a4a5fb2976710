"""Translators from ONNX data movement operators (reshape, slice, concat) to graph IR operations."""

from collections.abc import Sequence
from itertools import repeat

from ...ops import DepthToSpace, SpaceToDepth
from ...passes.ir.operations import Concatenate, Reshape, Take, Transpose
from ...support.errors import SystolixError
from .node_context import INFERENCE_REQUIREMENT, NodeContext, UnmetRequirementError

MAX_REPEATED_SIZE = 1 << 16
REPEAT_REQUIREMENT = f"a repeated axis no longer than {MAX_REPEATED_SIZE:,}"
CONCAT_REQUIREMENT = "inputs that all depend on the model's input"


def translate_reshape(context: NodeContext) -> None:
    context.emit_operation(Reshape(), context.get_variable())


def translate_transpose(context: NodeContext) -> None:
    x = context.get_variable()
    context.emit_operation(
        Transpose(tuple(context.get_attribute("perm") or range(len(context.get_shape(x)))[::-1])), x
    )


def translate_dropout(context: NodeContext) -> None:
    if context.get_scalar(2, "training_mode"):
        raise UnmetRequirementError(INFERENCE_REQUIREMENT, "its training_mode is true")
    translate_reshape(context)


def translate_concat(context: NodeContext) -> None:
    if constants := [i + 1 for i in range(len(context.node.input)) if context.is_constant(i)]:
        raise UnmetRequirementError(CONCAT_REQUIREMENT, f"its input {constants[0]} is constant")
    context.emit_operation(
        Concatenate(context.get_attribute("axis") % len(context.get_shape(context.output))),
        *context.node.input,
    )


def translate_split(context: NodeContext) -> None:
    axis, output_index = (
        context.get_attribute("axis", 0),
        list(context.node.output).index(context.output),
    )
    if not all(context.node.output[:output_index]):
        raise UnmetRequirementError(
            "a name for each output", f"an output before {context.output!r} is omitted"
        )
    start = sum(context.get_shape(name)[axis] for name in context.node.output[:output_index])
    emit_take(
        context,
        context.get_variable(),
        axis,
        range(start, start + context.get_shape(context.output)[axis]),
    )


def translate_slice(context: NodeContext) -> None:
    x, starts = context.get_variable(), context.get_integers(1, "starts")
    context.get_integers(2, "ends")  # Must be constant; the output's shape implies their values.
    axes = context.get_integers(3, "axes") or range(len(starts))
    for axis, start, step in zip(
        axes, starts, context.get_integers(4, "steps") or repeat(1), strict=False
    ):
        size, count = context.get_shape(x)[axis], context.get_shape(context.output)[axis]
        first = min(max(start + size if start < 0 else start, 0), size - 1)
        x = emit_take(context, x, axis, range(first, first + count * step, step))
    if not starts:
        translate_reshape(context)


def translate_gather(context: NodeContext) -> None:
    indices, axis = context.get_integers(1, "indices"), context.get_attribute("axis", 0)
    size = context.get_shape(x := context.get_variable())[axis]
    if not -size <= min(indices) <= max(indices) < size:
        raise SystolixError(
            f"its indices, {min(indices)} to {max(indices)}, are out of range for axis {axis} "
            f"of size {size}"
        )
    emit_take(context, x, axis, [index % size for index in indices])


def translate_tile(context: NodeContext) -> None:
    """Translate `Tile` or `Expand`."""
    context.get_integers(1, "repeats")  # Must be constant; the output's shape implies their values.
    x, output_shape = context.get_variable(), context.get_shape(context.output)
    input_shape = (1,) * (len(output_shape) - len(context.get_shape(x))) + context.get_shape(x)
    x = context.emit_operation(Reshape(), x, shape=input_shape)
    for axis, (size, output_size) in enumerate(zip(input_shape, output_shape, strict=True)):
        if output_size != size:
            if output_size > MAX_REPEATED_SIZE:
                raise UnmetRequirementError(
                    REPEAT_REQUIREMENT, f"it repeats axis {axis} to size {output_size:,}"
                )
            x = emit_take(context, x, axis, [*range(size)] * (output_size // size))


def emit_take(context: NodeContext, x: str, axis: int, indices: Sequence[int]) -> str:
    """Emit a gather of `indices` along `axis` of `x`, and return the result's name."""
    shape = list(context.get_shape(x))
    shape[axis] = len(indices)
    return context.emit_operation(Take(axis % len(shape), indices), x, shape=tuple(shape))


def translate_pixel_shuffle(context: NodeContext) -> None:
    """Translate `DepthToSpace` or `SpaceToDepth`."""
    layer_type = DepthToSpace if context.node.op_type == "DepthToSpace" else SpaceToDepth
    if (mode := context.get_attribute("mode", "DCR")) not in ("DCR", "CRD"):
        raise SystolixError(f"its mode is {mode!r}, not DCR or CRD")
    context.emit_layer(
        layer_type, factors=(context.get_attribute("blocksize"),) * 2, order=mode.lower()
    )
