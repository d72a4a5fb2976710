import pytest

from support.components import simulate_component
from systolix_hw.rtl.instruction_queue import InstructionQueue
from systolix_hw.spec import isa

ZERO_COUNTS = {counter.name: 0 for counter in isa.COUNTERS}
RELEASE_CYCLE = 20


def encode_wait(**counts):
    return isa.WAIT(engine=isa.Engine.OUTPUT, **ZERO_COUNTS | counts)


def encode_marker(number):
    return isa.END() | number << isa.OPCODE_BITS


def simulate_queue(words, get_counts, is_ready=lambda cycle: True):
    """Return the cycle in which each word left the queue."""
    queue = InstructionQueue(16)
    i, o = queue.i, queue.o

    async def run_testbench(ctx):
        pending, exit_cycles = list(words), {}
        for cycle in range(4 * RELEASE_CYCLE):
            ctx.set(queue.counts, get_counts(cycle))
            ctx.set(i.valid, bool(pending))
            ctx.set(i.payload.as_value(), pending[0] if pending else 0)
            ctx.set(o.ready, is_ready(cycle))
            if ctx.get(i.valid & i.ready):
                pending.pop(0)
            if ctx.get(o.valid & o.ready):
                word = ctx.get(o.payload.as_value())
                assert word not in exit_cycles
                exit_cycles[word] = cycle
            await ctx.tick()
        return exit_cycles

    return simulate_component(queue, run_testbench)


@pytest.mark.parametrize("counter", isa.COUNTERS, ids=lambda counter: counter.name)
def test_wait_blocks_until_counter_reaches_maximum(counter):
    maximum_counts = {field.name: field.maximum for field in isa.COUNTERS}
    lower_counts = maximum_counts | {counter.name: counter.maximum - 1}
    exit_cycles = simulate_queue(
        [encode_marker(1), encode_wait(**maximum_counts), encode_marker(2)],
        lambda n: lower_counts if n < RELEASE_CYCLE else maximum_counts,
    )
    assert list(exit_cycles) == [encode_marker(1), encode_marker(2)]
    assert exit_cycles[encode_marker(1)] < RELEASE_CYCLE < exit_cycles[encode_marker(2)]


def test_satisfied_wait_does_not_release_next_wait():
    words = [
        encode_wait(loads=1),
        encode_wait(loads=1, stores=1),
        encode_marker(1),
        encode_wait(loads=3),
        encode_marker(2),
    ]
    exit_cycles = simulate_queue(words, lambda n: {"loads": 2, "stores": n >= RELEASE_CYCLE})
    assert list(exit_cycles) == [encode_marker(1)]
    assert exit_cycles[encode_marker(1)] > RELEASE_CYCLE


def test_waits_retire_while_engine_is_busy():
    words = [encode_wait(), encode_wait(), encode_marker(1), encode_marker(2)]
    exit_cycles = simulate_queue(
        words, lambda _: ZERO_COUNTS, is_ready=lambda n: n >= RELEASE_CYCLE
    )
    assert list(exit_cycles) == [encode_marker(1), encode_marker(2)]
    assert exit_cycles[encode_marker(1)] == RELEASE_CYCLE
