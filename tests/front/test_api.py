"""The Python API: its public names, argument types, jobs and notes."""

from dataclasses import fields

import numpy as np
import pytest
from fxpmath import Fxp

import systolix
from systolix.api.options import LoadOptions
from systolix_model.load import ModelOptions


def test_public_names_exist_and_are_documented(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/api.md").read_text()
    for name in systolix.__all__:
        assert getattr(systolix, name)
        assert f"`{name}" in manual


def test_load_options_match_model_options():
    assert LoadOptions.__optional_keys__ == {field.name for field in fields(ModelOptions)}


def test_arrays_match_files(cli):
    weights, bias, x = map(np.load, ("w.npy", "b.npy", "x.npy"))
    y = systolix.run(weights, x, bias=bias, stride=(2, 1), pad=1, bits=6)
    cli("run w.npy --input x.npy --bias b.npy --stride 2,1 --pad 1 --bits 6 --output y.npy")
    np.testing.assert_array_equal(y, np.load("y.npy"), strict=True)


def test_fxp_input_matches_float_values(working_directory):
    x = Fxp(np.load("x.npy"), dtype="fxp-s8/4")
    np.testing.assert_array_equal(systolix.run("w.npy", x), systolix.run("w.npy", x.get_val()))


def test_quantized_model_keeps_formats_on_other_inputs(working_directory):
    model = systolix.quantize("w.npy", data="data.npy")
    y = systolix.run(model, 100 * np.load("x.npy"), allow_lossy_input=True)
    assert y.max() == model.fixed.formats["conv"].max_value


def test_job_quantizes_once(working_directory):
    stages = []
    job = systolix.prepare("w.npy", "x.npy", progress=lambda *stage: stages.append(stage))
    y = systolix.run(job)
    assert any("alibrat" in description for description, _, _ in stages)
    stages.clear()
    verdict = systolix.verify(job)
    assert not any("alibrat" in description for description, _, _ in stages)
    np.testing.assert_array_equal(verdict.values["conv"], y)
    with pytest.raises(systolix.SystolixError, match="already has"):
        systolix.run(job, bits=4)


def test_notes_are_logged(classifier, caplog):
    systolix.run("net.onnx", "x.npy")
    assert "Softmax" in caplog.text


def test_run_all_returns_outputs_by_name(classifier):
    assert systolix.run_all("both.onnx", "x.npy")["scores"].shape == (2, 4)
    with pytest.raises(systolix.SystolixError, match="run_all"):
        systolix.run("both.onnx", "x.npy")


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        ("run", {"strides": 2}, "did you mean 'stride'"),
        ("run", {"pin": {"conv.weights": 3}}, "not a format"),
        ("sweep", {"bits": 4}, "widths="),
    ],
)
def test_invalid_keyword_is_rejected(working_directory, function, options, cause):
    with pytest.raises(systolix.SystolixError, match=cause):
        getattr(systolix, function)("w.npy", "x.npy", **options)


def test_misspelled_width_keyword_is_rejected(working_directory):
    with pytest.raises(systolix.SystolixError, match="did you mean 'bits'"):
        systolix.verilog("rtl", bit=4)


def test_format_and_numpy_integer_options_are_saved(working_directory):
    pinned = systolix.Format(signed=False, bits=6, frac=3)
    model = systolix.quantize("w.npy", "data.npy", bits=np.int64(6), output_format=pinned)
    systolix.save(model, "m.sxq")
    assert systolix.quantize("m.sxq").fixed.formats["conv"] == pinned


def test_sweep_takes_one_rounding_name(working_directory):
    (point,) = systolix.sweep("w.npy", "x.npy", widths=[8], roundings="floor")
    assert point.rounding == "floor"


def test_verilog_rejects_core_of_wrong_type(working_directory):
    with pytest.raises(systolix.SystolixError, match="CoreConfig"):
        systolix.verilog("rtl", core={"rows": 8})
