"""The `verify` command."""

import re
import shlex
from dataclasses import asdict
from pathlib import Path
from unittest.mock import ANY
from xml.etree import ElementTree

import numpy as np
import pytest

LAYER = "w.npy --bias b.npy --input x.npy"


def corrupt_multipliers():
    source = Path("rtl/systolix_core.v")
    text, changes = re.subn(r"(_left\d+) \* ", r"\1 + ", source.read_text())
    assert changes
    source.write_text(text)


def get_reproduce_command(outcome):
    return re.search(r"reproduce +systolix (.*)", outcome.out)[1]


def test_verify_passes_weights_file_on_image(cli):
    layer = "w.npy --bias b.npy --stride 4 --pad 2 --input cat.jpg --preprocess imagenet"
    result = cli.run_json(f"verify {layer} --output rtl.npy --junit report.xml")
    cli(f"run {layer} --output golden.npy")

    outputs = 6 * 6 * 8
    assert result["passed"] is True
    assert (result["outputs"], result["mismatches"]) == (outputs, 0)
    assert (result["macs"], result["multipliers"]) == (outputs * 3 * 5 * 5, 136)
    assert result["cycles"] > result["macs"] / 256
    np.testing.assert_array_equal(np.load("rtl.npy"), np.load("golden.npy"), strict=True)
    suite = ElementTree.parse("report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "0")


def test_cycles_are_summed_and_grow_with_latency(cli):
    single_cycles = cli.run_json(f"verify {LAYER} --samples 1")["cycles"]
    assert cli.run_json(f"verify {LAYER}")["cycles"] == 2 * single_cycles
    assert cli.run_json(f"verify {LAYER} --batch 2")["cycles"] < 2 * single_cycles
    assert cli.run_json(f"verify {LAYER} --samples 1 --latency 100")["cycles"] > single_cycles + 70
    slow = cli.run_json(f"verify {LAYER} --samples 1 --bandwidth 0.5")
    assert slow["cycles"] > 2 * (slow["read_bytes"] + slow["written_bytes"]) > single_cycles


def test_stress_is_reproducible_from_seed(cli):
    first, again, other = (
        cli.run_json(f"verify {LAYER} --stress --seed {seed}") for seed in (1, 1, 2)
    )
    assert first["seed"] == 1
    assert first["cycles"] == again["cycles"] != other["cycles"]


def test_verify_lists_host_nodes_and_writes_npz(cli, classifier):
    result = cli.run_json("verify both.onnx --input x.npy --output rtl.npz")
    cli("run both.onnx --input x.npy --output golden.npz")
    assert result["host_nodes"] == [{"name": "scores", "operator": "Softmax", "reason": ANY}]
    rtl, golden = np.load("rtl.npz"), np.load("golden.npz")
    assert set(rtl) == {"scores", "file"}
    for name in golden:
        np.testing.assert_array_equal(rtl[name], golden[name])


def test_verify_fails_without_core_layers(cli, classifier):
    assert "FAILED" in cli("verify net.onnx --layers scores --input x.npy", status=1).out


def test_exported_rtl_sets_widths_and_writes_waveforms(cli, tiny_core):
    small = f"{LAYER} --stride 4 --samples 1"
    result = cli.run_json(f"verify {small} --rtl rtl --sim icarus --waves run.vcd")
    assert result["core"] == asdict(tiny_core)
    assert result["simulator"] == "icarus"
    assert "$enddefinitions" in Path("run.vcd").read_text()


def test_verify_passes_on_peer_bench(cli, tiny_core):
    line = f"verify {LAYER} --stride 4 --samples 1 --rtl rtl --sim icarus --bench peer"
    assert cli.run_json(line)["outputs"] == 6


def test_mismatch_reports_location_and_reproduce_command(cli, tiny_core):
    corrupt_multipliers()
    line = f"verify {LAYER} --stride 4 --activation none --rtl rtl --sim icarus --junit r.xml"
    failed = cli(line, status=1)
    assert re.search(r"layer conv, .*channel \d, row \d, column \d: expected .* wrote", failed.out)
    assert shlex.split(get_reproduce_command(failed)) == shlex.split(line)
    assert line in ElementTree.parse("r.xml").find(".//failure").text
    result = cli.run_json(line, status=1)
    assert result["passed"] is False
    assert result["mismatches"] > 0


def test_random_cases_use_consecutive_seeds(cli):
    result = cli.run_json("verify --random 4 --seed 7 --junit report.xml")
    assert [case["seed"] for case in result["cases"]] == [7, 8, 9, 10]
    assert result["outputs"] == sum(case["outputs"] for case in result["cases"]) > 0
    assert len(ElementTree.parse("report.xml").findall(".//testcase")) == 4
    last = result["cases"][-1]
    assert cli.run_json(last["command"].removeprefix("systolix "))["cycles"] == last["cycles"]


@pytest.mark.long
def test_failed_random_case_prints_reproduce_command(cli, tiny_core):
    corrupt_multipliers()
    failed = cli("verify --random 10 --rtl rtl", status=1)
    again = cli(get_reproduce_command(failed), status=1)
    assert re.search("failure .*", failed.out)[0] in again.out


def test_no_install_rejects_missing_simulator(cli, tiny_core, monkeypatch, working_directory):
    monkeypatch.setenv("SYSTOLIX_CACHE", str(working_directory / "cache"))
    monkeypatch.setenv("PATH", str(working_directory))
    cli.assert_error(f"verify {LAYER} --rtl rtl --sim icarus --no-install", "--no-install")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("verify", "either a MODEL"),
        ("verify w.npy --random 3", "either a MODEL"),
        ("verify --random 3 --stride 2", "--stride cannot be used with --random"),
        ("verify --random 0", "0 is not in the range 1<=x<="),
        (f"verify {LAYER} --sim modelsim", "modelsim"),
        (f"verify {LAYER} --latency 0", "--latency"),
        (f"verify {LAYER} --latency 9 --bench peer", "fast bench"),
        (f"verify {LAYER} --bandwidth 0", "bandwidth is at least"),
        (f"verify {LAYER} --bandwidth 4 --bench peer", "--bandwidth needs the fast bench"),
        (f"verify {LAYER} --seed -1", "--seed"),
        (f"verify {LAYER} --waves run.fst", "must end in .vcd"),
        (f"verify {LAYER} --rtl nowhere", "nowhere"),
        (f"verify {LAYER} --rtl rtl --core small", "--core contradicts"),
        (f"verify {LAYER} --rtl rtl --bits 8", "--bits 8 contradicts the core"),
        (f"verify {LAYER} --rtl rtl --input-format Q4.4", "activation_bits"),
        (f"verify {LAYER} --rtl rtl --json rtl/core.json", "overwrite an input"),
    ],
)
def test_verify_rejects_invalid_options(cli, tiny_core, line, cause):
    cli.assert_error(line, cause)
