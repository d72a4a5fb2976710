"""Calibration: one pass of the float network over the data, which collects statistics.

The statistics serve any recipe. If the data are the input that will run, only value distributions
and sum ranges are collected. A representative sample also gives what equalization, weight
compensation and refitting need. *Weak inputs* are blank and attenuated copies of samples.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..formats import FloatArray
from ..graph.batches import Batches, iterate_batches
from ..graph.network import Network
from ..ops import Clip, CoreLayer
from ..ops.activation import evaluate_activation
from ..ops.common.linear import Im2colLinear
from ..ops.common.sliding import to_channels_last
from ..ops.shapes import check_finite
from ..support.errors import SystolixError
from ..support.progress import Progress, ignore_progress
from .compensation import InputMoments
from .equalization import ChannelExtremes
from .fake_quantization import FakeQuantizer
from .outliers import OUTLIER_RATIO, OutlierReport, classify_outliers, compute_peaks, find_outliers
from .ranges import ValueHistogram
from .weak_inputs import make_weak_inputs

_MAX_RETAINED_TENSOR_SIZE = 1 << 26
_MAX_RETAINED_TOTAL_SIZE = 1 << 30
_MIN_RETAINED_SAMPLES, _MAX_RETAINED_SAMPLES = 2, 512
"""Refitting reruns all retained samples at once, so these limits bound its memory and time."""
_MAX_WEAK_GROWTH, _MAX_WEAK_GROWTH_ON_HOST = 16, 4
"""A weak input is skipped if it multiplies a tensor's peak by more. Host tensors have per-tensor
formats, which stay wide even if the quantizer later drops the weak inputs.
"""
_PREDICTED_DEVIATIONS = 4
"""The maximum of a few values, half of which a ReLU zeroes, can be a third of the true maximum. So
such a channel's range also covers its mean sum, plus and minus this many standard deviations.
"""
_PREDICTED_VALUE_COUNTS, _SMALL_NETWORK_PREDICTED_VALUE_COUNTS = range(4, 50), range(4, 256)
"""The values per channel at which that applies. One clipped channel harms a small network more."""
MAX_SMALL_NETWORK_MACS = 5_000_000

_log = logging.getLogger(__name__)


class Calibration:
    """The statistics of a network. They are empty until an `observe_` method is called."""

    def __init__(
        self, network: Network, fake_quantizer: FakeQuantizer, black_level: FloatArray | None = None
    ) -> None:
        self._network, self._fake_quantizer, self._black_level = (
            network,
            fake_quantizer,
            black_level,
        )
        self.distributions: dict[str, ValueHistogram] = {}
        """By tensor."""
        self.sum_ranges: dict[str, FloatArray] = {}
        """`[2, channels]`: the minimum and maximum sum, by layer, if the activation is no clip."""

        # The rest are collected only from a representative sample.
        self.moments: dict[str, InputMoments] = {}
        """By layer."""
        self.extremes: dict[str, ChannelExtremes] = {}
        """By tensor."""
        self.retained_samples: list[FloatArray] = []
        """An evenly spaced subset of the samples."""
        self.weak_inputs: list[FloatArray] = []
        """Blank and attenuated copies of those."""
        self.weak_ranges: dict[str, FloatArray] = {}
        """By tensor, `[2, channels]`: the minimum and maximum on the weak inputs."""
        self.rare_ranges: dict[str, FloatArray] = {}
        """The same on the rare large samples, if there are any."""
        self.predicted_ranges: dict[str, FloatArray] = {}
        """The same from the mean and deviation of the sums, if the channels have few values."""
        self._sums: dict[str, list[FloatArray]] = {}

    @property
    def is_sample(self) -> bool:
        """Whether the data are a representative sample, and not the input that will run."""
        return bool(self.retained_samples)

    @property
    def weak_widening(self) -> float:
        """The largest factor by which the weak inputs widen a tensor's ranges, in the RMS."""
        factors = [1.0]
        for name, (weak_low, weak_high) in self.weak_ranges.items():
            low, high = self.extremes[name].lows.min(axis=0), self.extremes[name].highs.max(axis=0)
            widened = np.maximum(high, weak_high) - np.minimum(low, weak_low)
            factors.append(float(np.linalg.norm(widened) / (np.linalg.norm(high - low) or np.inf)))
        return max(factors)

    def observe_input(self, data: Batches, progress: Progress) -> None:
        for batch in _report_progress(iterate_batches(self._network, data), progress, None):
            self._update_distributions(self._run_float(batch))

    def observe_sample(
        self, data: Batches, progress: Progress, source_indices: Sequence[int] | None = None
    ) -> None:
        report = classify_outliers(iterate_batches(self._network, data))
        _log_outliers(report, source_indices or range(len(report.peaks)))
        indices = np.arange(len(report.peaks))
        is_valid = ~np.isin(indices, report.corrupt)
        valid = _filter_samples(is_valid, iterate_batches(self._network, data))
        self._collect_statistics(valid, np.isin(indices, report.rare)[is_valid], progress)

    def observe_all(self, data: Batches) -> None:
        """As `observe_sample`, but without excluding corrupt samples."""
        peaks = compute_peaks(iterate_batches(self._network, data))
        is_rare = np.isin(np.arange(len(peaks)), find_outliers(peaks))
        self._collect_statistics(iterate_batches(self._network, data), is_rare, ignore_progress)

    def _collect_statistics(
        self, samples: Iterator[FloatArray], is_rare: NDArray[np.bool], progress: Progress
    ) -> None:
        sample_count = len(is_rare)
        network = self._network
        windowed = [layer for layer in network.layers if isinstance(layer, Im2colLinear)]
        for layer in windowed:
            pixel_count = math.prod(network.shapes[layer.name][1:])
            self.moments[layer.name] = InputMoments(layer, sample_count * pixel_count)
        self.extremes = {name: ChannelExtremes(shape) for name, shape in network.shapes.items()}
        is_small = sum(map(network.count_macs, network.layers)) <= MAX_SMALL_NETWORK_MACS
        counts = _SMALL_NETWORK_PREDICTED_VALUE_COUNTS if is_small else _PREDICTED_VALUE_COUNTS
        self._sums = {
            layer.name: []
            for layer in network.core_layers
            if sample_count * self.extremes[layer.name].pixel_count in counts
        }
        retained_count = min(sample_count, _get_retention_limit(network))
        retained_indices, start = np.arange(retained_count) * sample_count // retained_count, 0
        for batch in _report_progress(samples, progress, sample_count):
            tensors = self._run_float(batch)
            self._update_distributions(tensors)
            for name, values in tensors.items():
                self.extremes[name].add_batch(values)
            if (rare := is_rare[start : start + len(batch)]).any():
                _update_ranges(self.rare_ranges, {name: x[rare] for name, x in tensors.items()})
            for layer in windowed:
                self.moments[layer.name].add_batch(tensors[layer.input])
            self.retained_samples.extend(
                batch[np.isin(start + np.arange(len(batch)), retained_indices)]
            )
            start += len(batch)
        for core_layer in network.core_layers:
            if sums := self._sums.pop(core_layer.name, None):
                self.predicted_ranges[core_layer.name] = _predict_range(core_layer, sums)
        if len(self.retained_samples) > 1 and len(network.core_layers) > 1:
            self._observe_weak_inputs()

    def _observe_weak_inputs(self) -> None:
        """Skip any on which the network is undefined or diverges, as a logarithm does."""
        growth = {node.name: _MAX_WEAK_GROWTH_ON_HOST for node in self._network.host_nodes}
        limits = {
            name: growth.get(name, _MAX_WEAK_GROWTH) * max(-distribution.low, distribution.high)
            for name, distribution in self.distributions.items()
        }
        for sample in make_weak_inputs(np.array(self.retained_samples), self._black_level):
            sum_ranges = dict(self.sum_ranges)
            try:
                tensors = self._run_float(sample[None])
            except SystolixError:
                tensors = {}
            if not tensors or any(np.abs(tensors[name]).max() > limits[name] for name in tensors):
                self.sum_ranges = sum_ranges
                continue
            del tensors[
                self._network.sole_input.name
            ]  # Copies are no evidence of the input's sign.
            self._update_distributions(tensors)
            _update_ranges(self.weak_ranges, tensors)
            self.weak_inputs.append(sample)

    def _run_float(self, batch: FloatArray) -> dict[str, FloatArray]:
        network = self._network
        tensors = {
            network.sole_input.name: self._fake_quantizer.round_tensor(
                network.sole_input.name, batch
            )
        }
        for layer in network.layers:
            if isinstance(layer, CoreLayer):
                values = layer.run_float(network.shapes, tensors, partial(self._add_sums, layer))
            else:
                values = layer.run_float(network.shapes, tensors)
            tensors[layer.name] = self._fake_quantizer.round_tensor(layer.name, values)
        for name, values in tensors.items():
            check_finite(f"layer {name!r}: its float output on the calibration data", values)
        return tensors

    def _update_distributions(self, tensors: Mapping[str, FloatArray]) -> None:
        for name, values in tensors.items():
            if name not in self.distributions:
                self.distributions[name] = ValueHistogram()
            self.distributions[name].add_values(values)

    def _add_sums(self, layer: CoreLayer, sums: FloatArray) -> None:
        if not isinstance(layer.activation, Clip):
            self.sum_ranges[layer.name] = _extend_range(self.sum_ranges.get(layer.name), sums)
        if layer.name in self._sums:
            self._sums[layer.name].append(sums.reshape(-1, sums.shape[-1]).astype(np.float64))


def _predict_range(layer: CoreLayer, sums: Sequence[FloatArray]) -> FloatArray:
    """Return `[2, channels]`: the output's range, if `sums` have a normal distribution."""
    rows = np.concatenate(sums)
    deviations = np.linspace(-_PREDICTED_DEVIATIONS, _PREDICTED_DEVIATIONS)[:, None]
    probes = rows.mean(axis=0) + deviations * rows.std(axis=0, ddof=1)
    return _extend_range(None, evaluate_activation(layer.activation, probes))


def _extend_range(value_range: FloatArray | None, values: FloatArray) -> FloatArray:
    """Return `[2, channels]`: `value_range`, extended to cover the channels-last `values`."""
    rows = values.reshape(-1, values.shape[-1])
    low, high = (np.inf, -np.inf) if value_range is None else value_range
    extremes = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
    return np.array(extremes, np.float64)


def _update_ranges(ranges: dict[str, FloatArray], tensors: Mapping[str, FloatArray]) -> None:
    for name, values in tensors.items():
        rows = to_channels_last(values) if values.ndim > 1 else values[:, None]
        ranges[name] = _extend_range(ranges.get(name), rows)


def _log_outliers(report: OutlierReport, source_indices: Sequence[int]) -> None:
    peaks, corrupt, rare = report
    ordinary_peak = np.delete(peaks, np.concatenate([corrupt, rare])).max()
    for indices, action, consequence in (
        (corrupt, "leaves out", "Inputs that large will saturate."),
        (rare, "keeps the rare", "The ranges cover it, so the rest have fewer bits."),
    ):
        if len(indices):
            others = f" and {len(indices) - 1:,} more" if len(indices) > 1 else ""
            _log.warning(
                f"Calibration {action} sample {source_indices[indices[0]]:,}{others}: it reaches "
                f"{peaks[indices[0]]:.5g}, over {OUTLIER_RATIO} times the "
                f"{ordinary_peak:.5g} of the rest. {consequence}"
            )


def _filter_samples(
    mask: np.typing.NDArray[np.bool], source: Iterator[FloatArray]
) -> Iterator[FloatArray]:
    for batch in source:
        batch_mask, mask = mask[: len(batch)], mask[len(batch) :]
        if batch_mask.any():
            yield batch[batch_mask]


def _report_progress(
    source: Iterator[FloatArray], progress: Progress, total: int | None
) -> Iterator[FloatArray]:
    sample_count = 0
    for batch in source:
        yield batch
        sample_count += len(batch)
        progress("calibrating", sample_count, total)


def _get_retention_limit(network: Network) -> int:
    tensor_sizes = list(map(math.prod, network.shapes.values()))
    limit = min(
        _MAX_RETAINED_TENSOR_SIZE // max(tensor_sizes),
        _MAX_RETAINED_TOTAL_SIZE // sum(tensor_sizes),
        _MAX_RETAINED_SAMPLES,
    )
    return max(limit, _MIN_RETAINED_SAMPLES)
