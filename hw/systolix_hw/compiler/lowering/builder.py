"""Builds the lowered IR: operands that read a view, accumulate ops, and their output buffers.

Each operator's lowering uses a `LoweringBuilder`. A stencil is a sliding window for each axis.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from systolix_model.formats import Format, IntArray
from systolix_model.ops import FixedCoreLayer, Layer, OutputStage, TensorTypes
from systolix_model.ops.window import Shape, Window

from ...spec.config import CoreConfig
from ...spec.sizes import get_word_bytes
from ..arithmetic import round_up
from ..lowered_ir import AccumulateOp, AxisWindow, ConvOperand, LoweredLayer, Stencil
from ..tensor_buffers import Box, ChannelView, Int64Array, TensorBuffer

_MIN_AXIS_COUNT = 3
_MAX_RUNS_PER_BUFFER = 3
"""A view with more contiguous runs than this is copied before a channelwise layer reads it."""


class LoweringBuilder:
    """Collects the `lowered_layers` of one program. `layer` names the layer being lowered.

    All buffers have `axis_count` axes, including the batch and excluding the channels.
    """

    def __init__(
        self, types: TensorTypes, layers: Sequence[Layer], core: CoreConfig, batch: int
    ) -> None:
        self.types, self.core, self.batch = types, core, batch
        self.layer = ""
        self.lowered_layers: list[LoweredLayer] = []
        self.outputs: dict[str, TensorBuffer] = {}
        self.channel_orders: dict[str, Int64Array] = {}
        """By tensor name, the channel order that is fastest for its consumer, if there is one."""
        written_names = {layer.name for layer in layers}
        read_names = dict.fromkeys(name for layer in layers for name in layer.input_names)
        self.axis_count = max(
            _MIN_AXIS_COUNT, *(len(types.shapes[name]) for name in (*read_names, *written_names))
        )

        self.inputs: dict[str, TensorBuffer] = {}
        self.views: dict[str, ChannelView] = {}
        for name in (name for name in read_names if name not in written_names):
            value_format, channels = types.formats[name], types.get_channel_count(name)
            buffer = self._make_buffer(name, self.get_grid(name), channels, value_format)
            self.inputs[name] = replace(buffer, pitch=channels)
            self.views[name] = ChannelView.from_buffer(
                self.inputs[name], value_format, self.get_zero_points(name)
            )

    @property
    def format(self) -> Format:
        """The format of the current layer's output."""
        return self.types.formats[self.layer]

    def get_grid(self, name: str) -> Shape:
        spatial = self.types.shapes[name][1:]
        return (self.batch, *(1,) * (self.axis_count - 1 - len(spatial)), *spatial)

    def get_zero_points(self, name: str) -> Int64Array:
        return self.types.get_zero_points(name).astype(np.int64)

    def make_stencil(self, *spatial: AxisWindow) -> Stencil:
        """A stencil with `spatial` on the innermost axes, and the identity on the rest."""
        return (AxisWindow(),) * (self.axis_count - len(spatial)) + spatial

    def make_window_stencil(self, window: Window) -> Stencil:
        origins = (-pad for pad in window.pad_before)
        return self.make_stencil(
            *map(AxisWindow, window.kernel, window.stride, window.dilation, origins, strict=True)
        )

    def make_region(self, spatial: Sequence[range]) -> Box:
        """A box of the whole batch, with `spatial` on the innermost axes."""
        return (range(self.batch), *(range(1),) * (self.axis_count - 1 - len(spatial)), *spatial)

    def get_output_region(self) -> Box:
        """The box of the current layer's whole output."""
        return tuple(map(range, self.get_grid(self.layer)))

    def iter_regions(self, *axes: Sequence[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        """Yield the Cartesian product of the parts of each spatial axis.

        A part is a tuple `(indices, *values)`. Each result is the region that the parts' indices
        form, then each of their values as a tuple over the axes.
        """
        for parts in product(*axes):
            indices, *rest = zip(*parts, strict=True)
            yield self.make_region(indices), *rest

    def make_operands(
        self,
        view: ChannelView,
        stencil: Stencil,
        weights: IntArray,
        channels: Int64Array | None = None,
    ) -> list[ConvOperand]:
        """Make the operands that convolve `view` with `weights`.

        `weights[k, n]` multiplies the view's channel `channels[k, n]`, or channel `k` if `channels`
        is None. There is an operand for each buffer of the view, and for each byte of values that
        are wider than a word.
        """
        weights = weights.reshape(
            len(weights), -1, *(axis_window.tap_count for axis_window in stencil)
        )
        channels = np.arange(len(weights))[:, None] if channels is None else channels
        operands = []
        for index, buffer in enumerate(view.buffers):
            word_count = buffer.value_bytes // self.core.activation_bytes
            in_buffer = view.buffer_indices == index
            # A zero point outside the format's range is never used as padding.
            padding_values = np.zeros(buffer.pitch, np.int64)
            padding_values[view.channel_indices[in_buffer]] = view.format.apply_overflow(
                view.zero_points[in_buffer]
            )
            padding = (
                padding_values
                if word_count == 1
                else np.stack([padding_values & 255, padding_values >> 8], 1).ravel()
            )
            for word_index in range(word_count if in_buffer[channels].any() else 0):
                scaled = weights.astype(np.int64) << 8 if word_index else weights
                words = np.where(
                    in_buffer[channels],
                    view.channel_indices[channels] * word_count + word_index,
                    -1,
                )
                dense, first, stop = _sort_weights_by_word(scaled, words)
                operands.append(
                    ConvOperand(
                        source=buffer,
                        stencil=stencil,
                        weights=dense,
                        first_words=first,
                        stop_words=stop,
                        unsigned=word_index < word_count - 1 or not view.format.signed,
                        padding=padding,
                    )
                )
        return operands

    def make_op(
        self,
        fixed: FixedCoreLayer,
        region: Box,
        operands: Sequence[ConvOperand],
        bias: Int64Array,
        fraction_bits: IntArray | int,
        kernels: Int64Array,
    ) -> AccumulateOp:
        """Make the op for the output channels `kernels` of `fixed`, with its output stage."""
        stage = fixed.stage
        if gains := stage.multipliers:
            selected_gains = replace(
                gains, mantissas=gains.mantissas[kernels], shifts=gains.shifts[kernels]
            )
            stage = replace(stage, multipliers=selected_gains)
        return AccumulateOp(
            region=region,
            operands=tuple(operands),
            bias=bias,
            fraction_bits=np.broadcast_to(fraction_bits, bias.shape).astype(np.int64),
            stage=stage,
            zero_points=self.get_zero_points(self.layer)[kernels],
            sum_bits=fixed.get_sum_range(self.types).bits,
        )

    def make_copy_op(
        self, view: ChannelView, region: Box, stencil: Stencil, output_format: Format
    ) -> AccumulateOp:
        """Make a depthwise op with unit weights, whose sums are rounded to `output_format`."""
        zeros = np.zeros(view.channel_count, np.int64)
        return AccumulateOp(
            region=region,
            operands=tuple(
                self.make_operands(view, stencil, make_uniform_weights(view, stencil, 1))
            ),
            bias=zeros,
            fraction_bits=zeros + view.format.frac,
            stage=OutputStage(format=output_format),
            zero_points=zeros,
            sum_bits=view.format.bits + 1,
        )

    def emit_copy(self, view: ChannelView, output_format: Format | None = None) -> ChannelView:
        """Copy `view` to one new buffer, in `output_format` or else its own."""
        copy_op = self.make_copy_op(
            view, view.buffers[0].box, self.make_stencil(), output_format or view.format
        )
        return self.emit_layer([copy_op], view.zero_points, view.grid)

    def emit_layer(
        self, ops: Sequence[AccumulateOp], zero_points: Int64Array, grid: Shape | None = None
    ) -> ChannelView:
        """Append a lowered layer of `ops`, and return a view of its new buffer.

        `grid` defaults to that of the current layer's output.
        """
        value_format = ops[0].stage.format
        buffer = self._make_buffer(
            self.layer, grid or self.get_grid(self.layer), len(zero_points), value_format
        )
        self.lowered_layers.append(LoweredLayer(self.layer, buffer, tuple(ops)))
        return ChannelView.from_buffer(buffer, value_format, zero_points)

    def emit_channelwise(
        self,
        view: ChannelView,
        make_ops: Callable[[ChannelView, Int64Array], Sequence[AccumulateOp]],
    ) -> ChannelView:
        """Lower a channelwise layer with one buffer for each contiguous run of `view`'s channels.

        Depthwise passes need contiguous channels. `make_ops` takes a run's view and its indices.
        """
        runs = view.find_contiguous_runs()
        is_in_order = len(runs) == 1 and (np.diff(runs[0]) == 1).all()
        # An output that is not one buffer in order is copied, so the core must be able to read it.
        must_be_whole = not is_in_order and not self._can_read(self.types.formats[self.layer])
        if must_be_whole or len(runs) > _MAX_RUNS_PER_BUFFER * len(view.buffers):
            view, runs = self.emit_copy(view), [np.arange(view.channel_count)]
        zero_points = self.get_zero_points(self.layer)
        run_views = [
            self.emit_layer(make_ops(view.select_channels(run), run), zero_points[run])
            for run in runs
        ]
        return ChannelView.concatenate_views(run_views).select_channels(
            np.argsort(np.concatenate(runs))
        )

    def _can_read(self, value_format: Format) -> bool:
        """Only an 8-bit core reads values that are wider than its words."""
        word_bits = self.core.activation_bits
        fits_words = word_bits == 8 or value_format.bits <= word_bits
        return fits_words and value_format.bits < self.core.accumulator_bits

    def _make_buffer(
        self, name: str, grid: Shape, channels: int, value_format: Format
    ) -> TensorBuffer:
        value_bytes = max(self.core.activation_bytes, get_word_bytes(value_format.bits))
        pitch = round_up(channels, self.core.lanes)
        return TensorBuffer(
            name=name, grid=grid, channel_count=channels, pitch=pitch, value_bytes=value_bytes
        )


def make_uniform_weights(view: ChannelView, stencil: Stencil, weight: int) -> IntArray:
    return np.broadcast_to(
        np.int32(weight),
        (view.channel_count, 1, *(axis_window.tap_count for axis_window in stencil)),
    )


def sum_weighted_zero_points(
    view: ChannelView, weights: IntArray, channels: Int64Array | None = None
) -> Int64Array:
    """The sum of weights times input zero points, for each kernel.

    The arguments are as for `LoweringBuilder.make_operands`.
    """
    if not view.zero_points.any():
        return np.zeros(len(weights), np.int64)
    zero_points = view.zero_points[:, None] if channels is None else view.zero_points[channels]
    totals = weights.reshape(len(weights), zero_points.shape[1], -1).sum(axis=2, dtype=np.int64)
    return np.asarray((totals * zero_points).sum(axis=1))


def _sort_weights_by_word(
    weights: IntArray, words: Int64Array
) -> tuple[IntArray, Int64Array, Int64Array]:
    """Reorder each kernel's weights by the word that they multiply.

    `words[k, n]` is the word of `weights[k, n]`, or -1 for none. Returns the reordered weights, and
    each kernel's first word and stop word.
    """
    kernel_count, is_used = len(weights), words >= 0
    stop = words.max(axis=1) + 1
    first = np.where(is_used, words, stop[:, None]).min(axis=1)
    offsets = words - first[:, None]
    if not (is_used.all() and (offsets == np.arange(words.shape[1])).all()):
        kernel, index = np.nonzero(np.broadcast_to(is_used, weights.shape[:2]))
        offsets = np.broadcast_to(offsets, weights.shape[:2])[kernel, index]
        sorted_weights = np.zeros(
            (kernel_count, int(offsets.max()) + 1, *weights.shape[2:]), np.int64
        )
        np.add.at(sorted_weights, (kernel, offsets), weights[kernel, index].astype(np.int64))
        weights = sorted_weights
    return weights, np.broadcast_to(first, kernel_count), np.broadcast_to(stop, kernel_count)
