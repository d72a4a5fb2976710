"""Collects one layer's integer tensors from the golden model, and describes its arithmetic."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..formats import Rounding
from ..ops import ActivationTable, FixedCoreLayer, OutputStage, TensorTypes
from ..ops.common.vector import KERNEL_AXES, Vector, make_zero_point_vectors
from ..ops.output_stage import HALF_TABLE_SIZE, LINEAR_TERM_SHIFT
from ..ops.tensors import Tensors
from . import Order


def transpose_vector(vector: Vector, order: Order) -> Vector:
    axes = reorder_axes(vector.axes, order)
    quantized_values = vector.quantized_values.transpose(list(map(vector.axes.index, axes)))
    return replace(vector, axes=axes, quantized_values=quantized_values)


def reorder_axes(axes: tuple[str, ...], order: Order) -> tuple[str, ...]:
    """Move the channel axis to just after the sample or kernel, or to the end."""
    ordered = [axis for axis in axes if axis != "channel"]
    if "channel" in axes:
        ordered.insert(1 if order == "channels-first" else len(ordered), "channel")
    return tuple(ordered)


def collect_layer_vectors(
    types: TensorTypes, fixed: FixedCoreLayer, tensors: Tensors
) -> dict[str, Vector]:
    """Return the vectors by role, channels first, in the order in which the arithmetic uses
    them.
    """

    def make_activation_vector(meaning: str, name: str) -> Vector:
        return Vector.from_tensor(meaning, types, name, tensors[name])

    stage, output = fixed.stage, make_activation_vector("the expected output", fixed.layer.name)
    fracs = fixed.get_sum_fracs(types)
    vectors = {"input": make_activation_vector("the input, unpadded", fixed.layer.input)}
    vectors |= make_zero_point_vectors(types, "input", fixed.layer.input) | fixed.make_vectors(
        types, tensors
    )
    vectors["sums"] = Vector(
        meaning="the exact sums, just before rounding",
        quantized_values=fixed.compute_sums(types, tensors),
        axes=output.axes,
        signed=True,
        bits=fixed.get_sum_range(types).bits,
        fracs=fracs.ravel(),
    )
    shifts, axes = fracs - stage.rounding_format.frac, output.axes[2:]
    if not fixed.has_per_pixel_fracs:
        shifts, axes = (
            np.broadcast_to(np.ravel(shifts), output.quantized_values.shape[1]),
            KERNEL_AXES,
        )
    meaning = "bits to shift right, or left if negative"
    vectors["shift"] = Vector.from_integers(meaning, shifts, axes)
    vectors |= _collect_stage_vectors(stage) | make_zero_point_vectors(
        types, "output", fixed.layer.name
    )
    return vectors | {"output": output}


def describe_arithmetic(layer: FixedCoreLayer, roles: Collection[str]) -> tuple[str, ...]:
    """Return the steps from a layer's vectors to its output, as pseudocode."""
    stage, output_format = layer.stage, layer.stage.format
    roles_with_zero_point = (role for role in roles if f"{role}_zero" in roles and role != "output")
    steps = [f"{role} = {role} - {role}_zero, before any padding" for role in roles_with_zero_point]
    steps.append(f"sums = {layer.formula}")
    steps.append(f"value = sums * 2**-shift, rounded {_ROUNDING_DESCRIPTIONS[stage.rounding]}")
    if stage.low is not None:
        steps.append(f"value = max(value, {stage.low})")
    if stage.high is not None:
        steps.append(f"value = min(value, {stage.high})")
    if stage.intermediate_format:
        steps.append(f"value = value saturated to {stage.intermediate_format.bits} signed bits")
    if stage.is_plain_lookup and "output_zero" not in roles:
        return *steps, f"output = table[value + {HALF_TABLE_SIZE}]"
    if stage.table:
        steps += _describe_table_lookup(stage.table)
    if stage.multipliers:
        condition = ", if value < 0" if stage.multipliers.negative_only else ""
        steps.append(f"value = (value * gain + (1 << gain_shift >> 1)) >> gain_shift{condition}")
    if "output_zero" in roles:
        steps.append("value = value + output_zero")
    overflow_text = "wrapped" if stage.wraps else "saturated"
    return (
        *steps,
        f"output = value {overflow_text} to {output_format.quant_min}..{output_format.quant_max}",
    )


def _describe_table_lookup(table: ActivationTable) -> list[str]:
    fraction_bits, linear_term = (
        table.interpolation_bits,
        f" + {1 << LINEAR_TERM_SHIFT} * max(value, 0)" * table.has_linear_term,
    )
    return [
        f"x = value limited to {-HALF_TABLE_SIZE << fraction_bits}.."
        f"{HALF_TABLE_SIZE - 1 << fraction_bits}",
        f"n = (x >> {fraction_bits}) + {HALF_TABLE_SIZE}, and f = x & {(1 << fraction_bits) - 1}",
        f"value = ((table[n] * ({1 << fraction_bits} - f) + table[n + 1] * f) "
        f">> {fraction_bits}){linear_term}",
    ]


def _collect_stage_vectors(stage: OutputStage) -> dict[str, Vector]:
    vectors = {}
    if stage.table and stage.is_plain_lookup:
        meaning = "the activation's output for each index, lowest first"
        table = Vector.from_format(meaning, stage.table.entries, stage.format, ("index",))
        vectors["table"] = replace(table, is_operand=False)
    elif stage.table:
        meaning = "points of the activation, lowest first"
        vectors["table"] = Vector.from_integers(meaning, stage.table.entries, ("index",))
    if gains := stage.multipliers:
        vectors["gain"] = Vector.from_integers("the gain's mantissa", gains.mantissas, KERNEL_AXES)
        meaning = "bits to shift right after the gain"
        vectors["gain_shift"] = Vector.from_integers(meaning, gains.shifts, KERNEL_AXES)
    return vectors


_ROUNDING_DESCRIPTIONS = {
    Rounding.TRUNC: "toward zero",
    Rounding.FLOOR: "down",
    Rounding.CEIL: "up",
    Rounding.AROUND: "to nearest, ties to even",
    Rounding.NEAREST_POSINF: "to nearest, ties up",
    Rounding.NEAREST_AWAY: "to nearest, ties away from zero",
    Rounding.NEAREST_ZERO: "to nearest, ties toward zero",
    Rounding.NEAREST_NEGINF: "to nearest, ties down",
}
