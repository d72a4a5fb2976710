"""Translates a layer's output stage to the output unit's configuration, constants and table.

The output stage requantizes sums: bias, rounding, clamping, activation table, multiplier and zero
point.
"""

from functools import cache

import numpy as np

from systolix_model.formats import MAX_BITS, Rounding
from systolix_model.formats.rounding import round_shift
from systolix_model.ops import ActivationTable, OutputStage
from systolix_model.ops.output_stage import LINEAR_TERM_SHIFT
from systolix_model.support.errors import SystolixError

from ...spec.config import CoreConfig
from ...spec.sizes import LaneSize
from ..arithmetic import ceil_div, to_slice
from ..commands import SetOutput
from ..lowered_ir import AccumulateOp
from ..tensor_buffers import Int64Array


@cache
def make_round_up_table(rounding: Rounding) -> int:
    """The 16-bit truth table of `rounding`: whether each case rounds up.

    It is computed by rounding one example of each case with the golden model.
    """
    # In units of 1/4: bit 0 is the sticky bit, 1 the half bit, 2 the odd bit and 3 the sign.
    cases = np.arange(16)
    quarters = (cases & 7) - (cases & 8)
    rounds_up = round_shift(quarters, 2, rounding) - (quarters >> 2)
    return int((rounds_up << cases).sum())


def make_output_command(stage: OutputStage, lane: LaneSize) -> SetOutput:
    low, high = _get_clamp_bounds(stage, lane)
    table, output_format = stage.table, stage.format
    return SetOutput(
        round_up=make_round_up_table(stage.rounding),
        low=low or 0,
        high=high or 0,
        clamp_low=low is not None,
        clamp_high=high is not None,
        lookup=table is not None,
        signed_table=bool(table and table.entries.min() < 0),
        interpolation=table.interpolation_bits if table else 0,
        linear_below=table is None,
        linear_above=table is None or table.has_linear_term,
        negative_only=bool(stage.multipliers and stage.multipliers.negative_only),
        minimum=output_format.quant_min,
        mask=output_format.quant_max - output_format.quant_min,
        saturate=not stage.wraps,
    )


def _get_clamp_bounds(stage: OutputStage, lane: LaneSize) -> tuple[int | None, int | None]:
    """The lower and upper clamp bounds for the hardware. None disables one."""
    if stage.wraps:
        # Any sum shifted further left than the hardware shifts is beyond these bounds either way.
        if any(abs(bound or 0) > 1 << MAX_BITS for bound in (stage.low, stage.high)):
            raise SystolixError(
                f"with wrapping, a clip's bounds must be within 2^{MAX_BITS} steps of "
                f"zero in {stage.format}; saturate, or give the output fewer fraction bits"
            )
        return stage.low, stage.high
    half = (
        1
        << (
            stage.intermediate_format.bits
            if stage.intermediate_format
            else lane.precision.intermediate_bits
        )
        - 1
    )
    low = -half if stage.low is None else stage.low
    high = half if stage.high is None else stage.high
    return min(max(low, -half), half - 1), min(max(high, -half), half - 1)


def encode_shifts(shifts: Int64Array, lane: LaneSize) -> Int64Array:
    """Encode right shifts for a requantize lane. Those beyond its range equal its extremes."""
    return np.clip(shifts, -lane.shift_offset, lane.max_shift) + lane.shift_offset


def count_constant_bytes(kernels: range, core: CoreConfig) -> int:
    return ceil_div(len(kernels), core.lanes) * core.constant_group_bytes


def pack_constants(
    op: AccumulateOp, kernels: range, pairing_offset: Int64Array, extra_bits: int, core: CoreConfig
) -> bytes:
    """Pack each kernel's requantization constants, in groups of the core's `lanes`.

    The sums include `pairing_offset`, and have `extra_bits` more fraction bits than `op` states.
    """
    stage, lane, selected = op.stage, core.lane, to_slice(kernels)
    gains, linear_shift = stage.multipliers, 0 if stage.table else LINEAR_TERM_SHIFT
    values = {
        "bias": (op.bias[selected] << extra_bits) - pairing_offset,
        "shift": encode_shifts(
            op.fraction_bits[selected] + extra_bits - stage.rounding_format.frac, lane
        ),
        "mantissa": gains.mantissas[selected] if gains else 1,
        "multiplier_shift": (gains.shifts[selected] if gains else 0) + linear_shift,
        "zero_point": op.zero_points[selected],
    }
    group_count = ceil_div(len(kernels), core.lanes)
    bits, start = np.zeros((group_count * core.lanes, 8 * lane.constant_bytes), np.uint8), 0
    for name, width in (lane.rounding_fields | lane.requantization_fields).items():
        column = np.asarray(values[name], np.int64).reshape(-1, 1)
        bits[: len(kernels), start : start + width] = column >> np.arange(width) & 1
        start += width
    stored = np.packbits(bits.reshape(group_count, -1), axis=1, bitorder="little")
    return np.pad(stored, ((0, 0), (0, core.constant_group_bytes - stored.shape[1]))).tobytes()


def pack_table(table: ActivationTable) -> bytes:
    return table.entries.astype("<u2").tobytes()
