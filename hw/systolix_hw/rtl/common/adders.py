"""Signed adders that each synthesize to one carry chain, and a pipelined adder tree."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Value

from .pipeline import add_register


def add_or_subtract(augend: Value, addend: Value, subtract: Value, bits: int) -> Value:
    """Return the low `bits` of `augend - addend` if `subtract`, else of `augend + addend`."""
    return add_with_carry(augend, invert_if(addend, subtract), subtract, bits)


def invert_if(value: Value, invert: Value) -> Value:
    return (value ^ invert.replicate(len(value))).as_signed()[: len(value)].as_signed()


def add_with_carry(augend: Value, addend: Value, carry: Value, bits: int) -> Value:
    """Return the low `bits` of `augend + addend + carry`.

    `carry` enters through an extra low bit, so that synthesis infers one adder and not two.
    """
    total = Cat(1, augend).as_signed() + Cat(carry, addend).as_signed()
    return resize_signed(total >> 1, bits)


def resize_signed(value: Value, bits: int) -> Value:
    """Sign-extend or truncate `value` to `bits`."""
    return Cat(value, value[-1].replicate(max(0, bits - len(value))))[:bits].as_signed()


def add_shifted_terms(m: Module, terms: Sequence[Any], name: str) -> Any:
    """Return the sum of the signed `terms[n] << n`, after `get_shift_add_latency` cycles."""
    distance = 1
    while len(terms) > 1:
        sums = [
            Cat(low[:distance], (low >> distance)[: len(low) - distance].as_signed() + high)
            for low, high in zip(terms[::2], terms[1::2], strict=False)
        ]
        terms = [
            add_register(m, term.as_signed(), f"{name}_{distance}_{index}")
            for index, term in enumerate([*sums, *terms[2 * len(sums) :]])
        ]
        distance *= 2
    return terms[0]
