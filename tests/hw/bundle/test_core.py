import json
import re
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from support.exports import SMALL_CORE, TINY_CORE, compile_with_iverilog, run_process, run_verilator
from systolix_hw.bundle.core import read_bundle, write_bundle
from systolix_hw.sizing.cores import PRESETS, make_core_config
from systolix_hw.spec import registers
from systolix_model.support.errors import SystolixError
from systolix_sim.simulators.install import ensure_installed
from systolix_sim.simulators.tools import VERILATOR, find_compiler


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def run_lint(bundle):
    arguments = ("--lint-only", "-Wall", bundle.waivers, *bundle.sources)
    return run_verilator(*arguments, directory=bundle.folder, check=False)


def test_bundle_round_trip(shared_bundle, shared_directory):
    bundle = read_bundle(shared_directory)
    assert (bundle.core, bundle.top) == (SMALL_CORE, "vision")
    assert set(bundle.files) == set(bundle.folder.glob("[!.]*"))
    header = bundle.sources[0].read_text().partition("`timescale")[0]
    for name, value in asdict(SMALL_CORE).items():
        assert re.search(rf"{name} +{value}\n", header)


def test_bundle_is_reproducible_across_processes(shared_bundle, tmp_path, shared_directory):
    code = (
        "from systolix_hw.bundle.core import CoreConfig, write_bundle\n"
        f"write_bundle({SMALL_CORE!r}, 'again', top='vision')"
    )
    clean_environment = {"PYTHONHASHSEED": "7", "SYSTOLIX_CACHE": str(tmp_path / "cache")}
    run_process(sys.executable, "-c", code, directory=tmp_path, environment=clean_environment)
    assert read_files(tmp_path / "again") == read_files(shared_directory)


def test_lint_is_clean(shared_bundle):
    result = run_lint(shared_bundle)
    assert (result.returncode, "%Warning" in result.stdout) == (0, False), result.stdout


@pytest.mark.long
@pytest.mark.parametrize(
    "core",
    [
        *PRESETS.values(),
        make_core_config(rows=3, columns=5, cell="plain", activation_bits=16, weight_bits=4),
    ],
    ids=[*PRESETS, "plain"],
)
def test_lint_is_clean_on_other_cores(core, tmp_path):
    result = run_lint(write_bundle(core, tmp_path))
    assert result.returncode == 0, result.stdout


@pytest.mark.long
@pytest.mark.parametrize("version", ["5.006", "5.020"])
def test_lint_is_clean_on_distribution_verilators(shared_bundle, version, shared_directory):
    prefix = ensure_installed(replace(VERILATOR, spec=f"verilator {version}.*"), allow_install=True)
    command = (prefix / "bin" / "verilator_bin", "--lint-only", "-Wall", "vision.vlt", "vision.v")
    root = {"VERILATOR_ROOT": str(prefix / "share" / "verilator")}
    assert (
        "%Warning" not in run_process(*command, directory=shared_directory, environment=root).stdout
    )


def test_waivers_keep_latch_loop_and_multidriver_warnings(bundle):
    bundle.sources[0].write_text("""
        module vision(input clk, clk2, a, b, output reg latched, twice, output looped);
          always @* if (a) latched = b;
          assign looped = ~(looped & a);
          always @(posedge clk) twice <= a;
          always @(posedge clk2) twice <= b;
        endmodule
    """)
    warnings = set(re.findall(r"%Warning-(\w+)", run_lint(bundle).stdout))
    assert warnings >= {"LATCH", "UNOPTFLAT", "MULTIDRIVEN"}


def test_fusesoc_sets_up_lint_target(bundle, tmp_path, bundle_directory):
    (tmp_path / "fusesoc.conf").write_text(f"[main]\ncache_root = {tmp_path / 'cache'}\n")
    fusesoc = (Path(sys.executable).with_name("fusesoc"), "--cores-root", bundle_directory)
    run_process(
        *fusesoc, "run", "--setup", "--target=lint", "systolix:cores:vision", directory=tmp_path
    )
    (options,) = tmp_path.glob("build/*/lint*/*.vc")
    result = run_verilator("-f", options.name, directory=options.parent)
    assert {"-Wall", "--lint-only"} <= set(options.read_text().split())
    assert "%Warning" not in result.stdout


def test_two_cores_coexist_in_design(bundle, tmp_path):
    other = write_bundle(TINY_CORE, tmp_path / "other", top="audio")
    instances = "".join(
        f"{top} {top}_core(.clk(clk), .rst(rst), .s_axi_araddr(8'd{registers.FINGERPRINT.offset}),"
        f" .s_axi_arvalid(!rst), .s_axi_rready(1'b0));"
        for top in ("vision", "audio")
    )
    (tmp_path / "both.v").write_text(f"""
        module both;
          reg clk = 0, rst = 1;
          always #1 clk = !clk;
          {instances}
          initial begin
            #8 rst = 0;
            #8 $display("%0d %0d", vision_core.s_axi_rdata, audio_core.s_axi_rdata);
            $finish;
          end
        endmodule
    """)
    simulation = compile_with_iverilog(
        *bundle.sources, *other.sources, "both.v", directory=tmp_path
    )
    fingerprints = run_process(*simulation, directory=tmp_path).stdout.split()[:2]
    assert fingerprints == [str(SMALL_CORE.fingerprint), str(TINY_CORE.fingerprint)]

    (tmp_path / "both.c").write_text(f"""
        #include "bundle/systolix_driver.h"
        #include "bundle/vision_config.h"
        #include "other/systolix_driver.h"
        #include "other/audio_config.h"
        _Static_assert(VISION_CONFIG_FINGERPRINT == {SMALL_CORE.fingerprint}u, "");
        _Static_assert(VISION_CONFIG_FILTERING == 0, "");
        _Static_assert(AUDIO_CONFIG_ROWS == {TINY_CORE.rows}, "");
    """)
    run_process(
        find_compiler().command, "-xc", "-Werror", "-fsyntax-only", "both.c", directory=tmp_path
    )


def test_datasheet_lists_registers_and_ports(shared_bundle, shared_directory):
    page = (shared_directory / "vision.md").read_text()
    for register in registers.REGISTERS:
        assert f"| `0x{register.offset:02X}` | {register.name.upper()} |" in page
    assert "| `m_axi_rdata` | input | 64 |" in page


@pytest.mark.parametrize("top", ["", "a b", 'a"b', "a*/b", "9a", "../a", "é", "a\n", "a" * 65])
def test_write_bundle_rejects_non_identifier_top(top, tmp_path):
    with pytest.raises(SystolixError, match="top module's name must be"):
        write_bundle(TINY_CORE, tmp_path / "out", top=top)
    assert not (tmp_path / "out").exists()


def test_write_bundle_rejects_keyword_top(tmp_path):
    with pytest.raises(SystolixError, match="reserved"):
        write_bundle(TINY_CORE, tmp_path, top="logic")


def test_write_bundle_replaces_edited_file_only_with_force(
    bundle, shared_bundle, bundle_directory, shared_directory
):
    (bundle_directory / "notes.txt").write_text("mine")
    bundle.sources[0].write_text("// edited")
    before = read_files(bundle_directory)
    with pytest.raises(SystolixError, match=r"vision\.v has been edited.*force=True"):
        write_bundle(SMALL_CORE, bundle_directory, top="vision")
    assert read_files(bundle_directory) == before

    write_bundle(SMALL_CORE, bundle_directory, top="vision", force=True)
    assert read_files(bundle_directory) == read_files(shared_directory) | {"notes.txt": b"mine"}


def test_write_bundle_rejects_directory_with_different_top(bundle, bundle_directory):
    with pytest.raises(SystolixError, match="holds the core 'vision'"):
        write_bundle(SMALL_CORE, bundle_directory, top="audio")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "has version 2"),
        ({"isa_version": 0}, "instruction set 0"),
        ({"core": {"rows": 8}}, "not those that the Verilog was generated with"),
        ({"core": {"rows": "many"}}, r"core\.rows"),
        ({"sources": ["gone.v"]}, r"gone\.v is missing"),
        ({"top": "a b"}, "top must be"),
    ],
)
def test_read_bundle_rejects_modified_description(bundle, change, message, bundle_directory):
    path = bundle_directory / "core.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(SystolixError, match=message):
        read_bundle(bundle_directory)


def test_read_bundle_rejects_missing_or_invalid_description(tmp_path):
    with pytest.raises(SystolixError, match="not a directory written by `systolix verilog`"):
        read_bundle(tmp_path)
    (tmp_path / "core.json").write_text("{")
    with pytest.raises(SystolixError, match="not valid JSON"):
        read_bundle(tmp_path)


@pytest.mark.parametrize("split", [False, True])
def test_layout_change_drops_edited_source_only_with_force(tmp_path, split):
    source = write_bundle(TINY_CORE, tmp_path, split=split).sources[0]
    source.write_text("// edited")
    with pytest.raises(SystolixError, match="has been edited, and this export would drop it"):
        write_bundle(TINY_CORE, tmp_path, split=not split)
    assert source in read_bundle(tmp_path).sources
    assert source not in write_bundle(TINY_CORE, tmp_path, split=not split, force=True).sources
    assert source.read_text() == "// edited"


@pytest.mark.parametrize("top", ["irq", "run_rst"])
def test_top_name_rejects_port_or_net(tmp_path, top):
    with pytest.raises(SystolixError, match="reserved, or a net"):
        write_bundle(TINY_CORE, tmp_path, top=top)
