"""The rounder equals its specification, rounder.sv, at the default widths."""

import pytest

from formal.prover import TOP, Proof
from systolix_hw.compiler.codegen.output_config import make_round_up_table
from systolix_hw.rtl.rounder import Rounder
from systolix_hw.spec import isa
from systolix_hw.spec.config import CoreConfig
from systolix_hw.spec.timing import get_rounder_latency
from systolix_hw.verilog.emit import convert
from systolix_model.formats import Rounding


def make_rounder_proof(get_table=make_round_up_table):
    lane = CoreConfig().lane
    rounder, latency = Rounder(lane), get_rounder_latency(lane)
    fields = zip(isa.OUTPUT.fields, isa.OUTPUT.offsets, strict=True)
    return Proof(
        design=convert(rounder, TOP).text,
        harness="rounder.sv",
        defines={
            "SUM_BITS": lane.sum_bits,
            "INNER_BITS": lane.precision.intermediate_bits,
            "SHIFT_BITS": lane.rounding_fields["shift"],
            "SHIFT_OFFSET": lane.shift_offset,
            "LATENCY": latency,
            **{field.name.upper(): f"{offset}+:{field.bits}" for field, offset in fields},
            **{rounding.name: get_table(rounding) for rounding in Rounding},
        },
        depth=latency + 2,
        trace_depth=latency + 3,
    )


def test_rounder_matches_specification(tmp_path):
    make_rounder_proof().prove_assertions(tmp_path)


def test_rounder_proof_covers_ties_saturation_and_wrapping(tmp_path):
    covered = make_rounder_proof().check_covers(tmp_path)
    assert covered == {"tie_rounded_up", "saturated_high", "saturated_low", "wrapped"}


@pytest.mark.parametrize("register", ["sticky_2", "overflow_1"])
def test_rounder_proof_detects_dropped_flag(tmp_path, register):
    make_rounder_proof().inject_fault(TOP, register, "0").refute_assertion(
        tmp_path, "equals_specification"
    )


def test_rounder_proof_detects_wrong_rounding_table(tmp_path):
    def get_nearest_away_table(_):
        return make_round_up_table(Rounding.NEAREST_AWAY)

    make_rounder_proof(get_table=get_nearest_away_table).refute_assertion(tmp_path, "around_table")
