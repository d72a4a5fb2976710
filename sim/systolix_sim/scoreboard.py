"""Compiles a quantized network, runs it on a bench, and compares it with the golden model.

Host layers run in Python, on the values that the RTL wrote. A "deployed" program is the one that
`systolix compile` writes. It may keep intermediate tensors on chip or overwrite them, so it can
have a "debug" counterpart that writes every layer's output to memory.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from systolix_hw.compiler import compile_network
from systolix_hw.compiler.partition import count_programs, partition_network
from systolix_hw.compiler.program import Program
from systolix_hw.spec.config import CoreConfig
from systolix_model import golden
from systolix_model.formats import Array, FloatArray
from systolix_model.graph.batches import Batches, iterate_batches
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.support.garbage_collection import pause_garbage_collection

from .bench import Bench
from .run_statistics import RunStatistics
from .stress import Stress
from .verdict import Mismatch, Verdict
from .workers import ReportCounts

Tensors = dict[str, Array]
SampleGroup = tuple[int, FloatArray]
"""The samples of one run, preceded by the index of the first."""


class _RunFailedError(Exception):
    """A run did not complete, so it has no outputs to compare."""


class Scoreboard:
    """Compiles on construction, so that a network that does not fit `core` is rejected early.

    The deployed programs always run, and give the cycle and byte counts. With `keep`, the debug
    programs run too. `batch` is the number of samples per run.
    """

    def __init__(
        self, fixed: FixedNetwork, core: CoreConfig, *, keep: bool, batch: int, stress: Stress
    ) -> None:
        self._fixed, self._core, self._keep, self._batch = fixed, core, keep, batch
        self._stress = stress
        self._steps = partition_network(fixed)
        self._programs = {batch: self._compile_programs(batch)}

    @property
    def programs(self) -> list[Program]:
        """All the programs, deployed and debug, that run for one batch."""
        return [program for pair in self._programs[self._batch] for program in pair if program]

    def group_samples(self, data: Batches) -> Iterator[SampleGroup]:
        """Regroup `data` into batches of the compiled size. The last may be smaller."""
        samples = (
            sample for batch in iterate_batches(self._fixed.network, data) for sample in batch
        )
        first_index = 0
        while group := list(islice(samples, self._batch)):
            yield first_index, np.stack(group)
            first_index += len(group)

    def check_groups(
        self, bench: Bench, groups: Iterable[SampleGroup], report_progress: ReportCounts
    ) -> RunStatistics:
        """Run and compare `groups`. An incomplete run stops it, but a mismatch does not."""
        self._bench, self._report, self._statistics = bench, report_progress, RunStatistics()
        with suppress(_RunFailedError):
            for self._first_sample_index, x in groups:
                self._check_group(x)
        bench.unload_programs()
        return self._statistics

    def make_verdict(self, statistics: RunStatistics, simulator: str, seconds: float) -> Verdict:
        network = self._fixed.network
        output_names = () if statistics.run_failure else network.outputs
        return Verdict(
            name=network.name,
            core=self._core,
            simulator=simulator,
            seed=None if self._stress.is_timing_only else self._stress.seed,
            failure=statistics.failure,
            images=statistics.sample_count,
            programs=count_programs(self._fixed),
            outputs=statistics.output_count,
            constant=statistics.constant,
            mismatches=statistics.mismatch_count,
            first_mismatch=statistics.first_mismatch,
            cycles=statistics.deployed_counts["cycles"],
            active_cycles=statistics.deployed_counts["active_cycles"],
            read_bytes=statistics.deployed_counts["read_bytes"],
            written_bytes=statistics.deployed_counts["written_bytes"],
            macs=statistics.sample_count * sum(map(network.count_macs, network.core_layers)),
            seconds=seconds,
            values={
                name: np.concatenate([outputs[name] for outputs in statistics.values])
                for name in output_names
            },
        )

    def _compile_programs(self, batch: int) -> list[tuple[Program, Program | None]]:
        """Pair each deployed program with its debug program, or None if it needs none."""

        @pause_garbage_collection()
        def compile_programs(*, keep: bool) -> list[Program]:
            programs = compile_network(
                self._fixed, self._core, batch=batch, keep=keep, bandwidth=self._stress.bandwidth
            )
            return [program.strip_commands() for program in programs]

        deployed = compile_programs(keep=False)
        needs_debug = [
            self._keep and set(program.layers) - program.outputs.keys() for program in deployed
        ]
        if not any(needs_debug):
            return [(program, None) for program in deployed]
        debug_programs = compile_programs(keep=True)
        return [
            (program, debug_program if is_needed else None)
            for program, debug_program, is_needed in zip(
                deployed, debug_programs, needs_debug, strict=True
            )
        ]

    def _check_group(self, x: FloatArray) -> None:
        fixed, statistics = self._fixed, self._statistics
        if len(x) not in self._programs:
            self._programs[len(x)] = self._compile_programs(len(x))
        programs = self._programs[len(x)]
        indexed_programs = enumerate(
            programs, self._first_sample_index // self._batch * len(programs)
        )
        expected = golden.run(fixed, x)
        tensors = {name: expected[name] for name in fixed.network.input_names}
        for step in self._steps:
            for layer in step.host:
                tensors[layer.name] = golden.run_layer(fixed, layer, tensors)
            if step.core:
                self._run_index, (deployed, debug_program) = next(indexed_programs)
                tensors |= self._check_program(deployed, debug_program, tensors, expected)
        outputs = fixed.network.outputs
        statistics.values.append(
            {name: golden.dequantize_tensor(fixed, name, tensors[name]) for name in outputs}
        )
        statistics.sample_count += len(x)
        self._report(statistics.sample_count, statistics.simulated_cycles)

    def _check_program(
        self, deployed: Program, debug_program: Program | None, tensors: Tensors, expected: Tensors
    ) -> Tensors:
        """Return the deployed program's outputs. A value that both programs write counts once."""
        statistics = self._statistics
        earlier_mismatches = statistics.mismatch_count
        written = self._run_program(
            debug_program or deployed, tensors, expected, is_deployed=not debug_program
        )
        for name, actual in written.items():
            statistics.output_count += actual.size
            if len(statistics.extremes) < 2:
                values = golden.dequantize_tensor(self._fixed, name, expected[name])
                statistics.extremes |= {float(values.min()), float(values.max())}
            self._compare_tensor(name, expected[name], actual)
        if debug_program:
            written = self._run_program(deployed, tensors, expected, is_deployed=True)
            if statistics.mismatch_count == earlier_mismatches:
                for name, actual in written.items():
                    self._compare_tensor(name, expected[name], actual)
                statistics.only_in_deployed |= earlier_mismatches == 0 < statistics.mismatch_count
        return written

    def _run_program(
        self, program: Program, tensors: Tensors, expected: Tensors, *, is_deployed: bool
    ) -> Tensors:
        """Run `program`, and return its outputs in layer order."""
        statistics = self._statistics

        def report_progress(cycles: int) -> None:
            self._report(statistics.sample_count, statistics.simulated_cycles + cycles)

        report_progress(0)
        run = self._bench.run(
            program, tensors, self._stress, index=self._run_index, on_heartbeat=report_progress
        )
        statistics.simulated_cycles += run.cycles
        if is_deployed:
            statistics.deployed_counts.update(
                runs=1,
                cycles=run.cycles,
                active_cycles=run.active_cycles,
                read_bytes=run.read_beats * self._core.bus_bytes,
                written_bytes=run.write_beats * self._core.bus_bytes,
            )
        if run.failure:
            first_layer = program.layers[0]
            statistics.run_failure = (
                f"sample {self._first_sample_index}, "
                f"program from layer {first_layer}: {run.failure}"
            )
            raise _RunFailedError
        names = (name for name in expected if name in run.outputs)
        return {name: run.outputs[name].reshape(expected[name].shape) for name in names}

    def _compare_tensor(self, name: str, expected: Array, actual: Array) -> None:
        statistics, differs = self._statistics, expected != actual
        statistics.mismatch_count += int(np.count_nonzero(differs))
        if statistics.mismatch_count and not statistics.first_mismatch:
            index = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
            statistics.first_mismatch = Mismatch(
                layer=name,
                image=self._first_sample_index + index[0],
                channel=index[1],
                position=index[2:],
                expected=int(expected[index]),
                actual=int(actual[index]),
                format=self._fixed.formats[name],
                zero=int(self._fixed.get_zero_points(name)[index[1]]),
                gain=float(self._fixed.types.get_inverse_scales(name)[index[1]]),
            )
