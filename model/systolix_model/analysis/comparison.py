"""Comparison of a quantized network with its float model, per layer and end to end.

It takes one pass over the data. The result feeds the `compare` command and the HTML report.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .. import bounds, golden
from ..formats import Array, FloatArray, IntegralArray
from ..graph.batches import Batches, bind_inputs, iterate_batches
from ..graph.fixed import FixedNetwork, get_layer_name
from ..graph.model import Model, compute_fingerprints
from ..ops import DataMovementOp, FixedCoreLayer, FixedLayer
from ..ops.common.ranges import get_signed_width
from ..ops.common.sliding import to_channels_last_memory
from ..support.progress import Progress, ignore_progress
from .attribution import OwnErrorStatistics
from .error_statistics import ErrorStatistics
from .results import Comparison, Histogram, LayerError
from .scoring import FloatModelRunner, ScoreStatistics

_ATTRIBUTION_SAMPLE_COUNT = 16
"""Attribution runs each layer four more times, so it stops after this many samples (rounded up to
whole batches).
"""
_BIN_COUNT = 64
_HISTOGRAM_MARGIN = 1.25


def compare_with_float(
    model: Model,
    fixed: FixedNetwork,
    data: Batches,
    *,
    labels: ArrayLike | None = None,
    progress: Progress | None = None,
) -> Comparison:
    network, progress = fixed.network, progress or ignore_progress
    float_runner, overall = FloatModelRunner(model), ScoreStatistics(network, labels)
    layer_statistics = [_LayerStatistics(fixed, layer) for layer in fixed.layers]
    attributed_count, has_calibration_sample = 0, False
    for batch in iterate_batches(network, data):
        float_tensors = float_runner.run(batch, network.shapes)
        for name, values in float_tensors.items():  # Transposed once, for all later uses.
            float_tensors[name] = to_channels_last_memory(values)
        tensors = golden.quantize_inputs(fixed, bind_inputs(network, batch))
        for statistics in layer_statistics:
            tensors[statistics.name] = statistics.run_layer(tensors, float_tensors[statistics.name])
        overall.add_batch(
            float_tensors,
            {
                name: golden.dequantize_tensor(fixed, name, tensors[name])
                for name in network.outputs
            },
        )
        if attributed_count < _ATTRIBUTION_SAMPLE_COUNT:
            attributed_count += len(batch)
            for statistics in layer_statistics:
                statistics.attribute_error(float_tensors)
        if model.calibrated_on and not has_calibration_sample:
            has_calibration_sample = not model.calibrated_on.isdisjoint(
                compute_fingerprints([batch])
            )
        progress("comparing", overall.sample_count, None)
    score = overall.compute_score()
    layers = (statistics.make_layer_error(score.samples) for statistics in layer_statistics)
    class_errors = {name: score.outputs[name] for name in score.outputs.keys() & score.class_maps}
    return Comparison(
        **vars(score),
        name=network.name,
        layers=tuple(
            replace(layer, error=class_errors.get(layer.name, layer.error)) for layer in layers
        ),
        own_samples=attributed_count,
        on_calibration_data=has_calibration_sample,
    )


class _LayerStatistics:
    def __init__(self, fixed: FixedNetwork, layer: FixedLayer) -> None:
        self._fixed, self._layer, self.name = fixed, layer, get_layer_name(layer)
        self._shape = fixed.network.shapes[self.name]
        self._format = fixed.formats.get(self.name)
        self._errors = ErrorStatistics(math.prod(self._shape[:1]))
        self._own_errors = (
            OwnErrorStatistics(fixed.types, layer) if isinstance(layer, FixedCoreLayer) else None
        )
        self._out_of_range_count = self._min_sum = self._max_sum = 0
        self._first_sample: tuple[FloatArray, FloatArray] | None = None
        self._histogram: Histogram | None = None

    def run_layer(self, tensors: Mapping[str, Array], exact: FloatArray) -> Array:
        tensor = self._layer.run_fixed(self._fixed.types, tensors, self._observe_sums)
        values = golden.dequantize_tensor(self._fixed, self.name, tensor)
        self._errors.add_batch(exact, values)
        if self._first_sample is None:
            self._first_sample = (np.array(exact[0], order="C"), np.array(values[0], order="C"))
        return tensor

    def attribute_error(self, float_tensors: Mapping[str, FloatArray]) -> None:
        if self._own_errors:
            self._own_errors.add_batch(float_tensors)
        values = float_tensors[self.name]
        if self._histogram is None:
            self._histogram = self._make_histogram(values)
        self._histogram.add_values(values)

    def make_layer_error(self, sample_count: int) -> LayerError:
        assert self._first_sample is not None
        assert self._histogram is not None
        fixed, layer = self._fixed, self._layer
        core = layer if isinstance(layer, FixedCoreLayer) else None
        observed_bits = get_signed_width(self._min_sum, self._max_sum)
        return LayerError(
            name=self.name,
            kind=layer.float_layer.kind,
            on_core=core is not None,
            only_moves=isinstance(layer, DataMovementOp),
            shape=self._shape,
            input_format=fixed.formats.get(layer.float_layer.input_names[0]),
            weight_formats=layer.kernel_formats,
            format=self._format,
            is_scaled=self.name in fixed.channel_params,
            held_range=self._get_representable_range(),
            error=self._errors.compute_error(),
            own=self._own_errors.compute_own_error() if self._own_errors else None,
            saturated=self._out_of_range_count / (sample_count * math.prod(self._shape)),
            accumulator_bits_proven=bounds.accumulator_bits(fixed, core) if core else None,
            accumulator_bits_seen=observed_bits if core else None,
            channel_sqnr_db=self._errors.compute_channel_sqnr_db(),
            histogram=self._histogram,
            float_sample=self._first_sample[0],
            fixed_sample=self._first_sample[1],
        )

    def _observe_sums(self, sums: IntegralArray | None, activated: IntegralArray) -> None:
        assert self._format is not None
        if sums is not None:
            self._min_sum = min(self._min_sum, int(sums.min()))
            self._max_sum = max(self._max_sum, int(sums.max()))
        is_out_of_range = (activated < self._format.quant_min) | (
            activated > self._format.quant_max
        )
        self._out_of_range_count += int(np.count_nonzero(is_out_of_range))

    def _get_representable_range(self) -> tuple[float, float] | None:
        if self._format is None:
            return None
        pixel_shape = (1, *self._shape[:1], *(1,) * len(self._shape[1:]))
        low, high = (
            golden.dequantize_tensor(self._fixed, self.name, np.full(pixel_shape, quantized_value))
            for quantized_value in (self._format.quant_min, self._format.quant_max)
        )
        return float(low.min()), float(high.max())

    def _make_histogram(self, first_batch: FloatArray) -> Histogram:
        """Span `first_batch` and the format's range, with a margin that shows clipped values."""
        extremes = [
            float(first_batch.min()),
            float(first_batch.max()),
            0.0,
            *(self._get_representable_range() or ()),
        ]
        low, high = _HISTOGRAM_MARGIN * min(extremes), _HISTOGRAM_MARGIN * max(extremes)
        edges = np.linspace(low, high if high > low else 1, _BIN_COUNT + 1)
        return Histogram(edges=edges, counts=np.zeros(_BIN_COUNT, np.int64))
