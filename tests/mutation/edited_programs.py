"""Checks of valid programs that the compiler seldom or never generates, made by editing one."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from mutation.corner_cases import make_pointwise_conv
from systolix_hw.compiler import schedule_network
from systolix_hw.compiler.commands import End, Load, SetWindow, Store, Wait
from systolix_hw.compiler.encoding import encode_schedule
from systolix_hw.spec.isa import COUNT_BITS, COUNTERS, Destination, Engine
from systolix_model import golden
from systolix_sim.stress import Stress

PIXELS = 2
ZERO_COUNTS = {counter.name: 0 for counter in COUNTERS}
HIGH_LATENCY_FETCH_CYCLES = 3202
"""Measured in simulation. It may change with the instruction dispatcher or the burst reader."""


def run_edited(bench, edit, stress=None):
    """Run a one-tile layer with `edit` applied to its commands. Returns (run, is correct)."""
    fixed, x = make_pointwise_conv(4, 4, PIXELS)
    (schedule,) = schedule_network(fixed, bench.design.core)
    commands = edit(schedule.commands)
    assert commands != schedule.commands
    memory = replace(schedule.memory, command_count=len(commands))
    tensors = golden.run(fixed, x)
    run = bench.run(
        encode_schedule(replace(schedule, commands=commands, memory=memory)), tensors, stress
    )
    bench.unload_programs()
    return run, not run.failure and np.array_equal(run.outputs["conv"], tensors["conv"])


def replace_fields(commands, kinds, **fields):
    return [
        replace(command, **fields) if isinstance(command, kinds) else command
        for command in commands
    ]


def prepend_load(commands, chunks):
    """Prepend a load of `chunks` chunks. Each is one byte, and so one beat."""
    source = next(command.address for command in commands if isinstance(command, Load))
    load = Load(
        destination=Destination.ACTIVATIONS, target=0, size=1, chunks=chunks, address=source
    )
    adjusted = (
        replace(command, loads=command.loads + 1) if isinstance(command, Wait) else command
        for command in commands
    )
    return [load, *adjusted]


def check_all_chunk_count_bits(bench):
    other_beats = set()
    for bit in range((bench.design.core.activations.words - 1).bit_length()):
        chunks = 1 + (1 << bit)
        run, correct = run_edited(bench, partial(prepend_load, chunks=chunks))
        assert correct, f"after {chunks} chunks"
        other_beats.add(run.read_beats - chunks)
    assert len(other_beats) == 1, "a load read too few chunks or too many"


def check_row_longer_than_tile(bench):
    for bit in range(1, COUNT_BITS):
        columns = 1 + (1 << bit)
        _, correct = run_edited(bench, partial(replace_fields, kinds=SetWindow, columns=columns))
        assert correct, f"with {columns} columns"


def check_any_accumulator_address(bench):
    for first in range(1, bench.design.core.accumulator_depth - PIXELS + 1, 5):
        _, correct = run_edited(
            bench, partial(replace_fields, kinds=SetWindow | Store, accumulator=first)
        )
        assert correct, f"from accumulator {first}"


def check_all_engines_wait_on_all_counters(bench):
    """A wait for a count that is never reached must hang the core."""
    for engine, counter in product(Engine, ZERO_COUNTS):
        wait = Wait(engine=engine, **ZERO_COUNTS | {counter: 1000})
        run, _ = run_edited(bench, lambda commands, wait=wait: [wait, *commands])
        assert "hang" in str(run.problem), f"{engine.name} does not wait for {counter}"


def check_instruction_prefetch_depth(bench):
    """These waits do no work, so at a high memory latency only their fetch takes time."""
    idle = [*[Wait(engine=Engine.LOADER, **ZERO_COUNTS)] * 500, End()]
    run, _ = run_edited(bench, lambda _: idle, Stress(latency=400))
    assert run.failure is None, run.failure
    assert run.cycles <= HIGH_LATENCY_FETCH_CYCLES, f"{run.cycles} cycles"


EDITED_PROGRAM_CHECKS = (
    check_all_chunk_count_bits,
    check_row_longer_than_tile,
    check_any_accumulator_address,
    check_all_engines_wait_on_all_counters,
    check_instruction_prefetch_depth,
)
