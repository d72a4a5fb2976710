"""A random quantized network under construction, with its tensors' values for one input batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from systolix_model.formats import Array, Format, IntArray
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.graph.network import Network, NetworkInput
from systolix_model.ops import ChannelQuantParams, FixedLayer, Layer, TensorTypes
from systolix_model.ops.window import Shape

INPUT = "input"


@dataclass(frozen=True, kw_only=True, eq=False)
class PartialNetwork:
    """Immutable, so that a draw that fails midway has no effect and can be retried."""

    layers: tuple[FixedLayer, ...] = ()
    types: TensorTypes
    tensors: Mapping[str, Array]

    @classmethod
    def from_input(cls, quantized_values: IntArray, tensor_format: Format) -> Self:
        types = TensorTypes({INPUT: quantized_values.shape[1:]}, {INPUT: tensor_format})
        return cls(types=types, tensors={INPUT: quantized_values})

    @property
    def last_tensor(self) -> str:
        return list(self.tensors)[-1]

    @property
    def unconsumed_tensors(self) -> list[str]:
        """The names of the tensors that no layer reads yet."""
        consumed = {name for layer in self.layers for name in layer.float_layer.input_names}
        return [name for name in self.tensors if name not in consumed]

    def get_shape(self, name: str) -> Shape:
        return self.types.shapes[name]

    def find_same_size_tensors(self, name: str) -> list[str]:
        """Return the tensors with the same spatial shape as `name`, including itself."""
        return [
            other for other in self.tensors if self.get_shape(other)[1:] == self.get_shape(name)[1:]
        ]

    def make_layer_name(self, kind: str) -> str:
        return f"{kind}{len(self.layers) + 1}"

    def infer_types(self, layer: Layer) -> TensorTypes:
        shapes = self.types.shapes
        return replace(self.types, shapes={**shapes, layer.name: layer.infer_checked_shape(shapes)})

    def append_layer(
        self, layer: FixedLayer, tensor_format: Format, scaling: ChannelQuantParams | None
    ) -> Self:
        """Return a copy with `layer` appended, checked and evaluated."""
        name, extended_types = layer.float_layer.name, self.infer_types(layer.float_layer)
        scalings = (
            {**extended_types.channel_params, name: scaling}
            if scaling
            else extended_types.channel_params
        )
        types = TensorTypes(
            extended_types.shapes, {**extended_types.formats, name: tensor_format}, scalings
        )
        layer.check_consistency(types)
        tensors = {**self.tensors, name: layer.run_fixed(types, self.tensors)}
        return replace(self, layers=(*self.layers, layer), types=types, tensors=tensors)

    def to_fixed_network(self, name: str, outputs: Sequence[str]) -> FixedNetwork:
        network = Network(
            name=name,
            inputs=(NetworkInput(name=INPUT, shape=self.get_shape(INPUT)),),
            layers=tuple(layer.float_layer for layer in self.layers),
            outputs=tuple(outputs),
        )
        return FixedNetwork(
            network=network,
            layers=self.layers,
            formats=self.types.formats,
            channel_params=self.types.channel_params,
        )
