"""Builders of layers that compute without weights: pooling, gating and resizing."""

from ...ops import (
    AveragePool,
    BilinearResize,
    Gate,
    MaxPool,
    NearestResize,
)
from ...ops.tensors import Shapes
from ...support.errors import SystolixError, suggest_names
from ..options import Sizes
from .activations import ActivationSpec, parse_activation
from .layer_spec import LayerSpec, make_window, parse_axis_sizes


def max_pool(
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    activation: ActivationSpec = "none",
    name: str | None = None,
    input: str | None = None,
) -> LayerSpec:
    """Max pooling. `stride` defaults to `kernel`, as in PyTorch and Keras."""

    def build_layer(name: str, input: str, shapes: Shapes) -> MaxPool:
        window = make_window(shapes[input], kernel, stride, pad, dilation, ceil_mode)
        return MaxPool(
            name=name, input=input, window=window, activation=parse_activation(activation)
        )

    return LayerSpec("pool", name, input, build_layer)


def average_pool(
    kernel: Sizes | None,
    *,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_pad: bool = False,
    activation: ActivationSpec = "none",
    name: str | None = None,
    input: str | None = None,
) -> LayerSpec:
    """Average pooling. `stride` defaults to `kernel`, and `kernel=None` covers the whole input."""

    def build_layer(name: str, input: str, shapes: Shapes) -> AveragePool:
        size = shapes[input][1:] if kernel is None else kernel
        return AveragePool(
            name=name,
            input=input,
            window=make_window(shapes[input], size, stride, pad, dilation, ceil_mode),
            count_pad=count_pad,
            activation=parse_activation(activation),
        )

    return LayerSpec("pool", name, input, build_layer)


def global_average_pool(
    *,
    activation: ActivationSpec = "none",
    name: str | None = None,
    input: str | None = None,
) -> LayerSpec:
    return average_pool(None, stride=1, activation=activation, name=name, input=input)


def gate(
    gate: str,
    *,
    activation: ActivationSpec = "none",
    name: str | None = None,
    input: str | None = None,
) -> LayerSpec:
    """Multiply the input by the output of the layer `gate`, which has one value per channel."""

    def build_layer(name: str, input: str, shapes: Shapes) -> Gate:
        if input == gate:
            raise SystolixError(f"it would gate {gate!r} by itself; name its input")
        return Gate(name=name, input=input, gate=gate, activation=parse_activation(activation))

    return LayerSpec("gate", name, input, build_layer)


def resize(
    factor: Sizes,
    *,
    mode: str = "nearest",
    name: str | None = None,
    input: str | None = None,
) -> LayerSpec:
    """Upsample by integer factors. "bilinear" uses half-pixel centres, as PyTorch and Keras do."""

    def build_layer(name: str, input: str, shapes: Shapes) -> NearestResize | BilinearResize:
        factors = parse_axis_sizes("factor", factor, shapes[input])
        if mode == "nearest":
            return NearestResize(name=name, input=input, factors=factors)
        return BilinearResize(
            name=name, input=input, factors=factors, half_pixel=mode == "bilinear"
        )

    if mode not in (modes := ("nearest", "bilinear", "bilinear_asymmetric")):
        raise SystolixError(f"unknown mode {mode!r}; {suggest_names(str(mode), modes)}")
    return LayerSpec("resize", name, input, build_layer)
