"""Simulates a SoC: builds its Verilog with the harness `board.cpp`, and talks to it by socket.

The firmware's serial monitor is reached through the simulated UART, as on a real board.
"""

import socket
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from systolix_hw.soc.design import GATEWARE_DIRECTORY, TOP, SocDesign
from systolix_hw.soc.monitor import Monitor
from systolix_hw.soc.project import System
from systolix_model.support.errors import SystolixError
from systolix_model.support.progress import Progress
from systolix_model.support.workspace import Workspace

from ..simulators.build import BuildOptions
from ..simulators.verilator import build_program

_MAIN = Path(__file__).with_name("board.cpp")
_BANKS_CONFIG = f'`verilator_config\npublic_flat_rd -module "{TOP}" -var "dram_bank*"\n'
_LOG_NAME = "board.log"
_POLL_CYCLES = 50_000
_MAX_UART_BYTES = 1024
"""Larger transfers bypass the UART, where each byte costs the CPU about 50 cycles."""


class _SimulatedBoard:
    """A client of `board.cpp`: the UART as a `Line`, in simulated seconds, and the DRAM banks."""

    def __init__(self, connection: socket.socket, system_hz: float, progress: Progress) -> None:
        self._connection, self._system_hz, self._progress = connection, system_hz, progress
        self._cycles = 0

    def send(self, data: bytes) -> None:
        self.send_request("S", len(data), data=data)

    def receive(self, count: int, seconds: float) -> bytes:
        data = b""
        for _ in range(0, int(seconds * self._system_hz), _POLL_CYCLES):
            self.send_request("G", count - len(data), _POLL_CYCLES)
            data += self.read_response(*struct.unpack("<Q", self.read_response(8)))
            if len(data) == count:
                break
            self._cycles += _POLL_CYCLES
            self._progress("Simulating cycles", self._cycles, None)
        return data

    def discard_input(self) -> None:
        """Do nothing: the simulated UART loses no bytes, so it needs no resynchronization."""

    def send_request(
        self, opcode: str, count: int, argument: int = 0, offset: int = 0, data: bytes = b""
    ) -> None:
        self._connection.sendall(struct.pack("<4Q", ord(opcode), count, argument, offset) + data)

    def read_response(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (chunk := self._connection.recv(count - len(data))):
                raise ConnectionError
            data += chunk
        return data


class _BackdoorMonitor(Monitor):
    """A monitor whose large transfers access the DRAM model directly. The UART would take hours."""

    def __init__(self, board: _SimulatedBoard, design: SocDesign, progress: Progress) -> None:
        super().__init__(board, progress)
        assert design.dram
        self._board, self._origin, self._dram = board, design.ram_address, design.dram

    def write_memory(self, address: int, data: bytes) -> None:
        if len(data) <= _MAX_UART_BYTES:
            return super().write_memory(address, data)
        row_offset, rows = self._find_rows(address, len(data))
        old_bytes = self._read_rows(rows)
        new_bytes = np.frombuffer(
            old_bytes[:row_offset] + data + old_bytes[row_offset + len(data) :], np.uint8
        )
        words = new_bytes.reshape(len(rows), -1, self._dram["word_bytes"])
        for row, row_data in zip(rows, words.repeat(self._dram["spacing"], axis=1), strict=True):
            self._board.send_request("W", *self._locate_row(row), data=row_data.tobytes())
        return None

    def read_memory(self, address: int, size: int) -> bytes:
        if size <= _MAX_UART_BYTES:
            return super().read_memory(address, size)
        row_offset, rows = self._find_rows(address, size)
        return self._read_rows(rows)[row_offset : row_offset + size]

    def _find_rows(self, address: int, size: int) -> tuple[int, range]:
        """Return the offset of `address` in its DRAM row, and the rows covered in all banks."""
        first, row_offset = divmod(address - self._origin, self._dram["row_bytes"])
        return row_offset, range(first, first + -(-(row_offset + size) // self._dram["row_bytes"]))

    def _locate_row(self, row: int) -> tuple[int, int, int]:
        """Return a row's size, bank and offset. The model may use only every second word of it."""
        size = self._dram["row_bytes"] * self._dram["spacing"]
        return size, row % self._dram["banks"], row // self._dram["banks"] * size

    def _read_rows(self, rows: range) -> bytes:
        parts = []
        for size, bank, start in map(self._locate_row, rows):
            self._board.send_request("R", size, bank, start)
            parts.append(self._board.read_response(size))
        words = np.frombuffer(b"".join(parts), np.uint8).reshape(-1, self._dram["word_bytes"])
        return words[:: self._dram["spacing"]].tobytes()


@contextmanager
def open_simulated_line(
    system: System, *, install: bool, progress: Progress
) -> Iterator[_SimulatedBoard]:
    design = system.design
    program = _build_simulator(design.get_files(GATEWARE_DIRECTORY), install, progress)
    parent_socket, child_socket = socket.socketpair()
    with Workspace() as workspace, parent_socket:
        workspace.write_files(
            {name: text for name, text in system.gateware.items() if name.endswith(".init")}
        )
        with child_socket:
            arguments = map(str, (child_socket.fileno(), design.system_hz, design.core_hz))
            child = workspace.start_process(
                [program, *arguments], {}, _LOG_NAME, pass_fds=[child_socket.fileno()]
            )
        try:
            yield _SimulatedBoard(parent_socket, design.system_hz, progress)
        except ConnectionError:
            child.wait()
            cause = workspace.get_error_message(child, _LOG_NAME)
            raise SystolixError(f"the simulator stopped: {cause}") from None


@contextmanager
def open_simulated_monitor(
    system: System, *, install: bool, progress: Progress
) -> Iterator[Monitor]:
    with open_simulated_line(system, install=install, progress=progress) as board:
        yield _BackdoorMonitor(board, system.design, progress)


def _build_simulator(gateware: Mapping[str, bytes], install: bool, progress: Progress) -> Path:
    """Memories load their `.init` files at start-up, so one build serves every model."""
    verilog = {name: text for name, text in gateware.items() if name.endswith((".v", ".sv"))}
    sources = {"banks.vlt": _BANKS_CONFIG.encode(), **verilog}
    return build_program(
        sources,
        ("--top-module", TOP),
        _MAIN,
        options=BuildOptions(install=install),
        on_build=lambda: progress("Building the SoC with Verilator (once for each core)", 0, None),
    )
