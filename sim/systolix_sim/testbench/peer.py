"""The peer bench's `Ports`, which use cocotbext-axi, an independent implementation of AXI.

Its memory samples reads late and commits writes early, the opposite of the fast bench's, and has no
fixed latency.
"""

import mmap
from pathlib import Path
from random import Random
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.task import Task
from cocotb.triggers import Timer
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiSlave

from .messages import RunRequest
from .ports import PERIOD_NS


class _MemoryFile:
    """The memory file as the target of a cocotbext-axi slave, which maps OSError to SLVERR."""

    def open(self, request: RunRequest) -> None:
        with Path(f"memory{request.file_index}.bin").open("r+b") as file:
            self._bytes = mmap.mmap(file.fileno(), 0)
        self._request = request
        self._read_count = self._write_count = 0

    async def read(self, address: int, length: int) -> bytes:
        self._read_count += 1
        if self._read_count == self._request.failing_read:
            raise OSError("the requested read error")
        return self._bytes[self._get_slice(address, length)]

    async def write(self, address: int, data: bytes) -> None:
        self._write_count += 1
        if self._write_count == self._request.failing_write:
            raise OSError("the requested write error")
        self._bytes[self._get_slice(address, len(data))] = data

    def _get_slice(self, address: int, length: int) -> slice:
        start = address - self._request.origin
        if not 0 <= start <= len(self._bytes) - length:
            raise OSError("outside the memory")
        return slice(start, start + length)


class PeerPorts:
    def __init__(self, dut: Any) -> None:
        Clock(dut.clk, PERIOD_NS, "ns").start(start_high=False)
        self._memory_file = _MemoryFile()
        self._memory = AxiSlave(
            AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, self._memory_file
        )
        self._master = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), dut.clk, dut.rst)
        self._holds_responses = False
        self._stall_task: Task[None] | None = None

    def prepare_run(self, request: RunRequest) -> None:
        self._memory_file.open(request)
        if self._stall_task:
            self._stall_task.cancel()
        self._stall_task = cocotb.start_soon(self._generate_stalls(request))

    def hold_responses(self, hold: bool) -> None:
        self._holds_responses = self._memory.write_if.b_channel.pause = hold

    async def read_register(self, offset: int) -> int:
        return int(await self._master.read_dword(offset))

    async def write_register(self, offset: int, value: int) -> None:
        await self._master.write_dword(offset, value)

    async def _generate_stalls(self, request: RunRequest) -> None:
        random = Random(request.seed)
        channels = list(zip(_get_channels(self._memory), _get_channels(self._master), strict=True))
        while True:
            for (memory, master), probability in zip(channels, request.stalls, strict=True):
                memory.pause = master.pause = random.random() < probability
            self._memory.write_if.b_channel.pause |= self._holds_responses
            if not any(request.stalls):
                return
            await Timer(random.randint(1, request.stall_span) * PERIOD_NS, "ns")


def _get_channels(port: Any) -> tuple[Any, ...]:
    reads, writes = port.read_if, port.write_if
    return reads.ar_channel, reads.r_channel, writes.aw_channel, writes.w_channel, writes.b_channel
