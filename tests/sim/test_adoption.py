"""The example workflow and tests that docs/verification.md gives for users' own CI."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.cores import SMALLEST_BUFFERS
from systolix_hw.bundle.core import write_bundle
from systolix_sim.simulators.install import CondaPackage, ensure_installed

DOCS = Path(__file__).parents[2] / "docs"
ACTIONLINT = CondaPackage(title="actionlint", requirement="actionlint", spec="actionlint 1.*")

pytestmark = pytest.mark.long


def test_example_workflow_passes_actionlint():
    actionlint = ensure_installed(ACTIONLINT, allow_install=True) / "bin" / "actionlint"
    result = subprocess.run([actionlint, DOCS / "examples" / "verify.yml"], capture_output=True)
    assert result.returncode == 0, result.stdout


def test_documented_example_tests_pass_under_xdist(tmp_path):
    page = (DOCS / "verification.md").read_text()
    example = re.search(r"```python\n(# test_core\.py\n.*?)```", page, re.DOTALL)[1]
    (tmp_path / "test_core.py").write_text(example)
    write_bundle(SMALLEST_BUFFERS, tmp_path / "rtl")
    command = [sys.executable, "-m", "pytest", "-n", "2"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert " 5 passed" in result.stdout, result.stdout
