"""A pipeline register for the responses on LiteX's Wishbone bus."""

from typing import Any

from litex.soc.interconnect import wishbone


def register_answers(soc: Any) -> None:
    """Register each bus master's responses, which would otherwise limit a full FPGA's clock.

    They reach the CPU one cycle later.
    """
    for name, cpu in list(soc.bus.masters.items()):
        soc.bus.masters[name] = bus = wishbone.Interface.like(cpu)
        soc.comb += [
            cpu.connect(bus, omit={"stb", "ack", "err", "dat_r"}),
            bus.stb.eq(cpu.stb & ~cpu.ack & ~cpu.err),
        ]
        soc.sync += [
            cpu.ack.eq(bus.ack & bus.stb),
            cpu.err.eq(bus.err & bus.stb),
            cpu.dat_r.eq(bus.dat_r),
        ]
