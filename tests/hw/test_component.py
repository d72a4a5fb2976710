"""The core inside a user's own Amaranth design."""

from amaranth import ClockDomain, DomainRenamer, Module
from amaranth.sim import Simulator

from support.exports import TINY_CORE
from systolix.amaranth import Core
from systolix_hw.spec import registers


def test_misaligned_start_raises_irq_in_renamed_domain():
    m = Module()
    m.domains.npu = ClockDomain()
    core = Core(TINY_CORE)
    m.submodules.core = DomainRenamer("npu")(core)
    bus = core.s_axi

    async def write_register(ctx, register, value):
        for signal, level in (
            (bus.aw.addr, register.offset),
            (bus.w.data, value),
            (bus.w.strb, 15),
        ):
            ctx.set(signal, level)
        for signal in (bus.aw.valid, bus.w.valid, bus.b.ready):
            ctx.set(signal, 1)
        await ctx.tick("npu").until(bus.aw.ready)
        ctx.set(bus.aw.valid, 0)
        ctx.set(bus.w.valid, 0)
        await ctx.tick("npu").repeat(4)

    async def run_host(ctx):
        await write_register(ctx, registers.BASE, 1)
        assert not ctx.get(core.irq)
        await write_register(ctx, registers.CONTROL, registers.START.mask)
        await ctx.tick("npu").repeat(20)
        assert ctx.get(core.irq)

    simulator = Simulator(m)
    simulator.add_clock(1e-8, domain="npu")
    simulator.add_testbench(run_host)
    simulator.run()
