"""The lowered IR, in which every layer is a sum of integer convolutions, then a requantization.

A `LoweredLayer` writes one tensor buffer, with one `AccumulateOp` for each region of it. An op adds
the convolutions of its `ConvOperand`s. A kernel is the filter of one output channel, and a word is
one input value at the array's width. Lowering produces this IR, and planning and code generation
read it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd
from typing import NamedTuple

import numpy as np

from systolix_model.formats import IntArray
from systolix_model.ops import OutputStage
from systolix_model.ops.window import Shape

from .arithmetic import intersect_ranges, to_slice
from .tensor_buffers import Box, Int64Array, TensorBuffer


class AxisWindow(NamedTuple):
    """A sliding window on one axis.

    Tap `t` of output pixel `p` reads the input index `origin + p * stride + t * dilation`.
    """

    tap_count: int = 1
    stride: int = 1
    dilation: int = 1
    origin: int = 0

    def get_input_range(self, pixels: range, taps: range | None = None) -> range:
        """An evenly spaced range that contains every input index that `pixels` read.

        `taps` defaults to all of them. Indices outside the input are padding.
        """
        taps = taps or range(self.tap_count)
        first = self.origin + pixels[0] * self.stride + taps[0] * self.dilation
        last = self.origin + pixels[-1] * self.stride + taps[-1] * self.dilation
        return range(first, last + 1, gcd(self.stride, self.dilation * (len(taps) > 1)))


Stencil = tuple[AxisWindow, ...]
"""The window on each axis, batch first."""


class GateWeights(NamedTuple):
    """Weights that are computed at run time, and loaded from `buffer`.

    It has one weight row for each tile of channels, from the byte `offset` on.
    """

    buffer: TensorBuffer
    offset: int
    unsigned: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvOperand:
    """One convolution of `source`, with weights `[kernels, words, *taps]` of any bit width.

    Kernel `k` reads the words `first_words[k]:stop_words[k]` of each pixel, which may be empty.
    Outside `source` it reads the pixel `padding`. The result is scaled by `2**(digit_index *
    weight_bits)`.
    """

    source: TensorBuffer
    stencil: Stencil
    weights: IntArray
    first_words: Int64Array
    stop_words: Int64Array
    unsigned: bool
    padding: Int64Array
    gate: GateWeights | None = None
    digit_index: int = 0

    @cached_property
    def is_depthwise(self) -> bool:
        """Whether each kernel reads one word, and consecutive kernels consecutive words."""
        return bool(
            (self.stop_words - self.first_words == 1).all()
            and (np.diff(self.first_words) == 1).all()
        )

    @cached_property
    def has_uniform_taps(self) -> bool:
        """Whether it is depthwise with equal weights on all of a kernel's taps, as in a pool."""
        if not self.is_depthwise:
            return False
        # A broadcast axis has a stride of zero, so one element represents it.
        distinct = self.weights[
            tuple(slice(None if stride else 1) for stride in self.weights.strides)
        ]
        taps = distinct.reshape(len(distinct), -1)
        return bool((taps == taps[:, :1]).all())

    def get_word_range(self, kernels: range) -> range:
        """The smallest range of a pixel's words that contains all that `kernels` read."""
        first_words, stop_words = self._word_bounds
        stop = max(stop_words[to_slice(kernels)], default=0)
        return range(min(first_words[to_slice(kernels)]), stop) if stop else range(0)

    @cached_property
    def _word_bounds(self) -> tuple[list[int], list[int]]:
        """`first_words` and `stop_words` as lists, which are faster for a few kernels.

        A kernel that reads nothing has values that extend no range.
        """
        has_words = self.first_words < self.stop_words
        first_words = np.where(has_words, self.first_words, self.stop_words.max())
        return first_words.tolist(), np.where(has_words, self.stop_words, 0).tolist()

    def get_dense_weights(self, kernels: range, words: range) -> IntArray:
        """`[kernels, words, *taps]`, with zeros for the words that a kernel does not read."""
        weights, first_words = self.weights[to_slice(kernels)], self.first_words[to_slice(kernels)]
        matrix = np.zeros((len(kernels), len(words), *weights.shape[2:]), weights.dtype)
        for first in np.unique(first_words).tolist():
            if common_words := intersect_ranges(range(first, first + weights.shape[1]), words):
                kernel_mask = first_words == first
                matrix[kernel_mask, to_slice(common_words, words.start)] = weights[
                    kernel_mask, to_slice(common_words, first)
                ]
        return matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class AccumulateOp:
    """Computes all channels of a region of a buffer: sum `operands` and `bias`, apply `stage`.

    On each axis, the op's pixel `p` is the buffer's index `region[axis][p]`. `bias`,
    `fraction_bits` (of the sums) and `zero_points` (of the output) have one value for each kernel.
    With `is_maximum`, taps are compared instead of added. Every sum is proven to fit in `sum_bits`.
    """

    region: Box
    operands: tuple[ConvOperand, ...]
    bias: Int64Array
    fraction_bits: Int64Array
    stage: OutputStage
    zero_points: Int64Array
    sum_bits: int
    is_maximum: bool = False

    @property
    def kernel_count(self) -> int:
        return len(self.bias)

    @property
    def extent(self) -> Shape:
        return tuple(map(len, self.region))

    def select_sample(self, index: int) -> AccumulateOp:
        """Retarget a gate's op, which is lowered for sample 0, to the sample `index`."""

        def retarget_operand(operand: ConvOperand) -> ConvOperand:
            assert operand.gate
            gate_buffer, (batch_window, *spatial) = operand.gate.buffer, operand.stencil
            # An operand that reads only padding keeps its origin of -1.
            if batch_window.origin == 0:
                batch_window = batch_window._replace(origin=index)
            gate = operand.gate._replace(
                offset=index * gate_buffer.size_bytes // gate_buffer.grid[0]
            )
            return replace(operand, stencil=(batch_window, *spatial), gate=gate)

        region = (range(index, index + 1), *self.region[1:])
        return replace(self, region=region, operands=tuple(map(retarget_operand, self.operands)))


@dataclass(frozen=True, eq=False)
class LoweredLayer:
    """The ops with which the layer named `layer` writes `buffer`. Their regions partition it.

    With `gates`, the weights differ by sample, so the ops cover sample 0 and are repeated.
    """

    layer: str
    buffer: TensorBuffer
    ops: tuple[AccumulateOp, ...]

    @cached_property
    def sources(self) -> tuple[TensorBuffer, ...]:
        return tuple(dict.fromkeys(operand.source for op in self.ops for operand in op.operands))

    @cached_property
    def gates(self) -> tuple[TensorBuffer, ...]:
        gates = (operand.gate for op in self.ops for operand in op.operands)
        return tuple(dict.fromkeys(gate.buffer for gate in gates if gate))

    @property
    def repeat_count(self) -> int:
        """How many times the ops are run to cover the batch."""
        return self.buffer.grid[0] if self.gates else 1


def split_into_digits(values: IntArray, bits: int) -> list[IntArray]:
    """Split `values` into signed digits of `bits` bits, least significant first."""
    half = 1 << bits - 1
    digits = []
    while values.min() < -half or values.max() >= half:
        carry = values.astype(np.int64) + half >> bits
        digits.append(values - (carry << bits))
        values = carry
    return [*digits, values]
