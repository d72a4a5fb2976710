"""Proves that the RTL implements the matrices of spec/winograd.py, and that they are exact."""

import numpy as np
import pytest

from formal.prover import TOP, Proof
from support.components import pack_words
from support.winograd import get_read_order
from systolix_hw.rtl.winograd_input_transform import ELEMENT_OF_READ, WinogradInputTransform
from systolix_hw.rtl.winograd_weight_transform import WinogradWeightTransform
from systolix_hw.spec import timing, winograd
from systolix_hw.spec.config import MAX_ACCUMULATOR_BITS, CoreConfig
from systolix_hw.spec.winograd import MAX_WORD_BITS, TRANSFORM_SIZE
from systolix_hw.verilog.emit import convert

WORD_BITS = [8, MAX_WORD_BITS]
MATRICES = {
    "INPUT_TRANSFORM": winograd.INPUT_TRANSFORM,
    "WEIGHT_TRANSFORM": winograd.WEIGHT_TRANSFORM,
    "OUTPUT_TRANSFORM": np.transpose(winograd.OUTPUT_TRANSFORM),
}


def to_hex_literal(values):
    """A Verilog number with a hexadecimal digit for each value, the first lowest."""
    return f"{4 * np.size(values)}'h{pack_words(np.ravel(values), 4):x}"


def make_matrix_defines(**overrides):
    return {name: to_hex_literal(matrix) for name, matrix in (MATRICES | overrides).items()}


def make_identity_proof(bits, **overrides):
    """Both sides wrap at `bits`, so the identity also holds at every smaller width."""
    return Proof(
        design="",
        harness="winograd_identity.sv",
        defines={"WIDE": bits, **make_matrix_defines(**overrides)},
        smtbmc_options="-S rewriter.som=true -S rewriter.som_blowup=1000",
    )


def make_input_transform_proof(word_bits):
    """The padding inserter has already extended each word by a sign bit."""
    bits, (reads, subtracts) = (
        word_bits + 1,
        zip(*map(get_read_order, range(TRANSFORM_SIZE)), strict=True),
    )
    return Proof(
        design=convert(WinogradInputTransform(1, bits), TOP).text,
        harness="winograd_input_transform.sv",
        defines={
            "BITS": bits,
            "WIDE": bits + 3,
            "LATENCY": timing.INPUT_TRANSFORM_LATENCY,
            "READS": to_hex_literal(np.dot(reads, (TRANSFORM_SIZE, 1))),
            "SUBTRACTS": to_hex_literal(subtracts),
            "ELEMENT_OF_READ": to_hex_literal(
                [-1 if element is None else element for element in ELEMENT_OF_READ]
            ),
            **make_matrix_defines(),
        },
        trace_depth=winograd.READS_PER_ROW + timing.INPUT_TRANSFORM_LATENCY + 3,
        smtbmc_options="--noincr --logic QF_BV",
    )


def make_weight_transform_proof(bits):
    output_bits = CoreConfig(weight_bits=bits).array.weight_bits
    latency = timing.WEIGHT_TRANSFORM_LATENCY + 1
    return Proof(
        design=convert(WinogradWeightTransform(1, bits, output_bits), TOP).text,
        harness="winograd_weight_transform.sv",
        defines={
            "BITS": bits,
            "OUTPUT_BITS": output_bits,
            "WIDE": bits + 5,
            "LATENCY": latency,
            "COLUMN_LEAD": latency - timing.WEIGHT_TRANSFORM_LATENCY // 2,
            **make_matrix_defines(),
        },
        trace_depth=latency + TRANSFORM_SIZE**2,
        smtbmc_options="--noincr --logic QF_BV",
    )


def test_winograd_identity_equals_scaled_direct_sums(tmp_path):
    make_identity_proof(MAX_ACCUMULATOR_BITS).prove_assertions(tmp_path)


def test_winograd_identity_covers_nonzero_sums(tmp_path):
    assert make_identity_proof(4).check_covers(tmp_path) == {"sums_are_not_all_zero"}


@pytest.mark.parametrize("name", MATRICES)
def test_winograd_identity_detects_dropped_sign(tmp_path, name):
    make_identity_proof(4, **{name: np.abs(MATRICES[name])}).refute_assertion(
        tmp_path, "equals_scaled_direct_sums"
    )


@pytest.mark.parametrize("bits", WORD_BITS)
def test_input_transform_matches_matrix(tmp_path, bits):
    make_input_transform_proof(bits).prove_from_any_state(tmp_path)


def test_input_transform_covers_most_negative_element(tmp_path):
    assert make_input_transform_proof(8).check_covers(tmp_path) == {"most_negative"}


@pytest.mark.parametrize(
    ("assertion", "register", "value"),
    [
        ("columns_are_exact", "previous_row0", "0"),
        ("element_is_exact", "subtracts", "0"),
        ("bypass_is_exact", "previous_row0", "words"),
    ],
)
def test_input_transform_proof_detects_injected_fault(tmp_path, assertion, register, value):
    make_input_transform_proof(8).inject_fault(TOP, register, value).refute_assertion(
        tmp_path, assertion
    )


@pytest.mark.parametrize("bits", WORD_BITS)
def test_weight_transform_matches_matrix(tmp_path, bits):
    make_weight_transform_proof(bits).prove_from_any_state(tmp_path)


def test_weight_transform_covers_most_negative_element(tmp_path):
    assert make_weight_transform_proof(8).check_covers(tmp_path) == {"most_negative"}


@pytest.mark.parametrize(
    ("assertion", "register"),
    [("columns_are_exact", "column0_1_middle"), ("element_is_exact", "sum0_middle")],
)
def test_weight_transform_proof_detects_dropped_tap(tmp_path, assertion, register):
    make_weight_transform_proof(8).inject_fault(TOP, register, "0").refute_assertion(
        tmp_path, assertion
    )
