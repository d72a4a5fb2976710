"""A failed result is falsy, an inaccurate model is not deployed, and a lossy input is not run."""

import dataclasses
import inspect
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import systolix

INACCURATE_MODEL = "w.npy --activation none --output-format Q1.7"
PINNED = "w.npy --input-shape 3,8,8 --input-format Q4.4 --output-format Q5.3"


def save_graph(nodes, **constants):
    head = '<ir_version: 8, opset_import: ["" : 13]> m (float[n,3,8,8] x) => (float[n,c,h,w] y)'
    model = onnx.parser.parse_model(f"{head} {{ {nodes} }}")
    for name, values in {"w": np.load("w.npy"), **constants}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    onnx.save(model, "m.onnx")


def test_fallible_results_define_bool():
    public = (getattr(systolix, name) for name in systolix.__all__)
    fallible = {
        kind.__name__: "__bool__" in vars(kind)
        for kind in filter(inspect.isclass, public)
        if {"passed", "met", "failure", "fits"} & {*dir(kind), *inspect.get_annotations(kind)}
    }
    assert fallible.keys() >= {"Check", "Search", "Synthesis", "Verdict", "Verdicts"}
    assert all(fallible.values()), fallible


def test_result_truth_value_matches_outcome(working_directory):
    for min_sqnr, met in ((20, True), (200, False)):
        found = systolix.search("w.npy", "x.npy", min_sqnr=min_sqnr)
        search, _ = found
        assert bool(found) == bool(search) == search.met == met
    systolix.vectors("w.npy", "v", "x.npy")
    assert systolix.check("v", "v/output.hex")
    assert not systolix.check("v", np.load("v/output.npy") ^ 1)
    passed = systolix.verify("w.npy", "x.npy")
    failed = dataclasses.replace(passed, failure="wrong")
    assert passed
    assert not failed
    assert systolix.Verdicts([passed])
    assert not systolix.Verdicts([passed, failed])


def test_synthesis_is_falsy_below_target_clock(working_directory):
    counts = dict.fromkeys(("dsp", "lut", "ff", "bram"), 1)
    unrouted = systolix.Synthesis(
        device="ecp5-25f", tools={}, netlist_folder=working_directory, **counts
    )
    assert unrouted
    assert dataclasses.replace(unrouted, fmax_mhz=121.0, target_mhz=120.0)
    assert not dataclasses.replace(unrouted, fmax_mhz=119.0, target_mhz=120.0)


@pytest.mark.parametrize("command", ["quantize", "compile", "search --min-agreement 0"])
def test_inaccurate_model_is_not_written(cli, classifier, command):
    line = f"{command} net.onnx --data data.npy --pin conv1.output=fxp-s8/9 -o out"
    printed = cli(line, status=1).out
    for expected_text in ("6 dB", "worst layer is 'conv1'", "of the values exceed", "pinned"):
        assert expected_text in printed
    result = cli.run_json(line, status=1)
    assert not result["passed"]
    assert result["sqnr_db"] < 6
    assert not Path("out").exists()


def test_quantize_prints_sqnr_and_applies_min_sqnr(cli):
    measured = cli.run_json("compare w.npy --data data.npy")["sqnr_db"]
    assert f"SQNR {measured:.1f} dB" in cli("quantize w.npy --data data.npy -o m.sxq").out
    printed = cli(f"quantize w.npy --data data.npy --min-sqnr {measured + 0.1}", status=1).out
    assert "-bits 16" in printed
    assert cli.run_json(f"quantize {INACCURATE_MODEL} --data data.npy --min-sqnr -3")["sqnr_db"] < 6


def test_api_raises_accuracy_error_for_inaccurate_model(working_directory):
    with pytest.raises(systolix.AccuracyError, match="weight_bits=8") as caught:
        systolix.quantize("w.npy", "data.npy", weight_bits=2, min_sqnr=20)
    assert caught.value.sqnr_db < 20
    with pytest.raises(systolix.AccuracyError, match="6 dB that min_sqnr="):
        systolix.compile("w.npy", "out", data="data.npy", output_format="fxp-u8/9")
    assert not Path("out").exists()


def test_search_fails_if_inaccurate_on_calibration_data(cli):
    np.save("quiet.npy", np.load("x.npy") / 10)
    cli(
        f"search {INACCURATE_MODEL} --data data.npy --input quiet.npy --min-sqnr 10 -o m.sxq",
        status=1,
    )
    assert not Path("m.sxq").exists()


def test_saved_model_uses_measured_or_stored_sqnr(cli, tiny_core):
    cli("quantize w.npy --output-format fxp-u4/5 --data data.npy --rtl rtl --min-sqnr 0 -o m.sxq")
    cli("compile m.sxq --rtl rtl -o rtl --input x.npy", status=1)
    assert "when quantized" in cli("compile m.sxq --rtl rtl -o rtl", status=1).out
    assert not Path("rtl/image.bin").exists()
    cli("quantize m.sxq")
    assert 0 < cli.run_json("compile m.sxq --rtl rtl -o rtl --min-sqnr 0")["sqnr_db"] < 6


def test_compile_rejects_inaccurate_model_of_failed_search(working_directory):
    _, model = systolix.search("w.npy", data="x.npy", output_format="fxp-u8/9", min_sqnr=20)
    with pytest.raises(systolix.AccuracyError):
        systolix.compile(model, "out")


def test_save_rejects_model_of_failed_search(working_directory):
    _, model = systolix.search("w.npy", data="x.npy", min_sqnr=200)
    with pytest.raises(systolix.AccuracyError, match="missed its target"):
        systolix.save(model, "m.sxq")
    assert not Path("m.sxq").exists()


@pytest.mark.parametrize("command", ["quantize", "compile", "search --min-sqnr 20"])
def test_calibration_drops_single_outlier(cli, command):
    data = np.load("data.npy")
    data[5] *= 500
    np.save("data.npy", data)
    assert "leaves out sample 5:" in cli(f"{command} w.npy --data data.npy -o out").err
    assert cli.run_json("quantize w.npy --data data.npy")["sqnr_db"] > 30


@pytest.mark.parametrize(
    "command", ["quantize", "compile", "search --min-sqnr 20", "quantize --input-format fxp-s16/3"]
)
def test_many_outliers_do_not_hide_error_on_other_samples(cli, command):
    data = np.load("data.npy")
    data[2:6] *= np.reshape([400, 400, 400, 900], (4, 1, 1, 1))
    np.save("data.npy", data)
    assert "Sample 5 is over" in cli(f"{command} w.npy --data data.npy -o out", status=1).out
    assert not Path("out").exists()
    assert cli.run_json("quantize w.npy --data data.npy --bits 16")["sqnr_db"] > 20


def test_all_zero_calibration_data_is_rejected(cli):
    np.save("blank.npy", np.zeros((4, 3, 8, 8)))
    cli.assert_error("quantize w.npy --data blank.npy -o m.sxq", "only zeros")


def test_unmeasured_saved_model_uses_weight_sqnr(cli):
    cli(f"quantize {PINNED} --weight-format Q8.0 --min-sqnr -9 -o m.sxq")
    assert "weights of 'conv'" in cli("compile m.sxq -o out", status=1).out
    assert "not measured; --input" in cli(f"quantize {PINNED}").err


def test_exact_model_can_be_saved(working_directory):
    model = systolix.quantize(np.ones((2, 3, 5, 5)), np.ones((1, 3, 8, 8)))
    systolix.save(model, "m.sxq")
    assert systolix.quantize("m.sxq", min_sqnr=200).sqnr_db == model.sqnr_db


def test_pinned_formats_use_input_or_weight_sqnr(cli):
    assert cli.run_json(f"quantize {PINNED} --input x.npy")["sqnr_db"] > 20
    assert cli.run_json(f"quantize {PINNED}")["sqnr_db"] is None
    cli.assert_error(f"quantize {PINNED} --min-sqnr 20", "needs samples")
    assert "weights of 'conv'" in cli(f"quantize {PINNED} --weight-format Q8.0", status=1).out


def test_compile_rejects_low_core_mac_fraction(cli):
    squarings = "r = MatMul(c, c) s = MatMul(r, r) t = MatMul(s, s) y = MatMul(t, t)"
    save_graph(f"c = Conv(x, v) {squarings}", v=np.ones((1, 3, 1, 1)) / 8)
    cli.assert_error("compile m.onnx --data data.npy -o out", "(MatMul), which stays on the host")
    assert not Path("out").exists()


@pytest.mark.parametrize("command", ["run -o y.npy", "vectors -o v"])
@pytest.mark.parametrize(("scale", "cause"), [(50, "saturates"), (1 / 50, "underflows")])
def test_one_saturating_or_underflowing_sample_stops_run(
    cli, working_directory, monkeypatch, command, scale, cause
):
    monkeypatch.setattr("systolix_model.load.inputs.dataset.MAX_BATCH_VALUES", 1000)
    x = np.load("data.npy")
    x[37] *= scale
    np.save("x.npy", x)
    cli("quantize w.npy --data data.npy -o m.sxq")
    input_format = systolix.quantize("m.sxq").fixed.formats["input"]
    before = set(working_directory.iterdir())
    for model in ("m.sxq", "w.npy --data data.npy"):
        cli.assert_error(f"{command} {model} --input x.npy", f"{cause}: sample 37 ")
    assert set(working_directory.iterdir()) == before
    for model in ("m.sxq", "w.npy --data data.npy"):
        for override in ("--allow-lossy-input", f"--input-format {input_format}"):
            assert cause in cli(f"{command} {model} --input x.npy {override}").err


def test_input_is_checked_after_host_nodes(working_directory):
    save_graph("s = Sinh(x) y = Conv(s, w)")
    job = {"model": "m.onnx", "data": np.load("data.npy") / 4}
    systolix.run(input=np.load("x.npy") / 4, **job)
    with pytest.raises(systolix.SystolixError, match="allow_lossy_input=True"):
        systolix.run(input=np.load("x.npy") * 2, **job)


def test_zero_and_exact_samples_log_no_note(working_directory, caplog):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 3, 8, 8))
    model = systolix.quantize("w.npy", pixels)
    systolix.run(model, np.concatenate([pixels, 0 * pixels, pixels % 2]))
    assert not caplog.messages
    with pytest.raises(systolix.SystolixError, match="underflows"):
        systolix.run(model, pixels / 255)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("features", [1, 3, 8, 64])
@pytest.mark.parametrize("kind", ["normal", "long-tailed", "rectified"])
def test_samples_from_calibration_distribution_are_accepted(bits, features, kind):
    random = np.random.default_rng(0)
    draw = random.laplace if kind == "long-tailed" else random.normal
    data, x = draw(size=(2, 2000, features)).clip(0 if kind == "rectified" else -np.inf)
    net = systolix.network((features,), systolix.dense(np.ones((2, features)), layout="pytorch"))
    assert systolix.run(net, x, data=data, bits=bits).shape == (2000, 2)


@pytest.mark.parametrize("scale", [1000, 1 / 1000])
@pytest.mark.parametrize("bits", [4, 8])
def test_small_batch_at_other_scale_is_rejected(bits, scale):
    data = np.random.default_rng(0).normal(size=(100, 4))
    with pytest.raises(systolix.SystolixError, match="allow_lossy_input"):
        systolix.run(np.ones((2, 4)), data[:2] * scale, data=data, bits=bits)
