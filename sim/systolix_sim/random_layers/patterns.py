"""The subgraph patterns from which random networks are composed.

They are a single layer, a data movement, a concatenation, a squeeze-and-excite block, a bilinear
resize, an upsampling block and a flatten.
"""

import math
from random import Random

from systolix_hw.spec.config import CoreConfig
from systolix_model.ops import (
    BilinearResize,
    Concat,
    DataMovementOp,
    Gate,
    NearestResize,
    Rearrange,
)
from systolix_model.ops.window import Window
from systolix_model.support.errors import SystolixError

from . import data_movement
from .geometry import (
    LayerGeometry,
    LayerKind,
    OversizeKind,
    draw_first_layer,
    draw_next_layer,
    draw_size,
    draw_upsampling_layer,
    draw_winograd_layer,
)
from .layers import LayerGenerator
from .partial_network import INPUT, PartialNetwork
from .values import ValueGenerator

_MAX_TENSOR_VALUES = 4_000
"""No tensor grows beyond this many values, or twice the network's input if that is more."""


class PatternGenerator:
    """Each `add_` method appends a pattern that reads the tensor `source`.

    With `is_last`, the result has no per-channel scales or zero points, so the host can read it.
    """

    def __init__(self, random: Random, core: CoreConfig) -> None:
        self._random, self._core = random, core
        self._values = ValueGenerator(random)
        self._layers = LayerGenerator(random, self._values, core)

    def start_network(
        self, oversize: OversizeKind | None, batch: int, *, is_last: bool
    ) -> PartialNetwork:
        random, core = self._random, self._core
        winograd_probability = 0.7 if self._values.profile == "extreme" else 0.3
        if core.has_winograd and not oversize and random.random() < winograd_probability:
            geometry = draw_winograd_layer(random, core)
        else:
            geometry = draw_first_layer(random, core, oversize)
        bits = self._layers.max_input_bits if random.random() < 0.2 else core.activation_bits
        tensor_format = self._values.draw_input_format(bits)
        network = PartialNetwork.from_input(
            self._values.draw_tensor(tensor_format, (batch, *geometry.input)), tensor_format
        )
        keeps_shape = (geometry.kernels, *geometry.output_size) == geometry.input
        residual = INPUT if keeps_shape and geometry.kind == "conv" else None
        return self._append_layer(network, INPUT, geometry, is_last=is_last, residual=residual)

    def add_pattern(self, network: PartialNetwork, *, is_last: bool) -> PartialNetwork:
        random = self._random
        patterns = {
            self.add_layer: 9,
            self._add_data_movement: 7,
            self._add_concat: 4,
            self._add_squeeze_excite: 9 if self._values.profile == "extreme" else 3,
            self._add_bilinear_resize: 2,
            self._add_upsampling_block: 1,
            self._add_flatten: 1,
        }
        (pattern,) = random.choices(list(patterns), list(patterns.values()))
        source = (
            network.last_tensor if random.random() < 0.7 else random.choice(list(network.tensors))
        )
        if self._values.profile == "extreme" and random.random() < 0.4:
            source = INPUT  # Only in the input do extreme values fill whole windows.
        return pattern(network, source, is_last=is_last)

    def add_layer(self, network: PartialNetwork, source: str, *, is_last: bool) -> PartialNetwork:
        random = self._random
        residual = (
            random.choice(network.find_same_size_tensors(source))
            if random.random() < 0.35
            else None
        )
        output_shape = network.get_shape(residual) if residual else None
        geometry = draw_next_layer(random, self._core, network.get_shape(source), output_shape)
        return self._append_layer(network, source, geometry, is_last=is_last, residual=residual)

    def _add_data_movement(
        self, network: PartialNetwork, source: str, *, is_last: bool
    ) -> PartialNetwork:
        operation = data_movement.draw_data_movement(
            self._random, network.make_layer_name, source, network.get_shape(source)
        )
        return self._append_movement(network, operation)

    def _add_concat(self, network: PartialNetwork, source: str, *, is_last: bool) -> PartialNetwork:
        """Concatenate `source` with existing tensors, and with new branches in its format."""
        random, tensor_format, parts = self._random, network.types.formats[source], [source]
        for _ in range(random.choice((1, 1, 2, 3))):
            other = random.choice(network.find_same_size_tensors(source))
            if random.random() < 0.6:
                shape = network.get_shape(other)
                output_shape = (draw_size(random, 2 * self._core.columns), *shape[1:])
                geometry = draw_next_layer(random, self._core, shape, output_shape)
                layer = geometry.make_layer(
                    random, network.make_layer_name(geometry.kind), other, None
                )
                network = self._layers.add_with_format(
                    network, layer, tensor_format, host_readable=is_last
                )
                other = network.last_tensor
            parts.insert(random.randint(0, len(parts)), other)
        network = self._append_movement(
            network, Concat(name=network.make_layer_name("concat"), inputs=tuple(parts))
        )
        return (
            self._add_concat(network, network.last_tensor, is_last=is_last)
            if random.random() < 0.15
            else network
        )

    def _add_squeeze_excite(
        self, network: PartialNetwork, source: str, *, is_last: bool
    ) -> PartialNetwork:
        channels, *spatial = network.get_shape(source)
        squeezed = source
        if spatial:
            global_window = Window.from_kernel(tuple(spatial))
            kind: LayerKind = self._random.choice(("average", "average", "max"))
            pool = LayerGeometry(
                kind=kind, input=network.get_shape(source), window=global_window, kernels=channels
            )
            network = self._append_layer(network, source, pool, is_last=False)
            squeezed = network.last_tensor
        shape = network.get_shape(squeezed)
        output_shape = self._random.choice(((channels,), shape))
        geometry = draw_next_layer(self._random, self._core, shape, output_shape)
        excite = geometry.make_layer(
            self._random, network.make_layer_name(geometry.kind), squeezed, None
        )
        network = self._layers.add_gate_values(network, excite)
        gate = Gate(name=network.make_layer_name("gate"), input=source, gate=excite.name)
        return self._layers.add_layer(network, gate, is_last=is_last)

    def _add_bilinear_resize(
        self, network: PartialNetwork, source: str, *, is_last: bool
    ) -> PartialNetwork:
        resize = BilinearResize(
            name=network.make_layer_name("bilinear"),
            input=source,
            factors=data_movement.draw_factors(self._random, network.get_shape(source)),
            half_pixel=self._random.random() < 0.6,
        )
        _check_tensor_size(network, resize.infer_checked_shape(network.types.shapes))
        return self._layers.add_layer(network, resize, is_last=is_last)

    def _add_upsampling_block(
        self, network: PartialNetwork, source: str, *, is_last: bool
    ) -> PartialNetwork:
        """Add a transposed convolution whose residual is a nearest resize of the same tensor."""
        shape = network.get_shape(source)
        factors = data_movement.draw_factors(self._random, shape)
        resize = NearestResize(
            name=network.make_layer_name("nearest"), input=source, factors=factors
        )
        network = self._append_movement(network, resize)
        geometry = draw_upsampling_layer(self._random, self._core, shape, factors)
        return self._append_layer(network, source, geometry, is_last=is_last, residual=resize.name)

    def _add_flatten(
        self, network: PartialNetwork, source: str, *, is_last: bool
    ) -> PartialNetwork:
        """Flatten in a random axis order on the host, which makes two programs."""
        if source in network.types.channel_params:
            raise SystolixError("the host cannot read a tensor with per-channel scaling")
        shape, name = network.get_shape(source), network.make_layer_name("flatten")
        axes = tuple(self._random.sample(range(len(shape)), len(shape)))
        flat = Rearrange(name=name, input=source, axes=axes, shape=(math.prod(shape),))
        return self.add_layer(self._append_movement(network, flat), name, is_last=is_last)

    def _append_layer(
        self,
        network: PartialNetwork,
        source: str,
        geometry: LayerGeometry,
        *,
        is_last: bool,
        residual: str | None = None,
    ) -> PartialNetwork:
        layer = geometry.make_layer(
            self._random, network.make_layer_name(geometry.kind), source, residual
        )
        return self._layers.add_layer(network, layer, is_last=is_last)

    def _append_movement(
        self, network: PartialNetwork, operation: DataMovementOp
    ) -> PartialNetwork:
        """Append `operation`, with the output format of one of its inputs."""
        self._layers.require_readable(network, operation)
        types = network.infer_types(operation)
        _check_tensor_size(network, types.shapes[operation.name])
        tensor_format = types.formats[self._random.choice(operation.input_names)]
        if any(
            abs(types.formats[name].frac - tensor_format.frac) > tensor_format.bits
            for name in operation.input_names
        ):
            raise SystolixError("one of its inputs would be all zero or all saturated")
        return network.append_layer(
            operation, tensor_format, operation.propagate_channel_params(types)
        )


def _check_tensor_size(network: PartialNetwork, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > max(_MAX_TENSOR_VALUES, 2 * math.prod(network.get_shape(INPUT))):
        raise SystolixError(f"a tensor of shape {shape} exceeds the size limit for random cases")
