"""The arithmetic of docs/arithmetic.md in loops over Python integers: the golden model's oracle."""

import itertools
import math
from fractions import Fraction

import numpy as np

from systolix_model.ops import ConvTranspose, Dense, FixedAveragePool

HALF = Fraction(1, 2)
ROUNDINGS = {
    "trunc": math.trunc,
    "floor": math.floor,
    "ceil": math.ceil,
    "around": round,
    "nearest_posinf": lambda v: math.floor(v + HALF),
    "nearest_neginf": lambda v: math.ceil(v - HALF),
    "nearest_away": lambda v: math.trunc(v + (HALF if v > 0 else -HALF)),
    "nearest_zero": lambda v: math.ceil(v - HALF) if v > 0 else math.floor(v + HALF),
}


def round_shifted(integer, shift, rounding):
    return ROUNDINGS[rounding](integer * Fraction(2) ** -shift)


def apply_overflow(value, value_format, overflow="saturate"):
    if overflow == "wrap":
        return (value - value_format.quant_min) % 2**value_format.bits + value_format.quant_min
    return min(max(value, value_format.quant_min), value_format.quant_max)


def requantize_sum(total, frac, stage, channel=0, zero_point=0):
    word = round_shifted(
        total, frac - (stage.intermediate_format or stage.format).frac, stage.rounding
    )
    word = word if stage.low is None else max(word, stage.low)
    word = word if stage.high is None else min(word, stage.high)
    if stage.intermediate_format is None:
        return apply_overflow(word + zero_point, stage.format, stage.overflow)
    word = apply_overflow(word, stage.intermediate_format)
    if stage.table:
        word = _look_up(word, stage.table)
    if stage.multipliers and not (stage.multipliers.negative_only and word >= 0):
        mantissa, shift = (
            int(stage.multipliers.mantissas[channel]),
            int(stage.multipliers.shifts[channel]),
        )
        word = round_shifted(word * mantissa, shift, "nearest_posinf")
    return apply_overflow(word + zero_point, stage.format)


def _look_up(word, table):
    spacing = 2**table.interpolation_bits
    index, remainder = divmod(min(max(word, -1024 * spacing), 1023 * spacing), spacing)
    lower, upper = (
        int(table.entries[index + 1024]),
        int(table.entries[index + 1025]) if remainder else 0,
    )
    interpolated = (lower * (spacing - remainder) + upper * remainder) // spacing
    return interpolated + table.has_linear_term * 4 * max(word, 0)


def run_layer(fixed, layer, tensors):
    """Return the sums and the quantized outputs of a core layer."""
    name, compute_sum = layer.layer.name, SUM_FUNCTIONS[layer.layer.kind]
    centered = {
        input_name: (tensors[input_name].T - fixed.get_zero_points(input_name)[:, None]).T
        for input_name in layer.layer.input_names
    }
    sums, quantized_values = np.empty(
        (2, len(tensors[layer.layer.input]), *fixed.network.shapes[name]), object
    )
    for index in np.ndindex(sums.shape):
        sums[index], frac = compute_sum(fixed, layer, centered, index)
        quantized_values[index] = requantize_sum(
            sums[index], frac, layer.stage, index[1], int(fixed.get_zero_points(name)[index[1]])
        )
    return sums, quantized_values


def _iterate_taps(window, pixel):
    for tap in itertools.product(*map(range, window.kernel)):
        geometry = zip(pixel, tap, window.stride, window.dilation, window.pad_before, strict=True)
        yield (
            tap,
            tuple(y * stride + i * dilation - pad for y, i, stride, dilation, pad in geometry),
        )


def _iterate_transposed_taps(window, pixel):
    for tap in itertools.product(*map(range, window.kernel)):
        geometry = zip(pixel, tap, window.stride, window.dilation, window.pad_before, strict=True)
        position = [
            Fraction(y + pad - i * dilation, stride) for y, i, stride, dilation, pad in geometry
        ]
        if all(coordinate.denominator == 1 for coordinate in position):
            yield tap, tuple(map(int, position))


def _is_inside(position, spatial):
    return all(0 <= coordinate < size for coordinate, size in zip(position, spatial, strict=True))


def _compute_linear_sum(fixed, fixed_layer, tensors, index):
    layer, (sample, kernel, *pixel) = fixed_layer.layer, index
    x, weights = tensors[layer.input][sample], fixed_layer.weights[kernel]
    frac = fixed.formats[layer.input].frac + fixed_layer.weight_formats[kernel].frac
    total = int(fixed_layer.bias[kernel])
    if fixed_layer.residual_weights is not None:
        total += int(tensors[layer.residual][index]) * int(fixed_layer.residual_weights[kernel])
    elif layer.residual:
        total += int(tensors[layer.residual][index]) << frac - fixed.formats[layer.residual].frac
    if isinstance(layer, Dense):
        return total + sum(int(w) * int(a) for w, a in zip(weights, x.flat, strict=True)), frac
    first = kernel // (len(fixed_layer.weights) // layer.groups) * len(weights)
    taps = _iterate_transposed_taps if isinstance(layer, ConvTranspose) else _iterate_taps
    for tap, position in taps(layer.window, pixel):
        if _is_inside(position, x.shape[1:]):
            total += sum(int(w[tap]) * int(x[first + c][position]) for c, w in enumerate(weights))
    return total, frac


def _compute_pool_sum(fixed, fixed_layer, tensors, index):
    layer, (sample, channel, *pixel) = fixed_layer.layer, index
    x = tensors[layer.input]
    frac, spatial = fixed.formats[layer.input].frac, x.shape[2:]
    positions = [position for _, position in _iterate_taps(layer.window, pixel)]
    values = [
        int(x[sample, channel][position]) for position in positions if _is_inside(position, spatial)
    ]
    if not isinstance(fixed_layer, FixedAveragePool):
        return max(values), frac
    padded_count = sum(
        all(np.less(position, np.add(spatial, layer.window.pad_after))) for position in positions
    )
    reciprocal = fixed_layer.reciprocals[padded_count if layer.count_pad else len(values)]
    return sum(values) * reciprocal.multiplier, frac + reciprocal.frac


def _compute_gate_sum(fixed, fixed_layer, tensors, index):
    layer = fixed_layer.layer
    gate = tensors[layer.gate][index[:2]].item()
    return int(tensors[layer.input][index]) * gate, sum(
        fixed.formats[name].frac for name in layer.input_names
    )


def _compute_resize_sum(fixed, fixed_layer, tensors, index):
    layer, (sample, channel, *pixel) = fixed_layer.layer, index
    x, axes = tensors[layer.input][sample, channel], []
    for y, size, factor, frac in zip(
        pixel, x.shape, layer.factors, fixed_layer.weight_fracs, strict=True
    ):
        coordinate = (y + HALF) / factor - HALF if layer.half_pixel else Fraction(y, factor)
        first, remainder = divmod(min(max(coordinate, 0), size - 1), 1)
        second = round(remainder * 2**frac)
        axes.append([(first, 2**frac - second), *[(first + 1, second)] * bool(second)])
    total = 0
    for corner in itertools.product(*axes):
        position, weights = zip(*corner, strict=True)
        total += int(x[position]) * math.prod(weights)
    return total, fixed.formats[layer.input].frac + sum(fixed_layer.weight_fracs)


SUM_FUNCTIONS = {
    "conv": _compute_linear_sum,
    "conv transpose": _compute_linear_sum,
    "dense": _compute_linear_sum,
    "max pool": _compute_pool_sum,
    "average pool": _compute_pool_sum,
    "gate": _compute_gate_sum,
    "bilinear resize": _compute_resize_sum,
}
