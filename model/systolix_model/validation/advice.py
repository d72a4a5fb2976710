"""Hints for a quantized model with a low SQNR: the layer at fault, and the option to change."""

from ..analysis import Comparison, compare_with_float
from ..formats import MAX_BITS
from ..graph.model import QuantizedModel
from ..load import Dataset
from ..quantizer.tensor_formats import TensorFormats
from ..recipe import NARROW_WORD_BITS
from ..support.errors import format_option
from .selection import LARGE_PEAK_RATIO, exclude_samples, find_large_samples, select_evenly

LOW_SQNR_DB = 15.0
"""The error is a sixth of the signal's amplitude. Classes and boxes begin to change here."""
_MIN_REPORTED_SATURATION = 0.01
_DIAGNOSED_SAMPLE_COUNT = 8


def diagnose_error(model: QuantizedModel, samples: Dataset) -> str:
    """Compare on a few of `samples`, and return a hint that names the worst layer."""
    large_indices = find_large_samples(samples)
    selected = select_evenly(exclude_samples(samples, large_indices), _DIAGNOSED_SAMPLE_COUNT)
    hint = describe_worst_layer(model, compare_with_float(model, model.fixed, selected))
    if not large_indices:
        return hint
    size = f"over {LARGE_PEAK_RATIO} times the size of most"
    return (
        f"{hint} Sample {large_indices[0]:,} is {size}: check how it was scaled or, if it is "
        f"valid, use {format_option('activation_bits', MAX_BITS)}."
    )


def has_low_sqnr(comparison: Comparison) -> bool:
    """Return whether the SQNR is below `LOW_SQNR_DB`, end to end or in one layer by itself."""
    own_error = comparison.noisiest.own if comparison.noisiest else None
    return comparison.sqnr_db < LOW_SQNR_DB or (
        own_error is not None and own_error.total.sqnr_db < LOW_SQNR_DB
    )


def describe_worst_layer(
    model: QuantizedModel, comparison: Comparison, *, lacks_data: bool = False
) -> str:
    """Return a hint that names the layer with the lowest own SQNR, and the option to change."""
    if hint := _describe_small_slice(comparison):
        return hint
    layer = comparison.noisiest
    if layer is None or layer.own is None:
        return "No one layer is at fault; a comparison shows the error of each."
    source, sqnr_db = layer.own.largest_source, layer.own.total.sqnr_db
    cause = f"the format of its {source}"
    if source == "output" and layer.saturated > _MIN_REPORTED_SATURATION:
        cause += f", which {layer.saturated:.0%} of the values exceed"
    return (
        f"The worst layer is {layer.name!r}, at {sqnr_db:.1f} dB by itself, mostly from {cause}. "
        f"{format_hint(model, layer.name, source, lacks_data=lacks_data)}."
    )


def _describe_small_slice(comparison: Comparison) -> str:
    """Return advice if the worst figure is that of a slice of an otherwise accurate output."""
    for output, parts in comparison.parts.items():
        whole_db = comparison.outputs[output].sqnr_db
        for name, error in parts.items():
            is_slice = name.startswith(f"{output}[")
            if is_slice and error is comparison.error and error.sqnr_db < LOW_SQNR_DB <= whole_db:
                widths = [layer.format.bits for layer in comparison.layers if layer.format]
                is_narrow = any(width < MAX_BITS for width in widths[-1:])
                widening = f"quantize with {format_option('bits', MAX_BITS)}, or " * is_narrow
                return (
                    f"{name} keeps {error.sqnr_db:.1f} dB, and {output!r} as a whole "
                    f"{whole_db:.1f} dB: {widening}scale "
                    "the model's outputs to similar sizes."
                )
    return ""


def format_hint(model: QuantizedModel, name: str, source: str, *, lacks_data: bool = False) -> str:
    """Return the fix for the layer `name`. `source` is "input", "weights" or "output"."""
    network, recipe = model.network, model.recipe
    if source == "weights":
        is_pinned, width = (
            recipe.get_pinned_weight_format(name) is not None,
            recipe.get_weight_bits(name),
        )
        keyword, setting = "weight_bits", f"{name}.weight_bits"
    else:
        layer = next(candidate for candidate in network.layers if candidate.name == name)
        tensors = TensorFormats(network, recipe)
        owner = tensors.get_owner(layer.input_names[0] if source == "input" else name)
        is_pinned, width = tensors.is_pinned(owner), model.fixed.formats[owner].bits
        keyword, setting = (
            "activation_bits",
            "" if owner in network.input_names else f"{owner}.output_bits",
        )
    if is_pinned:
        return "That format is pinned: try another, or leave it to be chosen"
    if width == MAX_BITS and not setting:
        return (
            "All input features share one format: standardize them outside the model, and check "
            "the calibration data for samples that are scaled unlike the others"
        )
    if width == MAX_BITS:
        return "Check the calibration data for samples that are scaled unlike the others"
    wider_bits = NARROW_WORD_BITS if width < NARROW_WORD_BITS else MAX_BITS
    global_option = format_option(keyword, wider_bits)
    if len(network.core_layers) == 1:
        return f"Try quantizing with {global_option}"
    if recipe.plain:
        return f"Try quantizing without {format_option('plain', True)}, or with {global_option}"
    if lacks_data:
        return (
            f"Try giving typical samples as {format_option('data')}: "
            "each channel then gets its own range"
        )
    layer_option = (
        f", or widen only that word by giving {format_option('pin')} {setting}={wider_bits}"
        if setting
        else ""
    )
    return f"Try quantizing with {global_option}{layer_option}"
