"""The base classes of float layers: shape inference, float execution and the hook to quantize.

Shapes are channels-first and omit the batch axis. A layer's output tensor has the layer's name. A
*core layer* is one that the accelerator computes; its *sums* are its values before the activation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

import numpy as np

from ..formats import FloatArray
from ..support.errors import SystolixError
from .activation import (
    IDENTITY,
    Activation,
    check_activation,
    evaluate_activation,
    is_scale_equivariant,
)
from .common import sliding
from .common.sliding import Chunk
from .common.stored import Stored
from .output_stage import OutputStage
from .precision import Precision
from .shapes import check_shape
from .tensors import Shapes, TensorTypes
from .window import Shape, Window

if TYPE_CHECKING:
    from .common.fixed_linear import FixedLinear
    from .common.linear import Linear
    from .fixed import FixedCoreLayer, FixedLayer


class QuantizationContext(Protocol):
    """The quantizer's interface for `Layer.to_fixed`, once every tensor has its format."""

    @property
    def types(self) -> TensorTypes: ...

    @property
    def accumulator_bits(self) -> int: ...

    @property
    def precision(self) -> Precision: ...

    def make_output_stage(self, layer: CoreLayer, max_magnitude: float) -> OutputStage:
        """`max_magnitude` is the worst-case magnitude of the layer's sums, as a real value."""

    def quantize_linear(self, layer: Linear) -> FixedLinear:
        """Quantize a layer's weights and bias."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Layer(ABC):
    name: str

    stored: ClassVar[Stored] = Stored(name="name")

    @property
    @abstractmethod
    def kind(self) -> str:
        """The operator's name in reports."""

    @property
    @abstractmethod
    def input_names(self) -> tuple[str, ...]:
        """The names of all tensors that the layer reads."""

    @abstractmethod
    def rename_tensors(self, rename: Callable[[str], str]) -> Self:
        """Return a copy with `rename` applied to its own name and to `input_names`."""

    @abstractmethod
    def infer_shape(self, shapes: Shapes) -> Shape:
        """Return the output shape. Raises `SystolixError` if the input shapes are invalid
        for it.
        """

    @abstractmethod
    def run_float(self, shapes: Shapes, tensors: Mapping[str, FloatArray]) -> FloatArray:
        """Return the output `[batch, *shape]`, in the dtype of the input tensors."""

    @abstractmethod
    def to_fixed(self, context: QuantizationContext) -> FixedLayer: ...

    def count_macs(self, shapes: Shapes) -> int:
        """Return the multiply-accumulate count for one sample."""
        return 0

    @property
    def forwarded_inputs(self) -> tuple[str, ...]:
        """The inputs whose values it only copies or selects, and whose format it can therefore
        share.
        """
        return ()

    def infer_checked_shape(self, shapes: Shapes) -> Shape:
        """`infer_shape`, plus checks that the inputs exist and the output size is within limits."""
        for name in self.input_names:
            if name not in shapes:
                raise SystolixError(
                    f"it reads {name!r}, which is not the input or an earlier layer"
                )
        shape = self.infer_shape(shapes)
        check_shape("its output", shape)
        return shape


@dataclass(frozen=True, kw_only=True, eq=False)
class VariadicLayer(Layer):
    """A layer that reads any number of tensors."""

    inputs: tuple[str, ...]

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs

    def rename_tensors(self, rename: Callable[[str], str]) -> Self:
        return replace(self, name=rename(self.name), inputs=tuple(map(rename, self.inputs)))


@dataclass(frozen=True, kw_only=True, eq=False)
class CoreLayer(Layer):
    """A layer that the core computes: it produces sums, and then applies `activation` to them."""

    input: str
    activation: Activation = IDENTITY

    stored: ClassVar[Stored] = Stored(input="input", activation="activation")
    preserves_sign: ClassVar[bool] = False
    """Whether non-negative inputs give non-negative sums."""
    has_scale_equivariant_sums: ClassVar[bool] = False
    """Whether scaling a channel of any input by `a > 0` scales that channel of the sums by `a`."""

    @abstractmethod
    def compute_float_sums(
        self, tensors: Mapping[str, FloatArray]
    ) -> Iterator[tuple[Chunk, FloatArray]]:
        """Yield the output before the activation, channels-last, in chunks that cover it."""

    @abstractmethod
    def to_fixed(self, context: QuantizationContext) -> FixedCoreLayer: ...

    @property
    def input_names(self) -> tuple[str, ...]:
        return (self.input,)

    @property
    def window_and_groups(self) -> tuple[Window | None, int]:
        """The sliding window, if there is one, and the number of channel groups."""
        return None, 1

    @property
    def pads_input(self) -> bool:
        """Whether zero padding contributes to the sums."""
        return False

    @property
    def propagates_scales(self) -> bool:
        """Whether a per-channel scale on an input appears unchanged on the activated output."""
        return self.has_scale_equivariant_sums and is_scale_equivariant(self.activation)

    def get_deferred_scale(self, types: TensorTypes) -> float:
        """Return a factor that remains in the fixed sums, for the output's inverse scales to
        absorb.
        """
        return 1

    def rename_tensors(self, rename: Callable[[str], str]) -> Self:
        return replace(self, name=rename(self.name), input=rename(self.input))

    def infer_checked_shape(self, shapes: Shapes) -> Shape:
        shape = super().infer_checked_shape(shapes)
        check_activation(self.activation, shape[0] if shape else 1)
        return shape

    def run_float(
        self,
        shapes: Shapes,
        tensors: Mapping[str, FloatArray],
        observe: Callable[[FloatArray], None] | None = None,
    ) -> FloatArray:
        """`observe` is called with each chunk of sums."""

        def activate_chunks() -> Iterator[tuple[Chunk, FloatArray]]:
            for chunk, sums in self.compute_float_sums(tensors):
                if observe is not None:
                    observe(sums)
                yield chunk, evaluate_activation(self.activation, sums)

        x = tensors[self.input]
        with np.errstate(over="ignore", invalid="ignore"):
            return sliding.assemble_chunks(activate_chunks(), len(x), shapes[self.name], x.dtype)
