"""A quantized network: the quantizer's result, and the input of the golden model and compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..formats import Format, IntArray
from ..ops import ChannelQuantParams, FixedCoreLayer, FixedLayer, TensorTypes
from ..support.errors import SystolixError, prefix_layer_errors
from .network import Network


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedNetwork:
    """`layers[i]` is the quantized form of `network.layers[i]`.

    `formats` has an entry for every quantized tensor, which includes all that the core reads or
    writes. `channel_params` adds per-channel scales and zero points to some of them, but never to
    an output.
    """

    network: Network
    layers: tuple[FixedLayer, ...]
    formats: Mapping[str, Format]
    channel_params: Mapping[str, ChannelQuantParams] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if [get_layer_name(layer) for layer in self.layers] != [
            layer.name for layer in self.network.layers
        ]:
            raise SystolixError(
                f"{self.network.name}: the quantized layers' names differ from network.layers"
            )
        non_output_names = self.formats.keys() - {*self.network.outputs}
        for name, params in self.channel_params.items():
            with prefix_layer_errors(name):
                if name not in non_output_names:
                    raise SystolixError(
                        "a network output or a float tensor cannot have channel_params"
                    )
                params.check_limits(self.types.get_channel_count(name))
        for layer in self.layers:
            with prefix_layer_errors(get_layer_name(layer)):
                layer.check_consistency(self.types)

    @cached_property
    def types(self) -> TensorTypes:
        return TensorTypes(self.network.shapes, self.formats, self.channel_params)

    def get_zero_points(self, name: str) -> IntArray:
        """Return the zero point of each channel of the tensor `name`."""
        return self.types.get_zero_points(name)

    @property
    def core_layers(self) -> tuple[FixedCoreLayer, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, FixedCoreLayer))

    def describe(self) -> str:
        """Return one line per quantized tensor: its format, inverse scales and weight formats."""
        lines = {name: f"{name}: {tensor_format}" for name, tensor_format in self.formats.items()}
        for name, params in self.channel_params.items():
            lines[name] += (
                f", gains {params.inverse_scales.min():.3g} to {params.inverse_scales.max():.3g}"
            )
        for layer in self.layers:
            if layer.kernel_formats:
                lines[get_layer_name(layer)] += (
                    f", weights {describe_format_range(layer.kernel_formats)}"
                )
        return "\n".join(lines[name] for name in self.network.shapes if name in lines)


def get_layer_name(layer: FixedLayer) -> str:
    return layer.float_layer.name


def describe_format_range(formats: tuple[Format, ...]) -> str:
    """Return the coarsest and the finest of `formats` as text, or the format if all are equal."""
    ordered = sorted(formats, key=lambda weight_format: weight_format.frac)
    return " to ".join(map(str, dict.fromkeys((ordered[0], ordered[-1]))))
