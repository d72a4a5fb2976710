"""Checks for values outside a format that was not fitted to them.

These are weights in a pinned format, and run-time inputs that saturate or underflow.
`hidden_saturation` checks the tensors that the network computes.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .. import golden, reference
from ..formats import MAX_BITS, FloatArray, Format
from ..graph.fixed import FixedNetwork
from ..graph.network import Network
from ..graph.output_parts import find_output_parts
from ..ops import CoreLayer
from ..recipe import Recipe
from ..support.errors import SystolixError, format_option
from .tensor_formats import TensorFormats

_CLIPPING_WARNING_THRESHOLD = 0.1
"""A fraction of a sample's power. Least-error ranges clip less, even at a few bits."""
_CLIPPING_ERROR_THRESHOLD = 0.25
"""This leaves an SQNR of 6 dB."""
_TOLERATED_EXCESS_STEPS = 16
"""At a few bits the range is small, and one value of a short sample can exceed it this far."""
_MAX_EXACT_ROUNDING_LOSS = 0.001
"""A sample that loses at most this fraction of its power is representable, however small."""
_UNDERFLOW_STEPS, _UNDERFLOW_FRACTION = 4, 1 / 16
"""A sample underflows if its peak is below both this many steps and this fraction of the range."""
_CHANCE_PROBABILITY = 1e-9
"""A few values can all be small by chance, so the threshold falls with their count."""
_MAX_RESPONSE_ERROR = 10**-1.5
"""A fraction of the power of an output's response to samples that underflow. It leaves 15 dB."""
_MIN_GROUP_SIZE = 8
"""Samples with fewer values are checked in groups."""

_log = logging.getLogger(__name__)


def warn_about_saturated_weights(network: Network, recipe: Recipe) -> None:
    for layer in network.linear_layers:
        if (pin := recipe.get_pinned_weight_format(layer.name)) is None:
            continue
        low, high = pin.min_value - pin.scale, pin.max_value + pin.scale
        if saturated_count := np.count_nonzero((layer.weights < low) | (layer.weights > high)):
            span = f"{layer.weights.min():.3g} to {layer.weights.max():.3g}"
            _log.warning(
                f"Layer {layer.name!r}: {saturated_count:,} of {layer.weights.size:,} weights "
                f"saturate in the pinned {pin}. They span {span}."
            )


def check_input_batches(
    fixed: FixedNetwork, recipe: Recipe, batches: Iterable[FloatArray], *, allow_loss: bool
) -> Iterator[FloatArray]:
    """Yield `batches`, and raise an error for a sample that the input format mostly destroys.

    With `allow_loss`, or if the user pinned the format, the first loss is logged as a warning.
    """
    tensors = TensorFormats(fixed.network, recipe)
    sample_count, is_logged = 0, False
    for batch in batches:
        for name, values in _get_first_quantized_tensors(fixed, batch):
            is_tolerated = allow_loss or tensors.is_pinned(name)
            if is_tolerated and is_logged:
                continue
            losses = list(_find_losses(values, fixed.formats[name], sample_count))
            rows = [row for loss in losses for row in loss.underflow_rows]
            if rows and _is_response_preserved(fixed, batch[rows]):
                losses = [loss for loss in losses if not loss.underflow_rows]
            for loss in losses:
                if loss.is_severe and not is_tolerated:
                    raise SystolixError(
                        f"the input {loss.description}; scale it as the calibration data were, "
                        f"calibrate on samples like it, quantize with "
                        f"{format_option('activation_bits', MAX_BITS)} if their sizes vary widely, "
                        "or go "
                        f"on with {format_option('allow_lossy_input', True)}"
                    )
                if not is_logged:
                    _log.warning(f"The input {loss.description}.")
                    is_logged = True
        sample_count += len(batch)
        yield batch


@dataclass(frozen=True)
class _Loss:
    description: str
    is_severe: bool
    underflow_rows: range = range(0)
    """The batch's samples that underflow. Empty if the loss is saturation."""


def _is_response_preserved(fixed: FixedNetwork, samples: FloatArray) -> bool:
    """Return whether each output keeps 15 dB, as it can if the network averages its input.

    The signal is the difference from the output for a zero input, so that no bias inflates it.
    """
    network = fixed.network
    try:
        baseline = reference.run(network, np.zeros_like(samples[:1]))
        expected, actual = reference.run(network, samples), golden.predict(fixed, samples)
    except SystolixError:  # A host node is undefined at zero.
        return False
    for part in (part for name in network.outputs for part in find_output_parts(network, name)):
        error_power, signal_power = (
            np.square(part.select_values(other) - part.select_values(expected), dtype=float).sum()
            for other in (actual, baseline)
        )
        if not error_power < _MAX_RESPONSE_ERROR * signal_power:
            return False
    return True


def _get_first_quantized_tensors(
    fixed: FixedNetwork, batch: FloatArray
) -> Iterator[tuple[str, FloatArray]]:
    """Yield the input if it is quantized, or else the host's first quantized results."""
    network = fixed.network
    float_tensors = {network.sole_input.name: batch}
    for layer in network.layers:
        has_float_inputs = all(
            name in float_tensors and name not in fixed.formats for name in layer.input_names
        )
        if has_float_inputs and not isinstance(layer, CoreLayer):
            float_tensors[layer.name] = layer.run_float(network.shapes, float_tensors)
    types = fixed.types
    for name in (name for name in float_tensors if name in fixed.formats):
        values = float_tensors[name]
        if name in fixed.channel_params:  # Apply the per-channel parameters.
            offsets = (
                types.reshape_per_channel(name, types.get_zero_points(name))
                * fixed.formats[name].scale
            )
            values = (
                values * types.reshape_per_channel(name, types.get_inverse_scales(name)) + offsets
            )
        yield name, values


def _find_losses(batch: FloatArray, tensor_format: Format, first_index: int) -> Iterator[_Loss]:
    """`first_index` is the index of the batch's first sample."""
    flat, sample_size = batch.ravel(), batch[0].size
    group_size = sample_size * -(-_MIN_GROUP_SIZE // sample_size)
    starts = np.arange(0, max(flat.size - group_size, 0) + 1, group_size)
    stops = np.append(starts[1:], flat.size)
    low, high = np.minimum.reduceat(flat, starts), np.maximum.reduceat(flat, starts)
    peak = np.maximum(-low, high).astype(np.float64)
    min_value, max_value = np.float64(tensor_format.min_value), np.float64(tensor_format.max_value)
    # At two or three bits, even a well chosen range clips by a step.
    floor, ceiling = min_value - tensor_format.scale, max_value + tensor_format.scale
    saturates = (low < floor) | (high > ceiling)
    nonzero_counts = np.add.reduceat(flat != 0, starts, dtype=np.int32)
    fraction = _UNDERFLOW_FRACTION * _CHANCE_PROBABILITY ** (1 / np.maximum(nonzero_counts, 1))
    underflows = (peak > 0) & (
        peak < np.minimum(_UNDERFLOW_STEPS * tensor_format.scale, fraction * max_value)
    )

    for group in np.flatnonzero(saturates | underflows):
        values = flat[starts[group] : stops[group]].astype(np.float64)
        range_text = (
            f"sample {first_index + starts[group] // sample_size:,} spans {low[group]:.3g} to "
            f"{high[group]:.3g}, and its format {tensor_format} "
            f"holds {min_value:.3g} to {max_value:.3g}"
        )
        if underflows[group]:
            if (
                _compute_relative_error_power(
                    values, tensor_format.decode(tensor_format.encode(values))
                )
                > _MAX_EXACT_ROUNDING_LOSS
            ):
                yield _Loss(
                    f"underflows: {range_text} in steps of {tensor_format.scale:.3g}",
                    is_severe=True,
                    underflow_rows=range(starts[group] // sample_size, stops[group] // sample_size),
                )
        elif (
            clipped := _compute_relative_error_power(values, values.clip(floor, ceiling))
        ) > _CLIPPING_WARNING_THRESHOLD:
            tolerance = (
                _TOLERATED_EXCESS_STEPS * tensor_format.scale / np.hypot.reduce(values)
            ) ** 2
            yield _Loss(
                f"saturates: {range_text}",
                is_severe=bool(clipped - tolerance > _CLIPPING_ERROR_THRESHOLD),
            )


def _compute_relative_error_power(values: FloatArray, approximation: FloatArray) -> float:
    """Return error power over signal power. Values are normalized, so that no square overflows."""
    peak = np.abs(values).max()
    signal, error = values / peak, (values - approximation) / peak
    return float(np.vdot(error, error) / np.vdot(signal, signal))
