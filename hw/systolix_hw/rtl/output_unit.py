"""The output engine: reads finished sums, requantizes them and stores them, pixel by pixel."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..spec import isa
from ..spec.sizes import AccumulatorSize, BusSize, LaneSize
from ..spec.timing import RAM_LATENCY, SUM_READ_LATENCY, get_lane_latency
from .accumulators import make_readout_signature
from .beat_packer import GROUP_DESTINATION, BeatPacker
from .channel_constants import ChannelConstants
from .common.component import Component
from .common.copies import add_register_copy
from .common.counters import RasterCounter, add_loop_counter
from .common.instructions import (
    INSTRUCTION_STREAM,
    INSTRUCTION_WORD,
    OUTPUT_CONFIG,
    has_opcode,
    make_instruction_layout,
)
from .common.pipeline import add_delay, add_up_down_counter, make_resetless, make_signal
from .loader import TABLE_UPLOAD_BITS, make_upload_signature
from .requantize_lane import RequantizeLane
from .write_buffer import make_beat_layout


class OutputUnit(Component):
    """Executes the `output`, `layout`, `store` and `end` instructions.

    A store reads one sum for each lane from `accumulators` in every cycle in which its bank is not
    busy and, if it goes `to_memory` and not `to_chip`, `write_buffer_ready` is high. Sums already
    in the lanes never stall, and leave after `get_output_path_latency` cycles. Consecutive stores
    are three cycles apart, but `output` waits until the lanes are empty.

    `constants` and `table` come from the loader. `store_done` pulses with a store's last beat, and
    `finished` rises on `end`.
    """

    def __init__(self, bus: BusSize, sums: AccumulatorSize, lane: LaneSize) -> None:
        self._bus, self._sums, self._lane = bus, sums, lane
        beats = stream.Signature(make_beat_layout(bus), always_ready=True)
        super().__init__(
            {
                "instructions": In(INSTRUCTION_STREAM),
                "constants": In(make_upload_signature(bus.bits)),
                "table": In(make_upload_signature(TABLE_UPLOAD_BITS)),
                "accumulators": Out(make_readout_signature(sums)),
                "to_memory": Out(beats),
                "to_chip": Out(beats),
                "write_buffer_ready": In(1),
                "store_done": Out(1),
                "finished": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.packer = packer = BeatPacker(self._bus, self._sums.lanes)
        wiring.connect(m, packer.to_memory, wiring.flipped(self.to_memory))
        wiring.connect(m, packer.to_chip, wiring.flipped(self.to_chip))
        m.d.comb += self.store_done.eq(packer.store_done)

        instruction = make_resetless(INSTRUCTION_WORD)
        output_config = make_resetless(OUTPUT_CONFIG)
        layout = make_resetless(make_instruction_layout(isa.LAYOUT))
        reading = Signal()
        restart = Signal()
        step = Signal()
        can_read = ~self.accumulators.busy.bit_select(instruction.store.bank, 1) & (
            self.write_buffer_ready | layout.on_chip
        )
        group, destination = self._generate_addresses(m, instruction.store, layout, restart, step)
        continues = restart | reading & ~(step & destination.ends_store)
        m.d.sync += [reading.eq(continues), step.eq(continues & can_read), restart.eq(0)]
        latency = 1 + SUM_READ_LATENCY + get_lane_latency(self._lane)
        stores_in_flight = add_up_down_counter(
            m, "stores_in_flight", up=restart, down=packer.store_done, maximum=latency
        )

        with m.FSM():
            with m.State("accept"):
                m.d.comb += self.instructions.ready.eq(1)
                m.d.sync += instruction.eq(self.instructions.payload)
                with m.If(self.instructions.valid):
                    m.next = "decode"
            with m.State("decode"):
                with m.If(has_opcode(instruction, isa.STORE)):
                    m.d.sync += restart.eq(1)
                    m.next = "store"
                with m.Elif(has_opcode(instruction, isa.LAYOUT)):
                    m.next = "set_layout"
                with m.Elif(has_opcode(instruction, isa.END)):
                    m.d.sync += self.finished.eq(1)
                with m.Elif(stores_in_flight == 0):
                    m.next = "set_config"
            with m.State("set_layout"):
                m.d.sync += layout.eq(instruction)
                m.next = "accept"
            with m.State("set_config"):
                m.d.sync += output_config.eq(instruction)
                m.next = "accept"
            with m.State("store"):
                with m.If(step & destination.ends_store):
                    m.next = "accept"

        values = self._build_lanes(m, output_config, group)
        m.d.comb += [
            packer.groups.valid.eq(add_delay(m, step, latency, "valid", reset=True)),
            packer.groups.payload.destination.eq(add_delay(m, destination, latency, "destination")),
            *(packer.groups.payload.values[n].eq(value) for n, value in enumerate(values)),
        ]
        return m

    def _build_lanes(self, m: Module, output_config: Any, group: Value) -> list[Any]:
        m.submodules.constants = constants = ChannelConstants(
            self._bus, self._sums.lanes, self._lane
        )
        wiring.connect(m, wiring.flipped(self.constants), constants.upload)
        wiring.connect(m, wiring.flipped(self.table), constants.table_upload)
        m.d.comb += constants.group.eq(
            add_delay(m, group, 1 + SUM_READ_LATENCY - RAM_LATENCY, "group")
        )
        values = []
        for index in range(self._sums.lanes):
            m.submodules[f"lane{index}"] = lane = RequantizeLane(self._lane)
            m.d.comb += [
                lane.output_config.eq(add_register_copy(m, output_config, f"output_config{index}")),
                lane.table_write.eq(constants.table_write),
                lane.rounding.eq(constants.rounding[index]),
                lane.requantization.eq(constants.requantization[index]),
                lane.sum.eq(self.accumulators.sums[index]),
            ]
            values.append(lane.result)
        return values

    def _generate_addresses(
        self, m: Module, store: Any, layout: Any, restart: Value, step: Value
    ) -> tuple[Value, Any]:
        """Iterate over pixels and, within each, over groups of `lanes` channels.

        The sums are stored one tile of array columns after another. Their address is driven a cycle
        later. Returns the index of the group's constants, and the group's destination.
        """
        size, accumulators = self._sums, self.accumulators
        ends_pixel = add_loop_counter(m, "group", store.groups, restart=restart, step=step)
        m.submodules.sums = sums = RasterCounter(len(accumulators.address))
        m.submodules.pixels = pixels = RasterCounter(isa.ADDRESS_BITS)
        for raster, (base, column_stride, row_stride) in {
            sums: (store.accumulator, 1, store.sum_row_stride),
            pixels: (store.address, layout.column_stride, layout.row_stride),
        }.items():
            m.d.comb += [
                raster.base.eq(base),
                raster.column_stride.eq(column_stride),
                raster.row_stride.eq(row_stride),
                raster.columns.eq(store.columns),
                raster.count.eq(store.pixels),
                raster.restart.eq(restart),
                raster.step.eq(step & ends_pixel),
            ]

        group = make_resetless(range(isa.CONSTANT_DEPTH))
        group_in_tile = make_resetless(len(accumulators.group))
        tile_offset = make_resetless(len(accumulators.address))
        tile_groups = Mux(
            layout.depthwise, *(n // size.lanes - 1 for n in (size.depthwise_columns, size.columns))
        )
        with m.If(restart | step & ends_pixel):
            m.d.sync += [group.eq(0), group_in_tile.eq(0), tile_offset.eq(0)]
        with m.Elif(step):
            m.d.sync += [group.eq(group + 1), group_in_tile.eq(group_in_tile + 1)]
            with m.If(group_in_tile == tile_groups):
                m.d.sync += [
                    group_in_tile.eq(0),
                    tile_offset.eq(tile_offset + store.sum_tile_stride),
                ]
        m.d.sync += [
            accumulators.address.eq(sums.address + tile_offset),
            accumulators.group.eq(group_in_tile),
            accumulators.bank.eq(store.bank),
        ]

        destination = make_signal(GROUP_DESTINATION)
        m.d.comb += [
            destination.address.eq(
                pixels.address + (group << (size.lanes - 1).bit_length() << layout.wide)
            ),
            destination.wide.eq(layout.wide),
            destination.on_chip.eq(layout.on_chip),
            destination.ends_chunk.eq(ends_pixel & (pixels.last_column | ~store.contiguous)),
            destination.ends_store.eq(ends_pixel & pixels.last_item),
        ]
        return (store.constants + group)[: len(group)], destination
