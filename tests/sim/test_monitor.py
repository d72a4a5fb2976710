"""Each bench check detects its violation, and the next run is unaffected by it."""

import numpy as np
import pytest

from support.cores import SMALLEST_BUFFERS
from support.fault_wrapper import get_fault_base, wrap_with_faults
from support.small_models import make_tiny_layer
from systolix_hw.compiler import compile_network
from systolix_hw.spec import registers
from systolix_model import golden
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.stress import Stress

NO_STALLS = Stress(latency=3)
STALLS = Stress(latency=3, stalls=(0.7,) * 5)
LAZY = Stress(latency=3, lazy=True)


def corrupt_register_read(register, xor_mask):
    return {"s_axi_rdata": f"true_s_axi_rdata ^ (last_read == {register.offset} ? {xor_mask} : 0)"}


# Name: the overridden ports, the stress that exposes the fault, and the expected message.
FAULTS = {
    "ar_changes": ({"m_axi_arcache": "tick"}, STALLS, "m_axi AR: the payload changes"),
    "aw_changes": ({"m_axi_awprot": "tick"}, STALLS, "m_axi AW: the payload changes"),
    "w_changes": ({"m_axi_wdata": "tick"}, STALLS, "m_axi W: the payload changes"),
    "lite_r_changes": ({"s_axi_rdata": "tick"}, STALLS, "s_axi R: the payload changes"),
    "ar_withdrawn": (
        {"m_axi_arvalid": "true_m_axi_arvalid && !ar_waited"},
        STALLS,
        "m_axi AR: VALID falls before READY",
    ),
    "lite_b_withdrawn": (
        {"s_axi_bvalid": "true_s_axi_bvalid && !b_waited"},
        LAZY,
        "s_axi B: VALID falls before READY",
    ),
    "lite_b_early": (
        {"s_axi_bvalid": "true_s_axi_bvalid || lite_aw_waited"},
        NO_STALLS,
        "a response comes before its address and data",
    ),
    "lite_r_unasked": (
        {"s_axi_rvalid": "true_s_axi_rvalid || was_irq"},
        NO_STALLS,
        "data comes before",
    ),
    "lite_error": ({"s_axi_rresp": "2"}, NO_STALLS, "answered with an error"),
    "lite_silent": ({"s_axi_rvalid": "0"}, NO_STALLS, "hang: an access to STATUS timed out"),
    "valid_in_reset": (
        {"m_axi_awvalid": "true_m_axi_awvalid || rst"},
        Stress(upset="reset"),
        "m_axi AW: VALID is not low in reset",
    ),
    "crosses_4k": (
        {"m_axi_araddr": "true_m_axi_araddr | 'hffc"},
        NO_STALLS,
        "crosses a 4 KB boundary",
    ),
    "unaligned": ({"m_axi_awaddr": "true_m_axi_awaddr | 1"}, NO_STALLS, "full-width and aligned"),
    "reads_beyond": (
        {"m_axi_araddr": "true_m_axi_araddr + 'h8000"},
        NO_STALLS,
        "leaves the program's",
    ),
    "no_wlast": ({"m_axi_wlast": "0"}, NO_STALLS, "WLAST is not on the last beat"),
    "early_wlast": ({"m_axi_wlast": "1"}, NO_STALLS, "WLAST is not on the last beat"),
    "combinational": (
        {"m_axi_rready": "true_m_axi_rready && m_axi_rvalid"},
        NO_STALLS,
        "an output follows an input",
    ),
    "valid_awaits_ready": ({"m_axi_arvalid": "true_m_axi_arvalid && was_arready"}, LAZY, "hang"),
    "w_awaits_aw": ({"m_axi_wvalid": "true_m_axi_wvalid && aw_taken"}, LAZY, "hang"),
    "bus_after_irq": (
        {"m_axi_arvalid": "true_m_axi_arvalid || was_irq"},
        NO_STALLS,
        "outside a run",
    ),
    "early_irq": ({"irq": "true_irq || m_axi_wvalid"}, NO_STALLS, "while a burst is unfinished"),
    "irq_pulse": ({"irq": "true_irq && !was_irq"}, NO_STALLS, "does not stay high"),
    "stray_write": (
        {"m_axi_awaddr": "true_m_axi_awaddr - 16"},
        NO_STALLS,
        "wrote outside its outputs",
    ),
    "wrong_cycles": (corrupt_register_read(registers.CYCLES, 64), NO_STALLS, "CYCLES is"),
    "wrong_reads": (corrupt_register_read(registers.READ_BEATS, 1), NO_STALLS, "READ_BEATS is"),
    "wrong_writes": (corrupt_register_read(registers.WRITE_BEATS, 1), NO_STALLS, "WRITE_BEATS is"),
    "stays_busy": (
        corrupt_register_read(registers.STATUS, registers.BUSY.mask),
        NO_STALLS,
        "still busy",
    ),
    "hides_error": (
        {"s_axi_rdata": f"true_s_axi_rdata & ~(last_read == 4 ? {registers.FAULT.mask} : 0)"},
        Stress(upset="read_error"),
        "has the fault NONE, not READ_ERROR",
    ),
    "x_data": ({"m_axi_wdata": "{true_m_axi_wdata[31:1], 1'bx}"}, NO_STALLS, "its payload is X"),
    "x_ready": ({"m_axi_bready": "1'bx"}, NO_STALLS, "a READY is X"),
}
TWO_STATE_FAULTS = [name for name in FAULTS if not name.startswith("x_")]
PEER_BENCH_FAULTS = ["ar_changes", "lite_r_changes", "combinational", "early_irq", "stray_write"]


@pytest.mark.parametrize(
    ("simulator", "kind", "names"),
    [
        ("verilator", "fast", TWO_STATE_FAULTS),
        ("verilator", "peer", PEER_BENCH_FAULTS),
        ("icarus", "fast", ["x_data", "x_ready", "w_changes", "combinational", "valid_in_reset"]),
        pytest.param("icarus", "fast", list(FAULTS), marks=pytest.mark.long),
    ],
    ids=["verilator", "peer", "icarus", "icarus-all"],
)
def test_monitor_reports_violation_and_recovers(simulator, kind, names):
    fixed, x = make_tiny_layer()
    tensors = golden.run(fixed, x)
    (program,) = compile_network(fixed, SMALLEST_BUFFERS)
    overrides = (ports for ports, _, _ in FAULTS.values())
    design = wrap_with_faults(Design.generated(SMALLEST_BUFFERS), {}, *overrides)
    with Bench(design, simulator=simulator, kind=kind) as bench:
        for name in names:
            _, stress, message = FAULTS[name]
            run = bench.run(
                program, tensors, stress, base=get_fault_base(list(FAULTS).index(name) + 1)
            )
            assert message in str(run.problem), name

            clean_run = bench.run(program, tensors, NO_STALLS)
            assert clean_run.failure is None, name
            np.testing.assert_array_equal(clean_run.outputs["conv"], tensors["conv"])
