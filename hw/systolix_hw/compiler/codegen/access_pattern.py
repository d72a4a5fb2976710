"""Computes the im2col unit's address pattern for one reduction tile of one output tile.

A reduction tile is the part of the sums that one weight load serves. The im2col unit scans the
output tile's positions (pixels, or 2x2 with Winograd) once for each chunk of contiguous words.
"""

from collections.abc import Iterator

from ...spec import isa, winograd
from ...spec.config import CoreConfig
from ...spec.isa import Mode, Operation
from ...spec.timing import MIN_PASS_CYCLES
from ..arithmetic import ceil_div
from ..commands import Access, Im2col, SetWindow
from ..planning.input_tiles import ResidentRegion
from ..planning.tiling import Tiling
from ..tensor_buffers import Box
from .reduction_tiles import Im2colChunk, ReductionTile

_ADDRESS_MODULUS = 1 << isa.BUFFER_ADDRESS_BITS
_MAX_ROW = isa.IM2COL["end_row"].maximum
_WINOGRAD_BASE_ROWS = (2, 2, 0, 1)
"""For each row of the Winograd transform, which of a position's four input rows is addressed."""


class AccessPattern:
    """The addresses at which `tile` reads `source` for the output `pixels`.

    `input_box` contains every input that it reads, and `has_padding` is whether any is outside
    `source`.
    """

    def __init__(
        self,
        tile: ReductionTile,
        pixels: Box,
        source: ResidentRegion,
        tiling: Tiling,
        core: CoreConfig,
    ) -> None:
        self._tile, self._source, self._core = tile, source, core
        self._row_axis, self._column_axis = row_axis, column_axis = (
            tiling.row_axis,
            tiling.column_axis,
        )
        stencil = tile.operand.stencil
        origin = [
            window.origin + indices.start * window.stride
            for window, indices in zip(stencil, pixels, strict=True)
        ]
        steps = [window.stride for window in stencil]
        rows, columns = tiling.count_positions(pixels)
        self.sum_count = rows * columns
        if tile.winograd_output is not None:
            for axis, pixel in zip(
                (row_axis, column_axis),
                divmod(tile.winograd_output, winograd.OUTPUT_SIZE),
                strict=True,
            ):
                origin[axis] += pixel * steps[axis]
                steps[axis] *= winograd.OUTPUT_SIZE

        # A sum is written after all its taps have passed. Short passes must all have the same
        # delay, or one could read a sum before the previous pass has written it.
        self._skip = tile.tap_count - 1
        if tile.tap_rows:
            self._skip = max(tiling.max_pass_taps, MIN_PASS_CYCLES) - 1
        elif tile.mode is Mode.DEPTHWISE and self.sum_count < MIN_PASS_CYCLES:
            self._skip = tiling.max_pass_taps - 1
        origin[column_axis] -= (self._skip + 1 - tile.tap_count) * steps[column_axis]
        self._rows, self._columns = (
            tile.tap_rows.row_count if tile.tap_rows else rows,
            columns + self._skip,
        )
        self._origin, self._steps = origin, steps

        spans = [0] * len(origin)
        for axis, count in ((row_axis, rows), (column_axis, self._columns)):
            extent = 2 * count + 2 if tile.mode is Mode.WINOGRAD else count
            spans[axis] = (extent - 1) * steps[axis]
        if tile.tap_rows:
            spans[tile.tap_rows.axis] += (tile.tap_rows.row_count - 1) * tile.tap_rows.step
        self.input_box = tuple(
            range(start + low, start + high + span + 1)
            for start, (low, high), span in zip(origin, tile.offset_bounds, spans, strict=True)
        )
        self.has_padding = not all(
            resident_range
            and resident_range.start <= indices.start
            and indices.stop <= resident_range[-1] + 1
            for indices, resident_range in zip(self.input_box, source.box, strict=True)
        )

    def make_window_command(self, bank: int, accumulator: int) -> SetWindow:
        tile, source, is_winograd = (self._tile, self._source, self._tile.mode is Mode.WINOGRAD)
        axis, distance = (
            tile.tap_rows[:2] if tile.tap_rows else (self._row_axis, self._steps[self._row_axis])
        )
        entries = self._rows * self._columns * (winograd.TRANSFORM_SIZE if is_winograd else 1)
        return SetWindow(
            mode=tile.mode,
            unsigned=tile.operand.unsigned,
            unsigned_weights=bool(tile.operand.gate and tile.operand.gate.unsigned),
            columns=self._columns,
            positions=self._rows * self._columns,
            column_stride=self._column_step,
            row_stride=self._to_words(axis, distance) % _ADDRESS_MODULUS,
            row_words=len(source.box[self._column_axis]) * source.strides[self._column_axis],
            slots=ceil_div(entries, self._core.im2col_tile.slot_positions),
            weight_tiles=1 if tile.mode is Mode.DEPTHWISE else len(tile.tile_range),
            winograd_columns=tile.column_elements,
            taps=tile.tap_count,
            skip=self._skip,
            pooled=tile.tap_rows is not None,
            bank=bank if tile.winograd_output is None else tile.winograd_output,
            accumulator=accumulator + tile.tile_range.start * self.sum_count,
        )

    def generate_im2col_commands(
        self, line: int, padding_address: int, reads: tuple[Access, ...], writes: tuple[Access, ...]
    ) -> Iterator[Im2col]:
        """Yield an `Im2col` for each chunk and Winograd row.

        The weights are at `line` of the weight buffer, and the padding values at `padding_address`.
        """
        tile, core, chunks = self._tile, self._core, self._get_chunks()
        tile_words = core.depthwise_channels if tile.mode is Mode.DEPTHWISE else core.rows
        tile_rows = len(tile.tile_range) * core.rows
        if tile.mode is Mode.WINOGRAD:
            tile_rows *= core.weights.line_rows
        for winograd_row in range(tile.row_elements):
            for chunk in chunks:
                tile_index, first_word = divmod(chunk.start_index, tile_words)
                last_word = first_word + chunk.length - 1
                flush = chunk is chunks[-1] or (last_word + 1) % tile_words == 0
                row, x, first_row, end_row = self._locate_chunk(chunk, winograd_row)
                lines, line_row = divmod(tile_index * tile_rows, core.weights.line_rows)
                yield Im2col(
                    row_address=row,
                    x=x - first_word,
                    first_row=first_row,
                    end_row=end_row,
                    padding_address=padding_address + chunk.start_index - first_word,
                    first_word=first_word,
                    last_word=last_word,
                    flush=flush,
                    winograd_row=winograd_row,
                    operation=Operation.ADD if tile_index or winograd_row else tile.operation,
                    line=line + lines,
                    line_row=line_row,
                    im2col_tile_count=last_word // tile_words + flush,
                    reads=reads,
                    writes=writes,
                )

    @property
    def _column_step(self) -> int:
        is_sliding = self._columns > 1 or self._tile.mode is Mode.WINOGRAD
        return (
            self._to_words(self._column_axis, self._steps[self._column_axis]) if is_sliding else 0
        )

    def _to_words(self, axis: int, distance: int) -> int:
        """The address distance, in words, of `distance` input pixels on `axis`."""
        return distance // self._source.box[axis].step * self._source.strides[axis]

    def _get_chunks(self) -> list[Im2colChunk]:
        """Merge the spans that are contiguous in the source."""
        tile, column_axis = self._tile, self._column_axis
        pixel_words, pixel_step = (
            self._source.strides[column_axis],
            self._source.box[column_axis].step,
        )
        if (pixel_words, pixel_step) in tile.chunks:
            return tile.chunks[pixel_words, pixel_step]
        chunks: list[Im2colChunk] = []
        index = 0
        for offset, words in tile.spans:
            last = chunks[-1] if chunks else None
            if last and last.offset[:column_axis] == offset[:column_axis]:
                word_distance = (
                    (offset[column_axis] - last.offset[column_axis]) // pixel_step * pixel_words
                )
                if word_distance + words.start == last.word + last.length:
                    chunks[-1] = last._replace(length=last.length + len(words))
                    index += len(words)
                    continue
            chunks.append(Im2colChunk(offset, words.start, index, len(words)))
            index += len(words)
        tile.chunks[pixel_words, pixel_step] = chunks
        return chunks

    def _locate_chunk(self, chunk: Im2colChunk, winograd_row: int) -> tuple[int, int, int, int]:
        """The `row_address`, `x`, `first_row` and `end_row` fields for `chunk`."""
        source, row_axis, column_axis = self._source, self._row_axis, self._column_axis
        is_winograd, has_tap_rows = (
            self._tile.mode is Mode.WINOGRAD,
            self._tile.tap_rows is not None,
        )
        all_padding = (0, 0, 0, 0)
        row, x, first_row, end_row = source.region.start, 0, 0, _MAX_ROW
        for axis, resident_range in enumerate(source.box):
            coordinate = self._origin[axis] + chunk.offset[axis] - resident_range.start
            if axis == row_axis and is_winograd:
                coordinate += _WINOGRAD_BASE_ROWS[winograd_row] * self._steps[row_axis]
            index = coordinate // resident_range.step
            if axis == column_axis:
                x = index * source.strides[axis] + chunk.word - source.words.start
                continue
            row += index * source.strides[axis]
            if axis == row_axis and not has_tap_rows:
                first_row = 1 + ceil_div(-coordinate, self._steps[row_axis])
                end_row = 1 + ceil_div(
                    len(resident_range) * resident_range.step - coordinate, self._steps[row_axis]
                )
            elif not 0 <= index < len(resident_range):
                return all_padding
        scan_words = (
            2 * self._columns + 1 if is_winograd else self._columns - 1
        ) * self._column_step
        if (
            not -scan_words - chunk.length
            < x
            < len(source.box[column_axis]) * source.strides[column_axis]
        ):
            return all_padding
        return (
            row % _ADDRESS_MODULUS,
            x,
            min(max(first_row, 0), _MAX_ROW),
            min(max(end_row, 0), _MAX_ROW),
        )
