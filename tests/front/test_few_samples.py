"""A model equalized on few samples is validated on samples that did not set its ranges."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import systolix
from systolix_model.validation import measurement


@pytest.fixture(autouse=True)
def samples(working_directory):
    """For uneven.onnx, whose hidden channels differ a thousandfold in size."""
    random = np.random.default_rng(0)
    sizes = np.geomspace(1, 1000, 16)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 13]> m (float[n,16,1,1] x) => (float[n,16,1,1] y)'
        "{ hidden = Conv(x, v) y = Conv(hidden, w) }"
    )
    for name, weights in {"v": np.diag(sizes), "w": random.normal(size=(16, 16)) / sizes}.items():
        kernels = np.float32(weights).reshape(16, 16, 1, 1)
        model.graph.initializer.append(onnx.numpy_helper.from_array(kernels, name))
    onnx.save(model, "uneven.onnx")
    x = random.normal(size=(100, 16, 1, 1)) * random.lognormal(size=(100, 16, 1, 1))
    for name, part in {"two": x[:2], "six": x[:6], "fifty": x[:50], "fresh": x[50:]}.items():
        np.save(name, part)
    return x


@pytest.mark.parametrize("command", ["quantize", "compile"])
def test_overfitted_model_is_rejected(cli, command):
    assert systolix.compare("uneven.onnx", data="two.npy").sqnr_db > 30
    assert systolix.compare("uneven.onnx", "fresh.npy", data="two.npy").sqnr_db < 6
    printed = cli(f"{command} uneven.onnx --data two.npy -o out", status=1).out
    for expected_text in (
        "set none of its ranges",
        "only 2 samples",
        "50 or more as --data",
        "--min-sqnr",
    ):
        assert expected_text in " ".join(printed.split())
    assert not Path("out").exists()


@pytest.mark.parametrize(("data", "kind"), [("two.npy", "perturbed"), ("six.npy", "held-out")])
def test_overfitted_search_fails(cli, data, kind):
    result = cli.run_json(f"search uneven.onnx --data {data} --min-sqnr 20 -o out", status=1)
    assert (result["sample_kind"], result["passed"]) == (kind, False)
    assert not Path("out").exists()


def test_held_out_sqnr_is_reported_and_does_not_change_model(cli):
    line = "quantize uneven.onnx --data two.npy --min-sqnr -9 -o m.sxq"
    assert "on 2 held-out samples: SQNR" in cli(line).out
    result = cli.run_json(line)
    assert not result["on_calibration_data"]
    assert systolix.quantize("m.sxq").sqnr_db == pytest.approx(result["sqnr_db"], abs=0.01)
    unchecked = systolix.run("uneven.onnx", "two.npy", data="two.npy")
    assert np.array_equal(systolix.run("m.sxq", "two.npy"), unchecked)
    for arguments in ("", "--input two.npy", "--input fresh.npy"):
        assert "only 2 samples" in cli(f"compile m.sxq {arguments} -o out", status=1).out
    assert "held-out samples, when" in cli("compile m.sxq --min-sqnr -9 -o out").out
    assert "on 4 of 6 samples" in cli("compile m.sxq -i six.npy --min-sqnr -9 -o other").out


def test_cross_validation_excludes_sample_and_copies(samples, monkeypatch):
    quantize_fold, calibration_sets = measurement.quantize_fold, []

    def record_calibration_set(network, data, recipe, **options):
        calibration_sets.append(data.to_array())
        return quantize_fold(network, data, recipe, **options)

    monkeypatch.setattr(measurement, "quantize_fold", record_calibration_set)
    distinct = np.float32(np.sign(samples[:6]))
    job = systolix.prepare("uneven.onnx", data=np.repeat(distinct, 10, axis=0))
    assert job.score.samples == 6
    for sample in distinct:
        copies = [(data == sample).all(axis=(1, 2, 3)).sum() for data in calibration_sets]
        assert sorted(copies) == [0, 10, 10, 10]


def test_copies_of_one_sample_are_rejected(cli, samples):
    np.save("copies.npy", samples[[0, 0, 0]])
    cli.assert_error("quantize uneven.onnx --data copies.npy", "only copies of one sample")


@pytest.mark.parametrize("arguments", ["fifty.npy", "one.npy", "two.npy --plain"])
def test_cross_validation_is_skipped_when_unnecessary(cli, samples, monkeypatch, arguments):
    np.save("one.npy", samples[:1])
    monkeypatch.delattr(measurement, "quantize_fold")
    assert cli.run_json(f"quantize uneven.onnx --min-sqnr -9 --data {arguments}")[
        "on_calibration_data"
    ]
