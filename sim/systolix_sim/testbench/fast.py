"""The fast bench's `Ports`: drives the Verilog memory model and register master in bench.sv."""

from typing import Any

from .messages import RunRequest

_BANDWIDTH_SCALE = 1 << 16
"""One byte per cycle in the fixed-point unit of `host_bandwidth`, as in memory.sv."""


class FastPorts:
    def __init__(self, dut: Any) -> None:
        self._dut = dut

    def prepare_run(self, request: RunRequest) -> None:
        dut = self._dut
        dut.host_file_index.value = request.file_index
        dut.host_origin.value = request.origin
        dut.host_latency.value = request.latency
        dut.host_bandwidth.value = round(request.bandwidth * _BANDWIDTH_SCALE)
        dut.host_seed.value = request.seed
        thresholds = bytes(int(probability * 256) for probability in request.stalls)
        dut.host_stalls.value = int.from_bytes(thresholds, "little")
        dut.host_stall_span.value = request.stall_span - 1
        dut.host_lazy.value = request.lazy
        dut.host_failing_read.value = request.failing_read
        dut.host_failing_write.value = request.failing_write

    def hold_responses(self, hold: bool) -> None:
        self._dut.host_hold_responses.value = hold

    async def read_register(self, offset: int) -> int:
        await self._access_register(offset, write=False)
        # The monitor reports any X in the data.
        return int(self._dut.status_data.value.resolve("zeros"))

    async def write_register(self, offset: int, value: int) -> None:
        self._dut.host_data.value = value
        await self._access_register(offset, write=True)

    async def _access_register(self, offset: int, *, write: bool) -> None:
        dut = self._dut
        dut.host_address.value = offset
        dut.host_write.value = write
        dut.host_request.value = not dut.status_response.value
        await dut.status_response.value_change
        await dut.clk.falling_edge
