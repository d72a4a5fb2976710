"""The base classes of quantized layers: bit-exact execution, and worst-case ranges of sums.

A *sum* is a layer's exact accumulator value, before the output stage requantizes it. `types` always
holds the shapes and quantization parameters of the network's tensors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..compute.layer_cache import cache_per_layer
from ..formats import Array, FloatArray, Format, IntArray, IntegralArray
from ..support.errors import SystolixError
from .common import sliding
from .common.fast_requantizer import FastRequantizer, make_fast_requantizer
from .common.ranges import BigIntArray, SumRange
from .common.sliding import Chunk
from .common.stored import Stored
from .common.vector import Vector
from .layer import CoreLayer, Layer, QuantizationContext
from .output_stage import OutputStage
from .tensors import Tensors, TensorTypes

ChunkObserver = Callable[[IntegralArray | None, IntegralArray], None]
"""Receives a chunk's sums (`None` on the host), and its outputs before saturation or wrapping."""


class FixedLayer(ABC):
    stored: ClassVar[Stored] = Stored()

    @property
    @abstractmethod
    def float_layer(self) -> Layer: ...

    @abstractmethod
    def run_fixed(
        self, types: TensorTypes, tensors: Tensors, observe: ChunkObserver | None = None
    ) -> Array:
        """Return the bit-exact output. `tensors` must hold the layer's inputs."""

    def check_consistency(self, types: TensorTypes) -> None:  # noqa: B027
        """Raise `SystolixError` if the constants do not match the float layer or the formats."""

    @property
    def kernel_formats(self) -> tuple[Format, ...]:
        """The weight format of each output channel. Empty for a layer without weights."""
        return ()


@dataclass(frozen=True, kw_only=True, eq=False)
class ParameterlessLayer(Layer, FixedLayer):
    """A layer with no constants to quantize, so one object is both its float and its fixed form."""

    @property
    def float_layer(self) -> Self:
        return self

    def to_fixed(self, context: QuantizationContext) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class SumChunk:
    """A chunk of sums, channels last. `fracs` broadcasts to them and gives their fraction bits."""

    chunk: Chunk
    values: IntegralArray
    fracs: IntArray


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedCoreLayer(FixedLayer):
    """A quantized layer of the core: it computes exact sums, which `stage` requantizes."""

    layer: CoreLayer
    stage: OutputStage

    stored: ClassVar[Stored] = Stored(layer="float", stage="stage")
    has_per_pixel_fracs: ClassVar[bool] = False
    """Whether the sums' fraction bits vary by pixel rather than by channel."""

    @abstractmethod
    def accumulate_chunks(self, types: TensorTypes, tensors: Tensors) -> Iterator[SumChunk]:
        """Yield the accumulator values before rounding, in chunks that cover the output."""

    @abstractmethod
    def get_sum_range(self, types: TensorTypes) -> SumRange:
        """Return a range that holds every sum, for any input."""

    @property
    @abstractmethod
    def formula(self) -> str:
        """The sum as text for test vector files, in terms of the input and the keys of
        `make_vectors`.
        """

    def get_sum_fracs(self, types: TensorTypes) -> IntArray:
        """Return the sums' fraction bits, in a shape that broadcasts to one sample of them."""
        return np.asarray(types.formats[self.layer.input].frac)

    def get_sum_inverse_scales(self, types: TensorTypes) -> FloatArray:
        """Return each channel's ratio of this layer's sums to the float layer's."""
        name, stage = self.layer.name, self.stage
        if stage.table:
            return np.ones(types.get_channel_count(name))
        stage_multipliers = (
            1
            if stage.multipliers is None or stage.multipliers.negative_only
            else stage.multipliers.factors
        )
        return np.asarray(
            np.ldexp(
                types.get_inverse_scales(name) / stage_multipliers,
                stage.format.frac - stage.rounding_format.frac,
            )
        )

    def make_vectors(self, types: TensorTypes, tensors: Tensors) -> dict[str, Vector]:
        """Return the test vectors, other than the input, that are needed to compute the sums, by
        role.
        """
        return {}

    def make_rounded_constants_model(
        self, types: TensorTypes
    ) -> Callable[[Tensors, FloatArray], FloatArray]:
        """Return a function that isolates the error from quantizing this layer's constants.

        It maps the float tensors and float sums to the float sums with rounded constants.
        """
        return lambda float_tensors, sums: sums

    @property
    def float_layer(self) -> CoreLayer:
        return self.layer

    def check_consistency(self, types: TensorTypes) -> None:
        for name in self.layer.input_names:
            if name not in types.formats:
                raise SystolixError(f"the tensor {name!r} has no format")
        if types.formats.get(self.layer.name) != self.stage.format:
            raise SystolixError("its output stage and its tensor have different formats")
        self.stage.check_limits(types.get_channel_count(self.layer.name))
        source = self.layer.input
        zero_points = types.get_zero_points(source)
        if (
            self.layer.pads_input
            and (types.formats[source].apply_overflow(zero_points) != zero_points).any()
        ):
            raise SystolixError(
                f"it pads {source!r}, whose zero points must therefore fit its format"
            )

    def run_fixed(
        self, types: TensorTypes, tensors: Tensors, observe: ChunkObserver | None = None
    ) -> IntArray:
        batch_size, shape = len(tensors[self.layer.input]), types.shapes[self.layer.name]
        quantized_values = np.empty((batch_size, *shape[1:], shape[0]), self.stage.format.dtype)
        if observe is None and (requantizer := self.get_fast_requantizer(types)):
            for chunk, scaled_sums in self.compute_scaled_sums(types, tensors, requantizer):
                requantizer.requantize_chunk(scaled_sums, quantized_values[chunk])
        else:
            zero_points = (
                types.get_zero_points(self.layer.name)
                if self.layer.name in types.channel_params
                else None
            )
            for sum_chunk in self.accumulate_chunks(types, tensors):
                activated = self.stage.requantize_sums(sum_chunk.values, sum_chunk.fracs)
                if observe is not None:
                    observe(
                        sum_chunk.values,
                        activated if zero_points is None else activated + zero_points,
                    )
                quantized_values[sum_chunk.chunk] = self.stage.to_output_format(
                    activated, zero_points
                )
        return sliding.to_channels_first(quantized_values)

    @cache_per_layer
    def get_fast_requantizer(self, types: TensorTypes) -> FastRequantizer | None:
        """Return the fast equivalent of `stage` for `compute_scaled_sums`, or `None` if there is
        none.
        """
        fracs, name = self.get_sum_fracs(types).ravel(), self.layer.name
        if self.has_per_pixel_fracs and len(fracs := np.unique(fracs)) > 1:
            return None
        unbiased_range, bias = self.split_bias(types)
        return make_fast_requantizer(
            self.stage, types.shapes[name], types.get_zero_points(name), fracs, unbiased_range, bias
        )

    def split_bias(self, types: TensorTypes) -> tuple[SumRange, BigIntArray]:
        """Return the range of the sums without their per-channel constant, and that constant."""
        return self.get_sum_range(types), np.zeros(1, object)

    def compute_scaled_sums(
        self, types: TensorTypes, tensors: Tensors, requantizer: FastRequantizer
    ) -> Iterator[tuple[Chunk, FloatArray]]:
        """Yield each chunk's sums, without the constant of `split_bias`, times
        `requantizer.scales`.
        """
        for sum_chunk in self.accumulate_chunks(types, tensors):
            yield (
                sum_chunk.chunk,
                np.multiply(sum_chunk.values, requantizer.scales, dtype=requantizer.dtype),
            )

    def compute_sums(self, types: TensorTypes, tensors: Tensors) -> NDArray[np.int64]:
        chunks = (
            (sum_chunk.chunk, sum_chunk.values)
            for sum_chunk in self.accumulate_chunks(types, tensors)
        )
        batch_size, shape = len(tensors[self.layer.input]), types.shapes[self.layer.name]
        return sliding.assemble_chunks(chunks, batch_size, shape, np.int64)
