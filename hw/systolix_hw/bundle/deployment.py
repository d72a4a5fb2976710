"""Lays out a network's compiled programs in one memory, with the buffers that the host accesses.

A network runs in steps: host layers, if any, and then a program. The programs are consecutive in
memory, each with its own tensors, and each is started with its own address in the BASE register.
All offsets here are from the start of the whole memory.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from systolix_model.graph.fixed import FixedNetwork
from systolix_model.graph.network import Network
from systolix_model.support.errors import SystolixError

from ..compiler import compile_network
from ..compiler.arithmetic import round_up
from ..compiler.limits import check_memory_size
from ..compiler.partition import HostLayer, partition_network
from ..compiler.program import HostBuffer, Program
from ..spec.config import CoreConfig

_PAGE_BYTES = 4096
"""Bursts are split at page boundaries, so page-aligned programs take the verified cycle count."""

Buffers = Mapping[str, HostBuffer]


@dataclass(frozen=True, kw_only=True)
class HostWork:
    """The host layers of one step. `inputs` and `outputs` omit tensors that the core never uses."""

    layers: tuple[HostLayer, ...]
    inputs: Buffers
    outputs: Buffers


@dataclass(frozen=True, kw_only=True)
class PlacedProgram:
    """A program at its `offset` in the memory, with its buffers relocated."""

    program: Program
    offset: int
    image_start: int
    """The offset of its image in `Deployment.images`, which has no gaps."""
    inputs: Buffers
    outputs: Buffers
    sources: Buffers
    """The buffer where each input is produced. If it differs from `inputs`, the host copies it."""


@dataclass(frozen=True, kw_only=True)
class PlacedStep:
    host: HostWork | None
    core: PlacedProgram | None


@dataclass(frozen=True, kw_only=True)
class Deployment:
    network: Network
    core: CoreConfig
    batch: int
    bandwidth: float | None
    """The bytes per cycle that the programs are tiled for. They run at any bandwidth."""
    steps: tuple[PlacedStep, ...]
    inputs: Buffers
    """The buffers to write before the first program starts."""
    outputs: Buffers
    """The buffers to read after the last program ends."""

    @property
    def programs(self) -> tuple[PlacedProgram, ...]:
        return tuple(step.core for step in self.steps if step.core)

    @property
    def memory_bytes(self) -> int:
        return self.programs[-1].offset + self.programs[-1].program.memory_bytes

    @property
    def images(self) -> bytes:
        return b"".join(placed.program.image for placed in self.programs)

    @property
    def host_before(self) -> tuple[HostLayer, ...]:
        return _get_host_layers(self.steps[:1])

    @property
    def host_between(self) -> tuple[HostLayer, ...]:
        return _get_host_layers(self.steps[1 : len(self.programs)])

    @property
    def host_after(self) -> tuple[HostLayer, ...]:
        return _get_host_layers(self.steps[len(self.programs) :])


def build_deployment(
    fixed: FixedNetwork, core: CoreConfig, batch: int, bandwidth: float | None = None
) -> Deployment:
    """Compile `fixed`, and place its programs in one memory."""
    if not fixed.core_layers:
        raise SystolixError("no layer of this model runs on the core: there is nothing to compile")
    network = fixed.network
    source_buffers: dict[str, HostBuffer] = {}
    programs = _allocate_programs(
        compile_network(fixed, core, batch=batch, bandwidth=bandwidth), source_buffers
    )
    steps = [
        PlacedStep(
            host=_make_host_work(step.host, source_buffers),
            core=programs[index] if step.core else None,
        )
        for index, step in enumerate(partition_network(fixed))
    ]
    input_names = {*network.input_names, *(layer.name for layer in _get_host_layers(steps[:1]))}
    output_names = {*network.outputs, *_get_input_names(_get_host_layers(steps[len(programs) :]))}
    core_outputs = {
        name: output_buffer for placed in programs for name, output_buffer in placed.outputs.items()
    }
    deployment = Deployment(
        network=network,
        core=core,
        batch=batch,
        bandwidth=bandwidth,
        steps=tuple(steps),
        inputs={name: buffer for name, buffer in source_buffers.items() if name in input_names},
        outputs={name: buffer for name, buffer in core_outputs.items() if name in output_names},
    )
    check_memory_size(deployment.memory_bytes, batch)
    return deployment


def _allocate_programs(
    programs: Iterable[Program], source_buffers: dict[str, HostBuffer]
) -> list[PlacedProgram]:
    """Assign consecutive offsets, adding each tensor's first buffer to `source_buffers`."""
    placed_programs, offset, image_start = [], 0, 0
    for program in programs:
        inputs, outputs = (
            _relocate_buffers(program.inputs, offset),
            _relocate_buffers(program.outputs, offset),
        )
        for name, buffer in (inputs | outputs).items():
            source_buffers.setdefault(name, buffer)
        placed_programs.append(
            PlacedProgram(
                program=program,
                offset=offset,
                image_start=image_start,
                inputs=inputs,
                outputs=outputs,
                sources={name: source_buffers[name] for name in inputs},
            )
        )
        offset = round_up(offset + program.memory_bytes, _PAGE_BYTES)
        image_start += len(program.image)
    return placed_programs


def _make_host_work(layers: tuple[HostLayer, ...], source_buffers: Buffers) -> HostWork | None:
    if not layers:
        return None
    outputs = {
        layer.name: source_buffers[layer.name] for layer in layers if layer.name in source_buffers
    }
    inputs = {
        name: source_buffers[name]
        for name in _get_input_names(layers)
        if name in source_buffers and name not in outputs
    }
    return HostWork(layers=layers, inputs=inputs, outputs=outputs)


def _relocate_buffers(buffers: Buffers, offset: int) -> dict[str, HostBuffer]:
    return {
        name: replace(buffer, offset=offset + buffer.offset) for name, buffer in buffers.items()
    }


def _get_host_layers(steps: Iterable[PlacedStep]) -> tuple[HostLayer, ...]:
    return tuple(layer for step in steps if step.host for layer in step.host.layers)


def _get_input_names(layers: Iterable[HostLayer]) -> list[str]:
    return [name for layer in layers for name in layer.input_names]
