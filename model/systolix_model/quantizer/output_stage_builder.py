"""Output stages for layers whose output or input has per-channel scales and zero points.

An output stage applies the activation and requantizes the sums. A channel's float value is
`(quantized - zero_point) * 2**-frac / inverse_scale`. Requantize multipliers have few bits, so the
achieved inverse scales differ from the target, and are returned with the stage.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..formats import FloatArray, Format, IntArray, Rounding
from ..ops import (
    Activation,
    ChannelMultipliers,
    ChannelQuantParams,
    Clip,
    CoreLayer,
    IntermediateFormat,
    OutputStage,
)
from ..ops.activation_functions import ActivationFunction
from ..ops.precision import Precision
from ..support.errors import SystolixError
from .activation_tables import make_scaled_table_stage
from .output_stages import make_output_stage


@dataclass(frozen=True, kw_only=True, eq=False)
class OutputStageBuilder:
    """Builds one layer's output stage."""

    layer: CoreLayer
    base_stage: OutputStage
    """Has only the output format, and the rounding and overflow modes."""
    channel_count: int
    precision: Precision
    max_magnitude: float
    """The proven magnitude of the sums."""
    observed_range: FloatArray | None
    """`[2, channels]`: the minimum and maximum sum, if they were measured."""

    def build_unscaled(self, activation: Activation) -> OutputStage:
        base_stage, observed_range = self.base_stage, self.observed_range
        return make_output_stage(
            activation,
            base_stage.format,
            base_stage.rounding,
            base_stage.overflow,
            self.max_magnitude,
            channels=self.channel_count,
            precision=self.precision,
            observed_range=None
            if observed_range is None
            else (float(observed_range.min()), float(observed_range.max())),
        )

    def build_rescaling(
        self, sum_inverse_scales: FloatArray | float, target: ChannelQuantParams
    ) -> tuple[OutputStage, ChannelQuantParams]:
        """Requantize from `sum_inverse_scales` to `target`. The only clamp is at zero."""
        bits = self.precision.intermediate_bits
        intermediate_format = IntermediateFormat(
            bits=bits, frac=bits - 1 - math.frexp(self.max_magnitude)[1]
        )
        extra_frac = intermediate_format.frac - self.base_stage.format.frac
        multipliers = ChannelMultipliers.from_upper_bounds(
            np.ldexp(target.inverse_scales / sum_inverse_scales, -extra_frac), self.precision
        )
        stage = replace(
            self.build_unscaled(self.layer.activation),
            intermediate_format=intermediate_format,
            multipliers=multipliers,
        )
        return stage, replace(
            target, inverse_scales=sum_inverse_scales * np.ldexp(multipliers.factors, extra_frac)
        )

    def build_scaled_table(
        self, activation: ActivationFunction, target: ChannelQuantParams
    ) -> tuple[OutputStage, ChannelQuantParams]:
        if self.observed_range is None:
            raise SystolixError(
                "a gain after a table-based activation function needs calibration data"
            )
        stage, inverse_scales = make_scaled_table_stage(
            self.base_stage, activation, self.precision, target, self.observed_range
        )
        return stage, replace(target, inverse_scales=inverse_scales)


def scale_clip(clip: Clip, explicit_inverse_scale: float | None) -> Clip:
    """Return the clamp that remains after scaling.

    Chosen inverse scales keep the format's range inside `clip`, so only a bound of zero remains. An
    `explicit_inverse_scale` from the recipe scales both bounds.
    """
    if explicit_inverse_scale is None:
        return Clip(*(bound if bound == 0 else None for bound in (clip.low, clip.high)))
    return Clip(*(bound and bound * explicit_inverse_scale for bound in (clip.low, clip.high)))


def compute_trim_factors(
    weights: FloatArray, word_format: Format, precision: Precision
) -> ChannelMultipliers:
    """Return trim factors from 0.5 to 1. Each kernel, divided by its factor, just fills a format.

    Format scales are powers of two, so without these a kernel wastes half a bit on average.
    """
    rows = weights.reshape(len(weights), -1)
    peaks = np.maximum(-rows.min(axis=1), rows.max(axis=1)).astype(np.float64)
    mantissas, _ = np.frexp(peaks / word_format.quant_max)
    return ChannelMultipliers.from_factors(
        np.where(peaks > 0, mantissas, 1), precision, Rounding.CEIL
    )


def apply_trim_factors(
    stage: OutputStage,
    trim_factors: ChannelMultipliers,
    zero_points: IntArray,
    precision: Precision,
) -> OutputStage:
    """Return `stage`, which clamps only at zero, with a multiplication by `trim_factors` added."""
    output = stage.format
    max_distance = max(
        output.quant_max - int(zero_points.min()), int(zero_points.max()) - output.quant_min
    )
    extra_frac = max(precision.intermediate_bits - 1 - (2 * max_distance - 1).bit_length(), 0)
    intermediate_format = IntermediateFormat(
        bits=precision.intermediate_bits, frac=output.frac + extra_frac
    )
    return replace(
        stage,
        intermediate_format=intermediate_format,
        multipliers=replace(trim_factors, shifts=trim_factors.shifts + extra_frac),
    )
