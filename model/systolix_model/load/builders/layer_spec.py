"""`LayerSpec`, a layer whose input shape is not yet known, and `network`, which connects them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...graph.network import Network, NetworkInput
from ...ops import Layer
from ...ops.shapes import check_shape, format_shape
from ...ops.tensors import Shapes
from ...ops.window import Shape, Window
from ...support.errors import SystolixError, prefix_layer_errors, suggest_names
from ..options import Sizes, parse_numbers

INPUT_NAME = "input"


@dataclass(frozen=True)
class LayerSpec:
    kind: str
    name: str | None
    input: str | None
    build: Callable[[str, str, Shapes], Layer]
    """Called with the layer's name, its input's name, and the shapes of all earlier tensors."""


def network(
    input_shape: Sizes,
    *layer_specs: LayerSpec,
    name: str = "network",
    outputs: Sequence[str] | None = None,
) -> Network:
    """Connect layers to an input of shape `(channels, *spatial)`. The last is the default
    output.
    """
    shape = parse_numbers("the input shape", input_shape, int)
    check_shape("the input", shape)
    if not layer_specs:
        raise SystolixError("a network needs at least one layer")
    layers: list[Layer] = []
    shapes = {INPUT_NAME: shape}
    kind_counts: Counter[str] = Counter()
    for layer_spec in layer_specs:
        kind_counts[layer_spec.kind] += 1
        layer_name = layer_spec.name or f"{layer_spec.kind}{kind_counts[layer_spec.kind]}"
        input_name = layer_spec.input or (layers[-1].name if layers else INPUT_NAME)
        with prefix_layer_errors(layer_name):
            if input_name not in shapes:
                raise SystolixError(
                    f"no earlier layer is {input_name!r}; {suggest_names(input_name, shapes)}"
                )
            layers.append(layer_spec.build(layer_name, input_name, shapes))
            shapes[layer_name] = layers[-1].infer_checked_shape(shapes)
    output_names = (layers[-1].name,) if outputs is None else tuple(outputs)
    return Network(
        name=name, inputs=(NetworkInput(shape=shape),), layers=tuple(layers), outputs=output_names
    )


def parse_axis_sizes(description: str, sizes: Sizes, shape: Shape) -> Shape:
    """Parse `sizes`. A single number is repeated for every spatial axis of `shape`."""
    numbers = parse_numbers(description, sizes, int)
    return numbers * len(shape[1:]) if len(numbers) == 1 else numbers


def make_window(
    shape: Shape,
    kernel: Sizes,
    stride: Sizes | None,
    pad: Sizes,
    dilation: Sizes,
    ceil_mode: bool = False,
) -> Window:
    spatial = shape[1:]
    if not spatial:
        raise SystolixError(f"a window cannot slide over {format_shape(shape)} flat features")

    is_named_padding = isinstance(pad, str) and pad[:1].isalpha()
    return Window.from_options(
        parse_axis_sizes("kernel", kernel, shape),
        stride=parse_axis_sizes("stride", kernel if stride is None else stride, shape),
        dilation=parse_axis_sizes("dilation", dilation, shape),
        pad=str(pad) if is_named_padding else parse_axis_sizes("pad", pad, shape),
        ceil_mode=ceil_mode,
        spatial=spatial,
    )
