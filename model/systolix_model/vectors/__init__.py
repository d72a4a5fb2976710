"""Test vectors for a user's own RTL or HLS design, and the check of its results against them.

`write` generates the vectors from the golden model, and `check` compares a dump (the values that
the user's testbench wrote) with them. A role names one of a layer's tensors: `input`, `weights`,
`sums` (the accumulators), `output` and so on.
"""

from typing import Literal, get_args

Order = Literal["channels-first", "channels-last"]
Base = Literal["hex", "dec", "bin", "real"]
"""How a dump writes its values: as quantized integers in one of three bases, or as floats."""
ResultRole = Literal["output", "sums"]

ORDERS: tuple[Order, ...] = get_args(Order)
BASES: tuple[Base, ...] = get_args(Base)
RESULT_ROLES: tuple[ResultRole, ...] = get_args(ResultRole)
