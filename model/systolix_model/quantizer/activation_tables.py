"""Lookup tables for nonlinear activation functions, such as sigmoid and SiLU.

A *layout* is the table's input range, `2**integer_bits` on each side of zero, and its form: the
function itself, or its difference from ReLU. Each layout is evaluated at probe points, and the
error selects one. A *direct* table holds output values and is not interpolated.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..formats import FloatArray, Format, Rounding
from ..ops import (
    ActivationTable,
    ChannelMultipliers,
    ChannelQuantParams,
    IntermediateFormat,
    OutputStage,
)
from ..ops.activation_functions import ActivationFunction, get_activation_callable
from ..ops.output_stage import LINEAR_TERM_SHIFT, TABLE_ENTRY_BITS, TABLE_INDEX_BITS
from ..ops.precision import MAX_MULTIPLIER_SHIFT, Precision
from .ranges import compute_unclipped_fracs

SUM_RANGE_MARGIN = 2
"""Tables cover this multiple of the observed range of the sums."""

_DIRECT_INTEGER_BITS: dict[ActivationFunction, int] = {"sigmoid": 3, "tanh": 2}
"""Beyond `2**integer_bits`, these functions are flat to the resolution of an 11-bit index."""
_MAX_DIRECT_OUTPUT_BITS = 8
"""Up to this output width, those functions use a direct table."""
_MAX_DIRECT_INDEX_FRAC = 24
_DEFAULT_INTEGER_BITS = (3, 4)
"""Tried first, so that layers share a table and the core need not load another."""
_MIN_INTEGER_BITS, _MAX_INTEGER_BITS = -24, 64
_SEARCH_DEPTH = 8
"""How many times a table's range may be halved, from that of the sums or of the output."""
_PROBE_COUNT = 1021
"""At each of several scales. It is prime, so that probes spread between table entries."""
_MAX_ERROR_STEPS = 0.85
"""In output steps. Rounding takes 0.5, and the margin below 1 is for errors between probes."""
_PROBES_PER_CHANNEL = 61
_MAX_ERROR_POWER = 1 / 48
"""In squared output steps: a quarter of the power of the output's rounding error."""
_SHARING_TOLERANCE = 1.5
"""An earlier layout is preferred if its error power is at most this multiple of the best."""
_JUST_BELOW_ONE = 1 - 2**-12
"""A function with an asymptote at a power of two needs no integer bit for that value."""

_TABLE_INDICES = np.arange(1 << TABLE_INDEX_BITS, dtype=np.float64) - (1 << TABLE_INDEX_BITS - 1)

Function = Callable[[FloatArray], FloatArray]


def make_table_stage(
    base_stage: OutputStage,
    activation: ActivationFunction,
    precision: Precision,
    channel_count: int,
    max_magnitude: float,
    observed_range: tuple[float, float] | None,
) -> OutputStage:
    """Return `base_stage` with a table for the activation function.

    It covers `observed_range` with a margin, within the proven magnitude `max_magnitude`.
    """
    if activation in _DIRECT_INTEGER_BITS and base_stage.format.bits <= _MAX_DIRECT_OUTPUT_BITS:
        return _make_direct_stage(base_stage, activation, max_magnitude)
    low, high = -max_magnitude, max_magnitude
    if observed_range is not None:
        margin = (SUM_RANGE_MARGIN - 1) * (
            observed_range[1] - observed_range[0]
        ) / 2 or max_magnitude
        low, high = max(low, observed_range[0] - margin), min(high, observed_range[1] + margin)
    best = _select_layout(activation, base_stage.format, base_stage.rounding, precision, low, high)
    multipliers = best.multipliers and ChannelMultipliers(
        mantissas=best.multipliers.mantissas.repeat(channel_count),
        shifts=best.multipliers.shifts.repeat(channel_count),
    )
    return replace(
        base_stage,
        intermediate_format=best.intermediate_format,
        table=best.table,
        multipliers=multipliers,
    )


def make_scaled_table_stage(
    base_stage: OutputStage,
    activation: ActivationFunction,
    precision: Precision,
    target: ChannelQuantParams,
    observed_range: FloatArray,
) -> tuple[OutputStage, FloatArray]:
    """Return the stage closest to the target inverse scales, and the inverse scales it achieves.

    `observed_range` is `[2, channels]`: the minimum and maximum sum.
    """
    output, function = base_stage.format, get_activation_callable(activation)
    middle, half_range = observed_range.mean(axis=0), (observed_range[1] - observed_range[0]) / 2
    sums = middle + SUM_RANGE_MARGIN * half_range * np.linspace(-1, 1, _PROBES_PER_CHANNEL)[:, None]
    steps = output.scale / target.inverse_scales
    low, high = (
        (limit - target.zero_points) * steps for limit in (output.quant_min, output.quant_max)
    )
    with np.errstate(all="ignore"):
        expected = np.clip(function(sums), low, high)
    # Tables use one wide format that covers all channels. Multipliers then scale each channel.
    word_format = Format(signed=bool((expected < 0).any()), bits=TABLE_ENTRY_BITS, frac=0)
    extremes = np.nanmin(expected, initial=0), np.nanmax(expected, initial=0) * _JUST_BELOW_ONE
    common_format = replace(word_format, frac=int(compute_unclipped_fracs(*extremes, word_format)))

    def evaluate_layouts(*integer_bit_counts: int) -> Iterator[tuple[float, OutputStage, int]]:
        for layout in _generate_layouts(
            OutputStage(format=common_format), function, precision, integer_bit_counts
        ):
            is_rising = layout.table is not None and layout.table.has_linear_term
            frac = (
                layout.rounding_format.frac + LINEAR_TERM_SHIFT if is_rising else common_format.frac
            )
            stage = replace(
                base_stage, intermediate_format=layout.intermediate_format, table=layout.table
            )
            values = np.ldexp(stage.requantize_sums(sums, np.asarray(0)), -frac).clip(low, high)
            yield float(np.nan_to_num(((values - expected) / steps) ** 2).mean()), stage, frac

    candidates = list(evaluate_layouts(*_DEFAULT_INTEGER_BITS))
    if min(error for error, _, _ in candidates) > _MAX_ERROR_POWER:
        integer_bits = _count_integer_bits(float(np.abs(sums).max()))
        candidates += evaluate_layouts(*range(integer_bits, integer_bits - _SEARCH_DEPTH, -1))
    error_limit = max(
        _MAX_ERROR_POWER, _SHARING_TOLERANCE * min(error for error, _, _ in candidates)
    )
    stage, frac = next((stage, frac) for error, stage, frac in candidates if error <= error_limit)
    multipliers = ChannelMultipliers.from_upper_bounds(
        np.ldexp(target.inverse_scales, output.frac - frac), precision
    )
    return replace(stage, multipliers=multipliers), np.ldexp(
        multipliers.factors, frac - output.frac
    )


def _make_direct_stage(
    base_stage: OutputStage, activation: ActivationFunction, max_magnitude: float
) -> OutputStage:
    """The index covers the function's non-flat range, or `max_magnitude` if that is smaller."""
    integer_bits = min(_DIRECT_INTEGER_BITS[activation], math.ceil(math.log2(max_magnitude or 1)))
    frac = min(TABLE_INDEX_BITS - 1 - integer_bits, _MAX_DIRECT_INDEX_FRAC)
    entries = base_stage.format.encode(
        get_activation_callable(activation)(np.ldexp(_TABLE_INDICES, -frac))
    )
    return replace(
        base_stage,
        intermediate_format=IntermediateFormat(bits=TABLE_INDEX_BITS, frac=frac),
        table=ActivationTable(entries=entries),
    )


@lru_cache(maxsize=1024)
def _select_layout(
    activation: ActivationFunction,
    output: Format,
    rounding: Rounding,
    precision: Precision,
    low: float,
    high: float,
) -> OutputStage:
    """Return a default layout if it is accurate enough, or else that of least squared error."""
    function, base_stage = (
        get_activation_callable(activation),
        OutputStage(format=output, rounding=rounding),
    )
    limits = (1, 8, 2 * output.max_value, math.inf)
    spans = [(max(low, -limit), min(high, limit)) for limit in limits]
    sums = np.concatenate([np.linspace(*span, _PROBE_COUNT) for span in spans]).clip(low, high)
    with np.errstate(all="ignore"):
        expected = np.ldexp(function(sums), output.frac).clip(output.quant_min, output.quant_max)

    def compute_errors(stage: OutputStage) -> FloatArray:
        quantized_values = stage.to_output_format(
            stage.requantize_sums(sums[:, None], np.asarray(0))
        )
        return np.asarray(np.nan_to_num(np.abs(quantized_values.ravel() - expected)))

    for stage in _generate_layouts(base_stage, function, precision, _DEFAULT_INTEGER_BITS):
        if compute_errors(stage).max() <= _MAX_ERROR_STEPS:
            return stage
    integer_bits = _count_integer_bits(max(-low, high))
    lower_limit = (
        max(min(integer_bits, output.bits - output.frac), _MIN_INTEGER_BITS) - _SEARCH_DEPTH
    )
    candidates = _generate_layouts(
        base_stage,
        function,
        precision,
        (*range(integer_bits, lower_limit, -1), *_DEFAULT_INTEGER_BITS),
    )
    return min(candidates, key=lambda stage: float(np.square(compute_errors(stage)).sum()))


def _count_integer_bits(magnitude: float) -> int:
    return min(max(math.frexp(magnitude)[1], _MIN_INTEGER_BITS), _MAX_INTEGER_BITS)


def _generate_layouts(
    base_stage: OutputStage,
    function: Function,
    precision: Precision,
    integer_bit_counts: Iterable[int],
) -> Iterator[OutputStage]:
    for bits in integer_bit_counts:
        if rising := _make_relu_residual_stage(base_stage, function, precision, bits):
            yield rising
        yield _make_table_only_stage(base_stage, function, precision, bits)


def _make_table_only_stage(
    base_stage: OutputStage, function: Function, precision: Precision, integer_bits: int
) -> OutputStage:
    """Tabulate up to `2**integer_bits`, with the finest entries that hold the output."""
    extra_bits = TABLE_ENTRY_BITS - base_stage.format.bits
    entry_format = replace(
        base_stage.format, bits=TABLE_ENTRY_BITS, frac=base_stage.format.frac + extra_bits
    )
    return _add_table(base_stage, function, precision, integer_bits, entry_format, rising=False)


def _make_relu_residual_stage(
    base_stage: OutputStage, function: Function, precision: Precision, integer_bits: int
) -> OutputStage | None:
    """Tabulate the function minus ReLU. Return `None` if no multiplier reaches the output scale."""
    frac = _make_intermediate_format(precision, integer_bits).frac + LINEAR_TERM_SHIFT
    if not 1 - precision.mantissa_bits < frac - base_stage.format.frac <= MAX_MULTIPLIER_SHIFT:
        return None
    entry_format = Format(signed=True, bits=TABLE_ENTRY_BITS, frac=frac)
    return _add_table(
        base_stage,
        lambda u: function(u) - np.maximum(u, 0),
        precision,
        integer_bits,
        entry_format,
        rising=True,
    )


def _add_table(
    base_stage: OutputStage,
    function: Function,
    precision: Precision,
    integer_bits: int,
    entry_format: Format,
    *,
    rising: bool,
) -> OutputStage:
    with np.errstate(all="ignore"):
        values = np.nan_to_num(
            function(np.ldexp(_TABLE_INDICES, integer_bits + 1 - TABLE_INDEX_BITS))
        )
    bits, shift = precision.interpolation_bits[-1], entry_format.frac - base_stage.format.frac
    multipliers = ChannelMultipliers(
        mantissas=np.array([1 << max(-shift, 0)]), shifts=np.array([max(shift, 0)])
    )
    return replace(
        base_stage,
        intermediate_format=_make_intermediate_format(precision, integer_bits),
        table=ActivationTable(
            entries=entry_format.encode(values), interpolation_bits=bits, has_linear_term=rising
        ),
        multipliers=multipliers if shift else None,
    )


def _make_intermediate_format(precision: Precision, integer_bits: int) -> IntermediateFormat:
    frac = TABLE_INDEX_BITS - 1 + precision.interpolation_bits[-1] - integer_bits
    return IntermediateFormat(bits=precision.intermediate_bits, frac=frac)
