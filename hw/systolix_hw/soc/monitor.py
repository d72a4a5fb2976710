"""The host's client for the boot monitor, the ROM program that loads and calls the firmware.

A command is four little-endian words: an opcode (W to write, R to read, X to call), an address, a
word count and a checksum. The response is any printed text, then `_STATUS_MARKER` and a status
line. `sources/monitor.c` has the details.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from systolix_model.support.errors import SystolixError
from systolix_model.support.progress import Progress
from systolix_model.support.text import escape_unprintable

WORD_BYTES = 4
_CHUNK_BYTES = 1 << 13
"""The maximum payload of one command, so that a retry is cheap."""
_RESPONSE_TIMEOUT_SECONDS = 0.01
_MAX_RESPONSE_BYTES = 1 << 16
_EXCERPT_BYTES = 32
_MAX_ATTEMPTS = 4
_STATUS_MARKER = b"\6"


class BoardError(SystolixError):
    """The board, real or simulated, failed a command or gave a wrong result."""


class _TransmissionError(BoardError):
    """A transmission error, after which the command is retried."""


class _UnexpectedDataError(_TransmissionError):
    """Data arrived without a status line. The message has an excerpt of it."""


class SerialLink(Protocol):
    """A UART connection to a real or simulated board."""

    def send(self, data: bytes) -> None: ...

    def receive(self, count: int, timeout_seconds: float) -> bytes:
        """Read `count` bytes, or fewer after `timeout_seconds` plus the transfer time."""

    def discard_input(self) -> None:
        """Discard input until the monitor has timed out of any truncated command."""


def encode_write_command(address: int, data: bytes) -> bytes:
    data += bytes(-len(data) % WORD_BYTES)
    return _encode_command("W", address, len(data) // WORD_BYTES) + data


def encode_call_command(address: int) -> bytes:
    return _encode_command("X", address, 0)


def build_rom_image(monitor: bytes, commands: Iterable[bytes], size: int) -> bytes | None:
    """Return a ROM of `size` bytes, or None if `monitor` and `commands` do not fit.

    The monitor executes `commands` at reset.
    """
    script = b"".join(commands)
    image = monitor + struct.pack("<I", len(script) // WORD_BYTES) + script
    return image.ljust(size, b"\0") if len(image) <= size else None


class Monitor:
    """Sends commands over a `SerialLink`, and retries any that are lost or corrupted."""

    def __init__(self, link: SerialLink, progress: Progress) -> None:
        self._link, self._progress = link, progress

    def wait_for_start(self, timeout_seconds: float) -> list[str]:
        """Wait for the boot status, and return the lines printed before it."""
        return _decode_lines(self._read_response(timeout_seconds)[0])

    def write_memory(self, address: int, data: bytes) -> None:
        """Write `data`, padded with up to three zero bytes to whole words."""
        for start in range(0, len(data), _CHUNK_BYTES):
            self._progress("Sending", start, len(data))
            command = encode_write_command(address + start, data[start : start + _CHUNK_BYTES])
            self._run_with_retries(partial(self._execute_command, command))

    def read_memory(self, address: int, size: int) -> bytes:
        chunks = []
        for start in range(0, size, _CHUNK_BYTES):
            word_count = -(-min(size - start, _CHUNK_BYTES) // WORD_BYTES)
            command = _encode_command("R", address + start, word_count)
            chunks.append(
                self._run_with_retries(
                    partial(self._execute_command, command, word_count=word_count)
                )
            )
        return b"".join(chunks)[:size]

    def call_function(
        self, address: int, inputs: Sequence[tuple[int, bytes]], timeout_seconds: float
    ) -> list[str]:
        """Call the function at `address`, and return the lines that it prints.

        `inputs` are (address, data) pairs. Every attempt writes them, as the call may overwrite
        them.
        """

        def attempt_command() -> bytes:
            for transfer in inputs:
                self.write_memory(*transfer)
            return self._execute_command(encode_call_command(address), timeout_seconds)

        return _decode_lines(self._run_with_retries(attempt_command))

    def _run_with_retries(self, attempt_command: Callable[[], bytes]) -> bytes:
        errors = []
        for _ in range(_MAX_ATTEMPTS):
            try:
                return attempt_command()
            except _TransmissionError as error:
                errors.append(error)
            self._link.discard_input()
        if all(isinstance(error, _UnexpectedDataError) for error in errors):
            raise BoardError(
                f"timed out {_MAX_ATTEMPTS} times with {errors[-1]}; check that the port is the "
                "board's, and that the board has this project's bitstream"
            )
        raise BoardError(
            f"bytes were lost or corrupted on the serial line in all {_MAX_ATTEMPTS} attempts; "
            "check the cable, or lower BAUD in soc.py"
        )

    def _execute_command(
        self,
        command: bytes,
        timeout_seconds: float = _RESPONSE_TIMEOUT_SECONDS,
        word_count: int = 0,
    ) -> bytes:
        """Send `command`. Return the `word_count` words read, or else the printed text."""
        self._link.send(command)
        text, status = self._read_response(timeout_seconds)
        data = self._link.receive(word_count * WORD_BYTES, timeout_seconds) if word_count else b""
        checksummed = command + struct.pack(f"<{len(text)}I", *text) + data
        if len(data) < word_count * WORD_BYTES or status != b"ok %d" % _compute_checksum(
            checksummed
        ):
            raise _TransmissionError("the response is truncated, or its checksum is wrong")
        return data or text

    def _read_response(self, timeout_seconds: float) -> tuple[bytes, bytes]:
        """Return the printed text, and the monitor's status line."""
        received = bytearray()
        while not (received.endswith(b"\n") and _STATUS_MARKER in received):
            byte = self._link.receive(1, timeout_seconds)
            if not (byte or received):
                raise BoardError("the firmware did not respond; it has hung, or is on another port")
            if not byte or len(received) == _MAX_RESPONSE_BYTES:
                if _STATUS_MARKER not in received:
                    excerpt = bytes(received[:_EXCERPT_BYTES])
                    raise _UnexpectedDataError(
                        f"no response from the firmware, but only {excerpt!r}"
                    )
                raise _TransmissionError("the firmware's response is incomplete")
            received += byte
        text, _, status = bytes(received).removesuffix(b"\r\n").rpartition(_STATUS_MARKER)
        if status == b"failed":
            raise BoardError(
                f"the firmware failed: {'; '.join(_decode_lines(text)) or 'invalid command'}"
            )
        return text, status


def _decode_lines(text: bytes) -> list[str]:
    return [escape_unprintable(line) for line in text.decode(errors="replace").splitlines()]


def _encode_command(opcode: str, address: int, word_count: int) -> bytes:
    header = struct.pack("<III", ord(opcode), address, word_count)
    return header + struct.pack("<I", _compute_checksum(header))


def _compute_checksum(data: bytes) -> int:
    """Return the words of `data` as the digits of a base-33 number, modulo 2^32."""
    words = np.frombuffer(data, "<u4")
    powers = np.full(len(words), 33, np.uint32)
    powers[:1] = 1
    return int((words[::-1] * powers.cumprod(dtype=np.uint32)).sum(dtype=np.uint32))
