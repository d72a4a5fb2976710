"""Compares a requantize lane with the golden model's `OutputStage`."""

from itertools import product

import numpy as np
import pytest

from support.components import draw_with_extremes, drive_inputs, simulate_component
from systolix_hw.compiler.codegen.output_config import encode_shifts, make_output_command
from systolix_hw.rtl.requantize_lane import RequantizeLane
from systolix_hw.spec import isa
from systolix_hw.spec.config import MAX_ACCUMULATOR_BITS
from systolix_hw.spec.sizes import TABLE_BANKS, LaneSize
from systolix_hw.spec.timing import get_lane_latency, get_multiplier_delay
from systolix_model.formats import MAX_BITS, MIN_BITS, Format, Overflow, Rounding
from systolix_model.ops.output_stage import (
    LINEAR_TERM_SHIFT,
    TABLE_INDEX_BITS,
    ActivationTable,
    ChannelMultipliers,
    IntermediateFormat,
    OutputStage,
)
from systolix_model.ops.precision import MAX_MULTIPLIER_SHIFT, NARROW, WIDE

SUM_COUNT = 40
"""Sums for each stage. Each has its own channel constants."""
DEFAULT_SIZE, WIDEST_SIZE = LaneSize(32, NARROW), LaneSize(MAX_ACCUMULATOR_BITS, WIDE)


def draw_signed_words(rng, bits):
    """Draw values of every magnitude, including the minimum and maximum."""
    half = 1 << bits - 1
    return draw_with_extremes(rng, -half, half - 1, SUM_COUNT) >> rng.integers(
        -bits // 4, bits, SUM_COUNT
    ).clip(0)


def draw_sums_and_shifts(rng, size, stage):
    """About 70% of the results are near the rounded format's range, and 25% are ties."""
    sums = draw_signed_words(rng, size.sum_bits)
    in_range_shifts = np.frexp(sums)[1] - rng.integers(0, stage.rounding_format.bits + 2, SUM_COUNT)
    arbitrary_shifts = rng.integers(-size.shift_offset - 4, size.max_shift + 4, SUM_COUNT)
    shifts = np.where(rng.random(SUM_COUNT) < 0.7, in_range_shifts, arbitrary_shifts)
    tie_bits = shifts.clip(1, size.sum_bits - 1)
    return np.where(
        rng.random(SUM_COUNT) < 0.25, sums >> tie_bits << tie_bits | 1 << tie_bits - 1, sums
    ), shifts


async def check_stage(ctx, lane, size, stage, rng):
    stage.check_limits(SUM_COUNT, size.precision)
    sums, shifts = draw_sums_and_shifts(rng, size, stage)
    bias = draw_signed_words(rng, size.sum_bits)
    zero_points = draw_signed_words(rng, size.precision.zero_point_bits) * (
        rng.random(SUM_COUNT) < 0.5
    )
    gains = stage.multipliers or ChannelMultipliers(
        mantissas=np.ones(SUM_COUNT, int), shifts=np.zeros(SUM_COUNT, int)
    )
    multiplier_shifts = gains.shifts + (0 if stage.table else LINEAR_TERM_SHIFT)

    def delay_values(values):
        return [0] * get_multiplier_delay(size) + values.tolist()

    ctx.set(
        lane.output_config.as_value(),
        isa.OUTPUT(**make_output_command(stage, size).get_field_values()),
    )
    inputs = [
        (lane.sum, (sums - bias).tolist()),
        (lane.rounding.bias, bias.tolist()),
        (lane.rounding.shift, encode_shifts(shifts, size).tolist()),
        (lane.requantization.mantissa, delay_values(gains.mantissas)),
        (lane.requantization.multiplier_shift, delay_values(multiplier_shifts)),
        (lane.requantization.zero_point, delay_values(zero_points)),
    ]
    results = np.ravel(await drive_inputs(ctx, inputs, [lane.result], get_lane_latency(size)))
    expected = stage.to_output_format(stage.requantize_sums(sums, shifts), zero_points)
    np.testing.assert_array_equal(results, expected.astype(np.int64) % (1 << MAX_BITS), str(stage))


def check_stages(size, stages, rng, entries=None):
    lane = RequantizeLane(size)

    async def run_testbench(ctx):
        if entries is not None:
            pairs = enumerate(entries.reshape(-1, TABLE_BANKS).tolist())
            writes = [{"valid": 1, "address": n, "entries": pair} for n, pair in pairs]
            await drive_inputs(ctx, [(lane.table_write, [*writes, {"valid": 0}])])
        for stage in stages:
            await check_stage(ctx, lane, size, stage, rng)

    simulate_component(lane, run_testbench)


def draw_format(rng, min_bits=MIN_BITS):
    bits = int(rng.integers(min_bits, MAX_BITS + 1))
    return Format(signed=bool(rng.integers(2)), bits=bits, frac=0)


def draw_multipliers(rng, precision, **options):
    shifts = rng.integers(0, precision.mantissa_bits + 6, SUM_COUNT)
    shifts[:2] = 0, MAX_MULTIPLIER_SHIFT
    return ChannelMultipliers(
        mantissas=draw_signed_words(rng, precision.mantissa_bits), shifts=shifts, **options
    )


@pytest.mark.parametrize("size", [LaneSize(4, NARROW), DEFAULT_SIZE, WIDEST_SIZE])
def test_lane_matches_model_for_all_rounding_and_overflow_modes(size):
    rng, stages = np.random.default_rng(0), []
    for rounding, overflow in product(Rounding, Overflow):
        low, high = [(None, None), (0, None), (None, 6), (-5, 300)][rng.integers(4)]
        options = {"rounding": rounding, "overflow": overflow, "low": low, "high": high}
        stages.append(OutputStage(format=draw_format(rng), **options))
    check_stages(size, stages, rng)


@pytest.mark.parametrize("size", [DEFAULT_SIZE, WIDEST_SIZE])
def test_lane_applies_multiplier_to_all_or_negative_values(size):
    rng, precision = np.random.default_rng(1), size.precision
    stages = [
        OutputStage(
            format=draw_format(rng, 12),
            intermediate_format=IntermediateFormat(bits=bits, frac=0),
            multipliers=draw_multipliers(rng, precision, negative_only=negative_only),
        )
        for bits, negative_only in product((2, 10, precision.intermediate_bits), (False, True))
    ]
    check_stages(size, stages, rng)


@pytest.mark.parametrize("size", [DEFAULT_SIZE, WIDEST_SIZE])
def test_lane_matches_model_for_all_table_variants(size):
    rng, precision = np.random.default_rng(2), size.precision
    entries = rng.integers(1 << MAX_BITS, size=1 << TABLE_INDEX_BITS).astype(np.uint16)
    kinds = product(precision.interpolation_bits, (True, False), (True, False), (True, False))
    stages = [
        OutputStage(
            format=Format(signed=signed, bits=MAX_BITS, frac=0),
            intermediate_format=IntermediateFormat(
                bits=TABLE_INDEX_BITS + interpolation_bits + 2 * rising, frac=0
            ),
            table=ActivationTable(
                entries=entries.view(np.int16 if signed else np.uint16).astype(np.int64),
                interpolation_bits=interpolation_bits,
                has_linear_term=rising,
            ),
            multipliers=draw_multipliers(rng, precision) if scaled else None,
        )
        for interpolation_bits, signed, rising, scaled in kinds
    ]
    check_stages(size, stages, rng, entries)
