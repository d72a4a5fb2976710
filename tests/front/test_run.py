"""`run` and `quantize`, and through them the rules that all commands share."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import systolix

LAYER = "w.npy --bias b.npy"
PINNED = "--input-format Q4.4 --output-format Q5.3"


def convolve_float(x, weights, bias=0.0):
    windows = sliding_window_view(x, weights.shape[2:], (2, 3))
    return np.einsum("ncyxij,kcij->nkyx", windows, weights) + np.reshape(bias, (-1, 1, 1))


def test_output_is_float_in_model_layout(cli):
    cli(f"run {LAYER} --input x.npy --bits 16 --output out/y.npy")
    expected = np.maximum(convolve_float(*map(np.load, ("x.npy", "w.npy", "b.npy"))), 0)
    np.testing.assert_allclose(np.load("out/y.npy"), expected, atol=1e-3)


def test_weights_file_has_no_default_bias(cli):
    cli("run w.npy --input x.npy --bits 16 --activation none --output y.npy")
    expected = convolve_float(np.load("x.npy"), np.load("w.npy"))
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("choices", "requantize"),
    [
        ("--rounding floor", lambda steps: np.clip(np.floor(steps), -8, 7)),
        ("--pin conv.rounding=ceil", lambda steps: np.clip(np.ceil(steps), -8, 7)),
        ("--overflow wrap", lambda steps: (np.round(steps) + 8) % 16 - 8),
    ],
)
def test_pinned_formats_match_numpy_requantization(cli, choices, requantize):
    formats = "--input-format Q4.4 --weight-format Q1.7 --output-format Q2.2"
    cli(f"run w.npy --input x.npy --activation none {formats} {choices} --output y.npy")
    x, weights = np.round(np.load("x.npy") * 16) / 16, np.round(np.load("w.npy") * 128) / 128
    np.testing.assert_array_equal(np.load("y.npy"), requantize(convolve_float(x, weights) * 4) / 4)


def test_mean_and_std_apply_to_unit_range_pixels(cli):
    cli("run w.npy --input cat.jpg --preprocess imagenet --output named.npy")
    cli("run w.npy --input cat.jpg --mean .485,.456,.406 --std .229,.224,.225 --output typed.npy")
    np.testing.assert_array_equal(np.load("named.npy"), np.load("typed.npy"))


def test_preset_notes_synthetic_weights(cli):
    assert "synthetic" in cli("run alexnet-conv1").err
    result = cli.run_json("run alexnet-conv1")
    assert result["outputs"]["conv1"]["shape"] == [1, 96, 55, 55]
    assert any("synthetic" in note for note in result["notes"])


@pytest.mark.parametrize(
    "command",
    [
        "run",
        "compare",
        "sweep --bits 8",
        "search --min-sqnr 3",
        "quantize",
        "vectors -o v",
        "estimate",
    ],
)
def test_every_command_names_host_nodes(cli, classifier, command):
    stderr = cli(f"{command} net.onnx --data x.npy").err
    assert "scores (Softmax)" in stderr
    assert "100% of the MACs" in stderr


def test_layers_option_selects_one_layer(cli, classifier):
    cli("run net.onnx --layers conv1 --input x.npy --output cut.npy")
    cli("run w.npy --activation none --input x.npy --output alone.npy")
    np.testing.assert_array_equal(np.load("cut.npy"), np.load("alone.npy"))


def test_weights_are_adjusted_only_with_data(working_directory):
    def is_rounded_to_nearest(**options):
        (layer,) = systolix.prepare("w.npy", bits=4, **options).fixed.layers
        pairs = zip(layer.weight_formats, np.load("w.npy"), strict=True)
        return np.array_equal(
            layer.weights, [weight_format.encode(kernel) for weight_format, kernel in pairs]
        )

    assert is_rounded_to_nearest(input="data.npy")
    assert not is_rounded_to_nearest(data="data.npy")
    assert is_rounded_to_nearest(data="data.npy", weight_format="Q0.4")


def test_options_override_toml_and_toml_overrides_core(cli):
    Path("net.toml").write_text(
        'input_shape = [3, 8, 8]\nbits = 8\n[[layer]]\ntype = "conv"\nweights = "w.npy"\n'
    )
    Path("wide.toml").write_text("activation_bits = 12\nweight_bits = 12\n")

    def get_output_width(line):
        (output,) = cli.run_json(f"run {line} --input x.npy")["outputs"].values()
        return systolix.Format.parse(output["format"]).bits

    assert get_output_width("net.toml --bits 5") == 5
    assert get_output_width("net.toml --core wide.toml") == 8
    assert get_output_width("w.npy --core wide.toml") == 12
    assert get_output_width("w.npy --core wide.toml --bits 6") == 6


def test_saved_model_is_deterministic_and_matches_original(cli):
    for name in ("a.sxq", "b.sxq"):
        printed = cli(f"quantize {LAYER} --data data.npy --bits 6 -o {name}").out
    assert Path("a.sxq").read_bytes() == Path("b.sxq").read_bytes()
    assert cli("quantize a.sxq").out in printed
    assert "fxp-u6/" in printed
    cli("run a.sxq --input x.npy --bits 6 --rounding around --output saved.npy")
    cli(f"run {LAYER} --data data.npy --input x.npy --bits 6 --output fresh.npy")
    np.testing.assert_array_equal(np.load("saved.npy"), np.load("fresh.npy"))


def test_saved_model_keeps_preprocessing(cli):
    cli("quantize w.npy --data cat.jpg --preprocess imagenet -o m.sxq")
    assert cli.run_json("compare m.sxq --input cat.jpg")["sqnr_db"] > 30
    cli.assert_error("run m.sxq --input cat.jpg --preprocess raw", "contradict")


def test_saved_model_rejects_recalibration(cli):
    cli("quantize w.npy --data x.npy -o m.sxq")
    cli.assert_error("quantize m.sxq --data data.npy -o n.sxq", "already calibrated")


def test_quantize_needs_data_or_pinned_formats(cli):
    cli.assert_error("quantize w.npy --input x.npy -o m.sxq", "--data")
    cli.assert_error("quantize alexnet-conv1 -o m.sxq", "--data")
    assert not Path("m.sxq").exists()
    formats = cli.run_json(f"quantize w.npy --input-shape 3,8,8 {PINNED} -o m.sxq")["formats"]
    assert [tensor["format"] for tensor in formats.values()] == ["fxp-s8/4", "fxp-s8/3"]


@pytest.mark.parametrize(
    "option",
    [
        "--bits 4",
        "--weight-bits 16",
        "--activation-bits 4",
        "--accumulator-bits 20",
        "--rounding floor",
        "--overflow wrap",
        "--input-format Q1.7",
        "--weight-format Q8.0",
        "--output-format Q1.7",
        "--pin conv.weight_bits=3",
        "--plain",
        "--wide-output",
        "--data data.npy",
    ],
)
def test_option_cannot_contradict_saved_model(cli, option):
    cli("quantize w.npy --data x.npy -o m.sxq")
    cli.assert_error(f"run m.sxq --input x.npy {option}", "contradicts the saved model")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run net.onnx", "--input"),
        ("run w.npy --input cat.jpg", "--preprocess"),
        ("run w.npy --input ''", "input is an empty string"),
        ("run w.npy --input missing.npy", "missing.npy"),
        ("run missing.onnx --input x.npy", "missing.onnx"),
        ("run alexnet-cnv1", "alexnet-conv1"),
        ("run alexnet-conv1 --stride 2", "--stride"),
        ("run both.onnx --input x.npy --output y.npy", ".npz"),
        ("run w.npy --input x.npy --bits 1", "2 to 16"),
        (f"run w.npy --input x.npy --bits {10**30}", "2 to 16"),
        ("run w.npy --input x.npy --bits eight", "--bits"),
        (f"run w.npy --input x.npy --pad {10**30}", "pad"),
        ("run w.npy --input x.npy --dilation 9", "kernel"),
        ("run w.npy --input x.npy --samples 0", "--samples"),
        ("run w.npy --input x.npy --output-format Q4,4", "not a format"),
        ("run w.npy --input x.npy --rounding up", "nearest_away"),
        ("run w.npy --input x.npy --pin weights", "--pin"),
        ("run w.npy --input x.npy --pin conv.colour=red", "weight_bits"),
        ("run w.npy --input x.npy --pin conv.weight_bits=x", "must be an integer"),
        ("run w.npy --input x.npy --pin cnv.weights=Q1.7", "cnv"),
        ("run w.npy --input x.npy --core default --bits 16", "contradicts the core"),
        ("run w.npy --input x.npy --core huge", "huge"),
        ("run w.npy x.npy", "samples follow --input"),
        ("run w.npy --input x.npy --input data.npy", "give it once"),
        ("run w.npy --data x.npy --data data.npy", "give it once"),
        ("quantize w.npy --data data.npy --samples 3", "--samples"),
        ("compare w.npy --input x.npy --labels b.npy", "needs a classifier"),
        ("run w.npy --inptu x.npy", "--input"),
        ("run", "alexnet-conv1"),
        ("rn", "run"),
    ],
)
def test_run_rejects_invalid_options(cli, classifier, line, cause):
    cli.assert_error(line, cause)
