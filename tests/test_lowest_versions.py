"""Tests Systolix with the oldest release of each library that pyproject.toml allows."""

import re
import subprocess
import tomllib
import venv

import pytest

TEST_TOOLS = ("pytest", "hypothesis", "qonnx")
# Together, these tests use every library.
TESTS = (
    "tests/model/load",
    "tests/model/report",
    "tests/model/test_formats.py",
    "tests/model/test_saved.py",
    "tests/front/test_run.py",
    "tests/front/test_verify.py::test_verify_passes_on_peer_bench",
)


@pytest.mark.long
def test_suite_passes_with_lowest_dependency_versions(tmp_path, pytestconfig):
    root = pytestconfig.rootpath
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    required = (*project["dependencies"], *project["optional-dependencies"]["tflite"])
    lowest = [re.sub(r">=([\d.]+).*", r"==\1", requirement) for requirement in required]
    assert all("==" in requirement for requirement in lowest)
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env" / "bin" / "python"
    install = ("pip", "install", "--quiet", "--no-compile", "--editable", root)
    subprocess.run([python, "-m", *install, *lowest, *TEST_TOOLS], check=True)
    subprocess.run([python, "-m", "pytest", "-q", *TESTS], cwd=root, check=True)
