import subprocess
import sys

import pytest

from systolix_sim.simulators import install

CRASHES_AT_EXIT = """
import atexit, os
from unittest.mock import AsyncMock, Mock

atexit.register(os._exit, 134)
Gateway = VirtualPackage = Mock()
solve, install = AsyncMock(return_value=[]), AsyncMock(side_effect={fault})
"""


@pytest.mark.parametrize(("fault", "succeeds"), [("None", True), ("OSError", False)])
def test_fetch_exit_status_ignores_shutdown_crash(tmp_path, fault, succeeds):
    """The mock rattler always aborts at interpreter shutdown, as the real one sometimes does."""
    (tmp_path / "rattler.py").write_text(CRASHES_AT_EXIT.format(fault=fault))
    command = [sys.executable, "-m", f"{install.__package__}.fetch", "prefix", "iverilog"]
    assert (subprocess.run(command, cwd=tmp_path).returncode == 0) == succeeds
