"""Quantization without calibration data, for cycle and resource estimates.

Tensors whose range would need data get placeholder integer formats, so the result has the right
word lengths and weights, but not meaningful outputs.
"""

from dataclasses import replace

import numpy as np

from ..formats import Format
from ..graph.fixed import FixedNetwork
from ..graph.network import Network
from ..ops import ChannelQuantParams, Linear
from ..recipe import Recipe
from ..support.errors import SystolixError
from . import weights
from .calibration import Calibration
from .equalization.scalability import compute_scalability
from .fake_quantization import FakeQuantizer
from .network_builder import FixedNetworkBuilder
from .tensor_formats import TensorFormats


def needs_data(network: Network, recipe: Recipe) -> bool:
    """Return whether any tensor's format must be fitted to calibration data."""
    tensors = TensorFormats(network, recipe)
    try:
        tensors.select_formats({})
    except SystolixError:
        return True
    return False


def quantize_without_data(
    network: Network, recipe: Recipe, *, equalized: bool = True
) -> FixedNetwork:
    """Quantize `network`, with zero fraction bits in every tensor if any format needs data.

    The weights are the model's own, since their sums decide whether Winograd convolution applies.
    Scales affect the cycle count only through residuals, activation tables and, if `equalized`, the
    multipliers of pools.
    """
    empty_calibration = Calibration(network, FakeQuantizer(network, recipe))
    if needs_data(network, recipe):
        builder_class = _EqualizedPlaceholderBuilder if equalized else _PlaceholderBuilder
        return builder_class(
            network,
            recipe,
            empty_calibration,
            _round_with_nonnegative_fracs,
            weights.compensate_weights,
        ).build_network()
    return FixedNetworkBuilder(
        network, recipe, empty_calibration, weights.round_weights, weights.compensate_weights
    ).build_network()


class _PlaceholderBuilder(FixedNetworkBuilder):
    def _resolve_formats(self) -> None:
        tensors = self._tensor_formats
        quantized_names = filter(tensors.is_quantized, self._network.shapes)
        self._formats = {
            name: Format(signed=True, bits=tensors.get_width(name), frac=0)
            for name in quantized_names
        }


class _EqualizedPlaceholderBuilder(_PlaceholderBuilder):
    def _propose_channel_params(self) -> None:
        """With data these layers would have inverse scales, which make a pool faster."""
        super()._propose_channel_params()
        if self._recipe.plain:
            return
        scalability = compute_scalability(self._network, self._recipe, self._tensor_formats)
        for layer in self._network.core_layers:
            if (
                scalability[layer.name]
                and layer.propagates_scales
                and not self._tensor_formats.is_format_preserving(layer)
            ):
                ones = ChannelQuantParams.from_inverse_scale(
                    self.types.get_channel_count(layer.name), 1
                )
                self._channel_params.setdefault(layer.name, ones)


def _round_with_nonnegative_fracs(
    layer: Linear, spec: weights.WeightSpec
) -> weights.QuantizedWeights:
    """Sums need at least the fraction bits of their residual, which has zero."""
    nearest = weights.round_weights(layer, spec)
    return replace(nearest, fracs=np.maximum(nearest.fracs, 0))
