"""The float network IR: layers in execution order, connected by tensor names.

The importers and builders produce it, and the float reference and the quantizer consume it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from ..ops import CoreLayer, HostNode, Layer, Linear
from ..ops.shapes import check_shape
from ..ops.window import Shape
from ..support.errors import SystolixError, prefix_layer_errors


@dataclass(frozen=True, kw_only=True)
class NetworkInput:
    """An input tensor. `shape` is one sample in the model's own layout, without the batch axis."""

    name: str = "input"
    shape: Shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Network:
    """Each layer's output tensor has the layer's name. Construction validates every layer."""

    name: str
    inputs: tuple[NetworkInput, ...]
    layers: tuple[Layer, ...]
    outputs: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.inputs or len(set(self.input_names)) < len(self.inputs):
            raise SystolixError(
                f"{self.name}: inputs must be one or more distinct names, not {self.input_names}"
            )
        for name in self.outputs:
            if name not in self.shapes:
                raise SystolixError(f"{self.name}: no layer gives the output {name!r}")
        if not self.outputs or len(set(self.outputs)) < len(self.outputs):
            raise SystolixError(f"{self.name}: list at least one output, and each only once")

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(tensor.name for tensor in self.inputs)

    @property
    def sole_input(self) -> NetworkInput:
        """The only input, for code that takes one tensor per sample. Raises if there are more."""
        if len(self.inputs) > 1:
            raise SystolixError(
                f"{self.name} has {len(self.inputs)} inputs ({', '.join(self.input_names)}), "
                "but samples can be loaded, fed and saved for only one"
            )
        return self.inputs[0]

    @cached_property
    def shapes(self) -> Mapping[str, Shape]:
        """Every tensor's shape, without the batch axis. Raises `SystolixError` for an invalid
        layer.
        """
        shapes = {tensor.name: tensor.shape for tensor in self.inputs}
        for shape in shapes.values():
            check_shape("the input", shape)
        for layer in self.layers:
            with prefix_layer_errors(layer.name):
                if layer.name in shapes:
                    raise SystolixError("an earlier layer or the input has the same name")
                shapes[layer.name] = layer.infer_checked_shape(shapes)
        return shapes

    @cached_property
    def dead_tensors_after(self) -> Mapping[str, list[str]]:
        """By layer name, the tensors that can be freed once that layer has run."""
        last_readers = {name: layer.name for layer in self.layers for name in layer.input_names}
        dead_tensors: dict[str, list[str]] = {layer.name: [] for layer in self.layers}
        for name, reader in last_readers.items():
            if name not in self.outputs:
                dead_tensors[reader].append(name)
        return dead_tensors

    @cached_property
    def core_layers(self) -> tuple[CoreLayer, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, CoreLayer))

    @cached_property
    def linear_layers(self) -> tuple[Linear, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, Linear))

    @cached_property
    def host_nodes(self) -> tuple[HostNode, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, HostNode))

    @property
    def core_mac_fraction(self) -> Fraction | None:
        """The fraction of all MACs that the core runs, or `None` if there are no MACs."""
        total = sum(map(self.count_macs, self.layers))
        return Fraction(sum(map(self.count_macs, self.core_layers)), total) if total else None

    @property
    def class_count(self) -> int | None:
        """The output's length if the only output is a vector (ignoring axes of size 1), else
        `None`.
        """
        sizes = [size for size in self.shapes[self.outputs[0]] if size > 1]
        return sizes[0] if len(sizes) == 1 and len(self.outputs) == 1 else None

    def count_macs(self, layer: Layer) -> int:
        """Return the layer's multiply-accumulate count for one sample."""
        return layer.count_macs(self.shapes)
