"""Bridges the core's AXI bus, of any width, to a native port of LiteDRAM's controller."""

from typing import Any

from litedram.common import LiteDRAMNativePort
from litedram.frontend.axi import LiteDRAMAXI2NativeR, LiteDRAMAXI2NativeW
from litex.gen import LiteXModule
from litex.soc.interconnect import axi, stream
from migen import Array, If, Replicate, Signal

_BUFFER_BEATS = 32
"""The outstanding beats in each direction, enough to cover the controller's latency."""


class DramPort(LiteXModule):
    """Serves `bus` from a new port of `crossbar`. Addresses wrap at the memory's size."""

    def __init__(self, bus: Any, crossbar: Any) -> None:
        port = crossbar.get_port()
        if bus.data_width > port.data_width:
            narrow_bus = axi.AXIInterface(data_width=port.data_width)
            self.converter = axi.AXIConverter(bus, narrow_bus)
            bus = narrow_bus
        self.width_adapter = _WidthAdapter(port, bus.data_width)
        native_port = self.width_adapter.port
        self.write = LiteDRAMAXI2NativeW(bus, native_port, _BUFFER_BEATS, base_address=0)
        self.read = LiteDRAMAXI2NativeR(bus, native_port, _BUFFER_BEATS, base_address=0)

        # A DRAM bus turnaround costs as much as a long burst, so each direction keeps the grant
        # until it has no request. Neither starves, since the core needs both to make progress.
        writing = Signal()
        self.comb += [self.write.cmd_grant.eq(writing), self.read.cmd_grant.eq(~writing)]
        self.sync += If(
            self.write.cmd_request != self.read.cmd_request, writing.eq(self.write.cmd_request)
        )


class _WidthAdapter(LiteXModule):
    """Adapts `wide_port` to a `port` of `width` bits, each word of which is one lane of it.

    LiteDRAM's own converter merges adjacent words, and hangs behind its AXI front end.
    """

    def __init__(self, wide_port: Any, width: int) -> None:
        lane_count = wide_port.data_width // width
        lane_bits = (lane_count - 1).bit_length()
        self.port = port = LiteDRAMNativePort("both", wide_port.address_width + lane_bits, width)
        # Register valid and ready, or the crossbar would be the critical path.
        self.commands = stream.Buffer(wide_port.cmd.description, pipe_valid=True, pipe_ready=True)
        self.comb += [
            port.cmd.connect(self.commands.sink, omit={"addr"}),
            self.commands.sink.addr.eq(port.cmd.addr[lane_bits:]),
            self.commands.source.connect(wide_port.cmd),
            port.wdata.connect(wide_port.wdata, omit={"data", "we"}),
            wide_port.rdata.connect(port.rdata, omit={"data"}),
        ]

        def track_lane(is_write: int, data: Any) -> Any:
            """Return the lane of the current `data` beat. Beats are in command order."""
            if not lane_bits:
                return 0
            lane_fifo = stream.SyncFIFO([("lane", lane_bits)], 2 * _BUFFER_BEATS)
            self.submodules += lane_fifo
            self.comb += [
                lane_fifo.sink.valid.eq(
                    port.cmd.valid & port.cmd.ready & (port.cmd.we == is_write)
                ),
                lane_fifo.sink.lane.eq(port.cmd.addr),
                lane_fifo.source.ready.eq(data.valid & data.ready),
            ]
            return lane_fifo.source.lane

        def split_lanes(word: Any) -> Any:
            size = len(word) // lane_count
            return Array(word[lane * size : (lane + 1) * size] for lane in range(lane_count))

        self.comb += [
            wide_port.wdata.data.eq(Replicate(port.wdata.data, lane_count)),
            split_lanes(wide_port.wdata.we)[track_lane(1, port.wdata)].eq(port.wdata.we),
            port.rdata.data.eq(split_lanes(wide_port.rdata.data)[track_lane(0, port.rdata)]),
        ]
