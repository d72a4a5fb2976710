"""Draws random output stages: the requantization and activation after a layer's accumulation.

The scale is chosen from the actual sums, so that most outputs are in range and a few overflow at
each end. `scaled` means that the output tensor gets per-channel zero points.
"""

from dataclasses import replace
from random import Random
from typing import Literal

import numpy as np

from systolix_model.formats import MAX_BITS, FloatArray, Format, IntArray, Overflow, Rounding
from systolix_model.ops import (
    IDENTITY,
    RELU,
    Activation,
    ActivationTable,
    ChannelMultipliers,
    ChannelQuantParams,
    Clip,
    IntermediateFormat,
    Leaky,
    OutputStage,
)
from systolix_model.ops.activation import evaluate_activation
from systolix_model.ops.activation_functions import ACTIVATION_FUNCTIONS
from systolix_model.ops.output_stage import TABLE_ENTRY_BITS, TABLE_INDEX_BITS
from systolix_model.ops.precision import MAX_MULTIPLIER_SHIFT, Precision
from systolix_model.quantizer.output_stages import make_output_stage

from .values import ValueGenerator, estimate_exponent

StageStyle = Literal["clip", "curve", "leaky", "gains", "table"]
""""clip", "curve" and "leaky" stages are built as the quantizer builds them. "gains" (requantize
multipliers) and "table" (those and a lookup table) are any that the golden model allows.
"""

PLACEHOLDER_STAGE = OutputStage(format=Format(signed=True, bits=MAX_BITS, frac=0))

_STYLE_WEIGHTS: dict[StageStyle, int] = {"clip": 11, "curve": 3, "leaky": 2, "gains": 2, "table": 2}
_CLIPS = (*[IDENTITY] * 4, *[RELU] * 3, Clip(0.0, 6.0), Clip(-2.5, 3.25), Clip(None, 2.0))


class OutputStageGenerator:
    def __init__(self, random: Random, values: ValueGenerator, precision: Precision) -> None:
        self._random, self._values, self._precision = random, values, precision

    def draw_activation(self, channels: int) -> tuple[StageStyle, Activation]:
        random = self._random
        (style,) = random.choices(list(_STYLE_WEIGHTS), list(_STYLE_WEIGHTS.values()))
        if style == "curve":
            return style, random.choice(("sigmoid", "tanh", *ACTIVATION_FUNCTIONS))
        if style == "leaky":
            count = random.choice((1, channels))
            return style, Leaky(tuple(random.uniform(-1.2, 1.2) for _ in range(count)))
        return style, random.choice(_CLIPS) if style == "clip" else IDENTITY

    def draw_stage(
        self,
        style: StageStyle,
        activation: Activation,
        output: Format,
        sums: IntArray,
        fracs: IntArray,
        *,
        scaled: bool,
    ) -> tuple[OutputStage, ChannelQuantParams | None]:
        """Uses only the width and signedness of `output`. `fracs` broadcasts to `sums`."""
        sums, fracs = (
            _flatten_by_channel(sums),
            _flatten_by_channel(np.broadcast_to(fracs, sums.shape)),
        )
        float_values = np.ldexp(sums.astype(float), -fracs)
        base_stage = OutputStage(format=output, rounding=self._random.choice(list(Rounding)))
        if style in ("gains", "table"):
            stage = self._draw_inner_stage(base_stage, float_values, with_table=style == "table")
            stage = self._add_multipliers(stage, stage.requantize_sums(sums, fracs), scaled=scaled)
        else:
            frac = self._draw_output_frac(
                output, evaluate_activation(activation, float_values), fracs, scaled=scaled
            )
            stage = self._make_quantizer_stage(
                activation, replace(base_stage, format=replace(output, frac=frac)), float_values
            )
        return stage, self._draw_zero_points(
            stage, stage.requantize_sums(sums, fracs)
        ) if scaled else None

    def _draw_output_frac(
        self, output: Format, values: FloatArray, sum_fracs: IntArray, *, scaled: bool
    ) -> int:
        frac = (
            output.bits - output.signed - estimate_exponent(_center_values(values, scaled=scaled))
        )
        frac -= self._random.choice((0, 1, 1, 2)) + (scaled and not output.signed)
        if self._values.profile == "ties":
            return min(frac, int(np.median(sum_fracs)) - self._random.randint(1, 2))
        return frac

    def _make_quantizer_stage(
        self, activation: Activation, base_stage: OutputStage, float_values: FloatArray
    ) -> OutputStage:
        def make_stage(overflow: Overflow) -> OutputStage:
            return make_output_stage(
                *(
                    activation,
                    base_stage.format,
                    base_stage.rounding,
                    overflow,
                    float(np.abs(float_values).max()),
                ),
                channels=float_values.shape[1],
                precision=self._precision,
            )

        if self._random.random() < 0.25:
            wrapped = make_stage(Overflow.WRAP)
            # The compiler refuses to wrap with a clip that is far outside the format.
            if all(abs(bound or 0) < 1 << MAX_BITS for bound in (wrapped.low, wrapped.high)):
                return wrapped
        return make_stage(Overflow.SATURATE)

    def _draw_inner_stage(
        self, base_stage: OutputStage, float_values: FloatArray, *, with_table: bool
    ) -> OutputStage:
        """Add an intermediate format that sometimes saturates or clamps, and maybe a table."""
        random, max_bits = self._random, self._precision.intermediate_bits
        table = self._draw_table() if with_table else None
        min_bits = TABLE_INDEX_BITS + table.interpolation_bits if table else 8
        bits = random.choice((max_bits, max_bits, random.randint(min_bits, max_bits)))
        used_bits = random.choice((min_bits - 2, min_bits - 2, min_bits, bits - 2))
        low, high = (random.randint(0, 1 << min(used_bits + 1, bits - 1)) for _ in range(2))
        return replace(
            base_stage,
            intermediate_format=IntermediateFormat(
                bits=bits, frac=used_bits - estimate_exponent(float_values)
            ),
            low=random.choice((None, None, None, 0, -low)),
            high=random.choice((None, None, None, max(high - 1, 1))),
            table=table,
        )

    def _draw_table(self) -> ActivationTable:
        """Entries are noise, so that a wrong index shows and neighbours can differ maximally."""
        random = self._random
        entry = Format(signed=random.random() < 0.7, bits=TABLE_ENTRY_BITS, frac=0)
        return ActivationTable(
            entries=self._values.draw_noise(entry, 1 << TABLE_INDEX_BITS),
            interpolation_bits=random.choice(self._precision.interpolation_bits),
            has_linear_term=random.random() < 0.4,
        )

    def _add_multipliers(self, stage: OutputStage, words: IntArray, *, scaled: bool) -> OutputStage:
        random, output, channels = self._random, stage.format, words.shape[1]
        max_mantissa = (1 << self._precision.mantissa_bits - 1) - 1
        exponent = estimate_exponent(_center_values(words.astype(float), scaled=scaled))
        typical_factor = 2.0 ** (output.bits - exponent - 2)
        signs = (1, 1, -1) if output.signed or scaled else (1,)
        factors = [
            random.choice(signs) * random.uniform(0.3, 1.5) * typical_factor
            for _ in range(channels)
        ]
        gains = ChannelMultipliers.from_factors(
            np.clip(factors, -max_mantissa, max_mantissa), self._precision
        )
        for channel in self._values.draw_indices(channels):
            if self._values.profile == "extreme":
                gains.mantissas[channel] = random.choice((-max_mantissa - 1, max_mantissa, 0))
            elif self._values.profile == "far_shifts":
                gains.shifts[channel] = random.choice((0, MAX_MULTIPLIER_SHIFT))
        return replace(stage, multipliers=gains)

    def _draw_zero_points(self, stage: OutputStage, activated: IntArray) -> ChannelQuantParams:
        """Draw zero points that roughly centre each channel. Often all are within the format."""
        output, channels = stage.format, activated.shape[1]
        middle, spread = (output.quant_min + output.quant_max) / 2, (1 << output.bits) / 8
        offsets = np.array([self._random.uniform(-spread, spread) for _ in range(channels)])
        ideal_zero_points = np.rint(middle + offsets - _compute_medians(activated.astype(float)))
        limit = 1 << self._precision.zero_point_bits - 1
        within_format = self._random.random() < 0.6
        low, high = (output.quant_min, output.quant_max) if within_format else (-limit, limit - 1)
        zero_points = np.clip(ideal_zero_points, max(low, -limit), min(high, limit - 1)).astype(
            np.int64
        )
        return ChannelQuantParams(inverse_scales=np.ones(channels), zero_points=zero_points)


def _flatten_by_channel(tensor: IntArray) -> IntArray:
    """Reshape to `[values, channels]`."""
    return np.moveaxis(tensor, 1, -1).reshape(-1, tensor.shape[1])


def _compute_medians(values: FloatArray) -> FloatArray:
    """Return each channel's median, or the overall median if there are under 4 values each."""
    return np.asarray(np.median(values, axis=0 if len(values) > 3 else None))


def _center_values(values: FloatArray, *, scaled: bool) -> FloatArray:
    """With `scaled`, subtract the offsets that the zero points will remove."""
    return values - _compute_medians(values) if scaled else values
