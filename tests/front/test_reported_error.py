"""No command accepts an inaccurate result, or reports a metric that hides the error."""

import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image

import systolix
from support.networks import make_normal_array


def save_model(name, graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> m {graph}')
    for key, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), key))
    onnx.save(model, name)


def compute_sqnr(expected, actual, axis=None):
    return 10 * np.log10(np.square(expected).sum(axis) / np.square(actual - expected).sum(axis))


@pytest.fixture
def uneven_output(working_directory):
    """The float output of uneven.onnx on u.npy. One hidden channel is 3000 times the others."""
    scales = np.array([3000] + [1] * 7)
    second = make_normal_array(8, 8, seed=1) / scales
    save_model(
        "uneven.onnx",
        "(float[n,8,1,1] x) => (float[n,8,1,1] y) { h = Conv(x, v) y = Conv(h, w) }",
        v=np.diag(scales).reshape(8, 8, 1, 1),
        w=second.reshape(8, 8, 1, 1),
    )
    np.save("u.npy", x := make_normal_array(80, 8, 1, 1))
    return ((x[:, :, 0, 0] * scales) @ second.T)[:, :, None, None]


@pytest.mark.parametrize("command", ["run -o out.npy", "vectors -o out", "verify -o out.npy"])
def test_inaccurate_output_without_data_is_rejected(cli, uneven_output, command):
    printed = " ".join(cli(f"{command} uneven.onnx -i u.npy", status=1).out.split())
    assert "ranges taken from its input" in printed
    assert "--data" in printed
    assert not list(Path().glob("out*"))


def test_suggested_fixes_restore_accuracy(uneven_output):
    with pytest.raises(systolix.AccuracyError) as caught:
        systolix.run("uneven.onnx", "u.npy")
    assert caught.value.sqnr_db < 6
    lossy = systolix.run("uneven.onnx", "u.npy", allow_lossy_input=True)
    assert compute_sqnr(uneven_output, lossy) < 6
    assert compute_sqnr(uneven_output, systolix.run("uneven.onnx", "u.npy", data="u.npy")) > 25
    assert compute_sqnr(uneven_output, systolix.run("uneven.onnx", "u.npy", bits=16)) > 6


def test_negligible_probabilities_are_not_refused(working_directory):
    graph = "(float[n,3,8,8] x) => (float[n,1,8,8] y) { s = Conv(x, w, b) y = Sigmoid(s) }"
    save_model("empty.onnx", graph, w=make_normal_array(1, 3, 1, 1) / 4, b=[-10])
    assert systolix.compare("empty.onnx", "x.npy").sqnr_db < 6
    assert systolix.run("empty.onnx", "x.npy").max() < 0.001


def test_worst_regression_output_is_reported(cli):
    weights, x = make_normal_array(8, 3) * [50, 1, 30], make_normal_array(100, 8, seed=1)
    save_model("units.onnx", "(float[n,8] x) => (float[n,3] y) { y = MatMul(x, w) }", w=weights)
    np.save("s.npy", x)
    line = "units.onnx -i s.npy --output-format fxp-s16/-4"
    cli(f"run {line} -o y.npy")
    expected = compute_sqnr(x @ weights, np.load("y.npy"), axis=0).min()
    assert cli.run_json(f"compare {line}")["sqnr_db"] == pytest.approx(expected, abs=0.01)
    assert expected < 6
    printed = " ".join(cli(f"quantize {line.replace('-i ', '--data ')}", status=1).out.split())
    assert "against float in y[:, 1]" in printed
    assert "scale the model's outputs" in printed


def test_class_map_is_reported_and_checked_by_agreement(cli):
    save_model(
        "map.onnx",
        "(float[n,3,8,8] x) => (int64[n,1,8,8] y) { s = Conv(x, w, b) y = ArgMax<axis=1>(s) }",
        w=make_normal_array(200, 3, 1, 1),
        b=np.repeat([-50, 0], [160, 40]),
    )
    line = "map.onnx --data data.npy"
    fine = systolix.run("map.onnx", data="data.npy", bits=16)
    result = cli.run_json(f"quantize {line} --bits 10 -o map.sxq")
    agreement = np.mean(systolix.run("map.sxq", "data.npy") == fine)
    assert result["agreement"] == pytest.approx(agreement, abs=0.01)
    assert "SQNR" not in cli(f"quantize {line} --bits 10").out
    assert "class agreement of" in cli(f"quantize {line} --bits 2", status=1).out
    cli(f"compare {line} --bits 16 --min-agreement 98%")
    cli(f"compare {line} --bits 6 --min-agreement 98%", status=1)


def test_one_class_is_not_printed_as_full_agreement(cli, classifier):
    np.save("same.npy", np.load("x.npy")[:1] + make_normal_array(20, 3, 8, 8) / 100)
    printed = cli("compare net.onnx -i same.npy --html r.html --no-sweep").out
    for text in (printed, Path("r.html").read_text()):
        assert "not informative" in text
    assert "100.00% have" not in printed


@pytest.mark.parametrize(("count", "text"), [(50, "on 50 calib"), (300, "on 64 of 300 calib")])
def test_sample_count_is_reported_with_total(cli, monkeypatch, count, text):
    monkeypatch.setattr("systolix_model.validation.measurement._MAC_BUDGET", 1)
    np.save("many.npy", make_normal_array(count, 3, 8, 8))
    assert text in cli("quantize w.npy --data many.npy").out
    assert cli.run_json("quantize w.npy --data many.npy")["given_samples"] == count


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_search_result_holds_on_unseen_samples(working_directory, seed):
    first, second = (
        make_normal_array(24, 24, seed=seed) / 5,
        make_normal_array(24, 2, seed=seed + 10),
    )
    graph = "(float[n,24] x) => (float[n,2] y) { a = MatMul(x, v) r = Relu(a) y = MatMul(r, w) }"
    save_model("mlp.onnx", graph, v=first, w=second)
    data, unseen = np.split(make_normal_array(1036, 24, seed=seed + 20), [36])
    found, model = systolix.search("mlp.onnx", data=data, min_sqnr=25)
    assert (found.met, found.sample_kind, found.score.samples) == (True, "held-out", 12)
    assert len(model.calibrated_on) == 24
    actual = systolix.run(model, unseen, allow_lossy_input=True)
    assert compute_sqnr(np.maximum(unseen @ first, 0) @ second, actual) > 23


def test_search_holds_out_samples_with_large_offset(working_directory):
    save_model(
        "sum.onnx",
        "(float[n,8] x) => (float[n,1] y) { y = MatMul(x, w) }",
        w=make_normal_array(8, 1),
    )
    readings = np.arange(10, 90, 10) * (1 + make_normal_array(96, 8, seed=1) / 100)
    found, _ = systolix.search("sum.onnx", data=readings, min_sqnr=20)
    assert (found.met, found.sample_kind, found.score.samples) == (True, "held-out", 32)


def test_report_has_no_absolute_path(cli, working_directory, tmp_path):
    directory = tmp_path / "private photos"
    directory.mkdir()
    Image.open("cat.jpg").save(directory / "cat.png")
    (directory / "readme.txt").touch()
    line = f"compare '{working_directory}/w.npy' -i '{directory}' --preprocess unit --no-sweep"
    printed = cli(f"{line} --html r.html --figures f").err
    assert str(directory) in " ".join(printed.split())
    for path in (Path("r.html"), *Path("f").iterdir()):
        assert tmp_path.name.encode() not in path.read_bytes()
    assert "private photos" in Path("r.html").read_text()


def test_run_allocates_output_once(monkeypatch):
    monkeypatch.setattr("systolix_model.graph.batches._MAX_BATCH_ELEMENTS", 1 << 16)
    x = make_normal_array(400, 1, 16, 16)
    model = systolix.quantize(make_normal_array(32, 1, 1, 1), x[:60], layout="pytorch")
    tracemalloc.start()
    output = systolix.run(model, x)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1.4 * output.nbytes
