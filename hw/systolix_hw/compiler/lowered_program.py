"""The result of lowering for one program, with its text form and its verifier.

In the text, `%n` is a tensor buffer with its NHWC shape. Under it are the accumulate ops that write
it, and under each op its convolution operands. Weights are shown by shape only.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod

from systolix_model.support.ir_trace import check_invariant
from systolix_model.support.text import escape_unprintable

from .arithmetic import format_box
from .lowered_ir import AccumulateOp, AxisWindow, ConvOperand, LoweredLayer
from .tensor_buffers import TensorBuffer


@dataclass(frozen=True, eq=False, kw_only=True)
class LoweredProgram:
    """`lowered_layers` are in execution order. `inputs` and `outputs` are by tensor name."""

    lowered_layers: Sequence[LoweredLayer]
    inputs: Mapping[str, TensorBuffer]
    outputs: Mapping[str, TensorBuffer]

    def to_text(self) -> str:
        labels = label_buffers(self.inputs.values(), self.lowered_layers)
        lines = [
            f"{labels[buffer]} = input {_format_buffer(buffer)}" for buffer in self.inputs.values()
        ]
        for lowered in self.lowered_layers:
            lines.append(f"{labels[lowered.buffer]} = layer {_format_buffer(lowered.buffer)}")
            for op in lowered.ops:
                lines += [f"  {_format_op(op)}", *_format_operands(op.operands, labels)]
        lines += [
            f"output {escape_unprintable(name)} = {labels[buffer]}"
            for name, buffer in self.outputs.items()
        ]
        return "\n".join(lines)

    def verify_invariants(self) -> None:
        """Each buffer is written once, completely, and before it is read."""
        defined = set(self.inputs.values())
        for lowered in self.lowered_layers:
            buffer, subject = lowered.buffer, f"layer {lowered.layer!r}"
            check_invariant(buffer not in defined, f"{subject} writes a buffer a second time")
            check_invariant(
                defined >= {*lowered.sources, *lowered.gates},
                f"{subject} reads a buffer before it is written",
            )
            check_invariant(
                _has_complete_regions(lowered),
                f"the regions of {subject} do not partition its buffer",
            )
            for op in lowered.ops:
                counts = {op.kernel_count, len(op.fraction_bits), len(op.zero_points)}
                counts |= {len(operand.weights) for operand in op.operands}
                check_invariant(len(counts) == 1, f"{subject} has unequal kernel counts {counts}")
                check_invariant(
                    all(map(_has_valid_shape, op.operands)),
                    f"{subject} has weights that do not match its window or its source's words",
                )
            defined.add(buffer)
        check_invariant(defined >= set(self.outputs.values()), "an output is never written")


def label_buffers(
    inputs: Iterable[TensorBuffer], lowered_layers: Iterable[LoweredLayer]
) -> dict[TensorBuffer, str]:
    """Number the buffers in order of definition, since one layer may write several."""
    buffers = (*inputs, *(lowered.buffer for lowered in lowered_layers))
    return {buffer: f"%{index}" for index, buffer in enumerate(buffers)}


def _has_complete_regions(lowered: LoweredLayer) -> bool:
    regions, grid = [op.region for op in lowered.ops], lowered.buffer.grid
    is_inside = all(
        0 <= indices[0] <= indices[-1] < size
        for region in regions
        for indices, size in zip(region, grid, strict=True)
    )
    is_disjoint = all(
        any(map(set.isdisjoint, map(set, first), second, strict=True))
        for first, second in combinations(regions, 2)
    )
    pixel_count = lowered.repeat_count * sum(prod(op.extent) for op in lowered.ops)
    return is_inside and is_disjoint and pixel_count == prod(grid)


def _has_valid_shape(operand: ConvOperand) -> bool:
    taps = tuple(window.tap_count for window in operand.stencil)
    return operand.weights.shape[2:] == taps and int(operand.stop_words.max()) <= len(
        operand.padding
    )


def _format_buffer(buffer: TensorBuffer) -> str:
    name, shape = escape_unprintable(buffer.name), [*buffer.grid, buffer.channel_count]
    return f"{name} {shape} pitch={buffer.pitch} value_bytes={buffer.value_bytes}"


def _format_op(op: AccumulateOp) -> str:
    kind, table = "max" if op.is_maximum else "sum", " table" * bool(op.stage.table)
    return f"{kind} {format_box(op.region)} -> {op.stage.format}{table}"


def _format_operands(
    operands: Iterable[ConvOperand], labels: Mapping[TensorBuffer, str]
) -> Iterator[str]:
    """A window parameter that has its default on every axis is omitted."""
    for operand in operands:
        kind = "depthwise" if operand.is_depthwise else "conv"
        fields = [f"    {kind} {labels[operand.source]} weights={list(operand.weights.shape)}"]
        for name in ("stride", "dilation", "origin"):
            values = [getattr(window, name) for window in operand.stencil]
            fields += [f"{name}={values}"] * (set(values) != {getattr(AxisWindow(), name)})
        fields += [f"gate={labels[operand.gate.buffer]}"] if operand.gate else []
        fields += [f"digit={operand.digit_index}"] * bool(operand.digit_index)
        yield " ".join(fields)
