"""Builders of layers with weights: convolution, transposed convolution and dense."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...formats import FloatArray
from ...ops import Conv, ConvTranspose, Dense, Linear
from ...ops.shapes import format_shape
from ...ops.tensors import Shapes
from ...ops.window import Shape, Window
from ...support.errors import SystolixError
from ..arrays import StoredArray, read_weights
from ..layouts import (
    build_with_layout,
    get_conv_candidates,
    get_conv_transpose_candidates,
    get_dense_candidates,
)
from ..options import Sizes, Source
from .activations import ActivationSpec, parse_activation
from .layer_spec import LayerSpec, make_window, parse_axis_sizes


def conv(
    weights: Source | StoredArray,
    bias: Source | StoredArray | None = None,
    *,
    stride: Sizes = 1,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    activation: ActivationSpec = "relu",
    layout: str | None = None,
    residual: str | None = None,
    name: str | None = None,
    input: str | None = None,
) -> LayerSpec:
    """A convolution. `pad` is one number, one per axis, all starts then all ends, or "same"."""

    def get_constructor(kernels: FloatArray, shape: Shape) -> Callable[..., Linear]:
        window = make_window(shape, kernels.shape[2:], stride, pad, dilation)
        return partial(Conv, window=window, groups=groups)

    get_candidates = partial(get_conv_candidates, groups=_check_groups(groups))
    build_layer = _make_build_function(
        get_constructor, get_candidates, weights, bias, activation, layout, residual
    )
    return LayerSpec("conv", name, input, build_layer)


def conv_transpose(
    weights: Source | StoredArray,
    bias: Source | StoredArray | None = None,
    *,
    stride: Sizes = 1,
    pad: Sizes = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    activation: ActivationSpec = "relu",
    layout: str | None = None,
    residual: str | None = None,
    name: str | None = None,
    input: str | None = None,
) -> LayerSpec:
    """A transposed convolution. `pad` crops the output; "same" gives input size times stride."""

    def get_constructor(kernels: FloatArray, shape: Shape) -> Callable[..., Linear]:
        window = make_window(shape, kernels.shape[2:], stride, pad, dilation)
        extra_padding = parse_axis_sizes("output_padding", output_padding, shape)
        if isinstance(pad, str) and pad[:1].isalpha():
            if any(extra_padding):
                raise SystolixError(f"pad {pad!r} leaves no choice of output_padding")
            window, extra_padding = _resolve_named_padding(window, pad.lower())
        return partial(ConvTranspose, window=window, output_padding=extra_padding, groups=groups)

    get_candidates = partial(get_conv_transpose_candidates, groups=_check_groups(groups))
    build_layer = _make_build_function(
        get_constructor, get_candidates, weights, bias, activation, layout, residual
    )
    return LayerSpec("conv", name, input, build_layer)


def dense(
    weights: Source | StoredArray,
    bias: Source | StoredArray | None = None,
    *,
    activation: ActivationSpec = "none",
    layout: str | None = None,
    residual: str | None = None,
    name: str | None = None,
    input: str | None = None,
) -> LayerSpec:
    """A fully connected layer. It flattens its input in the order of the weights' layout."""
    build_layer = _make_build_function(
        lambda *_: Dense, get_dense_candidates, weights, bias, activation, layout, residual
    )
    return LayerSpec("dense", name, input, build_layer)


def _make_build_function(
    get_constructor: Callable[[FloatArray, Shape], Callable[..., Linear]],
    get_candidates: Callable[[FloatArray, Shape], dict[str, FloatArray]],
    weights: Source | StoredArray,
    bias: Source | StoredArray | None,
    activation: ActivationSpec,
    layout: str | None,
    residual: str | None,
) -> Callable[[str, str, Shapes], Linear]:
    """Return a `LayerSpec.build`. `get_constructor` maps (kernels, input shape) to the layer's."""

    def build_layer(name: str, input: str, shapes: Shapes) -> Linear:
        def make_layer(kernels: FloatArray) -> Linear:
            layer = get_constructor(kernels, shapes[input])(
                name=name,
                input=input,
                weights=kernels,
                bias=_read_bias(bias, kernels),
                residual=residual,
                activation=parse_activation(activation),
            )
            layer.infer_checked_shape(shapes)
            return layer

        return build_with_layout(
            get_candidates(read_weights(weights), shapes[input]), layout, make_layer
        )

    return build_layer


def _check_groups(groups: int) -> int:
    if groups < 1:
        raise SystolixError(f"groups must be at least 1, not {groups}")
    return groups


def _read_bias(bias: Source | StoredArray | None, weights: FloatArray) -> FloatArray:
    output_count = len(weights)
    if bias is None:
        return np.zeros(output_count, weights.dtype)
    values = read_weights(bias, "the bias")
    if values.squeeze().shape not in ((), (output_count,)):
        raise SystolixError(
            f"the bias has shape {format_shape(values.shape)}; "
            f"it needs one value, or one for each of the {output_count} outputs"
        )
    return np.broadcast_to(values.ravel(), output_count).copy()


def _resolve_named_padding(window: Window, name: str) -> tuple[Window, Shape]:
    """Return the window and output padding that transpose a convolution padded in mode `name`."""
    pairs = zip(window.stride, window.extent, strict=True)
    output_padding = tuple(max(stride - extent, 0) for stride, extent in pairs)
    return Window.from_options(
        window.kernel, window.stride, window.dilation, name, spatial=window.stride
    ), output_padding
