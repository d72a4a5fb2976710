"""A `SerialLink` to a physical board, over a serial port, with pyserial."""

import errno
import os
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from systolix_model.support.errors import SystolixError, get_first_line

from .design import check_soc_packages
from .monitor import SerialLink

_IDLE_SECONDS = 0.25
"""After this idle time, the monitor has dropped any truncated command."""
_MAX_DRAIN_READS = 8
_DRAIN_BYTES = 1 << 16
_USB_LATENCY_SECONDS = 1.0
_BITS_PER_BYTE = 10
_ERRNO_MESSAGES = {
    errno.EACCES: "permission is denied; join the group that owns it, which is often `dialout`",
    errno.EAGAIN: "another program is using it",
}


class _SerialPortLink:
    """A timeout runs from the last `send`, so unrelated traffic cannot restart it."""

    def __init__(self, port: Any) -> None:
        self._port = port
        port.timeout = _IDLE_SECONDS
        port.write_timeout = _USB_LATENCY_SECONDS + self._get_transfer_seconds(_DRAIN_BYTES)
        self._transfer_end = time.monotonic()
        """When the last `send` and the reads since then would end, at the full baud rate."""

    def _get_transfer_seconds(self, byte_count: int) -> float:
        return float(byte_count * _BITS_PER_BYTE / self._port.baudrate)

    def send(self, data: bytes) -> None:
        self._port.write(data)
        # Not flush(), which has no timeout if the device stops reading.
        self._transfer_end = time.monotonic() + self._get_transfer_seconds(len(data))

    def receive(self, count: int, timeout_seconds: float) -> bytes:
        self._transfer_end += self._get_transfer_seconds(count)
        deadline = self._transfer_end + timeout_seconds + _USB_LATENCY_SECONDS
        data = b""
        while len(data) < count and (time.monotonic() < deadline or self._port.in_waiting):
            data += self._port.read(count - len(data))
        return data

    def discard_input(self) -> None:
        time.sleep(max(self._transfer_end - time.monotonic(), 0))
        for _ in range(_MAX_DRAIN_READS):
            if not self._port.read(_DRAIN_BYTES):
                return


@contextmanager
def open_serial_link(device: str, baud: int) -> Iterator[SerialLink]:
    check_soc_packages()
    import serial

    try:
        with serial.Serial(device, baud, exclusive=True) as port:
            link = _SerialPortLink(port)
            link.discard_input()
            yield link
    except (serial.SerialException, termios.error) as error:
        error_number = getattr(error, "errno", None)
        cause = (
            _ERRNO_MESSAGES.get(error_number, os.strerror(error_number))
            if error_number
            else get_first_line(error)
        )
        raise SystolixError(f"cannot use the serial port {device}: {cause}") from None
