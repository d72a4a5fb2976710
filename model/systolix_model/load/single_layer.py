"""Builds a one-layer network from a weights file and the layer options."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ..formats import FloatArray
from ..graph.network import Network
from ..ops.shapes import format_shape
from ..ops.window import Shape
from ..support.errors import SystolixError, format_option
from .arrays import StoredArray, read_weights
from .builders import conv, dense, network
from .inputs.sources import SampleInfo
from .layouts import parse_layout
from .options import DEFAULT_ACTIVATION, ModelOptions, Source, parse_numbers

RGB_CHANNELS = 3
BIAS_KEYS = {"weight": "bias", "weights": "bias", "kernel": "bias", "w": "b"}


def resolve_bias(
    bias: Source | None, weights: object, directory: Path = Path()
) -> Source | StoredArray | None:
    """Resolve `bias`. Text is a file, a number, or a key of the weights' file, in that order."""
    if stored := StoredArray.from_text(bias, directory):
        return stored
    if isinstance(bias, str):
        with suppress(ValueError):
            return float(bias)
        if isinstance(weights, StoredArray) and weights.list_keys():
            return weights.replace_key(bias)
    return bias


def get_unused_bias_notes(weights: object) -> tuple[str, ...]:
    """Return a note if the weights' file has a key that looks like their bias."""
    if isinstance(weights, StoredArray) and weights.key:
        for suffix, bias in BIAS_KEYS.items():
            key = weights.key.removesuffix(suffix) + bias
            if weights.key.endswith(suffix) and key in weights.list_keys():
                hint = f"{format_option('bias', key)} would take it from the same file"
                return (f"The layer has no bias; {hint}.",)
    return ()


def build_single_layer(
    source: StoredArray | Source, options: ModelOptions, sample: Source | None
) -> Network:
    """Build a convolution, or a dense layer if the weights are a matrix and the input is flat."""
    weights = read_weights(source)
    if not 1 <= weights.ndim <= 5 or weights.size == 0:
        raise SystolixError(f"weights of shape {format_shape(weights.shape)} are not a layer's")
    if options.input_shape is not None:
        shape = parse_numbers("the input shape", options.input_shape, int)
        if len(shape) == weights.ndim > 3 and shape[0] == 1:
            raise SystolixError(
                f"the input shape leaves out the batch: give {format_shape(shape[1:])}"
            )
    elif sample is not None:
        shape = infer_input_shape(weights, options, SampleInfo.from_source(sample))
    else:
        raise SystolixError(
            f"a weights file needs {format_option('input')}, "
            f"{format_option('data')} or {format_option('input_shape')}"
        )

    bias = resolve_bias(options.bias, source)
    arguments: dict[str, Any] = {"layout": options.layout}
    if options.activation != DEFAULT_ACTIVATION:
        arguments["activation"] = options.activation
    conv_options = _get_conv_options(options)
    if weights.ndim == 2 and len(shape) == 1:
        if conv_options:
            raise SystolixError(
                f"{format_option(next(iter(conv_options)))} does not apply to a dense layer"
            )
        layer = dense(weights, bias, name="dense", **arguments)
    else:
        layer = conv(weights, bias, name="conv", **arguments, **conv_options)
    name = source.key or source.path.stem if isinstance(source, StoredArray) else "layer"
    return network(shape, layer, name=name)


def infer_input_shape(weights: FloatArray, options: ModelOptions, sample: SampleInfo) -> Shape:
    """Infer the shape of one sample from the data and from the channels that `weights` need."""
    shape = sample.shape
    if sample.is_image:
        channel_counts = _get_channel_counts(weights, options)
        return (
            shape
            if shape[0] in channel_counts
            else (min(channel_counts & {1, RGB_CHANNELS} or {shape[0]}), *shape[1:])
        )
    has_feature_rows = (
        weights.ndim == 2 and len(shape) <= 2 and set(shape[-1:]) & set(weights.shape)
    )
    if has_feature_rows and not _get_conv_options(options):
        return shape[-1:]
    # Missing leading axes have size 1: first the batch, then the channels.
    rank = weights.ndim - 1 if weights.ndim > 2 else weights.ndim + 1
    sample_shape = ((1,) * rank + shape)[-rank:]
    channel_counts = _get_channel_counts(weights, options)
    # Otherwise one HWC colour image would be read as a batch of grayscale images.
    is_hwc_image = len(shape) == rank == 3 and shape[-1] == RGB_CHANNELS
    if sample_shape[0] not in channel_counts and (
        sample_shape[-1] in channel_counts or is_hwc_image
    ):
        raise SystolixError(
            f"the input has shape {format_shape(shape)}, which looks channels last; "
            "transpose it to channels first (NCHW)"
        )
    if sample_shape[0] not in channel_counts and len(shape) == rank and 1 in channel_counts:
        return (1, *sample_shape[1:])
    return sample_shape


def _get_channel_counts(weights: FloatArray, options: ModelOptions) -> set[int]:
    """Return the input channel counts that fit `weights` in any allowed layout."""
    if weights.ndim <= 2:
        return {1}
    groups = options.groups or 1
    counts = {
        "pytorch": {weights.shape[1] * groups},
        "keras": {weights.shape[-2] * groups} | ({groups} & {weights.shape[-2]}),
    }
    if options.layout:
        return counts[parse_layout(options.layout)]
    return counts["pytorch"] | counts["keras"]


def _get_conv_options(options: ModelOptions) -> dict[str, Any]:
    """Return the convolution options that are set."""
    values = {name: getattr(options, name) for name in ("stride", "pad", "dilation", "groups")}
    return {name: value for name, value in values.items() if value is not None}
