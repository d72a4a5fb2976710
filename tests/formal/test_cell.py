"""Proves that a paired cell's one multiplication yields two products (cell.sv)."""

import pytest
from amaranth import Module, signed
from amaranth.lib.wiring import Component, In, Out

from formal.prover import TOP, Proof
from systolix_hw.rtl.systolic_array import get_multiplier_operands
from systolix_hw.spec.config import CoreConfig
from systolix_hw.verilog.emit import convert
from systolix_model.formats import MAX_BITS

ONE_STEP_BITS = 4
"""z3 takes seconds at this width, and more than a CPU-minute at the next."""
DEFAULT_BITS = CoreConfig().array.weight_bits
WIDEST_BITS = CoreConfig(weight_bits=MAX_BITS).array.weight_bits
"""The array's words are signed and may be Winograd-transformed, so are wider than the model's."""


class Cell(Component):
    """The multiplier of one array cell, with its pre-adders and without registers."""

    def __init__(self, bits, get_operands):
        self._get_operands = get_operands
        words = dict.fromkeys(("a0", "a1", "w0", "w1"), In(signed(bits)))
        results = dict.fromkeys(("left", "right", "product"), Out(signed(2 * bits + 2)))
        super().__init__(words | results)

    def elaborate(self, platform):
        m = Module()
        left, right = self._get_operands([self.a0, self.a1], [self.w0, self.w1])
        m.d.comb += [self.left.eq(left), self.right.eq(right), self.product.eq(left * right)]
        return m


def make_one_step_proof(bits, get_operands=get_multiplier_operands):
    """The solver compares the multipliers bit by bit, at a cost that grows very fast with width."""
    design = convert(Cell(bits, get_operands), TOP).text
    return Proof(
        design=design, harness="cell.sv", defines={"BITS": bits}, smtbmc_options="--noincr"
    )


def make_two_step_proof(bits, get_operands=get_multiplier_operands):
    """Prove that the operands are the exact sums, then expand their product as a polynomial."""
    return Proof(
        design=convert(Cell(bits, get_operands), TOP).text,
        harness="cell.sv",
        defines={"BITS": bits, "IN_STEPS": 1},
        smtbmc_options="-S rewriter.som=true",
    )


def get_operands_without_carry(activations, weights):
    return [operand[:-1].as_signed() for operand in get_multiplier_operands(activations, weights)]


def test_paired_cell_identity_one_step_proof(tmp_path):
    make_one_step_proof(ONE_STEP_BITS).prove_assertions(tmp_path)


@pytest.mark.parametrize("bits", [DEFAULT_BITS, WIDEST_BITS])
def test_paired_cell_identity_two_step_proof(tmp_path, bits):
    make_two_step_proof(bits).prove_assertions(tmp_path)


def test_paired_cell_proof_covers_most_negative_operands(tmp_path):
    assert make_two_step_proof(WIDEST_BITS).check_covers(tmp_path) == {"most_negative"}


def test_paired_cell_proof_detects_dropped_carry(tmp_path):
    make_one_step_proof(ONE_STEP_BITS, get_operands_without_carry).refute_assertion(
        tmp_path, "identity"
    )
    make_two_step_proof(WIDEST_BITS, get_operands_without_carry).refute_assertion(
        tmp_path, "operands_exact"
    )
