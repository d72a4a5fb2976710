"""Selection of per-channel inverse scales and zero points for a network's hidden tensors.

The results are targets for `network_builder`, and are cached across recipes.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from ...formats import FloatArray, Format
from ...graph.network import Network
from ...ops import ChannelQuantParams, Clip, CoreLayer, Leaky
from ...ops.precision import Precision
from ...recipe import NARROW_WORD_BITS, Recipe
from ..ranges import UNCLIPPED_BITS
from ..tensor_formats import TensorFormats
from .bounds import ValueBounds, compute_value_bounds
from .channel_ranges import RangeConstraints, select_channel_ranges
from .extremes import ChannelExtremes
from .importance import compute_importances
from .scalability import Scalability, compute_scalability, find_gate_only_tensors

_MAX_ZERO_POINT_DISTANCE = 3
"""Outside the format's range, in multiples of it. Each doubling costs an accumulator bit."""
_GATE_MARGIN = 6
"""A gate has one value per sample, so few are observed. It tolerates rounding, but not clipping."""
_HEADROOM_FRACTION = 1 / 4
"""The fraction of a long word's extra bits used for range, since clipping would dominate
its error.
"""


class Equalizer:
    def __init__(
        self,
        network: Network,
        extremes: Mapping[str, ChannelExtremes],
        required_ranges: Sequence[Mapping[str, FloatArray]],
    ) -> None:
        """Each of `required_ranges` maps tensors to `[2, channels]` limits to cover."""
        self._network, self._extremes, self._required_ranges = network, extremes, required_ranges
        self._importances = compute_importances(network, extremes)
        self._bounds, self._gate_tensors = (
            compute_value_bounds(network),
            find_gate_only_tensors(network),
        )
        self._select_cached = cache(self._select_for_layer)

    def select_channel_params(
        self, recipe: Recipe, tensors: TensorFormats, formats: Mapping[str, Format]
    ) -> dict[str, ChannelQuantParams]:
        """Return targets for the core layers that benefit. Output stages approximate them."""
        scalability, precision, params_by_tensor = (
            compute_scalability(self._network, recipe, tensors),
            tensors.precision,
            {},
        )
        for layer in self._network.core_layers:
            name = layer.name
            if scalability[name] and not tensors.is_format_preserving(layer):
                zero_point_limits = _get_zero_point_limits(
                    scalability[name], formats[name], precision
                )
                if params := self._select_cached(layer, formats[name], zero_point_limits):
                    params_by_tensor[name] = _limit_for_leaky_slopes(
                        layer, params, formats[name], precision
                    )
        return params_by_tensor

    def _select_for_layer(
        self, layer: CoreLayer, tensor_format: Format, zero_point_limits: tuple[int, int]
    ) -> ChannelQuantParams | None:
        name, activation = layer.name, layer.activation
        clip = activation if isinstance(activation, Clip) else Clip()
        limits = RangeConstraints(
            tensor_format=tensor_format,
            zero_point_limits=zero_point_limits,
            bounds=self._bounds[name],
            # A bound of zero is independent of the scale, so the output stage clamps to it.
            clip=ValueBounds(clip.low or -math.inf, clip.high or math.inf),
            min_margin=self._get_min_margin(name, tensor_format.bits),
        )
        required = [ranges[name] for ranges in self._required_ranges if name in ranges]
        return select_channel_ranges(
            self._extremes[name], self._importances[name], limits, required
        )

    def _get_min_margin(self, name: str, bits: int) -> float:
        if name in self._gate_tensors and self._extremes[name].pixel_count == 1:
            return _GATE_MARGIN
        headroom_bits = _HEADROOM_FRACTION * (bits - NARROW_WORD_BITS)
        return 2**headroom_bits if bits >= UNCLIPPED_BITS else 0


def _get_zero_point_limits(
    scalability: Scalability, tensor_format: Format, precision: Precision
) -> tuple[int, int]:
    if scalability == Scalability.SCALES_ONLY:
        return 0, 0
    limit = (1 << precision.zero_point_bits - 1) - 1
    if scalability == Scalability.IN_RANGE_ZERO_POINTS:
        limit = min(limit, tensor_format.quant_max)  # So that its negation needs no extra bit.
        return max(tensor_format.quant_min, -limit), limit
    max_distance = _MAX_ZERO_POINT_DISTANCE << tensor_format.bits
    return max(tensor_format.quant_min - max_distance, -limit), min(
        tensor_format.quant_max + max_distance, limit
    )


def _limit_for_leaky_slopes(
    layer: CoreLayer, params: ChannelQuantParams, tensor_format: Format, precision: Precision
) -> ChannelQuantParams:
    """Lower the inverse scales until negative sums fit the intermediate format before the slope."""
    if not isinstance(layer.activation, Leaky):
        return params
    slopes = np.abs(layer.activation.slopes)
    steps = np.maximum(params.zero_points - tensor_format.quant_min, 1)
    max_factors = np.where(slopes > 0, slopes * 2 ** (precision.intermediate_bits - 1) / steps, 1)
    return ChannelQuantParams(
        inverse_scales=params.inverse_scales * np.minimum(max_factors, 1),
        zero_points=params.zero_points,
    )
