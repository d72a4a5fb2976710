"""Runs the example in docs/examples/own_rtl through its script."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support.exports import run_process
from systolix_sim.simulators.tools import find_icarus

EXAMPLE = Path(__file__).parents[3] / "docs" / "examples" / "own_rtl"


def run_example(directory, original="", replacement=""):
    shutil.copytree(EXAMPLE, directory, dirs_exist_ok=True)
    design = (directory / "conv.v").read_text()
    assert original in design
    (directory / "conv.v").write_text(design.replace(original, replacement))
    tools = [Path(sys.executable).parent, find_icarus().command.parent, os.environ["PATH"]]
    path = {"PATH": os.pathsep.join(map(str, tools))}
    process = run_process("sh", "run.sh", directory=directory, check=False, environment=path)
    return process.returncode, " ".join(process.stdout.split())


def test_example_passes(tmp_path):
    status, output = run_example(tmp_path)
    assert status == 0, output
    assert "PASSED all 960 sums" in output
    assert "PASSED all 960 outputs" in output


@pytest.mark.parametrize(
    ("original", "replacement", "verdict"),
    [
        ("column < 0 || ", "", "sums of layer"),
        ("(total + rounding_offset)", "total", "No value is off by more than one"),
    ],
    ids=["no left padding", "truncation"],
)
def test_faulty_design_fails(tmp_path, original, replacement, verdict):
    status, output = run_example(tmp_path, original, replacement)
    assert status == 1, output
    assert "First mismatch: value" in output
    assert verdict in output.partition("FAIL")[2]
