import random

import pytest

from support.components import simulate_component
from systolix_hw.rtl.common.fifo import Fifo, Upsizer
from systolix_hw.spec.timing import FIFO_LATENCY


def transfer_words(component, words, count, valid_probability=1.0, ready_probability=1.0):
    """Return the first `count` output words, and the cycle of the last."""
    rng = random.Random(0)

    async def run_testbench(ctx):
        pending, received = list(words), []
        for cycle in range(100 * len(words)):
            ctx.set(component.i.valid, bool(pending) and rng.random() < valid_probability)
            ctx.set(component.i.payload, pending[0] if pending else 0)
            ctx.set(component.o.ready, rng.random() < ready_probability)
            if ctx.get(component.i.valid & component.i.ready):
                pending.pop(0)
            if ctx.get(component.o.valid & component.o.ready):
                received.append(ctx.get(component.o.payload))
            if len(received) == count:
                return received, cycle
            await ctx.tick()
        return received, None

    return simulate_component(component, run_testbench)


@pytest.mark.parametrize("full_rate", [True, False])
@pytest.mark.parametrize(
    ("valid_probability", "ready_probability"), [(1, 0.1), (0.1, 1), (0.6, 0.6)]
)
def test_fifo_preserves_order_under_stalls(valid_probability, ready_probability, full_rate):
    words = list(range(200))
    assert (
        transfer_words(
            Fifo(8, 16, full_rate=full_rate), words, 200, valid_probability, ready_probability
        )[0]
        == words
    )


@pytest.mark.parametrize(("full_rate", "interval"), [(True, 1), (False, 2)])
def test_fifo_throughput_matches_full_rate_option(full_rate, interval):
    # The FIFO is not ready in the first cycle after reset.
    _, cycles = transfer_words(Fifo(8, 16, full_rate=full_rate), range(100), 100)
    assert cycles == 1 + FIFO_LATENCY + 99 * interval


def test_fifo_accepts_slack_words_after_ready_falls():
    fifo = Fifo(8, 32, slack=10, full_rate=True)

    async def run_testbench(ctx):
        await ctx.tick()
        ctx.set(fifo.i.valid, 1)
        sent = sent_after_full = 0
        while sent_after_full < 10:
            sent_after_full += not ctx.get(fifo.i.ready)
            ctx.set(fifo.i.payload, sent)
            sent += 1
            await ctx.tick()
        ctx.set(fifo.i.valid, 0)
        ctx.set(fifo.o.ready, 1)
        received = []
        while ctx.get(fifo.o.valid):
            received.append(ctx.get(fifo.o.payload))
            await ctx.tick()
        return sent, received

    sent, received = simulate_component(fifo, run_testbench)
    assert received == list(range(sent))


@pytest.mark.parametrize("probability", [1, 0.5])
def test_upsizer_puts_first_beat_in_low_bits(probability):
    received, _ = transfer_words(Upsizer(8, 3), range(1, 10), 3, probability, probability)
    assert received == [0x030201, 0x060504, 0x090807]
