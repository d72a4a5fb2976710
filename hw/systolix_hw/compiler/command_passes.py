"""Passes that turn sequential commands into a program for three concurrent engines.

Code generation assumes that each command finishes before the next starts. These passes remove
redundant configuration, prefetch loads, and insert the waits that preserve dependencies.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from operator import gt, le

from systolix_model.support.ir_trace import is_ir_traced, trace_ir

from ..spec import isa
from ..spec.isa import Engine
from ..spec.timing import QUEUE_DEPTHS
from .command_stream import CommandStream
from .commands import Command, End, Load, SetLayout, SetOutput, SetWindow, Wait
from .hazards import LOADS, CounterValues, advance_counters, analyze_dependencies

DependentCommand = tuple[Command, CounterValues]
"""A command, and the counts that must be reached before it starts."""

_CONFIG_COMMANDS = (SetWindow, SetOutput, SetLayout)
_MAX_PREFETCH_LOADS = (QUEUE_DEPTHS[Engine.LOADER] - 8) // 2
"""This many loads, each with a wait, fit the loader's queue, so they never stall the dispatcher."""


def run_command_passes(commands: Iterable[Command]) -> list[Command]:
    """Run the passes on the output of code generation. They stream, unless the IR is traced."""
    commands = _trace_commands("codegen", commands)
    commands = _trace_commands("remove_redundant_config", remove_redundant_config(commands))
    hoisted: Iterable[DependentCommand] = hoist_loads(analyze_dependencies(commands))
    if is_ir_traced():
        hoisted = list(hoisted)
        trace_ir("hoist_loads", CommandStream([command for command, _ in hoisted]))
    synchronized = list(insert_waits(hoisted))
    trace_ir("insert_waits", CommandStream(synchronized, is_synchronized=True))
    return synchronized


def _trace_commands(pass_name: str, commands: Iterable[Command]) -> Iterable[Command]:
    if is_ir_traced():
        commands = list(commands)
        trace_ir(pass_name, CommandStream(commands))
    return commands


def remove_redundant_config(commands: Iterable[Command]) -> Iterator[Command]:
    """Remove each configuration command that equals the previous one of its type."""
    current_config: dict[type, Command] = {}
    for command in commands:
        if isinstance(command, _CONFIG_COMMANDS):
            if current_config.get(type(command)) == command:
                continue
            current_config[type(command)] = command
        yield command


def hoist_loads(commands: Iterable[DependentCommand]) -> Iterator[DependentCommand]:
    """Move each load up to just after its dependencies, at most `_MAX_PREFETCH_LOADS` early."""
    loads: deque[DependentCommand] = deque()
    other_commands: list[DependentCommand] = []
    for entry in commands:
        (loads if isinstance(entry[0], Load) else other_commands).append(entry)
    issued_counts, required_loads = [0] * len(isa.COUNTERS), 0

    def pop_ready_loads(load_limit: int) -> Iterator[DependentCommand]:
        while (
            loads
            and issued_counts[LOADS] < load_limit
            and all(map(le, loads[0][1], issued_counts, strict=True))
        ):
            advance_counters(issued_counts, loads[0][0])
            yield loads.popleft()

    for command, required_counts in other_commands:
        required_loads = max(required_loads, required_counts[LOADS])
        if issued_counts[LOADS] < required_loads:
            yield from pop_ready_loads(required_loads)
        yield command, required_counts
        advance_counters(issued_counts, command)
        if command.writes:
            yield from pop_ready_loads(required_loads + _MAX_PREFETCH_LOADS)


def insert_waits(commands: Iterable[DependentCommand]) -> Iterator[Command]:
    """Insert a wait wherever a command requires higher counts than its engine has waited for.

    A final wait for all work, and an `End`, follow the last command.
    """
    awaited_counts = {engine: [0] * len(isa.COUNTERS) for engine in Engine}
    issued_counts, layer = [0] * len(isa.COUNTERS), ""
    for command, required_counts in commands:
        engine, layer = command.instruction.engine, command.layer
        assert engine is not None
        if any(map(gt, required_counts, awaited_counts[engine], strict=True)):
            awaited_counts[engine] = list(
                map(max, required_counts, awaited_counts[engine], strict=True)
            )
            yield _make_wait(engine, required_counts, layer)
        advance_counters(issued_counts, command)
        yield command
    yield _make_wait(Engine.OUTPUT, issued_counts, layer)
    yield End(layer=layer)


def _make_wait(engine: Engine, counts: CounterValues, layer: str) -> Wait:
    loads, im2col_tiles, stores, acknowledged_stores = counts
    return Wait(
        engine=engine,
        loads=loads,
        im2col_tiles=im2col_tiles,
        stores=stores,
        acknowledged_stores=acknowledged_stores,
        layer=layer,
    )
