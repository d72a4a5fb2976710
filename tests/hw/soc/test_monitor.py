"""`Monitor` against the ROM's C code, compiled natively, over a link with injected faults."""

import struct
import subprocess
from contextlib import ExitStack
from importlib import resources
from pathlib import Path

import pytest

from support.exports import run_process
from systolix_hw.soc.monitor import (
    BoardError,
    Monitor,
    build_rom_image,
    encode_call_command,
    encode_write_command,
)
from systolix_model.support.progress import ignore_progress
from systolix_sim.simulators.tools import find_compiler

RAM = 0x4000_0000
DATA = b"twelve bytes"
TIMEOUT_POLLS = 16
FAULTS = {
    "lost": lambda byte: b"",
    "changed": lambda byte: bytes([byte ^ 4]),
    "doubled": lambda byte: bytes([byte, byte]),
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("monitor")
    for name in ("generated/csr.h", "generated/mem.h", "liblitedram/sdram.h", "system.h"):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(f'#include "{Path(__file__).with_name("machine.h")}"\n')
    source = resources.files("systolix_hw.soc") / "sources" / "monitor.c"
    run_process(
        find_compiler().command, "-xc", "-I.", str(source), "-o", "monitor", directory=directory
    )
    return directory / "monitor"


class FaultyLink:
    """Passes each byte, in either direction, through `inject_fault(index, byte)`."""

    def __init__(self, board):
        self._board, self._received = board, b""
        self.count, self.inject_fault = 0, lambda _index, byte: bytes([byte])

    def _transfer_byte(self, byte):
        self.count += 1
        return self.inject_fault(self.count - 1, byte)

    def send(self, data):
        arriving = b"".join(map(self._transfer_byte, data))
        self._board.stdin.write(b"".join(bytes([1, byte]) for byte in arriving))

    def _poll_board(self):
        for _ in range(TIMEOUT_POLLS):
            self._board.stdin.write(b"\0\0")
            self._board.stdin.flush()
            while (pair := self._board.stdout.read(2))[0]:
                self._received += self._transfer_byte(pair[1])

    def receive(self, count, _timeout_seconds):
        if len(self._received) < count:
            self._poll_board()
        data, self._received = self._received[:count], self._received[count:]
        return data

    def discard_input(self):
        self._poll_board()
        self._received = b""


@pytest.fixture
def connect(program):
    def start_monitor(working_dram=1):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        board = subprocess.Popen([program], env={"WORKING_DRAM": str(working_dram)}, **pipes)
        link = FaultyLink(stack.enter_context(board))
        link.discard_input()
        return link, Monitor(link, ignore_progress)

    with ExitStack() as stack:
        yield start_monitor


def test_chunked_write_reads_back(connect):
    _, monitor = connect()
    data = bytes(range(251)) * 35
    monitor.write_memory(RAM + 8, data)
    assert monitor.read_memory(RAM + 8, len(data)) == data


@pytest.mark.parametrize("fault", FAULTS)
def test_single_byte_fault_is_retried_without_memory_corruption(connect, fault):
    link, monitor = connect()
    original = monitor.read_memory(RAM, 64)

    def write_and_read(data):
        link.count = 0
        monitor.write_memory(RAM + 16, data)
        assert monitor.read_memory(RAM + 16, len(data)) == data

    write_and_read(DATA)
    for fault_index in range(link.count):
        link.inject_fault = lambda index, byte, fault_index=fault_index: (
            FAULTS[fault](byte) if index == fault_index else bytes([byte])
        )
        write_and_read(data := DATA[:-1] + bytes([fault_index]))
        link.count = fault_index + 1
        assert monitor.read_memory(RAM, 64) == original[:16] + data + original[28:]


def test_persistent_fault_fails_without_calling_corrupt_address(connect):
    link, monitor = connect()
    link.inject_fault = lambda _, byte: bytes([byte ^ 4 * (byte == 0x80)])
    with pytest.raises(BoardError, match="in all 4 attempts; check the cable"):
        monitor.call_function(RAM + 0x80, [], 1)


def test_invalid_command_and_dram_failure_are_reported(connect):
    with pytest.raises(BoardError, match="failed: invalid command"):
        connect()[1].read_memory(RAM + 0x40_0000, 4)
    with pytest.raises(BoardError, match=r"failed: the DRAM failed its initialization or test$"):
        connect(working_dram=0)[1].read_memory(RAM, 16)


class ScriptedLink:
    """Records each command, and replies with the next of `responses`."""

    def __init__(self, *responses):
        self.sent, self._responses, self._response = [], iter(responses), b""

    def send(self, data):
        self.sent.append(data)
        self._response = next(self._responses)

    def receive(self, count, _timeout_seconds):
        data, self._response = self._response[:count], self._response[count:]
        return data

    def discard_input(self):
        pass


def make_ok_response(command, text=b""):
    total = 0
    for word in (*struct.unpack(f"<{len(command) // 4}I", command), *text):
        total = (33 * total + word) % 2**32
    return text + b"\6ok %d\r\n" % total


def test_call_with_corrupt_output_is_retried_with_inputs():
    write, call = encode_write_command(RAM, DATA), encode_call_command(RAM)
    printed = make_ok_response(call, b"42\r\nfailed\r\nok 1")
    link = ScriptedLink(
        make_ok_response(write), printed.replace(b"42", b"43", 1), make_ok_response(write), printed
    )
    assert Monitor(link, ignore_progress).call_function(RAM, [(RAM, DATA)], 1) == [
        "42",
        "failed",
        "ok 1",
    ]
    assert link.sent == [write, call] * 2


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (b"x" * 70_000, "no response from the firmware, but only b'xxx"),
        (b"\6" * 70_000, "corrupted"),
        (b"", "did not respond"),
        (b"no \x1b[2J\r\n\6failed\r\n", r"failed: no \\x1b"),
    ],
)
def test_invalid_response_is_rejected(response, cause):
    with pytest.raises(BoardError, match=cause):
        Monitor(ScriptedLink(*[response] * 4), ignore_progress).read_memory(8, 4)


def test_rom_image_is_none_if_commands_overflow():
    assert build_rom_image(b"code", [b"1234"], 16) == b"code\1\0\0\0001234\0\0\0\0"
    assert build_rom_image(b"code", [b"1234"], 8) is None
