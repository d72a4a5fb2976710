"""Register accesses that the hosts in the simulation test benches never make."""

import pytest
from amaranth import ResetInserter, Signal

from support.components import simulate_component
from systolix_hw.rtl.control_registers import ControlRegisters
from systolix_hw.spec import registers
from systolix_hw.spec.registers import BUSY, CONTROL, FAULT, START, STATUS, Fault

OFFSETS = range(0, 1 << registers.ADDRESS_BITS, 4)
FINGERPRINT = 0x1234_ABCD


async def write_register(ctx, bus, address, value, strobes=0b1111):
    ctx.set(bus.aw.addr, address)
    ctx.set(bus.w.data, value)
    ctx.set(bus.w.strb, strobes)
    for signal in (bus.aw.valid, bus.w.valid, bus.b.ready):
        ctx.set(signal, 1)
    await ctx.tick().until(bus.aw.ready & bus.w.ready)
    ctx.set(bus.aw.valid, 0)
    ctx.set(bus.w.valid, 0)
    await ctx.tick().until(bus.b.valid)


async def read_register(ctx, bus, address):
    ctx.set(bus.ar.addr, address)
    ctx.set(bus.ar.valid, 1)
    ctx.set(bus.r.ready, 1)
    await ctx.tick().until(bus.ar.ready)
    ctx.set(bus.ar.valid, 0)
    (value,) = await ctx.tick().sample(bus.r.data).until(bus.r.valid)
    return value


@pytest.mark.parametrize("target", registers.ADDRESSES, ids=lambda register: register.name)
def test_write_updates_only_strobed_bytes(target):
    control = ControlRegisters(fingerprint=FINGERPRINT, alignment=16)

    async def run_testbench(ctx):
        for byte in range(4):
            await write_register(ctx, control.bus, target.offset, 0)
            await write_register(ctx, control.bus, target.offset, 0xFFFF_FFFF, 1 << byte)
            assert await read_register(ctx, control.bus, target.offset) == 0xFF << 8 * byte
            assert ctx.get(control.addresses.as_value()).bit_count() == 8
            assert ctx.get(control.addresses[target.name]) == 0xFF << 8 * byte

    simulate_component(control, run_testbench)


def test_command_requires_byte_strobe():
    control = ControlRegisters(fingerprint=FINGERPRINT, alignment=16)

    async def run_testbench(ctx):
        for strobes, busy in ((0b1110, 0), (0b0001, 1)):
            await write_register(ctx, control.bus, CONTROL.offset, START.mask, strobes)
            assert BUSY.extract_value(await read_register(ctx, control.bus, STATUS.offset)) == busy

    simulate_component(control, run_testbench)


@pytest.mark.parametrize("target", registers.ADDRESSES, ids=lambda register: register.name)
@pytest.mark.parametrize(("address", "rejected"), [(1, True), (8, True), (16, False)])
def test_misaligned_address_faults_with_bus_stopped(target, address, rejected):
    control = ControlRegisters(fingerprint=FINGERPRINT, alignment=16)

    async def run_testbench(ctx):
        ctx.set(control.bus_idle, 1)
        await write_register(ctx, control.bus, target.offset, address)
        await write_register(ctx, control.bus, CONTROL.offset, START.mask)
        stops = [(await ctx.tick().sample(control.stop))[-1] for _ in range(8)]
        status = await read_register(ctx, control.bus, STATUS.offset)
        return FAULT.extract_value(status), all(stops), ctx.get(control.irq)

    fault = Fault.MISALIGNED_BASE if rejected else Fault.NONE
    assert simulate_component(control, run_testbench) == (fault, rejected, rejected)


def test_unmapped_addresses_ignore_writes_and_read_zero():
    control = ControlRegisters(fingerprint=FINGERPRINT, alignment=16)
    written = {register.offset: 0x1000 + register.offset for register in registers.ADDRESSES}

    async def run_testbench(ctx):
        for offset, value in written.items():
            await write_register(ctx, control.bus, offset, value)
        for offset in OFFSETS:
            if offset not in (CONTROL.offset, *written):
                await write_register(ctx, control.bus, offset, 0xFFFF_FFFF)
        return {offset: await read_register(ctx, control.bus, offset) for offset in OFFSETS}

    expected = written | {registers.FINGERPRINT.offset: FINGERPRINT}
    assert simulate_component(control, run_testbench) == dict.fromkeys(OFFSETS, 0) | expected


def test_access_during_reset_completes_after_reset():
    control, reset = ControlRegisters(fingerprint=FINGERPRINT, alignment=16), Signal(init=1)
    bus = control.bus

    async def run_testbench(ctx):
        for channel in (bus.ar, bus.aw, bus.w):
            ctx.set(channel.valid, 1)
        for _ in range(4):
            assert not ctx.get(bus.ar.ready | bus.aw.ready | bus.w.ready)
            await ctx.tick()
        ctx.set(reset, 0)
        return await read_register(ctx, bus, registers.FINGERPRINT.offset), ctx.get(bus.b.valid)

    assert simulate_component(ResetInserter(reset)(control), run_testbench) == (FINGERPRINT, 1)
