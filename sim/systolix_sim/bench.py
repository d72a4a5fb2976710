"""Runs compiled programs on a design in a running simulator.

A bench checks the bus protocol, the counters and the memory guards; `scoreboard` compares the
output values. The "fast" bench models the memory in Verilog, and the "peer" bench uses
cocotbext-axi.
"""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Literal, Self, TypedDict, get_args

import numpy as np

from systolix_hw.compiler import compute_max_idle_cycles
from systolix_hw.compiler.program import Program
from systolix_model.formats import IntArray
from systolix_model.support.errors import SystolixError
from systolix_model.support.files import replace_atomically
from systolix_model.support.progress import Progress, ignore_progress
from systolix_model.support.workspace import Workspace

from .design import Design
from .fault_injection import run_with_fault
from .memory import DEFAULT_BASE, GUARD_BYTES, SimulatedMemory
from .runs import RunResult, check_run
from .simulators import icarus, verilator
from .simulators.build import Build, BuildOptions
from .simulators.process import SimulatorProcess
from .stress import Stress
from .testbench.messages import RunRequest

Simulator = Literal["verilator", "icarus"]
BenchKind = Literal["fast", "peer"]

_PEER_HEARTBEAT_CYCLES = 1_000


class BenchOptions(TypedDict, total=False):
    """The keyword arguments of `Bench` that `verify` and `verify_random` forward."""

    simulator: Simulator
    kind: BenchKind
    waves: Path | None
    install: bool
    progress: Progress


class Bench:
    """Builds `design`, and as a context manager keeps one simulator process running.

    The core is reset at the start, and again only after a run has failed. The files `waves` (VCD)
    and `coverage` (Verilator's line and toggle counts) are written on exit. `seed` sets the random
    initial contents of the core's buffers under Verilator. `plusargs` are passed to the simulator,
    for edited Verilog to read. `build` reuses the build of another bench of the same design.
    """

    def __init__(
        self,
        design: Design,
        *,
        simulator: Simulator = "verilator",
        kind: BenchKind = "fast",
        waves: Path | None = None,
        coverage: Path | None = None,
        install: bool = True,
        seed: int = 0,
        plusargs: Sequence[str] = (),
        build: Build | None = None,
        progress: Progress = ignore_progress,
    ) -> None:
        _validate_options(simulator, kind, waves, coverage)
        self.design, self.simulator, self.kind, self.progress = design, simulator, kind, progress
        self._output_files = {"dump.vcd": waves, "coverage.dat": coverage}
        options = BuildOptions(waves=bool(waves), coverage=bool(coverage), install=install)
        builder = verilator if simulator == "verilator" else icarus
        self.build, self.seed = build or builder.build_bench(design, options, progress), seed
        is_peer = kind == "peer"
        self.writes_waves = options.waves
        self.cycles_per_second = _PEER_HEARTBEAT_CYCLES if is_peer else self.build.heartbeat_cycles
        self._plusargs = [
            f"+heartbeat={self.cycles_per_second}",
            *("+verilator+rand+reset+2", f"+verilator+seed+{seed % (1 << 30) + 1}"),
            *(["+peer"] if is_peer else []),
            # The combinational-path probe inverts every input, which would count as toggle
            # coverage.
            *([] if coverage else ["+probe"]),
            *plusargs,
        ]

    def __enter__(self) -> Self:
        self._loaded_programs: dict[tuple[int, bool], tuple[int, SimulatedMemory]] = {}
        with ExitStack() as stack:
            self._workspace = stack.enter_context(Workspace())
            self._process = SimulatorProcess(self.build, self._workspace, self._plusargs)
            stack.callback(self._process.close_connection)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._loaded_programs.clear()
        with self._stack:
            # Keep the waveform after a failed assertion too, for debugging.
            if error is None or issubclass(error, AssertionError):
                self._process.finish_simulation()
                self._save_output_files()

    def run(
        self,
        program: Program,
        inputs: Mapping[str, IntArray],
        stress: Stress | None = None,
        *,
        index: int = 0,
        base: int | None = None,
        on_heartbeat: Callable[[int], None] = lambda cycles: None,
    ) -> RunResult:
        """Write `inputs`, start `program` at the address `base`, and wait for the interrupt.

        `index` and `stress.seed` together seed the run's random draws. `on_heartbeat` receives the
        cycle count about once a second.
        """
        stress = stress or Stress()
        if self.kind == "peer" and stress.bandwidth is not None:
            raise SystolixError("only the fast bench can limit the memory's bandwidth")
        random = np.random.default_rng((stress.seed, index))
        file_index, memory = self._load_program(
            program, relocatable=stress.move_inputs or stress.move_outputs
        )
        memory.relocate_buffers(
            random, move_inputs=stress.move_inputs, move_outputs=stress.move_outputs
        )
        if base is None:
            base = memory.draw_boundary_base(random) if stress.awkward_base else DEFAULT_BASE
        request = _make_request(memory, stress, file_index, base, random)

        def execute_request(request: RunRequest) -> RunResult:
            memory.prepare_run(inputs, random)
            return check_run(
                self._process.run(request, on_heartbeat), request, memory, self.design.core
            )

        if stress.upset:
            faulted_run = run_with_fault(stress.upset, request, memory, random, execute_request)
            if faulted_run.problem:
                return replace(faulted_run, problem=f"with {stress.upset}: {faulted_run.problem}")
        if stress.start_while_busy:
            request = replace(request, interference="start")
        return execute_request(request)

    def kill_simulator(self) -> None:
        """Kill the simulator from another thread, so that a run in progress raises at once."""
        self._process.kill_process()

    def unload_programs(self) -> None:
        """Delete the memory files of the programs run so far, which are otherwise reused."""
        for file_index, _ in self._loaded_programs.values():
            self._get_memory_path(file_index).unlink()
        self._loaded_programs.clear()

    def _load_program(self, program: Program, *, relocatable: bool) -> tuple[int, SimulatedMemory]:
        if (key := (id(program), relocatable)) not in self._loaded_programs:
            file_index = len(self._loaded_programs)
            memory = SimulatedMemory(
                program, self._get_memory_path(file_index), relocatable=relocatable
            )
            self._loaded_programs[key] = file_index, memory
        return self._loaded_programs[key]

    def _get_memory_path(self, file_index: int) -> Path:
        return self._workspace.directory / f"memory{file_index}.bin"

    def _save_output_files(self) -> None:
        for name, destination in self._output_files.items():
            if destination and (self._workspace.directory / name).exists():
                with replace_atomically(destination) as temporary_path:
                    shutil.move(self._workspace.directory / name, temporary_path)


def _validate_options(simulator: str, kind: str, waves: Path | None, coverage: Path | None) -> None:
    for option_name, value, choices in (
        ("simulator", simulator, Simulator),
        ("bench", kind, BenchKind),
    ):
        if value not in get_args(choices):
            raise SystolixError(
                f"the {option_name} is {' or '.join(get_args(choices))}, not {value!r}"
            )
    if waves and waves.suffix != ".vcd":
        raise SystolixError(f"waveforms are written as VCD, so {waves} must end in .vcd")
    if coverage and simulator != "verilator":
        raise SystolixError("only Verilator measures coverage")


def _make_request(
    memory: SimulatedMemory, stress: Stress, file_index: int, base: int, random: np.random.Generator
) -> RunRequest:
    program = memory.program
    cycle_limit = program.cycle_limit
    interference_cycle = int(np.exp(random.uniform(0, np.log(cycle_limit / 8))))
    peak_bandwidth = 2 * program.core.bus_bytes
    bandwidth = min(filter(None, (stress.bandwidth, stress.throttle, peak_bandwidth)))
    slowdown = stress.slowdown * ceil(peak_bandwidth / bandwidth)
    return RunRequest(
        file_index=file_index,
        origin=base - GUARD_BYTES,
        base=base,
        inputs=memory.inputs.get_register_value(base),
        outputs=memory.outputs.get_register_value(base),
        memory_bytes=memory.size,
        cycle_limit=cycle_limit * slowdown,
        timeout_cycles=compute_max_idle_cycles(program.core) + 5_000 * slowdown,
        latency=int(stress.latency),
        bandwidth=float(bandwidth),
        stalls=stress.stalls,
        stall_span=stress.stall_span,
        lazy=stress.lazy,
        seed=int(random.integers(1 << 32)),
        acknowledge=stress.acknowledge,
        interference_cycle=interference_cycle,
    )
