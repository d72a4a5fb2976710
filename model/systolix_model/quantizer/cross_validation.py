"""Quantization on the training part of a cross-validation fold.

Equalization (per-channel scales and zero points) can overfit a small calibration set. The
`validation` package measures that by scoring the result on the held-out part.
"""

from contextlib import suppress
from functools import partial

from ..formats import FloatArray
from ..graph.batches import Batches
from ..graph.fixed import FixedNetwork
from ..graph.network import Network
from ..recipe import Recipe
from ..support.errors import SystolixError
from . import weights
from .calibration import Calibration
from .equalization import Equalizer
from .fake_quantization import FakeQuantizer
from .network_builder import FixedNetworkBuilder
from .tensor_formats import TensorFormats


def is_equalized(fixed: FixedNetwork, recipe: Recipe) -> bool:
    """Return whether `fixed` has per-channel parameters that `recipe` did not specify."""
    tensors = TensorFormats(fixed.network, recipe)
    return any(
        recipe.get_layer_recipe(layer.name).inverse_scale is None
        and not tensors.is_format_preserving(layer)
        for layer in fixed.network.core_layers
        if layer.name in fixed.channel_params
    )


def quantize_fold(
    network: Network, samples: Batches, recipe: Recipe, *, black_level: FloatArray | None = None
) -> FixedNetwork:
    """Equalize if possible, even if that increases the error, and do not refit.

    `samples` must not include corrupt samples.
    """
    calibration = Calibration(network, FakeQuantizer(network, recipe), black_level)
    calibration.observe_all(samples)
    make_builder = partial(
        FixedNetworkBuilder,
        network,
        recipe,
        calibration,
        weights.round_weights,
        weights.compensate_weights,
    )
    if len(calibration.retained_samples) > 1:
        with suppress(SystolixError):  # As in `Quantizer`, the accumulator may be too narrow.
            ranges = calibration.rare_ranges, calibration.predicted_ranges, calibration.weak_ranges
            return make_builder(Equalizer(network, calibration.extremes, ranges)).build_network()
    return make_builder().build_network()
