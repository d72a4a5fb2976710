"""The exit status of `synth` for each timing result. The routing itself is replaced by a mock."""

import pytest

import systolix
from systolix_hw.synth.flow import Synthesis
from systolix_hw.synth.reports import CriticalPath


@pytest.mark.parametrize(
    ("options", "fmax_mhz", "violations", "exit_status"),
    [
        ("", 130.0, (), 0),
        ("", 100.0, (), 0),
        ("", 130.0, ("hold time violated by 0.2 ns",), 1),
        ("--target-mhz 120", 130.0, (), 0),
        ("--target-mhz 120", 100.0, (), 1),
    ],
)
def test_synth_fails_on_violation_or_missed_explicit_target(
    cli, working_directory, monkeypatch, options, fmax_mhz, violations, exit_status
):
    result = Synthesis(
        device="ecp5-85f",
        **dict.fromkeys(("dsp", "lut", "ff", "bram"), 1),
        fmax_mhz=fmax_mhz,
        target_mhz=120.0,
        critical_path=CriticalPath(start="a", end="b", logic_ns=1.0, routing_ns=1.0, nets=()),
        violations=violations,
        tools={},
        netlist_folder=working_directory,
    )
    monkeypatch.setattr(systolix, "synth", lambda *arguments, **keywords: result)
    assert cli.run_json(f"synth {options}", exit_status)["passed"] == result.passed
