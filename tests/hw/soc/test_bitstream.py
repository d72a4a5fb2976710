"""The timing checks and the router's timeout, on a small design that is really routed."""

import re
from pathlib import Path
from types import SimpleNamespace

import jinja2
import numpy as np
import pytest

from systolix_hw.soc.bitstream import write_bitstream
from systolix_hw.soc.design import ROM_FILE, SocDesign
from systolix_hw.soc.project import System
from systolix_hw.spec.boards import BOARDS
from systolix_hw.synth.tools import YowaspProgram
from systolix_model.support.errors import SystolixError

TEMPLATE = jinja2.Template(Path(__file__).with_name("small_soc.v.jinja").read_text())
CONSTRAINTS = b"""
LOCATE COMP "clk" SITE "G2";
LOCATE COMP "serial_in" SITE "M1";
LOCATE COMP "serial_out" SITE "L4";
FREQUENCY PORT "clk" 25 MHz;
"""
ROM_WORDS = np.random.default_rng(0).integers(0, 2**32, 512)
LFE5UM5G_25F_IDCODE = bytes.fromhex("81111043")


def make_system(core_mhz=100, nextpnr_options=(), **parameters):
    defaults = {"crossing_luts": 0, "shift_bits": 2, "gated_clock": False}
    files = {
        "gateware/soc.v": TEMPLATE.render(defaults | parameters, core_mhz=core_mhz).encode(),
        "gateware/soc.lpf": CONSTRAINTS,
        ROM_FILE: "".join(f"{word:08x}\n" for word in ROM_WORDS).encode(),
    }
    design = SocDesign(
        files=files,
        system_hz=50e6,
        core_hz=core_mhz * 1e6,
        nextpnr=("--um5g-25k", "--package=CABGA381", "--speed=8", *nextpnr_options),
        **dict.fromkeys(("baud", "rom_bytes", "sram_bytes", "ram_address", "ram_bytes"), 0),
    )
    return System(design=design, package=None, rom=bytes(4 * len(ROM_WORDS)), linked_in=False)


def build_bitstream(directory, system, board="ecpix5", seed=1, timeout_minutes=60):
    project = SimpleNamespace(directory=directory, board=BOARDS[board])
    return write_bitstream(
        project, system, seed=seed, timeout_minutes=timeout_minutes, force=False, on_stage=print
    )


@pytest.mark.parametrize("board", ["ecpix5", "ecpix5_r03"])
def test_bitstream_has_5g_idcode_if_timing_is_met(tmp_path, board):
    bitstream = build_bitstream(tmp_path, make_system(), board)
    assert (bitstream.timing_met, bitstream.violations, bitstream.seed) == (True, (), 1)
    assert LFE5UM5G_25F_IDCODE in bitstream.file.read_bytes()[:200]
    assert bitstream.load_command.startswith(f"openFPGALoader --board {board} ")


def test_5g_part_is_timed_with_grade_8_block_ram(tmp_path):
    """By the 5G timing table, this design meets 250 MHz."""
    bitstream = build_bitstream(tmp_path, make_system(core_mhz=250))
    (core_clock,) = (clock for clock in bitstream.clocks if clock.name == "core")
    assert core_clock.fmax_mhz < 1000 / 4.26
    assert (bool(bitstream), bitstream.file) == (False, None)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        (
            {"shift_bits": 400, "nextpnr_options": ["--no-promote-globals"]},
            "hold time is violated for clock 'posedge system_clock'",
        ),
        ({"crossing_luts": 40}, r"from core_clock to system_clock takes \d\d\.\d+ ns.* 10.00 ns"),
        ({"gated_clock": True}, "from system_clock to .* cannot be checked for hold"),
    ],
    ids=["hold", "slow_crossing", "gated_clock"],
)
def test_timing_violation_fails_despite_met_frequencies(tmp_path, parameters, expected):
    bitstream = build_bitstream(tmp_path, make_system(**parameters))
    assert all(clock.met for clock in bitstream.clocks)
    assert re.search(expected, "\n".join(bitstream.violations))
    assert (bool(bitstream), bitstream.file, bitstream.load_command) == (False, None, None)
    assert not (tmp_path / "soc.bit").exists()


def test_router_timeout_retries_next_seed_and_is_cached(tmp_path, monkeypatch):
    run_program, routed_seeds = YowaspProgram.run, []

    def run_with_short_timeout(program, arguments, *rest, **options):
        routed_seeds.extend(argument for argument in arguments if argument.startswith("--seed"))
        if "--seed=7" in arguments:
            options["timeout_seconds"] = 0.001
        run_program(program, arguments, *rest, **options)

    monkeypatch.setenv("SYSTOLIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(YowaspProgram, "run", run_with_short_timeout)
    for _ in range(2):
        bitstream = build_bitstream(tmp_path / "soc", make_system(), seed=7)
        assert (bitstream.timing_met, bitstream.seed) == (True, 8)
        assert routed_seeds == ["--seed=7", "--seed=8"]

    with pytest.raises(SystolixError, match="seeds 20, 21, 22; raise route_timeout="):
        build_bitstream(tmp_path / "soc", make_system(), seed=20, timeout_minutes=1e-5)
