"""`no_rw_check` lets a RAM return anything for a word that is read while it is written.

These tests edit the Verilog so that every such read returns inverted data.
"""

import re
from dataclasses import replace

import pytest

from support import cores
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.verify import verify_case

SEEDS = range(1000, 1030)
# The process of a RAM: a write statement for each lane, then the read statement.
RAM = re.compile(
    r"  always @\(posedge clk\) begin\n"
    r"(?P<writes>(?:    if \([^;]*?\) (?:begin\s+)?(?P<name>\w+)\[[^;]*;.*\n(?:    end\n)?)+)"
    r"(?P<read>[^;]*? <=\s+)(?P=name)\[(?P<address>[^;]*)\];"
)


def invert_colliding_reads(ram):
    """With +late, a write also corrupts the next cycle's reads, which no real RAM does."""
    name, address = ram["name"], ram["address"]
    write = rf"if \(([^;]*?)\) (?:begin\s+)?{name}\[([^;]*?)\](?:\[[\d:]+\])? <="
    writes = re.findall(write, ram["writes"])
    enable = " || ".join(f"({condition})" for condition, _ in writes)
    (target,) = {f"{{{write_address}}}" for _, write_address in writes}
    word, address = f"{name}[{address}]", f"{{{address}}}"
    collision = f"({enable}) && {target} == {address} || {name}_was && {name}_at == 32'({address})"
    return (
        f'  reg {name}_late, {name}_was = 0; initial {name}_late = $test$plusargs("late") != 0;\n'
        f"  reg [31:0] {name}_at;\n"
        "  always @(posedge clk) begin\n"
        f"    {{{name}_was, {name}_at}} <= {{{name}_late && ({enable}), 32'({target})}};\n"
        f"{ram['writes']}{ram['read']}{collision} ? ~{word} : {word};"
    )


@pytest.fixture(
    scope="module", params=["TINY", pytest.param("SMALLEST_BUFFERS", marks=pytest.mark.long)]
)
def design(request):
    design = Design.generated(getattr(cores, request.param))
    ((file, verilog),) = design.sources.items()
    text, ram_count = RAM.subn(invert_colliding_reads, verilog.decode())
    assert ram_count == text.count("no_rw_check = ") > 0, "a RAM was not recognized"
    return replace(design, sources={file: text.encode()})


def test_core_ignores_ram_collision_data(design):
    with Bench(design) as bench:
        for seed in SEEDS:
            verify_case(bench, seed).check()


def test_extended_ram_collision_fails_verification(design):
    with Bench(design, plusargs=["+late"]) as bench:
        assert not all(verify_case(bench, seed).passed for seed in SEEDS)
