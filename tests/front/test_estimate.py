"""The `estimate` command."""

from pathlib import Path

import numpy as np
import pytest

import systolix
from systolix_hw.estimate import estimate_network

LAYER = "w.npy --input-shape 3,32,32"


def test_estimate_reports_layers_without_input(cli):
    result, printed = cli.run_json("estimate alexnet-conv1"), cli("estimate alexnet-conv1").out
    assert result["macs"] == 105_415_200
    assert result["macs"] / 256 / 2.25 < result["cycles"] <= 250_000
    assert result["multipliers"] == 136
    assert result["layers"][0]["bound"] == "array"
    assert f"an estimated {result['cycles']:,} cycles" in printed


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("w.npy", {}),
        ("w.npy", {"bits": 12, "activation": "tanh"}),
        ("w.npy", {"groups": 3, "input_shape": (9, 8, 8)}),
        ("net.onnx", {}),
    ],
)
def test_estimate_without_data_matches_calibrated_model(classifier, model, options):
    x = np.random.default_rng(0).normal(size=(1, *options.get("input_shape", (3, 8, 8))))
    job = systolix.prepare(model, x, **options)
    expected, actual = estimate_network(job.fixed, job.core), systolix.estimate(job)
    assert actual.core == expected.core
    assert (actual.cycles, actual.read_bytes) == (expected.cycles, expected.read_bytes)


def test_estimated_cycles_are_summed_over_samples(cli):
    single_cycles, pair_cycles = (
        cli.run_json(f"estimate {LAYER} --batch {batch}")["cycles"] for batch in (1, 2)
    )
    assert (
        cli.run_json(f"estimate {LAYER} --samples 5 --batch 2")["cycles"]
        == 2 * pair_cycles + single_cycles
    )
    arguments = "w.npy --input data.npy --samples 7 --batch 3"
    estimated, simulated = (
        cli.run_json(f"estimate {arguments}"),
        cli.run_json(f"verify {arguments}"),
    )
    assert (estimated["samples"], estimated["macs"]) == (7, simulated["macs"])
    assert estimated["cycles"] == pytest.approx(simulated["cycles"], rel=0.1)


def test_image_supplies_input_shape_without_preprocessing(cli):
    expected = cli.run_json("estimate w.npy --input-shape 3,24,32")["cycles"]
    assert cli.run_json("estimate w.npy --input cat.jpg")["cycles"] == expected


def test_core_memory_and_batch_options_change_cycles(cli):
    baseline_cycles = cli.run_json(f"estimate {LAYER}")["cycles"]
    for option in ("--core small", "--latency 500", "--bandwidth 0.5", "--batch 2"):
        assert cli.run_json(f"estimate {LAYER} {option}")["cycles"] > baseline_cycles


def test_board_throughput_uses_board_clock_and_memory(cli):
    fast, slow = (
        cli.run_json(f"estimate alexnet-conv1 --board {board}") for board in ("ecpix5", "ulx3s")
    )
    assert fast["per_second"] == pytest.approx(fast["core_mhz"] * 1e6 / fast["cycles"])
    assert fast["per_second"] * fast["milliseconds"] == pytest.approx(1000)
    assert fast["left"]["bram"] == 208 - fast["bram"] > 20
    assert slow["per_second"] * (slow["read_bytes"] + slow["written_bytes"]) < 100e6
    halved = cli.run_json(f"estimate alexnet-conv1 --board ecpix5 --mhz {fast['core_mhz'] / 2}")
    assert halved["per_second"] == pytest.approx(fast["per_second"] / 2, rel=0.1)


def test_device_uses_fastest_core_unless_explicit_core_fits(cli):
    best = cli.run_json(f"estimate {LAYER} --device ecp5-25f")
    assert (best["core"], best["cycles"]) == (best["cores"][0]["core"], best["cores"][0]["cycles"])
    assert min(best["left"].values()) >= 0
    Path("mine.toml").write_text("rows = 2\ncolumns = 2\ninput_words = 2048")
    assert cli.run_json(f"estimate {LAYER} --device ecp5-25f --core mine.toml")["core"]["rows"] == 2


def test_save_core_writes_fastest_core_within_budget(cli):
    cores = cli.run_json(f"estimate {LAYER} --dsp 6 --bram 60 --save-core best.toml")["cores"]
    assert all(candidate["resources"]["multipliers"] <= 6 for candidate in cores)
    assert cli.run_json(f"estimate {LAYER} --core best.toml")["cycles"] == min(
        candidate["cycles"] for candidate in cores
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("estimate w.npy", "--input-shape"),
        (f"estimate {LAYER} --dsp 0", "no core fits"),
        (f"estimate {LAYER} --device xc7", "give a budget"),
        (f"estimate {LAYER} --board ulx3s --dsp 9", "determines the FPGA"),
        (f"estimate {LAYER} --board ulx3s --core default", "does not fit the ULX3S"),
        (f"estimate {LAYER} --board ulx3s --mhz 0", "--mhz must be finite and above 0"),
        (f"estimate {LAYER} --bandwidth 0", "--bandwidth must be finite and above 0"),
        (f"estimate {LAYER} --mhz 50", "--mhz needs --board"),
        (f"estimate {LAYER} --dsp -1", "--dsp"),
        (f"estimate {LAYER} --batch {10**12}", "--batch"),
        (f"estimate {LAYER} --save-core best.toml", "--device"),
    ],
)
def test_estimate_rejects_invalid_options(cli, line, cause):
    cli.assert_error(line, cause)


def test_saved_core_has_bit_widths_of_searched_model(cli, classifier):
    formats = cli.run_json("search net.onnx --data data.npy --min-sqnr 12 -o m.sxq")["formats"]
    core = cli.run_json("estimate m.sxq --dsp 3 --save-core narrow.toml")["cores"][0]["core"]
    widths = [systolix.Format.parse(formats[name]["format"]).bits for name in ("x", "conv1")]
    weights = {name for entry in formats.values() for name in entry["weight_formats"]}
    assert core["activation_bits"] == max(widths) < 8
    assert core["weight_bits"] == max(systolix.Format.parse(entry).bits for entry in weights) < 8
    assert core["accumulator_bits"] < 20
    assert (
        cli.run_json("verify m.sxq --input x.npy --core narrow.toml --sim icarus")["core"] == core
    )
