"""The cocotb test, which models the host CPU inside the simulator.

For each `RunRequest` on its socket it writes the core's registers, waits for the interrupt, and
replies with the counters and any violation. It serves both the fast and the peer bench.
"""

import os
import signal
import socket
from collections.abc import Awaitable
from typing import Any, TextIO

import cocotb
from cocotb.triggers import ClockCycles, First, SimTimeoutError, Timer, with_timeout

from systolix_hw.spec import registers
from systolix_hw.spec.registers import Register

from .fast import FastPorts
from .messages import (
    SOCKET_VARIABLE,
    Heartbeat,
    Ready,
    RunRequest,
    RunResponse,
    receive_message,
    send_message,
)
from .ports import PERIOD_NS, Ports

RESET_CYCLES = 2
SETTLE_CYCLES = 4
"""The cycles allowed from a register write's response to its effect on the interrupt."""
_ALL_BITS = (1 << 32) - 1


class _ViolationError(Exception):
    """The core violated its specification, which ends the run."""


class HostModel:
    def __init__(self, dut: Any, ports: Ports, stream: TextIO, heartbeat_cycles: int) -> None:
        self._dut = dut
        self._ports = ports
        self._stream = stream
        self._heartbeat_cycles = heartbeat_cycles

    async def run(self, request: RunRequest) -> RunResponse:
        dut = self._dut
        self._request = request
        self._ports.prepare_run(request)
        register_values, problem = {}, None
        try:
            await self._start_run()
            await self._apply_interference()
            if request.interference != "reset":
                await self._wait_for_interrupt()
            if request.interference == "start":
                await self._write_addresses()
            register_values = await self._finish_run()
        except _ViolationError as error:
            problem = str(error)
        if violation := int(dut.monitor.violation.value):
            rule = violation.to_bytes(len(dut.monitor.violation) // 8).replace(b"\0", b"").decode()
            problem = f"protocol fault near cycle {int(dut.status_cycles.value):,}: {rule}"
        response = RunResponse(
            problem=problem,
            cycles=int(dut.status_cycles.value),
            read_beats=int(dut.status_read_beats.value),
            write_beats=int(dut.status_write_beats.value),
            registers=register_values,
        )
        if problem:
            dut.monitor.violation.value = 0
            await self.reset_core()
        return response

    async def reset_core(self) -> None:
        await self._dut.clk.falling_edge
        self._dut.rst.value = 1
        await ClockCycles(self._dut.clk, RESET_CYCLES, rising=False)
        self._dut.rst.value = 0
        await self._dut.clk.falling_edge

    async def _start_run(self) -> None:
        dut, request = self._dut, self._request
        dut.host_first_address.value = request.base
        dut.host_last_address.value = request.base + request.memory_bytes - 1
        dut.host_cycle_limit.value = request.cycle_limit
        self._ports.hold_responses(request.interference in ("start", "abort"))
        await self._write_addresses()
        dut.host_starting.value = 1
        await self._write_register(registers.CONTROL, registers.START.mask)
        dut.host_starting.value = 0

    async def _write_addresses(self, xor_mask: int = 0) -> None:
        for register in registers.ADDRESSES:
            await self._write_register(register, getattr(self._request, register.name) ^ xor_mask)

    async def _apply_interference(self) -> None:
        """Write the requested start, abort or reset, `interference_cycle` cycles into the run."""
        interference = self._request.interference
        if interference is None:
            return
        await self._wait_while_running(self._request.interference_cycle)
        if interference == "reset":
            await self.reset_core()
            return
        if not registers.BUSY.extract_value(await self._read_register(registers.STATUS)):
            raise _ViolationError("STATUS is not busy although a write response is pending")
        if interference == "start":
            await self._write_addresses(xor_mask=_ALL_BITS)
        command = registers.START if interference == "start" else registers.ABORT
        await self._write_register(registers.CONTROL, command.mask)
        await ClockCycles(self._dut.clk, SETTLE_CYCLES)
        self._ports.hold_responses(False)

    async def _wait_for_interrupt(self) -> None:
        """Wait for the run to end. At each heartbeat, report progress and check for a hang."""
        dut = self._dut
        transfers = active = last_activity_cycle = 0
        while await self._wait_while_running(self._heartbeat_cycles):
            cycles = int(dut.status_cycles.value)
            send_message(self._stream, Heartbeat(cycles))
            previous_counts = transfers, active
            transfers = int(dut.status_transfers.value)
            if transfers == previous_counts[0]:
                active = await self._read_register(registers.ACTIVE)
            if (transfers, active) != previous_counts:
                last_activity_cycle = cycles
            elif cycles - last_activity_cycle >= self._request.timeout_cycles:
                break
        if not dut.status_interrupt.value:
            reason = "no bus or array activity" if dut.status_running.value else "no interrupt"
            cycles = int(dut.status_cycles.value) - (
                last_activity_cycle if dut.status_running.value else 0
            )
            done = registers.DONE.extract_value(await self._read_register(registers.STATUS))
            hint = ", although STATUS says done" if done else ""
            raise _ViolationError(f"hang: {reason} in {cycles:,} cycles{hint}")

    async def _finish_run(self) -> dict[str, int]:
        register_values = {
            register.name: await self._read_register(register)
            for register in registers.REGISTERS
            if "r" in register.access
        }
        self._expect_interrupt(
            bool(registers.DONE.extract_value(register_values[registers.STATUS.name]))
        )
        if self._request.acknowledge:
            await self._write_register(registers.CONTROL, registers.ACKNOWLEDGE.mask)
            await ClockCycles(self._dut.clk, SETTLE_CYCLES)
            self._expect_interrupt(False)
        return register_values

    def _expect_interrupt(self, level: bool) -> None:
        if self._dut.irq.value != level:
            raise _ViolationError("the interrupt does not stay high until acknowledged, then low")

    async def _wait_while_running(self, cycles: int) -> bool:
        """Wait for `cycles` cycles or the end of the run. Return whether it is still running."""
        running = self._dut.status_running
        if running.value:
            await First(running.falling_edge, Timer(cycles * PERIOD_NS, "ns"))
            # Let every result of this clock edge settle.
            await self._dut.clk.falling_edge
        return bool(running.value)

    async def _read_register(self, register: Register) -> int:
        return await self._await_response(self._ports.read_register(register.offset), register)

    async def _write_register(self, register: Register, value: int) -> None:
        await self._await_response(self._ports.write_register(register.offset, value), register)

    async def _await_response[T](self, access: Awaitable[T], register: Register) -> T:
        request = self._request
        cycles = int(200 * request.stall_span / (1 - max(request.stalls)))
        try:
            return await with_timeout(access, cycles * PERIOD_NS, "ns")
        except SimTimeoutError:
            name = register.name.upper()
            raise _ViolationError(f"hang: an access to {name} timed out") from None


def _make_ports(dut: Any) -> Ports:
    if "peer" not in cocotb.plusargs:
        return FastPorts(dut)
    from .peer import PeerPorts

    return PeerPorts(dut)


@cocotb.test()
async def serve_requests(dut: Any) -> None:
    connection = socket.socket(fileno=int(os.environ[SOCKET_VARIABLE]))
    with connection, connection.makefile("rw") as stream:
        send_message(stream, Ready())
        # Writes at time zero would race with the bench's initial values.
        await Timer(PERIOD_NS, "ns")
        # Icarus has installed handlers that make these signals look like a $finish in the design.
        for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)
        host = HostModel(dut, _make_ports(dut), stream, int(cocotb.plusargs["heartbeat"]))
        await host.reset_core()
        while isinstance(request := receive_message(stream), RunRequest):
            send_message(stream, await host.run(request))
