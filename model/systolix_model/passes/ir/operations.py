"""The operations of the operation graph, independent of any model file format.

Shapes and axes are the file's own, with a batch size of one. Only sliding-window operations require
their channels on axis 1 (NCHW). An importer of NHWC files puts a `Transpose` on each side of those,
and adjacent pairs cancel during lowering.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log2
from typing import Literal

from ...formats import FloatArray, Format, Rounding
from ...ops import Activation, Layer
from ...ops.window import Shape, Window
from .fixed_point_grid import find_narrowest_format


class Operation:
    """The base class. An operation has one input, unless its docstring says otherwise."""


@dataclass(frozen=True)
class HostOperation(Operation):
    """Runs the model file's own nodes on the host, in float. It has any number of inputs."""

    reason: str


@dataclass(frozen=True)
class Reshape(Operation):
    """Reshapes to the shape of the node's output. With equal shapes it is the identity."""


@dataclass(frozen=True)
class Transpose(Operation):
    perm: Shape


@dataclass(frozen=True, eq=False)
class LayerOperation(Operation):
    """Wraps a layer that needs no lowering rule of its own.

    The layer reads the node's inputs by name, with their channels on axis 1.
    """

    layer: Layer


@dataclass(frozen=True, kw_only=True, eq=False)
class Convolve(Operation):
    weights: FloatArray
    """`[kernels, channels / groups, *kernel]`."""
    bias: FloatArray
    window: Window
    groups: int


@dataclass(frozen=True, kw_only=True, eq=False)
class MatMul(Operation):
    """Contracts `axis` with `weights`, whose shape is `[outputs, features]`."""

    weights: FloatArray
    axis: int


@dataclass(frozen=True, kw_only=True)
class Pool(Operation):
    """Max pooling if `is_max`, and otherwise average pooling."""

    is_max: bool
    window: Window
    count_pad: bool = False


@dataclass(frozen=True, kw_only=True)
class Reduce(Operation):
    """The maximum over `axes` if `is_max`, and otherwise the mean."""

    is_max: bool
    axes: frozenset[int]


@dataclass(frozen=True, kw_only=True)
class Pad(Operation):
    before: Shape
    after: Shape
    fill: float | None
    """The padding value, or None for a mode that copies elements, such as edge or reflect."""


@dataclass(frozen=True, eq=False)
class Scale(Operation):
    """`x * factor + shift`, with float64 constants of one shape that broadcast to the tensor."""

    factor: FloatArray
    shift: FloatArray


@dataclass(frozen=True)
class Add(Operation):
    """The sum of two tensors."""


@dataclass(frozen=True)
class BinaryElementwise(Operation):
    """An elementwise operator on two tensors, with broadcasting."""

    operator: Literal["mul", "div", "max", "min", "pow"]


@dataclass(frozen=True)
class ThresholdSelect(Operation):
    """`where(a > threshold, b, c)` on the three inputs `a`, `b` and `c`."""

    threshold: float


@dataclass(frozen=True)
class Activate(Operation):
    """Applies one activation function to every element."""

    activation: Activation


@dataclass(frozen=True, eq=False)
class PRelu(Operation):
    """Multiplies negative elements by `slopes`, which broadcast to the tensor."""

    slopes: FloatArray


@dataclass(frozen=True)
class Take(Operation):
    axis: int
    indices: Sequence[int]


@dataclass(frozen=True)
class Concatenate(Operation):
    """Concatenates any number of tensors along `axis`."""

    axis: int


@dataclass(frozen=True)
class AffineQuantParams:
    """The quantized value `q` represents `(q - zero_point) * scale`."""

    scale: float
    zero_point: float


@dataclass(frozen=True, kw_only=True)
class Quantize(Operation):
    """Quantizes to the integers from `low` to `high`, inclusive."""

    params: AffineQuantParams
    low: int
    high: int


@dataclass(frozen=True)
class Dequantize(Operation):
    params: AffineQuantParams


@dataclass(frozen=True, kw_only=True)
class Round(Operation):
    """Fake quantization: rounds to `k * step`, for an integer `k` from `low` to `high`."""

    step: float
    low: int
    high: int
    rounding: Rounding
    is_trained: bool = False
    """Whether the operator, such as QONNX's `Quant`, implies quantization-aware training."""

    @property
    def value_range(self) -> tuple[float, float]:
        return self.low * self.step, self.high * self.step

    @property
    def level_count(self) -> int:
        return self.high - self.low + 1

    @property
    def frac(self) -> int:
        """The fraction bit count of the power of two that is nearest to `step`."""
        return -round(log2(self.step))

    @property
    def has_power_of_two_step(self) -> bool:
        return self.step == 2.0**-self.frac

    @property
    def format(self) -> Format | None:
        return find_narrowest_format(self.low, self.high, self.frac)

    @property
    def matches_format(self) -> bool:
        """Whether it equals quantization to `format`, in step, range and rounding mode."""
        tensor_format = self.format
        has_full_range = tensor_format is not None and self.value_range == (
            tensor_format.min_value,
            tensor_format.max_value,
        )
        return has_full_range and self.has_power_of_two_step and self.rounding == Rounding.AROUND


LAYOUT_OPERATIONS = Reshape | Transpose
WEIGHTED_OR_POOLING = Convolve | MatMul | Pool | Reduce


def get_varying_axes(shape: Shape) -> list[int]:
    """Return the axes longer than one, as negative indices, which broadcasting preserves."""
    return [axis for axis in range(-len(shape), 0) if shape[axis] > 1]
