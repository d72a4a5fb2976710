"""The routed figures in the manual were measured on the current Verilog."""

import pytest

from benchmarks import routing

STALE_MESSAGE = (
    "the Verilog has changed since it was routed: run `make bench ARGS='route routed boards'`"
)

pytestmark = pytest.mark.release


@pytest.mark.parametrize(("preset", "device", "speed"), routing.CORES)
def test_routed_core_matches_current_verilog(preset, device, speed):
    runs = {
        (run["core"], run["device"], run["speed"]): run
        for run in routing.read_routing_results()["cores"]
    }
    assert runs[preset, device, speed]["verilog"] == routing.hash_core_verilog(preset), (
        STALE_MESSAGE
    )
    assert runs[preset, device, speed].get("violations") == []


@pytest.mark.parametrize("board", routing.BOARDS)
def test_routed_board_matches_current_verilog_and_meets_timing(board, tmp_path):
    runs = {run["board"]: run for run in routing.read_routing_results()["boards"]}
    assert board in runs, STALE_MESSAGE
    run, soc = runs[board], routing.write_minimal_soc(board, tmp_path)
    assert run["verilog"] == routing.hash_soc_verilog(soc), STALE_MESSAGE
    clocks = {clock["name"]: clock for clock in run["clocks"]}
    assert clocks["core"]["mhz"] == pytest.approx(soc.core_mhz, rel=0.01)
    assert all(clock["met"] for clock in clocks.values())
    assert run["violations"] == []
