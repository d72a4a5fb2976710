"""On-chip RAM for input tiles and resident tensors, with unaligned reads and writes.

The loader and the output unit write it, and the im2col unit reads it. A word is one activation.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..spec.sizes import ActivationSize, BusSize, get_word_bytes
from ..spec.timing import BANK_ADDRESS_LATENCY, RAM_LATENCY, get_rotate_latency
from .common.component import Component
from .common.pipeline import add_delay, add_ram, add_register
from .write_buffer import make_beat_layout


def make_fill_signature(size: ActivationSize, bus: BusSize) -> wiring.Signature:
    """The loader's write port: word `n` of `beat` goes to `word_address + n` if `mask[n]`.

    The port is ignored in the cycle after one in which `store_pending` is high.
    """
    return wiring.Signature(
        {
            "word_address": Out(range(size.words)),
            "beat": Out(bus.bits),
            "mask": Out(size.beat_words),
            "store_pending": In(1),
        }
    )


def make_fetch_signature(size: ActivationSize) -> wiring.Signature:
    """The im2col unit's read port: word `n` of `words` comes from `word_address + n`."""
    return wiring.Signature(
        {"word_address": Out(range(size.words)), "words": In(size.fetch_words * size.word_bits)}
    )


class ActivationBuffer(Component):
    """Banked RAM, interleaved by word, so that an unaligned access is one cycle and a rotation.

    `fill` (from the loader) and `store` (from the output unit) share the write port, and `store`
    has priority. Reads on `fetch` take `get_fetch_latency` cycles and never stall.
    """

    def __init__(self, size: ActivationSize, bus: BusSize) -> None:
        self._size = size
        super().__init__(
            {
                "fill": In(make_fill_signature(size, bus)),
                "store": In(stream.Signature(make_beat_layout(bus), always_ready=True)),
                "fetch": In(make_fetch_signature(size)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fetch, size = self.fetch, self._size.banks
        banks, bank_bits = size.count, exact_log2(size.count)
        ports = [add_ram(m, size, f"bank_{bank}") for bank in range(banks)]
        word_address, words, mask = self._select_writer(m)

        # Words past the beat are masked off, so repeating the beat there saves multiplexers.
        replicated = words.replicate(banks // len(mask))
        mask = Cat(mask, *[0] * (banks - len(mask)))
        rotated = _rotate_items(m, replicated, word_address[:bank_bits], "write_data", left=True)
        enables = _rotate_items(m, mask, word_address[:bank_bits], "write_enables", left=True)
        rotation_latency = get_rotate_latency(self._size)
        write_latency = max(rotation_latency, BANK_ADDRESS_LATENCY)
        rotated = add_delay(m, rotated, write_latency - rotation_latency, "write_data_delayed")
        enables = add_delay(m, enables, write_latency - rotation_latency, "write_enables_delayed")
        word_address = add_delay(
            m, word_address, write_latency - BANK_ADDRESS_LATENCY, "word_address_delayed"
        )
        for bank, row in enumerate(_get_bank_rows(m, word_address, banks, "write")):
            write = ports[bank][0]
            m.d.comb += [
                write.addr.eq(row),
                write.data.eq(rotated.word_select(bank, size.width)),
                write.en.eq(enables[bank]),
            ]

        for bank, row in enumerate(_get_bank_rows(m, fetch.word_address, banks, "read")):
            m.d.comb += ports[bank][1].addr.eq(row)
        read_data = add_register(m, Cat(read.data for _, read in ports), "read_data")
        first_bank = fetch.word_address[:bank_bits]
        first_bank = add_delay(m, first_bank, BANK_ADDRESS_LATENCY + RAM_LATENCY, "first_bank")
        m.d.comb += fetch.words.eq(_rotate_items(m, read_data, first_bank, "fetched", left=False))
        return m

    def _select_writer(self, m: Module) -> tuple[Any, Any, Any]:
        size, fill = self._size, self.fill
        store_valid = add_register(m, self.store.valid, "store_valid")
        store = add_register(m, self.store.payload, "store")
        step = get_word_bytes(size.word_bits)
        m.d.comb += fill.store_pending.eq(self.store.valid)
        store_address = store.address << exact_log2(size.beat_words)
        word_address = Mux(store_valid, store_address, fill.word_address)[: len(fill.word_address)]
        beat = Mux(store_valid, store.data, fill.beat)
        words = Cat(beat.word_select(n, 8 * step)[: size.word_bits] for n in range(size.beat_words))
        return (
            add_register(m, word_address, "word_address"),
            add_register(m, words, "words"),
            add_register(m, Mux(store_valid, store.strobes[::step], fill.mask), "mask"),
        )


def _get_bank_rows(m: Module, word_address: Value, banks: int, name: str) -> list[Value]:
    """Return each bank's address for an access at `word_address`, two cycles later.

    The banks below that of the first word use the next row.
    """
    bank_bits = exact_log2(banks)
    first_bank = add_register(m, word_address[:bank_bits], f"{name}_first_bank")
    row = add_register(m, word_address[bank_bits:], f"{name}_row")
    next_row = add_register(m, (word_address[bank_bits:] + 1)[: len(row)], f"{name}_next_row")
    return [
        add_register(m, Mux(first_bank > n, next_row, row), f"{name}_row_{n}") for n in range(banks)
    ]


def _rotate_items(m: Module, value: Value, amount: Value, name: str, *, left: bool) -> Value:
    """Rotate `2**len(amount)` equal items by `amount`, with a register after every two stages."""
    steps = len(amount)
    item_bits = len(value) >> steps
    for step in range(steps):
        distance = item_bits << step
        value = Mux(amount[step], value.rotate_left(distance if left else -distance), value)
        if step % 2 or step == steps - 1:
            value = add_register(m, value, f"{name}_{step // 2}")
            amount = add_register(m, amount, f"{name}_amount_{step // 2}")
    return value
