"""On-chip RAM for weights. The loader fills it, and the array reads one row a cycle.

A row has a weight for each column of the array. A line is the rows that are read at once.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..spec import isa
from ..spec.sizes import ArraySize, BusSize, WeightSize, get_word_bytes
from ..spec.timing import get_weight_latency
from ..spec.winograd import TRANSFORM_SIZE, WEIGHT_TRANSFORM
from .common.component import Component
from .common.copies import add_register_copy
from .common.fifo import Upsizer
from .common.instructions import get_field_shapes
from .common.pipeline import add_delay, add_ram, add_register, make_resetless, make_signal
from .loader import make_upload_signature
from .systolic_array import make_weight_signature
from .winograd_weight_transform import COEFFICIENTS, WinogradWeightTransform

WEIGHT_TILE = data.StructLayout(
    {
        **get_field_shapes(isa.IM2COL, "line", "line_row"),
        **dict.fromkeys(("seek", "mark", "rewind", "winograd", "unsigned_weights"), 1),
        **dict.fromkeys(("winograd_row", "winograd_column"), range(TRANSFORM_SIZE)),
    }
)
"""Selects a weight tile, which by default follows the previous one in the buffer.

`seek` starts it at `line` and `line_row`, `mark` saves its start, and `rewind` returns to that.
"""


def make_request_layout(rows: int) -> data.StructLayout:
    """Fills the array's `row` (one-hot, or zero for none), with zeros unless `from_buffer`."""
    return data.StructLayout({"row": rows, "from_buffer": 1, "tile": WEIGHT_TILE})


class WeightBuffer(Component):
    """Serves one `request` a cycle on `array`, after `get_weight_latency` cycles. Nothing stalls.

    `upload` writes it. In a core with Winograd convolution, a line is nine rows in nine banks. A
    Winograd request reads a whole line, the taps of 3x3 kernels, and computes one transformed
    element from them. So weights are stored untransformed.
    """

    def __init__(self, size: WeightSize, array: ArraySize, bus: BusSize) -> None:
        self._size, self._array, self._bus = size, array, bus
        super().__init__(
            {
                "upload": In(make_upload_signature(bus.bits)),
                "request": In(make_request_layout(array.rows)),
                "array": Out(make_weight_signature(array)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size = self._size
        ports = [add_ram(m, size.banks, f"bank{n}") for n in range(size.line_rows)]
        self._write_rows(m, [write for write, _ in ports])

        request = add_register(m, self.request, "request")
        line, bank_mask = self._compute_read_address(m, request)
        line, bank_mask = add_register(m, line, "line"), add_delay(m, bank_mask, 3, "bank_mask")
        rows = []
        for bank, (_, read) in enumerate(ports):
            m.d.comb += read.addr.eq(add_register_copy(m, line, f"line{bank}"))
            rows.append(add_register(m, Mux(bank_mask[bank], read.data, 0), f"row{bank}"))

        tile = add_delay(m, request.tile, 3, "tile")
        coefficients = make_signal(COEFFICIENTS)
        m.d.comb += [
            coefficients.negates_middle.eq(_test_both_axes(tile, _has_negative_factor)),
            coefficients.doubles.eq(_test_both_axes(tile, _has_double_factor)),
            coefficients.unsigned.eq(tile.unsigned_weights),
        ]
        coefficients = add_register(m, coefficients, "coefficients")
        bits = self._array.weight_bits
        transform = WinogradWeightTransform(size.columns, size.word_bits, bits, len(rows))
        m.submodules.winograd_weight_transform = transform
        m.d.comb += [
            transform.taps.eq(Cat(rows)),
            transform.coefficients.eq(coefficients),
            self.array.words.eq(transform.transformed),
            self.array.row.eq(
                add_delay(m, self.request.row, get_weight_latency(size), "array_row")
            ),
        ]
        return m

    def _write_rows(self, m: Module, ports: list[Any]) -> None:
        size, upload = self._size, self.upload
        m.submodules.upsizer = upsizer = Upsizer(
            self._bus.bits, self._bus.count_beats(size.row_bytes)
        )
        m.d.comb += [upsizer.i.valid.eq(upload.valid), upsizer.i.payload.eq(upload.data)]
        m.d.comb += upsizer.o.ready.eq(1)
        stored_bits = 8 * get_word_bytes(size.word_bits)
        words = Cat(
            upsizer.o.payload.word_select(n, stored_bits)[: size.word_bits]
            for n in range(size.columns)
        )
        words = add_register(m, words, "uploaded")
        writing = add_register(m, upsizer.o.valid, "writing", reset=True)

        line = make_resetless(range(size.lines))
        bank = make_resetless(size.line_rows)
        with m.If(upload.valid & upload.first):
            m.d.sync += [line.eq(upload.target), bank.eq(1)]
        with m.Elif(writing):
            m.d.sync += [line.eq(line + bank[-1]), bank.eq(bank.rotate_left(1))]
        words, enables = (
            add_register(m, words, "write_data"),
            add_register(m, Mux(writing, bank, 0), "enables"),
        )
        for index, port in enumerate(ports):
            address = add_register_copy(m, line, f"write_line{index}")
            m.d.comb += [port.addr.eq(address), port.data.eq(words), port.en.eq(enables[index])]

    def _compute_read_address(self, m: Module, request: Any) -> tuple[Value, Value]:
        """Return the line that `request` reads, and the mask of the banks that it uses."""
        size, tile = self._size, request.tile
        pointer_layout = data.StructLayout({"line": range(size.lines), "bank": size.line_rows})
        next_pointer = make_resetless(pointer_layout)
        marked_pointer = make_resetless(pointer_layout)
        pointer = make_resetless(pointer_layout)
        first_row = request.row[0]
        m.d.comb += pointer.eq(Mux(first_row & tile.rewind, marked_pointer, next_pointer))
        with m.If(first_row & tile.seek):
            m.d.comb += [pointer.line.eq(tile.line), pointer.bank.eq(1 << tile.line_row)]
        with m.If(first_row & tile.mark):
            m.d.sync += marked_pointer.eq(pointer)
        m.d.sync += next_pointer.eq(pointer)
        with m.If(request.from_buffer):
            m.d.sync += next_pointer.line.eq(pointer.line + (tile.winograd | pointer.bank[-1]))
            m.d.sync += next_pointer.bank.eq(Mux(tile.winograd, 1, pointer.bank.rotate_left(1)))

        taps = Cat(
            row_used & column_used
            for row_used in _get_tap_mask(tile.winograd_row)
            for column_used in _get_tap_mask(tile.winograd_column)
        )
        return pointer.line, Mux(request.from_buffer, Mux(tile.winograd, taps, pointer.bank), 0)


def _get_tap_mask(index: Value) -> list[Value]:
    """Return, for each tap, whether its coefficient in row `index` of the transform is nonzero."""
    return [
        index.matches(*(n for n, factor in enumerate(factors) if factor))
        for factors in zip(*WEIGHT_TRANSFORM, strict=True)
    ]


def _has_negative_factor(factors: tuple[int, ...]) -> bool:
    return min(factors) < 0


def _has_double_factor(factors: tuple[int, ...]) -> bool:
    return max(factors) == 2


def _test_both_axes(tile: Any, predicate: Any) -> Any:
    """Return `predicate` of the coefficients of the tile's Winograd row (bit 0) and column."""
    indices = [n for n, factors in enumerate(WEIGHT_TRANSFORM) if predicate(factors)]
    return Cat(
        tile.winograd & index.matches(*indices)
        for index in (tile.winograd_row, tile.winograd_column)
    )
