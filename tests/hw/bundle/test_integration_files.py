"""Split sources, the instantiation template, the constraints and the Vivado packaging script."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from support.exports import (
    SMALL_CORE,
    compile_with_iverilog,
    make_small_model,
    run_process,
    run_verilator,
)
from systolix_hw.bundle.compiled import write_compiled
from systolix_hw.bundle.core import read_bundle, write_bundle
from systolix_hw.verilog.generated import get_verilog
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.simulators.install import ensure_installed
from systolix_sim.simulators.tools import ICARUS
from systolix_sim.verify import verify_on

TCL = replace(ICARUS, title="Tcl 8.6", spec="tk 8.6.*", only=())
# Each vendor command prints its words, separated by tabs, and returns its first argument.
TCL_STUBS = r"""
set script [lindex $argv 0]
set argv [lrange $argv 1 end]
proc unknown {args} {
    if {[lindex $args 0] eq "add_files"} { lset args end [lindex $args end 0] }
    puts [join $args \t]
    return [lindex $args 1]
}
source $script
"""


@pytest.fixture(scope="module")
def split_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("split") / "a b [exit 1] $c {"
    write_bundle(SMALL_CORE, directory, top="vision", split=True)
    return directory


@pytest.fixture
def directory(bundle, bundle_directory):
    """A single-file bundle that the test may change."""
    return bundle_directory


def run_tcl(script, *arguments, directory, check=True):
    tclsh = shutil.which("tclsh") or ensure_installed(TCL, allow_install=True) / "bin" / "tclsh"
    (directory / "stubs.tcl").write_text(TCL_STUBS)
    result = run_process(tclsh, "stubs.tcl", script, *arguments, directory=directory, check=check)
    return [line.split("\t") for line in result.stdout.splitlines()]


def test_split_writes_file_for_each_module_and_passes_lint(split_directory):
    names = [f"rtl/{module.name}.v" for module in get_verilog(SMALL_CORE, "vision").modules]
    assert (split_directory / "vision.f").read_text().split() == names
    assert read_bundle(split_directory).sources == tuple(split_directory / name for name in names)
    arguments = ("--lint-only", "-Wall", "vision.vlt", "-f", "vision.f")
    assert "%Warning" not in run_verilator(*arguments, directory=split_directory).stdout


def test_split_bundle_passes_testbench_and_verification(split_directory, tmp_path):
    fixed, x = make_small_model()
    compiled = write_compiled(fixed, read_bundle(split_directory), tmp_path, x)
    simulation = compile_with_iverilog(compiled.testbench, "-f", "vision.f", directory=tmp_path)
    assert "PASS" in run_process(*simulation, directory=tmp_path).stdout
    with Bench(Design.exported(tmp_path), simulator="icarus") as bench:
        verify_on(bench, fixed, x[:1]).check()


def test_fusesoc_finds_split_sources(split_directory, tmp_path):
    shutil.copytree(split_directory, tmp_path / "core")
    (tmp_path / "fusesoc.conf").write_text(f"[main]\ncache_root = {tmp_path / 'cache'}\n")
    fusesoc = (Path(sys.executable).with_name("fusesoc"), "--cores-root", "core")
    run_process(
        *fusesoc, "run", "--setup", "--target=lint", "systolix:cores:vision", directory=tmp_path
    )
    assert len([*tmp_path.glob("build/**/*.v")]) == len(read_bundle(split_directory).sources)


def test_export_replaces_files_of_other_layout(directory):
    write_bundle(SMALL_CORE, directory, top="vision", split=True)
    assert not (directory / "vision.v").exists()
    write_bundle(SMALL_CORE, directory, top="vision")
    assert not (directory / "rtl").exists()


def test_bundle_without_integration_files_is_read(directory):
    for suffix in (".f", ".veo", ".sdc", ".xdc", "_package.tcl"):
        (directory / f"vision{suffix}").unlink()
    assert set(read_bundle(directory).files) == set(directory.glob("[!.]*"))


def test_waivers_do_not_hide_new_warnings(directory):
    text = (directory / "vision.v").read_text()
    edited = text.replace("endmodule", "wire [1:0] added = m_axi_rdata;\nendmodule", 1)
    (directory / "vision.v").write_text(edited)
    arguments = ("--lint-only", "-Wall", "vision.vlt", "vision.v")
    output = run_verilator(*arguments, directory=directory, check=False).stdout
    assert sorted(re.findall(r"%Warning-(\w+)", output)) == ["UNUSEDSIGNAL", "WIDTHTRUNC"]


def test_instantiation_template_connects_every_port(directory):
    (directory / "parent.v").write_text('module parent;\n`include "vision.veo"\nendmodule\n')
    # By default, Verilator fails on a missing, unknown or mismatched port.
    run_verilator(
        "--lint-only", "--timescale", "1ns/1ps", "parent.v", "vision.v", directory=directory
    )


@pytest.mark.parametrize("suffix", ["sdc", "xdc"])
def test_constraints_define_clock(directory, tmp_path, suffix):
    commands = run_tcl(directory / f"vision.{suffix}", directory=tmp_path)
    assert ["create_clock", "-name", "clk", "-period", "10.000", "clk"] in commands


def test_sdc_constrains_every_port(directory, tmp_path):
    commands = run_tcl(directory / "vision.sdc", directory=tmp_path)
    assert {words[-1]: words[0] for words in commands if words[0].endswith("_delay")} == {
        port.name + "[*]" * (port.width > 1): f"set_{port.direction}_delay"
        for port in get_verilog(SMALL_CORE, "vision").ports[1:]
    }


def test_packaging_script_passes_paths_as_text(split_directory, tmp_path):
    script = split_directory / "vision_package.tcl"
    commands = run_tcl(script, "xc7z020clg400-1", "out [exit 1]", directory=tmp_path)
    added = [Path(words[-1]) for words in commands if words[0] == "add_files"]
    assert added == [*read_bundle(split_directory).sources, split_directory / "vision.xdc"]
    (package,) = (words for words in commands if words[0] == "ipx::package_project")
    assert package[1:3] == ["-root_dir", str(tmp_path / "out [exit 1]" / "ip")]
    assert ["set_property", "value", "16", "MAX_BURST_LENGTH"] in commands
    assert [words[0] for words in commands[-2:]] == ["ipx::save_core", "close_project"]


@pytest.mark.parametrize(
    ("arguments", "message"), [((), "expected 2 arguments"), (("part", "."), "already exists")]
)
def test_packaging_script_rejects_arguments(directory, tmp_path, arguments, message):
    script = directory / "vision_package.tcl"
    first_line, *_ = run_tcl(script, *arguments, directory=tmp_path, check=False)
    assert message in first_line[0]
