"""`vectors`, `check`, `verilog`, `compile` and `synth`."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import systolix
from support.cores import TINY
from systolix_hw.compiler import compile_network


def test_check_passes_expected_output_and_locates_mismatch(cli):
    cli("vectors w.npy --bias b.npy --input x.npy -o vectors")
    assert cli.run_json("check vectors vectors/output.hex")["outputs"] == 2 * 6 * 4 * 4
    assert cli.run_json("check vectors vectors/sums.npy --against sums")["passed"]
    dump = np.load("vectors/output.npy")
    dump[1, 2, 3, 0] ^= 1
    np.savetxt("dump.txt", dump.ravel(), "%d")
    printed = cli("check vectors dump.txt --base dec", status=1).out
    assert "sample 1, channel 2, row 3, column 0" in printed


def test_vectors_lists_written_files(cli, classifier):
    printed = cli("vectors net.onnx --input x.npy -o v").out
    listed = [Path(word) for word in printed.split() if word.endswith(".hex")]
    assert set(listed) == set(Path("v").glob("*/*.hex")) != set()


def test_vectors_default_to_one_calibration_sample(cli):
    assert cli.run_json("vectors w.npy --data data.npy -o a")["manifest"]["samples"] == 1
    assert (
        cli.run_json("vectors w.npy --data data.npy --samples 3 -o b")["manifest"]["samples"] == 3
    )


def test_vectors_and_check_do_not_overwrite_inputs(cli):
    Path("x.npy").rename("input.npy")
    before = Path("input.npy").read_bytes()
    cli.assert_error("vectors w.npy --input input.npy -o .", "input.npy")
    cli.assert_error("vectors w.npy --input input.npy -o . --force", "overwrite")
    assert Path("input.npy").read_bytes() == before
    cli("vectors w.npy --input input.npy -o v")
    cli.assert_error("vectors w.npy --input v/input.npy -o v --bits 4", "overwrite")
    cli.assert_error("check v v/output.hex --json v/vectors.json", "overwrite an input")
    cli.assert_error("vectors w.npy --input input.npy -o u --json u/vectors.json", "both name")
    assert not Path("u").exists()
    assert cli("check v v/output.hex").out.startswith("PASSED")


def test_edited_verilog_is_replaced_only_with_force(cli, tiny_core):
    source = Path("rtl/systolix_core.v")
    original = source.read_text()
    source.write_text(original + "// mine\n")
    cli.assert_error("verilog --core tiny.toml -o rtl", "--force")
    assert source.read_text().endswith("// mine\n")
    assert cli.run_json("verilog --core tiny.toml --bits 4 -o rtl --force")["core"] == asdict(
        tiny_core
    )
    assert source.read_text() == original


def test_listing_is_written_on_request_and_removed_when_stale(cli, tiny_core):
    command = "compile w.npy --data data.npy --rtl rtl -o rtl"
    cli(f"{command} --listing")
    assert ";   output tile pixels [0:1, " in Path("rtl/program.lst").read_text()
    cli(command)
    assert not Path("rtl/program.lst").exists()


def test_compile_lists_host_layers(cli, classifier, tiny_core):
    result = cli.run_json("compile net.onnx --data data.npy --rtl rtl --name digits -o rtl")
    assert "Softmax" in result["host_after"][0]
    assert result["image_bytes"] == Path("rtl/image.bin").stat().st_size
    assert "digits" in Path("rtl/program.h").read_text()
    assert json.loads(Path("rtl/manifest.json").read_text())


def test_compile_notes_random_testbench_input(cli, tiny_core):
    cli("quantize w.npy --data x.npy --rtl rtl -o m.sxq")
    assert "noise" in cli("compile m.sxq --rtl rtl -o rtl").err
    assert "noise" not in cli("compile m.sxq --rtl rtl -o rtl --input x.npy").err


@pytest.mark.long
def test_synth_measures_edited_verilog(cli, tiny_core):
    source = Path("rtl/systolix_core.v")
    source.write_text(source.read_text().replace(" * ", " + "))
    result = cli.run_json("synth --rtl rtl --device xc7 --seed 2")
    assert result["dsp"] == 0 < result["lut"]
    assert result["notes"] == ["--seed has no effect without routing."]


@pytest.mark.long
def test_synth_reports_resources_of_routed_core(cli, tiny_core):
    result = cli.run_json("synth --core tiny.toml --device ecp5-25f")
    assert result["dsp"] == tiny_core.multipliers
    assert min(result["lut"], result["ff"], result["fmax_mhz"]) > 0
    unrouted = cli.run_json("synth --core tiny.toml --device ecp5-25f --no-route")
    assert (unrouted["bram"], unrouted["fmax_mhz"]) == (result["bram"], None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("check nowhere x.npy", "systolix vectors"),
        ("verilog", "--output"),
        ("verilog w.npy -o new", "systolix compile MODEL"),
        ("verilog -o new --bits 40", "2 to 16"),
        ("verilog -o new --core small --bits 16", "contradicts the core"),
        ("verilog -o new --top 'a b'", "top"),
        ("verilog -o x.npy/rtl", "x.npy is not a directory"),
        ("compile w.npy --input x.npy -o new", "--data"),
        ("compile alexnet-conv1 -o new", "--data"),
        ("synth --device ecp5-1000f", "ecp5-85f"),
        ("synth --device ecp5-25f", "136 DSP"),
        ("synth --speed 11", "11"),
        ("synth --core small --weight-bits 4", "contradicts the core"),
        ("synth --rtl nowhere", "systolix verilog"),
        ("synth --target-mhz inf", "finite"),
    ],
)
def test_export_commands_reject_invalid_options(cli, line, cause):
    cli.assert_error(line, cause)
    assert not Path("new").exists()


def test_compile_writes_program_planned_for_bandwidth(cli):
    np.save("large.npy", np.random.default_rng(0).normal(size=(1, 16, 14, 14)))
    np.save("deep.npy", np.random.default_rng(0).normal(size=(16, 16, 3, 3)))
    systolix.save_core(TINY, "core.toml")
    arguments, images = "deep.npy --layout pytorch --data large.npy --core core.toml", set()
    for bandwidth, option in ((None, ""), (0.25, "--bandwidth 0.25")):
        assert cli.run_json(f"compile {arguments} {option} -o out")["bandwidth"] == bandwidth
        manifest = json.loads(Path("out/manifest.json").read_text())
        assert manifest["memory"]["bandwidth"] == bandwidth
        job = systolix.prepare("deep.npy", layout="pytorch", data="large.npy", core=TINY)
        (program,) = compile_network(job.fixed, TINY, bandwidth=bandwidth)
        assert Path("out/image.bin").read_bytes() == program.image
        images.add(program.image)
    assert len(images) == 2
    cli.assert_error(f"compile {arguments} --bandwidth 0 -o out", "--bandwidth is at least")
