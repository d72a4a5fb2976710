"""A workspace reports the real cause of a tool's failure: a signal, a full disk or its log."""

import sys
from types import SimpleNamespace

import pytest

from support.exports import run_process
from systolix_model.support.errors import SystolixError
from systolix_model.support.workspace import Workspace

# A file size limit simulates a full disk, which only root could create.
FULL_DISK_SCRIPT = """
import resource
from support.small_models import tiny_layer
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.verify import verify_on
from support.cores import SMALLEST_BUFFERS

with Bench(Design.generated(SMALLEST_BUFFERS), simulator="icarus") as bench:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    verify_on(bench, *tiny_layer())
"""


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo working; kill -9 $$", "cannot build: it was killed by signal 9"),
        ("echo 'error: No space left on device'; exit 1", "temporary directory .*TMPDIR.*No space"),
        ("echo 'error: bad'; echo more; exit 1", "cannot build: error: bad$"),
    ],
)
def test_tool_failure_reports_cause(script, cause):
    with Workspace() as workspace, pytest.raises(SystolixError, match=cause):
        workspace.run("build", ["/bin/sh", "-c", script], environment={})


def test_tool_failure_reports_low_disk_space(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=700_000))
    with Workspace() as workspace, pytest.raises(SystolixError, match=r"TMPDIR.*700,000.*ld fell"):
        workspace.run("link", ["/bin/sh", "-c", "echo ld fell; exit 1"], environment={})


def test_full_disk_rejects_memory_file(pytestconfig):
    result = run_process(
        sys.executable,
        "-c",
        FULL_DISK_SCRIPT,
        directory=pytestconfig.rootpath / "tests",
        check=False,
    )
    assert "SystolixError: cannot write in the temporary directory" in result.stdout
