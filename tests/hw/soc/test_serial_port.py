"""The timeouts of a serial line, on a pseudo-terminal with something other than a board on it."""

import os
import threading
import tty
from contextlib import contextmanager, suppress

import pytest

from systolix_hw.soc import serial_port
from systolix_hw.soc.monitor import BoardError, Monitor
from systolix_model.support.errors import SystolixError
from systolix_model.support.progress import ignore_progress


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(serial_port, "_USB_LATENCY_SECONDS", 0.5)
    monkeypatch.setattr(serial_port, "_IDLE_SECONDS", 0.01)


@contextmanager
def open_link(traffic=b"", interval_seconds=0.05):
    """The device writes `traffic` repeatedly, and never reads."""
    device, port = os.openpty()
    tty.setraw(port)
    os.set_blocking(device, False)
    stopped = threading.Event()

    def write_traffic():
        while not stopped.wait(interval_seconds):
            with suppress(BlockingIOError):
                os.write(device, traffic)

    (thread := threading.Thread(target=write_traffic)).start()
    try:
        with serial_port.open_serial_link(os.ttyname(port), 1_000_000) as link:
            yield link
    finally:
        stopped.set()
        thread.join()
        os.close(device)
        os.close(port)


@pytest.mark.parametrize(
    ("traffic", "expected"),
    [
        (b"temperature 21.5\r\n", "timed out 4 times .*temperature.*check that the port"),
        (b".", r"timed out 4 times .*b'\.+'"),
        (b"\6\0", "in all 4 attempts"),
        (b"", "did not respond"),
    ],
)
def test_read_times_out_despite_foreign_traffic(traffic, expected):
    with open_link(traffic) as link, pytest.raises(BoardError, match=expected):
        Monitor(link, ignore_progress).read_memory(0, 16)


def test_send_times_out_if_device_does_not_read():
    with pytest.raises(SystolixError, match="Write timeout"), open_link() as link:
        link.send(bytes(1 << 20))
