"""The quantizer's entry point: from a float network and a recipe to a `FixedNetwork`.

A recipe is the user's word lengths, rounding modes and pinned formats. The network is built with
and without equalization (per-channel scales and zero points), and held-out samples select one.
"""

import logging
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from .. import golden
from ..formats import FloatArray
from ..graph.batches import Batches, iterate_batches
from ..graph.fixed import FixedNetwork
from ..graph.network import Network
from ..graph.output_parts import OutputPart, find_output_parts
from ..recipe import Recipe
from ..support.errors import SystolixError
from ..support.progress import Progress, ignore_progress
from . import saturation, weights
from .calibration import Calibration
from .equalization import Equalizer
from .fake_quantization import FakeQuantizer
from .network_builder import FixedNetworkBuilder
from .refitting import Refitter
from .tensor_formats import TensorFormats

_CACHE_ENTRIES_PER_LAYER = 6
"""A search changes one layer at a time, and often changes it back."""
_HOLD_OUT_INTERVAL = 6
_ACCEPTABLE_ERROR, _MAX_CHEAP_WIDENING, _MIN_ERROR_RATIO = 0.01, 4, 4
"""Weak (blank and attenuated) inputs are dropped if they widen a tensor over fourfold, cost
ordinary samples 6 dB and leave them under 20 dB. `hidden_saturation` then rejects such an input at
run time.
"""

_log = logging.getLogger(__name__)


def quantize(
    network: Network,
    data: Batches | None,
    recipe: Recipe | None = None,
    *,
    adjust: bool = False,
    black_level: FloatArray | None = None,
    progress: Progress | None = None,
) -> FixedNetwork:
    """Choose formats from `data`, which may be `None` if every tensor's format is pinned.

    `adjust` declares that `data` is a representative sample, not the input itself. Corrupt samples
    are then excluded, channels are equalized, weights and biases are corrected, and long words get
    headroom. Otherwise weights are rounded to nearest. `black_level` is the input for a black
    image.
    """
    recipe = recipe or Recipe()
    TensorFormats(network, recipe)  # Validates the recipe before the slow pass over the data.
    adjust = adjust and not recipe.plain
    quantizer = Quantizer(
        network, data, recipe, adjust=adjust, black_level=black_level, progress=progress
    )
    fixed = quantizer.quantize_network(recipe)
    saturation.warn_about_saturated_weights(network, recipe)
    return fixed


class Quantizer:
    """Calibrates once, and then quantizes to any number of recipes."""

    def __init__(
        self,
        network: Network,
        data: Batches | None,
        model_recipe: Recipe | None = None,
        *,
        adjust: bool = False,
        black_level: FloatArray | None = None,
        source_indices: Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`model_recipe` holds the formats that the model was trained with.

        If `data` is a subset of the user's, `source_indices` gives the original indices, for
        warnings.
        """
        self._network, self._progress = network, progress or ignore_progress
        self._fake_quantizer = FakeQuantizer(network, model_recipe or Recipe())
        self._calibration = calibration = Calibration(network, self._fake_quantizer, black_level)
        if data is not None and adjust:
            calibration.observe_sample(data, self._progress, source_indices)
        elif data is not None:
            calibration.observe_input(data, self._progress)
        if len(calibration.retained_samples) == 1 and len(network.core_layers) > 1:
            _log.warning("One sample is too few to give each channel its own range; give dozens.")
        memoize = lru_cache(_CACHE_ENTRIES_PER_LAYER * len(network.linear_layers))
        self._make_builder = partial(
            FixedNetworkBuilder,
            network,
            calibration=calibration,
            round_weights=memoize(weights.round_weights),
            compensate_weights=memoize(weights.compensate_weights),
        )

    def quantize_network(self, recipe: Recipe, *, refit: bool = True) -> FixedNetwork:
        """Return the equalized network if it has less error. `refit` enables refitting."""
        unscaled, retained_samples = (
            self._make_builder(recipe).build_network(),
            self._calibration.retained_samples,
        )
        if recipe.plain or len(retained_samples) < 2 or len(self._network.core_layers) < 2:
            return unscaled
        refit_samples = self._select_refit_samples(unscaled) if refit else []
        candidates = [unscaled, *self._build_equalized(recipe, self._equalizer, refit_samples)]
        error, best = min(
            ((_measure_error(candidate, self._held_out), candidate) for candidate in candidates),
            key=itemgetter(0),
        )
        if error > _ACCEPTABLE_ERROR and self._calibration.weak_widening > _MAX_CHEAP_WIDENING:
            equalizer = self._equalizer_without_weak_inputs
            for fixed in self._build_equalized(
                recipe, equalizer, self._training_samples if refit else []
            ):
                if _MIN_ERROR_RATIO * _measure_error(fixed, self._held_out) < error:
                    return fixed
        return best

    def _select_refit_samples(self, unscaled: FixedNetwork) -> list[FloatArray]:
        """Return the training samples, plus the weak inputs if `unscaled` is inaccurate on one.

        Fitting to the weak inputs costs the ordinary samples up to 1 dB.
        """
        weak_inputs = self._calibration.weak_inputs
        needs_weak_inputs = any(
            _measure_error(unscaled, self._make_reference(sample[None])) > _ACCEPTABLE_ERROR
            for sample in weak_inputs
        )
        return self._training_samples + (weak_inputs if needs_weak_inputs else [])

    def _build_equalized(
        self, recipe: Recipe, equalizer: Equalizer, refit_samples: list[FloatArray]
    ) -> list[FixedNetwork]:
        """Return the equalized network, or an empty list if its sums overflow the accumulator."""
        refitter = None
        if refit_samples:
            refitter = Refitter(
                self._network, self._fake_quantizer, np.array(refit_samples), self._progress
            )
        try:
            return [
                self._make_builder(recipe, equalizer=equalizer, refitter=refitter).build_network()
            ]
        # Zero points widen the sums, which can overflow a narrow accumulator.
        except SystolixError:
            return []

    @cached_property
    def _equalizer(self) -> Equalizer:
        calibration = self._calibration
        ranges = calibration.rare_ranges, calibration.predicted_ranges, calibration.weak_ranges
        return Equalizer(self._network, calibration.extremes, ranges)

    @cached_property
    def _equalizer_without_weak_inputs(self) -> Equalizer:
        calibration = self._calibration
        ranges = calibration.rare_ranges, calibration.predicted_ranges
        return Equalizer(self._network, calibration.extremes, ranges)

    @property
    def _training_samples(self) -> list[FloatArray]:
        samples = self._calibration.retained_samples
        return [sample for index, sample in enumerate(samples) if index % _HOLD_OUT_INTERVAL]

    @cached_property
    def _held_out(self) -> _Reference:
        """These samples are excluded from refitting, so that the error on them is unbiased."""
        samples = self._calibration.retained_samples[::_HOLD_OUT_INTERVAL]
        return self._make_reference(np.array(samples))

    def _make_reference(self, samples: FloatArray) -> _Reference:
        network = self._network
        parts = [part for name in network.outputs for part in find_output_parts(network, name)]
        runs = map(self._fake_quantizer.run_network, iterate_batches(network, samples))
        by_part = zip(*([part.select_values(run) for part in parts] for run in runs), strict=True)
        float_values = (np.concatenate(part_batches, dtype=float) for part_batches in by_part)
        return _Reference(samples, list(zip(parts, float_values, strict=True)))


class _Reference(NamedTuple):
    """Input samples, and the float network's values of each output part on them."""

    samples: FloatArray
    float_parts: list[tuple[OutputPart, FloatArray]]


def _measure_error(fixed: FixedNetwork, reference: _Reference) -> float:
    """Return the error power over the signal power, summed over the outputs' parts."""
    outputs = golden.predict(fixed, reference.samples)
    return sum(
        float(np.square(part.select_values(outputs) - exact).sum() / (np.square(exact).sum() or 1))
        for part, exact in reference.float_parts
    )
