"""Proves the AXI rules of bus.sv for the whole core, with an unconstrained datapath."""

import re
from functools import cache

import pytest

from formal.prover import TOP, Proof, bind_properties
from systolix_hw.sizing.cores import make_core_config
from systolix_hw.spec.timing import OUTSTANDING_WRITES
from systolix_hw.verilog.generated import get_verilog

INVARIANTS = {
    r"\w+__reader": "burst_reader.svh",
    "control_registers": "control_registers.svh",
    "axi_write_port": "axi_write_port.svh",
    "write_buffer": "write_buffer.svh",
    "write_buffer__bursts": "burst_fifo.svh",
}
# These connect the modules above to the bus. Every other module becomes a cutpoint.
UNCUT_MODULES = r"axi_read_port\w*|write_buffer__beats|instruction_dispatcher|loader"
CHANNELS = ("ar", "aw", "w", "lite_b", "lite_r")


@cache
def make_bus_proof(bus_bits):
    # The array is a cutpoint, so its size does not matter.
    design = get_verilog(make_core_config(rows=2, columns=1, bus_bits=bus_bits), TOP).text
    cutpoints = [f"{TOP}__write_buffer__beats/t:$memrd*"]
    for module, name in re.findall(rf"^module ({TOP}__(\w+))", design, re.MULTILINE):
        bound = [file for pattern, file in INVARIANTS.items() if re.fullmatch(pattern, name)]
        if bound:
            design = bind_properties(design, module, *bound)
        elif not re.fullmatch(UNCUT_MODULES, name):
            cutpoints.append(module)
    return Proof(
        design=design,
        harness="bus.sv",
        defines={"BUS_BITS": bus_bits, "OUTSTANDING_BURSTS": OUTSTANDING_WRITES},
        depth=4,
        trace_depth=20,
        cutpoints=tuple(cutpoints),
    )


@pytest.mark.parametrize("bus_bits", [32, 64, 128])
def test_axi_bursts_stay_in_page_and_handshakes_hold(tmp_path, bus_bits):
    make_bus_proof(bus_bits).prove_assertions(tmp_path)


def test_axi_proof_covers_page_ends_and_stalls(tmp_path):
    assert make_bus_proof(32).check_covers(tmp_path) == {
        *(f"{channel}_page.ends_with_page" for channel in ("ar", "aw")),
        *(f"{channel}.accepted_after_stall" for channel in CHANNELS),
    }


@pytest.mark.parametrize(
    ("assertion", "module", "register", "value"),
    [
        ("ar_page.stays_in_page", "axi_read_port", "burst_len", "{} | 15"),
        ("aw_page.stays_in_page", "axi_write_port", "burst_len", "{} | 15"),
        ("ar.valid_holds", "axi_read_port", "ar_valid", "granting"),
        ("aw.payload_holds", "axi_write_port", "burst_first", "writer_bursts_payload_first"),
        ("w.payload_holds", "write_buffer__beats", "word", "storage_read_data"),
        ("w.valid_holds", "axi_write_port", "sending", "{} && !w_valid"),
        ("lite_b.valid_holds", "control_registers", "bus_b_valid", "accept"),
        ("lite_r.payload_holds", "control_registers", "bus_r_data", "~bus_r_data"),
    ],
)
def test_axi_proof_detects_injected_fault(tmp_path, assertion, module, register, value):
    make_bus_proof(32).inject_fault(f"{TOP}__{module}", register, value).refute_assertion(
        tmp_path, assertion
    )
