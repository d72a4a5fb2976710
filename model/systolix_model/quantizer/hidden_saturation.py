"""Run-time detection of samples whose output is invalid because a computed tensor saturates.

Most samples clip a few values harmlessly, so the check has three stages of rising cost. The golden
model counts the quantized values at the limits of each format. A sample with many is run in float.
If its error is large, it is run in float again with each tensor clipped, to isolate the clipping
error.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from .. import golden
from ..formats import Array, FloatArray
from ..graph.batches import Batches, iterate_batches
from ..graph.fixed import FixedNetwork
from ..graph.output_parts import OutputPart, find_output_parts
from ..ops.activation_functions import UNIT_RANGE_ACTIVATIONS
from ..recipe import NARROW_WORD_BITS, Recipe
from ..support.errors import SystolixError, format_option
from .calibration import MAX_SMALL_NETWORK_MACS
from .equalization.bounds import compute_value_bounds
from .tensor_formats import TensorFormats

MIN_SQNR_DB = 15.0
"""A sample is rejected if clipping alone leaves an output with a lower SQNR."""
_MIN_DOMINANCE = 10
"""The minimum ratio of clipping error power to rounding error power, for a rejection."""
_MIN_SATURATED_FRACTION = 1 / 128
"""In a larger network, which clips a few values of nearly every sample, a sample is run in float
only if this fraction of one tensor saturates. In a smaller one, a single value is enough."""
_MIN_EXCESS_STEPS = 16
"""Ranges of least squared error clip by design, but by fewer steps."""
_TYPICAL_FRACTION, _WIDE_TYPICAL_FRACTION = 1 / 8, 1 / 32
"""A typical output over its format's range. It is the floor of the signal in an SQNR."""

_log = logging.getLogger(__name__)


def run_with_saturation_check(
    fixed: FixedNetwork, recipe: Recipe, data: Batches, *, allow_loss: bool
) -> Iterator[tuple[FloatArray, dict[str, FloatArray]]]:
    """Yield each batch with the golden model's outputs. Reject a sample lost to saturation.

    With `allow_loss`, the first such sample is logged instead. Pinned formats are not checked.
    """
    checker, first_index, is_logged = _SaturationChecker(fixed, recipe), 0, False
    for batch in iterate_batches(fixed.network, data):
        is_suspect = np.zeros(len(batch), np.bool)
        observe = None if allow_loss and is_logged else partial(checker.flag_suspects, is_suspect)
        outputs = golden.predict_batch(fixed, batch, observe)
        suspects = np.flatnonzero(is_suspect)
        actual = {name: values[suspects] for name, values in outputs.items()}
        for row, loss in checker.find_losses(batch[suspects], actual) if len(suspects) else ():
            index = suspects[row]
            description = f"{first_index + index:,} saturates {loss}"
            if not (allow_loss or checker.is_clipped_by_pin(batch[index : index + 1])):
                raise SystolixError(
                    f"sample {description}; calibrate on samples like it, or go on with "
                    f"{format_option('allow_lossy_input', True)}"
                )
            if not is_logged:
                _log.warning(f"Sample {description}.")
                is_logged = True
        first_index += len(batch)
        yield batch, outputs


@dataclass(frozen=True, eq=False)
class _ChannelRange:
    """Each channel's limits as real values, in a shape that broadcasts to a batch."""

    low: FloatArray
    high: FloatArray
    step: FloatArray


class _SaturationChecker:
    def __init__(self, fixed: FixedNetwork, recipe: Recipe) -> None:
        self._fixed, network = fixed, fixed.network
        tensors = TensorFormats(network, recipe)
        self._pinned = set(filter(tensors.is_pinned, fixed.formats))
        self._ranges = {name: _get_range(fixed, name) for name in fixed.formats}
        self._checked = [
            layer.name
            for layer in network.layers
            if layer.name in fixed.formats
            and layer.name not in self._pinned
            and {*map(tensors.get_owner, layer.forwarded_inputs)} != {tensors.get_owner(layer.name)}
        ]
        self._wrapping = {
            fixed_layer.layer.name for fixed_layer in fixed.core_layers if fixed_layer.stage.wraps
        }
        self._unit_tensors = {
            *(
                layer.name
                for layer in network.core_layers
                if layer.activation in UNIT_RANGE_ACTIVATIONS
            ),
            *(node.name for node in network.host_nodes if node.operator == "Sigmoid"),
        }
        self._saturation_values = self._find_saturation_values()
        is_small = sum(map(network.count_macs, network.layers)) <= MAX_SMALL_NETWORK_MACS
        self._min_fraction = 0 if is_small else _MIN_SATURATED_FRACTION

    def _find_saturation_values(self) -> dict[str, list[tuple[int, NDArray[np.bool]]]]:
        """Return, by tensor, each format limit with the mask of channels that can exceed it."""
        bounds, saturation_values = compute_value_bounds(self._fixed.network), {}
        for name in self._checked:
            tensor_format, limits = self._fixed.formats[name], self._ranges[name]
            ends = (
                (tensor_format.quant_min, limits.low - 2 * limits.step > bounds[name].low),
                (tensor_format.quant_max, limits.high + 2 * limits.step < bounds[name].high),
            )
            saturation_values[name] = [
                (limit, can_exceed) for limit, can_exceed in ends if can_exceed.any()
            ]
        return saturation_values

    def flag_suspects(
        self, is_suspect: NDArray[np.bool], name: str, quantized_values: Array
    ) -> None:
        """Set `is_suspect` for the samples in which the tensor `name` may have saturated."""
        # Wrapping is not detectable.
        if name in self._saturation_values and name in self._wrapping:
            is_suspect[:] = True
        for limit, can_exceed in self._saturation_values.get(name, ()):
            is_at_limit = quantized_values == limit
            if not can_exceed.all():
                is_at_limit &= can_exceed
            threshold = max(self._min_fraction * quantized_values[0].size, 1)
            if np.count_nonzero(is_at_limit) >= threshold:
                is_suspect |= (
                    is_at_limit.sum(axis=tuple(range(1, quantized_values.ndim))) >= threshold
                )

    def is_clipped_by_pin(self, sample: FloatArray) -> bool:
        """Return whether `sample` exceeds a pinned input format, so the user accepts the loss."""
        name = self._fixed.network.sole_input.name
        return name in self._pinned and bool(self._count_excess_steps(name, sample)[0] > 1)

    def find_losses(
        self, batch: FloatArray, actual: Mapping[str, FloatArray]
    ) -> Iterator[tuple[int, str]]:
        """Yield the index and a description of each sample whose outputs saturation invalidates."""
        exact = self._run_float(batch, clip_all=False)
        sqnrs_db = [self._measure_sqnr_db(part, exact, actual) for part in self._parts]
        has_low_sqnr = np.array(sqnrs_db) < MIN_SQNR_DB
        if not has_low_sqnr.any():
            return
        is_exceeded = {
            name: self._count_excess_steps(name, exact[name])
            > (0 if name in self._wrapping else _MIN_EXCESS_STEPS)
            for name in self._checked
        }
        has_low_sqnr &= np.any(list(is_exceeded.values()), axis=0)
        if not has_low_sqnr.any():
            return
        clipped = self._run_float(batch, clip_all=True)
        for part, is_lost in zip(self._parts, has_low_sqnr, strict=True):
            rounding_power = _measure_error_power(part, clipped, actual)
            is_lost &= _measure_error_power(part, exact, clipped) > _MIN_DOMINANCE * rounding_power
            is_lost &= self._measure_sqnr_db(part, exact, clipped) < MIN_SQNR_DB
        for index, part_index in np.argwhere(has_low_sqnr.T):
            exceeded = {
                name: exact[name][index] for name in self._checked if is_exceeded[name][index]
            }
            output, sqnr_db = self._parts[part_index].output, sqnrs_db[part_index][index]
            effect = f"the output {output!r} has an SQNR of {sqnr_db:.1f} dB"
            yield int(index), f"{self._describe_cause(exceeded)}: {effect}"

    @cached_property
    def _parts(self) -> list[OutputPart]:
        network = self._fixed.network
        return [part for name in network.outputs for part in find_output_parts(network, name)]

    def _run_float(self, batch: FloatArray, *, clip_all: bool) -> dict[str, FloatArray]:
        """The input and pinned tensors are always clipped, since their loss is not checked here."""
        network, tensors = self._fixed.network, {}
        tensors[network.sole_input.name] = self._clip_tensor(network.sole_input.name, batch)
        for layer in network.layers:
            values = layer.run_float(network.shapes, tensors)
            is_clipped = clip_all or layer.name in self._pinned
            tensors[layer.name] = self._clip_tensor(layer.name, values) if is_clipped else values
        return tensors

    def _clip_tensor(self, name: str, values: FloatArray) -> FloatArray:
        if (limits := self._ranges.get(name)) is None:
            return values
        if name in self._wrapping:
            start = limits.low - limits.step / 2
            return np.asarray((values - start) % (limits.high - limits.low + limits.step) + start)
        return np.clip(values, limits.low, limits.high)

    def _count_excess_steps(self, name: str, batch: FloatArray) -> FloatArray:
        """For each sample, by how many steps its farthest value exceeds the range."""
        limits = self._ranges[name]
        steps = np.maximum(batch - limits.high, limits.low - batch) / limits.step
        return np.asarray(steps.reshape(len(batch), -1).max(axis=1))

    def _describe_cause(self, tensors: Mapping[str, FloatArray]) -> str:
        """Name the earliest tensor of one sample that loses a large fraction of its power."""
        lost_fractions = {
            name: np.square(values - self._clip_tensor(name, values), dtype=float).sum()
            / (np.square(values, dtype=float).sum() or 1)
            for name, values in tensors.items()
        }
        name = next(
            name
            for name, fraction in lost_fractions.items()
            if 4 * fraction >= max(lost_fractions.values())
        )
        limits = self._ranges[name]
        values, low, high = map(
            np.ravel, np.broadcast_arrays(tensors[name], limits.low, limits.high)
        )
        index = np.maximum(values - high, low - values).argmax()
        return (
            f"the tensor {name!r}, which reaches {values[index]:.3g} where it holds "
            f"{low[index]:.3g} to {high[index]:.3g}"
        )

    def _measure_sqnr_db(
        self, part: OutputPart, exact: Mapping[str, FloatArray], actual: Mapping[str, FloatArray]
    ) -> FloatArray:
        """Return one SQNR per sample."""
        power = np.square(part.select_values(exact), dtype=float).sum(axis=1)
        if part.source in self._unit_tensors:  # A probability's error counts against 1.
            power = np.maximum(power, 1)
        elif tensor_format := self._fixed.formats.get(part.source):
            fraction = (
                _WIDE_TYPICAL_FRACTION
                if tensor_format.bits > NARROW_WORD_BITS
                else _TYPICAL_FRACTION
            )
            power = np.maximum(power, (fraction * tensor_format.max_value) ** 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(10 * np.log10(power / _measure_error_power(part, exact, actual)))


def _get_range(fixed: FixedNetwork, name: str) -> _ChannelRange:
    types, tensor_format = fixed.types, fixed.formats[name]
    step = types.reshape_per_channel(name, tensor_format.scale / types.get_inverse_scales(name))
    zero_points = types.reshape_per_channel(name, types.get_zero_points(name))
    low, high = (
        (limit - zero_points) * step for limit in (tensor_format.quant_min, tensor_format.quant_max)
    )
    with np.errstate(over="ignore"):
        return _ChannelRange(low.astype(np.float32), high.astype(np.float32), step)


def _measure_error_power(
    part: OutputPart, expected: Mapping[str, FloatArray], actual: Mapping[str, FloatArray]
) -> FloatArray:
    """Return one power per sample."""
    return np.asarray(
        np.square(part.select_values(actual) - part.select_values(expected), dtype=float).sum(
            axis=1
        )
    )
