"""The simulated system memory: a file that Python maps and the simulator reads and writes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from systolix_hw.compiler.arithmetic import round_up
from systolix_hw.compiler.program import HostBuffer, Program
from systolix_model.formats import IntArray
from systolix_model.support.workspace import translate_write_errors

GUARD_BYTES = 64
PAGE_BYTES = 4096
DEFAULT_BASE = 0x1000_0000


@dataclass(frozen=True)
class BufferGroup:
    """A program's input or output buffers, relocated together by `shift` bytes."""

    buffers: Mapping[str, HostBuffer]
    shift: int = 0

    @property
    def spans(self) -> dict[str, range]:
        """Each buffer's byte range, relative to the program's base address."""
        starts = (
            (name, buffer, buffer.offset + self.shift) for name, buffer in self.buffers.items()
        )
        return {name: range(start, start + buffer.size) for name, buffer, start in starts}

    @property
    def extent(self) -> range:
        spans = self.spans.values()
        return range(min(span.start for span in spans), max(span.stop for span in spans))

    def get_register_value(self, base: int) -> int:
        """The value for the INPUTS or OUTPUTS register: zero unless the group is relocated."""
        return base + self.extent.start if self.shift else 0

    def relocate_to(self, start: int) -> BufferGroup:
        return BufferGroup(self.buffers, self.shift + start - self.extent.start)


class SimulatedMemory:
    """A program's memory between two guard regions. Bytes that the host does not set are random.

    `relocatable` appends space to which the inputs and outputs can be relocated. Offsets are
    relative to the program's base address.
    """

    def __init__(self, program: Program, path: Path, *, relocatable: bool = False) -> None:
        self.program = program
        self.inputs, self.outputs = BufferGroup(program.inputs), BufferGroup(program.outputs)
        relocation_bytes = _compute_relocation_bytes(self.inputs) + _compute_relocation_bytes(
            self.outputs
        )
        self.size = program.memory_bytes + relocation_bytes * relocatable
        # Allocate the file first: writing to a mapped page on a full disk kills the process.
        with translate_write_errors():
            path.write_bytes(bytes(self.size + 2 * GUARD_BYTES))
        self._bytes = np.memmap(path, np.uint8, "r+")
        self.write_bytes(0, program.image)
        self._protected: list[tuple[int, bytes]] = []

    def relocate_buffers(
        self, random: np.random.Generator, *, move_inputs: bool, move_outputs: bool
    ) -> None:
        """Relocate the inputs and outputs, if requested, to a random bus beat within a page."""
        program, beat_bytes = self.program, self.program.core.bus_bytes

        def make_group(
            buffers: Mapping[str, HostBuffer], is_relocated: bool, region_start: int
        ) -> BufferGroup:
            if not is_relocated:
                return BufferGroup(buffers)
            return BufferGroup(buffers).relocate_to(
                region_start + beat_bytes * int(random.integers(PAGE_BYTES // beat_bytes))
            )

        # Outputs precede inputs here, the reverse of their order in the program.
        self.outputs = make_group(program.outputs, move_outputs, program.memory_bytes)
        self.inputs = make_group(
            program.inputs, move_inputs, self.size - _compute_relocation_bytes(self.inputs)
        )

    def draw_boundary_base(self, random: np.random.Generator) -> int:
        """Draw a 32-bit base address that puts a buffer edge within 3 beats of a 4 KB boundary."""
        spans = (*self.inputs.spans.values(), *self._get_writable_spans())
        edge = random.choice([0, *(edge for span in spans for edge in (span.start, span.stop))])
        beat_bytes = self.program.core.bus_bytes
        page_offset = (
            (int(random.integers(-3, 4)) - int(edge) // beat_bytes) * beat_bytes % PAGE_BYTES
        )
        last_page = ((1 << 32) - self.size) // PAGE_BYTES - 2
        # The page below a power of two makes an address carry through many bits.
        carry_page = (1 << int(random.integers(1, 20))) - 1
        random_page = int(random.integers(1, last_page))
        return int(random.choice((last_page, random_page, carry_page))) * PAGE_BYTES + page_offset

    def write_bytes(self, offset: int, data: bytes) -> None:
        self._get_view(offset, offset + len(data))[:] = np.frombuffer(data, np.uint8)

    def prepare_run(self, inputs: Mapping[str, IntArray], random: np.random.Generator) -> None:
        """Write `inputs`, and fill the guards and all other data regions with random bytes."""
        program = self.program
        self.write_bytes(-GUARD_BYTES, random.bytes(GUARD_BYTES))
        data_bytes = self.size - len(program.image)
        self.write_bytes(len(program.image), random.bytes(data_bytes + GUARD_BYTES))
        for name, span in self.inputs.spans.items():
            self.write_bytes(span.start, program.inputs[name].pack_values(inputs[name]))
        self._protected = [
            (start, self._get_view(start, stop).tobytes())
            for start, stop in self._iter_protected_spans()
        ]

    def read_outputs(self) -> dict[str, IntArray]:
        return {
            name: self.program.outputs[name].unpack_values(
                self._get_view(span.start, span.stop).tobytes()
            )
            for name, span in self.outputs.spans.items()
        }

    def find_stray_write(self) -> int | None:
        """The first offset outside outputs and scratch changed since `prepare_run`, or None."""
        for start, snapshot in self._protected:
            changed = self._get_view(start, start + len(snapshot)) != np.frombuffer(
                snapshot, np.uint8
            )
            if changed.any():
                return start + int(changed.argmax())
        return None

    def _get_writable_spans(self) -> list[range]:
        return [*self.outputs.spans.values(), *(span for _, span in self.program.scratch)]

    def _iter_protected_spans(self) -> Iterator[tuple[int, int]]:
        position = -GUARD_BYTES
        for span in sorted(self._get_writable_spans(), key=lambda span: span.start):
            if span.start > position:
                yield position, span.start
            position = max(position, span.stop)
        yield position, self.size + GUARD_BYTES

    def _get_view(self, start: int, end: int) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
        return self._bytes[GUARD_BYTES + start : GUARD_BYTES + end]


def _compute_relocation_bytes(group: BufferGroup) -> int:
    return round_up(len(group.extent), GUARD_BYTES) + PAGE_BYTES + GUARD_BYTES
