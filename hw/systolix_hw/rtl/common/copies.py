"""Register duplication, for high-fanout signals that are routed across the whole chip."""

from typing import Any, ClassVar

from amaranth import Elaboratable, Module, Signal

COPY_SUFFIX = "_copy"
"""Suffix of each copy's instance name."""


class RegisterCopy(Elaboratable):
    """A register without reset that synthesis must not merge with an equal one."""

    module_attributes: ClassVar = {"keep_hierarchy": "yes"}  # For Vivado and Yosys.

    def __init__(self, shape: Any) -> None:
        self.d = Signal(shape)
        self.q = Signal(shape, reset_less=True, attrs={"dont_merge": 1})  # For Quartus.

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.sync += self.q.eq(self.d)
        return m


def add_register_copy(m: Module, value: Any, name: str) -> Any:
    """Return `value` delayed by one cycle, from a register in a submodule of its own.

    Synthesis would otherwise merge equal registers into one that drives every load.
    """
    m.submodules[name + COPY_SUFFIX] = register = RegisterCopy(value.shape())
    copy = Signal(value.shape(), name=name)
    m.d.comb += [register.d.eq(value), copy.eq(register.q)]
    return copy
