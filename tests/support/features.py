"""Names the features that a random case exercises, so that tests can count their coverage.

Each function returns a dict from a feature's name to whether it is present.
"""

from collections import Counter

import numpy as np

from systolix_model import golden
from systolix_model.ops import (
    AveragePool,
    Conv,
    ConvTranspose,
    FixedLinear,
    Layer,
    MaxPool,
    find_operator_classes,
)
from systolix_model.ops.activation_functions import ACTIVATION_FUNCTIONS
from systolix_model.ops.window import Window

OPERATORS = {
    operator.__name__ for operator in find_operator_classes() if issubclass(operator, Layer)
} - {"HostNode"}


def get_shape_features(case, layer):
    channels, *spatial = case.fixed.network.shapes[layer.input]
    features = {
        "batch": len(case.x) > 1,
        "network": len(case.fixed.layers) > 2,
        "deployed form": not case.keep,
        "residual": getattr(layer, "residual", None) is not None,
        f"too large: {case.oversize}": True,
        "transposed with a residual": layer.kind == "conv transpose" and bool(layer.residual),
    }
    if isinstance(layer, Conv | ConvTranspose | MaxPool | AveragePool):
        window = layer.window
        features |= {
            f"{len(spatial)}-D": True,
            "oblong": len(set(window.kernel)) > 1,
            "1x1": window.kernel == (1, 1),
            "11 wide": 11 in window.kernel,
            "kernel beyond input": np.greater(window.extent, spatial).any(),
            "stride beyond kernel": np.greater(window.stride, window.extent).any(),
            "unequal strides": len(set(window.stride)) > 1,
            "dilation": window.extent != window.kernel,
            "unequal pads": len({*window.pad_before, *window.pad_after}) > 2,
            "output padding": any(getattr(layer, "output_padding", ())),
            "ceil mode": window.ceil_mode,
            "global pool": "pool" in layer.kind and list(window.kernel) == spatial,
            "count pad": getattr(layer, "count_pad", False),
        }
    if isinstance(layer, Conv):
        features |= {
            "plain 3x3": layer.window == Window.from_options((3, 3), pad=1) and layer.groups == 1,
            "depthwise": 1 < layer.groups == channels == len(layer.weights),
            "groups": 1 < layer.groups < channels,
            "depthwise multiplier": 1 < layer.groups == channels < len(layer.weights),
        }
    return features


def get_stage_features(stage):
    features = {
        "clamped inner word": stage.intermediate_format is not None and stage.low is not None
    }
    if table := stage.table:
        features[f"table of {table.interpolation_bits} bits, rising {table.has_linear_term}"] = True
        features["unsigned table"] = table.entries.max() >= 1 << 15
    if gains := stage.multipliers:
        features |= {
            "slopes by channel": gains.negative_only and len(set(gains.factors)) > 1,
            "gains without a table": not (gains.negative_only or stage.table),
            "most negative gain": gains.mantissas.min() == -32,
            "shortest gain shift": gains.shifts.min() == 0,
            "longest gain shift": gains.shifts.max() == 29,
        }
    return features


def get_zero_point_features(fixed, layer):
    layer, zeros = layer.layer, fixed.get_zero_points(layer.layer.input)
    return {
        f"{layer.kind} of a tensor with zeros": zeros.any(),
        "padding with zeros": zeros.any() and layer.pads_input,
        "zero points outside the format": (
            fixed.formats[layer.input].apply_overflow(zeros) != zeros
        ).any(),
        "residual with zeros": getattr(layer, "residual", None) in fixed.channel_params,
    }


def get_graph_features(fixed):
    network = fixed.network
    readers = Counter(name for layer in network.layers for name in set(layer.input_names))
    concats = [layer for layer in network.layers if layer.kind == "concat"]
    concat_inputs = Counter(name for concat in concats for name in concat.input_names)
    return {
        **{type(layer).__name__: True for layer in network.layers},
        "branches": max(readers.values()) > 1,
        "several readers": max(readers.values()) > 2,
        "several outputs": len(network.outputs) > 1,
        "an output that is read": bool(readers.keys() & network.outputs),
        "nested concat": any(concat.name in concat_inputs for concat in concats),
        "concatenated twice": max(concat_inputs.values(), default=0) > 1,
        "concat with zeros": any(concat.name in fixed.channel_params for concat in concats),
        "concat of two formats": any(
            len({fixed.formats[name] for name in concat.input_names}) > 1 for concat in concats
        ),
    }


def get_numeric_features(core, case, layer, tensors):
    fixed, stage = case.fixed, layer.stage
    sums = golden.sums(fixed, layer, tensors)
    fracs = golden.sum_fracs(fixed, layer)
    shifts = fracs - stage.rounding_format.frac
    scaled_sums = np.ldexp(sums.astype(float), -shifts)
    operand = fixed.formats[layer.layer.input]
    half_range = 1 << core.accumulator_bits - 1
    reads_minimum = tensors[layer.layer.input].min() == -(1 << core.activation_bits - 1)
    min_weight = -(1 << core.weight_bits - 1)
    assert -half_range <= sums.min() <= sums.max() < half_range
    features = {
        str(stage.overflow): True,
        f"{stage.rounding} on ties of both signs": {-0.5, 0.5} <= set(np.fmod(scaled_sums, 1).flat),
        "unsigned input": not operand.signed,
        "narrow input": operand.bits < core.activation_bits,
        "wide output": stage.format.bits > core.activation_bits,
        "far left shift": shifts.min() < -16,
        "far right shift": shifts.max() > core.accumulator_bits,
        "accumulator full upwards": sums.max() > 0.999 * half_range,
        "accumulator full downwards": sums.min() < -0.999 * half_range,
        "full but for two bits": 0.999 * half_range < 4 * np.abs(sums).max() <= half_range,
        "wide input": operand.bits > core.activation_bits,
        "beyond both ends": scaled_sums.min()
        < stage.format.quant_min
        < stage.format.quant_max
        < scaled_sums.max(),
        "clip": stage.high is not None,
        "a named curve": layer.layer.activation in ACTIVATION_FUNCTIONS,
        "plain look-up": stage.is_plain_lookup,
        "most negative gate": layer.layer.kind == "gate"
        and reads_minimum
        and tensors[layer.layer.gate].min() == min_weight,
    }
    features |= get_stage_features(stage) | get_zero_point_features(fixed, layer)
    if isinstance(layer, FixedLinear) and len(layer.bias) > 1:
        features |= {
            "no bias": not layer.bias.any(),
            "scalar bias": layer.bias.any() and len(set(layer.bias)) == 1,
            "unsigned weights": not layer.weight_formats[0].signed,
            "wide weights": layer.weight_formats[0].bits > core.weight_bits,
            "residual weights": layer.residual_weights is not None,
            "formats by kernel": len(set(layer.weight_formats)) > 1,
            "most negative product": reads_minimum and layer.weights.min() == min_weight,
        }
    return features
