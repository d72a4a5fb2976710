"""`compare`, `sweep` and `search`."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import systolix

LAYER = "w.npy --bias b.npy --input x.npy"


def test_compare_reports_layer_error_on_image(cli):
    line = "compare w.npy --bias b.npy --stride 4 --pad 2 --input cat.jpg --preprocess imagenet"
    result, printed = cli.run_json(line), cli(line).out
    assert 30 < result["sqnr_db"] < 50
    assert f"SQNR {result['sqnr_db']:.1f} dB" in printed
    (layer,) = result["layers"]
    assert layer["sqnr_db"] == result["sqnr_db"]
    assert layer["accumulator_bits_seen"] <= layer["accumulator_bits_proven"]
    assert layer["own"].keys() == {"total", "input", "weights", "output"}


def test_reported_error_matches_run_output(cli):
    result = cli.run_json(f"compare {LAYER} --bits 5")
    cli(f"run {LAYER} --bits 5 --output coarse.npy")
    cli(f"run {LAYER} --bits 16 --output fine.npy")
    fine = np.load("fine.npy")
    error = np.abs(np.load("coarse.npy") - fine)
    assert result["sqnr_db"] == pytest.approx(
        10 * np.log10((fine**2).sum() / (error**2).sum()), abs=0.05
    )
    assert result["max_error"] == pytest.approx(error.max(), abs=1e-3)
    assert result["mean_error"] == pytest.approx(error.mean(), abs=1e-3)


def test_exact_result_has_null_sqnr_and_meets_any_target(cli):
    np.save("ones.npy", np.ones((2, 3, 5, 5)))
    np.save("twos.npy", np.full((1, 3, 8, 8), 2.0))
    line = "compare ones.npy --input twos.npy --min-sqnr 200"
    result = cli.run_json(line)
    assert (result["sqnr_db"], result["max_error"]) == (None, 0)
    assert "SQNR exact" in cli(line).out


def test_compare_notes_evaluation_on_calibration_data(cli):
    calibration_result = cli.run_json("compare w.npy --data data.npy")
    separate_result = cli.run_json("compare w.npy --data data.npy --input x.npy")
    assert (calibration_result["samples"], calibration_result["on_calibration_data"]) == (40, True)
    assert (separate_result["samples"], separate_result["on_calibration_data"]) == (2, False)
    assert "calibration data" in calibration_result["notes"][0]
    assert separate_result["notes"] == []


def test_min_sqnr_sets_exit_status(cli):
    assert "PASSED" in cli(f"compare {LAYER} --min-sqnr 30").out
    assert cli.run_json(f"compare {LAYER} --min-sqnr 60", status=1)["passed"] is False


def test_labels_give_accuracy(cli, classifier):
    labels = systolix.run("net.onnx", "data.npy", bits=16).argmax(axis=1)
    labels[:10] = (labels[:10] + 1) % 4
    np.savetxt("labels.txt", labels, "%d")
    line = "compare net.onnx --input data.npy --labels labels.txt"
    result = cli.run_json(f"{line} --bits 16 --min-agreement 100%")
    assert (result["agreement"], result["float_accuracy"], result["fixed_accuracy"]) == (
        1,
        0.75,
        0.75,
    )
    cli(f"{line} --bits 2 --min-agreement 1", status=1)


def test_compare_writes_report_and_figures(cli):
    result = cli.run_json(
        f"compare {LAYER} --html report.html --figures figures --figure-format svg"
    )
    assert [point["bits"] for point in result["sweep"]] == list(range(4, 17))
    assert f"{result['sqnr_db']:.1f}" in Path("report.html").read_text()
    assert "<svg" in Path("figures/bits.svg").read_text()


def test_sweep_gains_6_db_per_bit_with_explicit_core(cli):
    points = cli.run_json("compare w.npy --input data.npy --core default --sweep")["sweep"]
    gains = [finer["sqnr_db"] - coarser["sqnr_db"] for coarser, finer in pairwise(points)]
    assert np.mean(gains) == pytest.approx(6, abs=0.5)


def test_sweep_takes_ranges_lists_and_roundings(cli):
    points = cli.run_json(f"sweep {LAYER} --bits 7..8,12 --rounding floor,around")["sweep"]
    sqnr = {(point["bits"], point["rounding"]): point["sqnr_db"] for point in points}
    assert sqnr.keys() == {(bits, mode) for bits in (7, 8, 12) for mode in ("floor", "around")}
    assert sqnr[8, "floor"] < sqnr[8, "around"] == cli.run_json(f"compare {LAYER}")["sqnr_db"]
    assert len(cli.run_json(f"sweep {LAYER} --bits 8 --rounding all")["sweep"]) == 8


def test_searched_model_meets_target_and_verifies(cli, classifier):
    result = cli.run_json("search net.onnx --data data.npy --min-sqnr 15 -o narrow.sxq")
    assert systolix.Format.parse(result["formats"]["x"]["format"]).bits < 8
    np.save("held_out.npy", np.load("data.npy")[1::3])
    assert (
        cli.run_json("compare narrow.sxq --input held_out.npy")["sqnr_db"]
        == result["sqnr_db"]
        >= 15
    )
    assert cli.run_json("verify narrow.sxq --input x.npy")["passed"]
    cli.assert_error("run narrow.sxq --input x.npy --bits 8", "contradicts")
    cli.assert_error("sweep narrow.sxq --input x.npy", "saved model")


def test_failed_search_exits_with_1_and_saves_nothing(cli):
    assert "FAILED" in cli("search w.npy --data x.npy --min-sqnr 150 -o m.sxq", status=1).out
    assert not Path("m.sxq").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"compare {LAYER} --min-sqnr nan", "finite"),
        (f"compare {LAYER} --min-agreement 97", "not a fraction"),
        (f"compare {LAYER} --min-agreement 0.9", "classifier"),
        ("compare alexnet-conv1 --labels b.npy", "--labels"),
        (f"sweep {LAYER} --bits 4..{10**30}", "2<=x<=16"),
        (f"sweep {LAYER} --bits 4..x", "--bits"),
        (f"sweep {LAYER} --rounding floor,up", "'up'"),
        (f"search {LAYER}", "--min-sqnr"),
        (f"search {LAYER} --min-sqnr 20 -o m.sxq", "--data"),
    ],
)
def test_analysis_commands_reject_invalid_options(cli, line, cause):
    cli.assert_error(line, cause)


@pytest.mark.parametrize(("argument", "widths"), [("..3", [2, 3]), ("4,15..", [4, 15, 16])])
def test_width_range_bounds_are_optional(cli, argument, widths):
    points = cli.run_json(f"sweep w.npy --input x.npy --bits {argument}")["sweep"]
    assert [point["bits"] for point in points] == widths


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("", "Try giving typical samples as --data"),
        ("--data data.npy --plain", "Try quantizing without --plain"),
        ("--data data.npy", "--pin conv1.weight_bits=8"),
    ],
)
def test_inaccurate_layer_logs_advice(cli, classifier, options, advice):
    line = f"compare net.onnx --input x.npy {options}"
    assert advice in " ".join(cli(f"{line} --pin conv1.weight_bits=2").err.split())
    assert "worst layer" not in cli(line).err
