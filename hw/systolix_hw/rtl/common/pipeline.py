"""Registers, delay lines and RAMs for pipelines that never stall. `add_*` adds logic to `m`."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib.memory import Memory, ReadPort, WritePort

from ...spec.sizes import Ram


def make_signal(shape: Any) -> Any:
    """Return a `Signal` named after the caller's variable, typed `Any` for its layout's fields."""
    return Signal(shape, src_loc_at=1)


def make_resetless(shape: Any = 1) -> Any:
    """As `make_signal`, without reset: for a register that is always written before it is read."""
    return Signal(shape, reset_less=True, src_loc_at=1)


def add_register(
    m: Module, value: Any, name: str, *, enable: Any = None, reset: bool = False
) -> Any:
    """Return `value` delayed by one cycle, updated only while `enable`, if any, is high.

    Only flags that start or count operations need `reset`.
    """
    register = Signal(value.shape(), name=name, reset_less=not reset)
    # A Mux, since Icarus runs it twice as fast as the process that `m.If` would become.
    m.d.sync += register.eq(value if enable is None else Mux(enable, value, register))
    return register


def add_delay_line(
    m: Module, value: Any, cycles: int, name: str, *, reset: bool = False
) -> list[Any]:
    """Return a list of `value` delayed by 0, 1, ... `cycles` cycles."""
    stages = [value]
    for stage in range(1, cycles + 1):
        stages.append(add_register(m, stages[-1], f"{name}_{stage}", reset=reset))
    return stages


def add_delay(m: Module, value: Any, cycles: int, name: str, *, reset: bool = False) -> Any:
    return add_delay_line(m, value, cycles, name, reset=reset)[-1]


def add_up_down_counter(m: Module, name: str, *, up: Value, down: Value, maximum: int) -> Signal:
    """Return a counter, 0 to `maximum`, that `up` increments and `down` decrements."""
    count = Signal(range(maximum + 1), name=name)
    with m.If(up != down):
        m.d.sync += count.eq(count + Mux(down, -1, 1))
    return count


def add_ram(m: Module, size: Ram, name: str, *, block: bool = True) -> tuple[WritePort, ReadPort]:
    """Return the ports of an uninitialized RAM. A read of the written address is undefined."""
    # The style of a small RAM is left to the tool, since some families have no RAM in their LUTs.
    attrs = {"no_rw_check": "1", "ramstyle": "no_rw_check"}  # For Yosys, and for Quartus.
    attrs |= {"ram_style": "block"} if block else {}
    memory: Memory[Any, Any] = Memory(shape=size.width, depth=size.depth, init=[], attrs=attrs)
    m.submodules[name] = memory
    write = memory.write_port(granularity=size.width // size.write_enables)
    read = memory.read_port()
    return write, read
