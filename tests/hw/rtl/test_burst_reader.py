from support.components import simulate_component
from systolix_hw.rtl.burst_reader import BurstReader
from systolix_hw.spec.sizes import BusSize, Ram

DEPTH = 128


def collect_bursts(first, last):
    """Return the (first beat, beat count) of the bursts requested while the consumer stalls."""
    reader = BurstReader(BusSize(128), Ram(128, DEPTH))
    bursts = reader.memory.bursts

    async def run_testbench(ctx):
        ctx.set(reader.spans.payload, {"first": first, "last": last})
        ctx.set(reader.spans.valid, 1)
        ctx.set(bursts.ready, 1)
        requested = []
        for _ in range(100):
            await ctx.tick()
            ctx.set(reader.spans.valid, 0)
            if ctx.get(bursts.valid):
                requested.append((ctx.get(bursts.payload.first), ctx.get(bursts.payload.len) + 1))
        return requested

    return simulate_component(reader, run_testbench)


def test_reader_splits_span_at_burst_boundaries():
    assert collect_bursts(250, 275) == [(250, 6), (256, 16), (272, 4)]
    assert collect_bursts(255, 255) == [(255, 1)]


def test_reader_limits_requests_to_fifo_capacity():
    assert DEPTH // 2 < sum(beats for _, beats in collect_bursts(0, 10_000)) < DEPTH
