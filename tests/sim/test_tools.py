"""Choosing between the simulators on PATH and those that Systolix installs."""

import logging
import re

import pytest

from support.cores import SMALLEST_BUFFERS
from support.small_models import make_tiny_layer
from systolix_model.support.errors import SystolixError
from systolix_sim.simulators.install import CondaPackage, ensure_installed
from systolix_sim.simulators.tools import find_compiler, find_icarus, find_verilator
from systolix_sim.verify import verify


@pytest.fixture
def empty_path(tmp_path, monkeypatch):
    """An empty cache, and a PATH of one empty directory, which is returned."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("SYSTOLIX_CACHE", str(tmp_path / "mon cache à moi"))
    monkeypatch.delenv("SYSTOLIX_NO_INSTALL", raising=False)
    return tmp_path / "bin"


def write_fake_tool(directory, name, version):
    (directory / name).write_text(f"#!/bin/sh\necho '{version}'\n")
    (directory / name).chmod(0o755)


@pytest.mark.parametrize(
    ("find", "name", "too_old", "new_enough"),
    [
        (find_verilator, "verilator", "Verilator 5.006 2023-01-22", "Verilator 5.036 2025-04-27"),
        (find_icarus, "iverilog", "Icarus Verilog version 10.3", "Icarus Verilog version 11.0"),
        (find_compiler, "g++", "9.4.0", "11.1.0"),
    ],
)
def test_tool_on_path_requires_minimum_version(empty_path, find, name, too_old, new_enough):
    write_fake_tool(empty_path, "vvp", "")
    write_fake_tool(empty_path, name, too_old)
    with pytest.raises(SystolixError, match="or newer is not on PATH"):
        find(install=False)
    write_fake_tool(empty_path, name, new_enough)
    assert find(install=False).command == empty_path / name


@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
def test_missing_simulator_raises_one_line_error(empty_path, simulator):
    message = rf"(?i)^{simulator} .* is not on PATH, and installing it is forbidden .*\Z"
    with pytest.raises(SystolixError, match=message):
        verify(*make_tiny_layer(), core=SMALLEST_BUFFERS, simulator=simulator, install=False)


def test_environment_variable_forbids_install(empty_path, monkeypatch):
    monkeypatch.setenv("SYSTOLIX_NO_INSTALL", "1")
    with pytest.raises(SystolixError, match="forbidden"):
        find_icarus()


def test_unwritable_cache_error_names_variable(empty_path, monkeypatch):
    (empty_path / "file").touch()
    monkeypatch.setenv("SYSTOLIX_CACHE", str(empty_path / "file"))
    with pytest.raises(SystolixError, match="SYSTOLIX_CACHE"):
        find_icarus()


@pytest.mark.long
def test_failed_install_reports_cause_and_caches_nothing(empty_path):
    unsolvable = CondaPackage(title="Icarus 0", requirement="Icarus", spec="iverilog <0.0.1")
    with pytest.raises(SystolixError, match=r"cannot install Icarus 0 .*iverilog.*on PATH\Z"):
        ensure_installed(unsolvable, allow_install=True)
    with pytest.raises(SystolixError, match="forbidden"):
        ensure_installed(unsolvable, allow_install=False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("simulator", "titles"), [("icarus", ["Icarus"]), ("verilator", ["Verilator", "GCC"])]
)
def test_missing_tools_installed_with_warning(empty_path, caplog, simulator, titles):
    with caplog.at_level(logging.WARNING):
        for install in (True, False):
            model = make_tiny_layer()
            verify(*model, core=SMALLEST_BUFFERS, simulator=simulator, install=install).check()
    assert len(caplog.messages) == len(titles)
    for title, message in zip(titles, caplog.messages, strict=True):
        assert f"installing {title}" in message


def test_testbenches_declare_initialized_ports_separately(pytestconfig):
    """Icarus 11, which Debian and Ubuntu ship, cannot parse `output reg a = 0, b = 0`."""
    root = pytestconfig.rootpath
    sources = [*root.glob("sim/**/*.sv"), *root.glob("hw/**/*.v.jinja")]
    assert sources
    shared = re.compile(r"output reg [^\n]*, *\w+ *=")
    assert not [source.name for source in sources if shared.search(source.read_text())]
