"""The base classes of layers that only copy or reorder values, such as concat and slice."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np

from ...formats import Array, IntArray
from ...support.errors import SystolixError
from ..fixed import ChunkObserver, ParameterlessLayer
from ..tensors import ChannelQuantParams, Shapes, Tensors, TensorTypes
from .stored import Stored


@dataclass(frozen=True, kw_only=True, eq=False)
class DataMovementOp(ParameterlessLayer):
    """An input whose format differs from the output's is first rounded to nearest and saturated."""

    @abstractmethod
    def run_float(self, shapes: Shapes, tensors: Tensors) -> Array:
        """Despite the name, this accepts tensors of any dtype."""

    @property
    def operation(self) -> str:
        """A description of the computation, for whoever implements it on the host."""
        parameter_names = (
            field.name for field in fields(self) if field.name not in ("name", "input", "inputs")
        )
        return ", ".join(
            [self.kind, *(f"{name} {getattr(self, name)}" for name in parameter_names)]
        )

    @property
    def forwarded_inputs(self) -> tuple[str, ...]:
        return self.input_names

    def run_fixed(
        self, types: TensorTypes, tensors: Tensors, observe: ChunkObserver | None = None
    ) -> Array:
        def convert_input(name: str) -> Array:
            if types.formats.get(name) == output_format:
                return tensors[name]
            float_values = types.dequantize_tensor(name, tensors[name])
            if output_format is None:
                return float_values
            if observe is not None:
                observe(None, np.rint(float_values / np.float64(output_format.scale)))
            return output_format.encode(float_values)

        output_format = types.formats.get(self.name)
        return self.run_float(
            types.shapes, {name: convert_input(name) for name in self.input_names}
        )

    def propagate_channel_params(self, types: TensorTypes) -> ChannelQuantParams | None:
        """Return the parameters that the output inherits from the inputs, or `None` if they have
        none.
        """
        if not any(name in types.channel_params for name in self.input_names):
            return None
        return ChannelQuantParams(
            inverse_scales=self._move_channel_values(types, types.get_inverse_scales),
            zero_points=self._move_channel_values(types, types.get_zero_points),
        )

    def check_consistency(self, types: TensorTypes) -> None:
        for name in self.input_names:
            if name in types.channel_params and types.formats[name] != types.formats.get(self.name):
                raise SystolixError(f"{name!r} has channel_params, so it must keep its format")
        moved, name = self.propagate_channel_params(types), self.name
        inverse_scales, zero_points = (moved.inverse_scales, moved.zero_points) if moved else (1, 0)
        if (types.get_inverse_scales(name) != inverse_scales).any() or (
            types.get_zero_points(name) != zero_points
        ).any():
            raise SystolixError("its channel_params differ from those of its inputs")

    def find_source_channels(self, shapes: Shapes) -> IntArray | None:
        """Return each output channel's index among the concatenated input channels.

        Returns `None` if an output channel mixes several input channels.
        """
        types, channel_indices, first_index = TensorTypes(shapes, {}), {}, 0
        for name in self.input_names:
            channel_indices[name] = first_index + np.arange(
                types.get_channel_count(name), dtype=np.int32
            )
            first_index += types.get_channel_count(name)
        return self._try_move_channel_values(types, channel_indices.__getitem__)

    def _move_channel_values(
        self, types: TensorTypes, get_channel_values: Callable[[str], Array]
    ) -> Array:
        if (moved := self._try_move_channel_values(types, get_channel_values)) is None:
            raise SystolixError("it mixes values with different channel_params in one channel")
        return moved

    def _try_move_channel_values(
        self, types: TensorTypes, get_channel_values: Callable[[str], Array]
    ) -> Array | None:
        broadcast_inputs = {
            name: np.broadcast_to(
                types.reshape_per_channel(name, get_channel_values(name)), (1, *types.shapes[name])
            )
            for name in self.input_names
        }
        rows = self.run_float(types.shapes, broadcast_inputs).reshape(
            types.get_channel_count(self.name), -1
        )
        return None if (rows != rows[:, :1]).any() else rows[:, 0].copy()


@dataclass(frozen=True, kw_only=True, eq=False)
class UnaryDataMovementOp(DataMovementOp):
    input: str

    stored: ClassVar[Stored] = Stored(input="input")

    @property
    def input_names(self) -> tuple[str, ...]:
        return (self.input,)

    def rename_tensors(self, rename: Callable[[str], str]) -> Self:
        return replace(self, name=rename(self.name), input=rename(self.input))
