"""With calibration data, an output is accurate or is refused on a measured loss."""

from pathlib import Path

import numpy as np
import pytest

import systolix
from support.networks import make_normal_array

from .test_reported_error import compute_sqnr, save_model

MLP = "(float[n,8] x) => (float[n,{}] y) {{ a = Gemm(x, v, b) r = Relu(a) y = MatMul(r, w) }}"


def save_mlp(first, bias, second):
    """Write mlp.onnx, and return its float function."""
    save_model("mlp.onnx", MLP.format(second.shape[1]), v=first, b=bias, w=second)
    return lambda x: np.maximum(x.astype(float) @ first + bias, 0) @ second


@pytest.fixture
def offset_output(working_directory):
    """The float output of mlp.onnx on readings.npy, which vary by 0.1% of their offset."""
    first = make_normal_array(8, 16)
    np.save("readings.npy", readings := make_normal_array(100, 8) + 1000)
    return save_mlp(first, -1000 * first.sum(axis=0), make_normal_array(16, 3))(readings)


@pytest.mark.parametrize("command", ["run -o out.npy", "vectors -o out", "verify -o out.npy"])
def test_inaccurate_output_with_data_is_refused(cli, offset_output, command):
    printed = cli(f"{command} mlp.onnx --data readings.npy", status=1).out
    assert "--activation-bits 16" in " ".join(printed.split())
    assert not list(Path().glob("out*"))


def test_suggested_width_restores_output(offset_output):
    actual = systolix.run("mlp.onnx", data="readings.npy", activation_bits=16)
    assert compute_sqnr(offset_output, actual) > 18


@pytest.mark.parametrize("options", [{"allow_lossy_input": True}, {"bits": 4}])
def test_requested_loss_is_not_refused(offset_output, options):
    assert compute_sqnr(offset_output, systolix.run("mlp.onnx", data="readings.npy", **options)) < 6


def test_verdict_refuses_inaccurate_values(offset_output):
    job = systolix.prepare("mlp.onnx", data="readings.npy", samples=4)
    verdict = systolix.verify(job)
    assert verdict.passed
    with pytest.raises(systolix.AccuracyError, match="allow_lossy_input"):
        verdict.values["y"]
    actual = systolix.verify(job, allow_lossy_input=True).values["y"]
    np.testing.assert_array_equal(actual, systolix.run(job, allow_lossy_input=True))


def test_output_near_zero_is_not_refused(working_directory):
    run_float = save_mlp(make_normal_array(8, 16), np.zeros(16), make_normal_array(16, 1))
    candidates = make_normal_array(5000, 8)
    sample = candidates[[np.abs(run_float(candidates)).argmin()]]
    actual = systolix.run("mlp.onnx", sample, data=make_normal_array(100, 8))
    assert compute_sqnr(run_float(sample), actual) < 6
    assert abs(actual.item()) < run_float(candidates).std() / 20


@pytest.mark.parametrize("data", [None, "s.npy"])
def test_similar_regression_outputs_may_change_order(working_directory, data):
    weights = make_normal_array(8, 1) + make_normal_array(8, 24) / 1000
    save_model(
        "forecast.onnx",
        "(float[n,8] x) => (float[n,24] y) { y = MatMul(x, w) }",
        w=weights,
    )
    np.save("s.npy", x := make_normal_array(64, 8))
    actual = systolix.run("forecast.onnx", "s.npy", data=data)
    assert np.mean(actual.argmax(axis=1) == (x @ weights).argmax(axis=1)) < 0.5
    assert compute_sqnr(x @ weights, actual) > 30


@pytest.mark.parametrize(("seed", "sample_count"), [(1, 24), (9, 24), (1, 128)])
def test_dense_ranges_cover_unseen_samples(working_directory, seed, sample_count):
    first, second = (
        make_normal_array(24, 24, seed=seed) / 5,
        make_normal_array(24, 2, seed=seed + 10),
    )
    graph = "(float[n,24] x) => (float[n,2] y) { a = MatMul(x, v) r = Relu(a) y = MatMul(r, w) }"
    save_model("mlp.onnx", graph, v=first, w=second)
    data, unseen = np.split(make_normal_array(1036, 24, seed=seed + 20), [sample_count])
    actual = systolix.run("mlp.onnx", unseen, data=data, allow_lossy_input=True)
    assert compute_sqnr(np.maximum(unseen @ first, 0) @ second, actual) > 31


def test_underflow_refused_only_for_inaccurate_output(working_directory):
    first, second, x = (
        make_normal_array(8, 1, 1),
        np.abs(make_normal_array(4, 8, 1)),
        make_normal_array(20, 1, 256),
    )
    data = make_normal_array(200, 1, 256) * np.tile([30] + [1] * 49, 4).reshape(-1, 1, 1)
    hidden = np.maximum(first[None, :, 0] * x, 0)
    graph = "(float[n,1,256] x) => (float[n,4,{}] y) {{ a = Conv(x, v) r = Relu(a) {} }}"
    pooled_graph = graph.format(1, "p = GlobalAveragePool(r) y = Conv(p, w)")
    save_model("pooled.onnx", pooled_graph, v=first, w=second)
    save_model("dense.onnx", graph.format(256, "y = Conv(r, w)"), v=first, w=second)
    expected = second[:, :, 0] @ hidden

    pooled = systolix.run("pooled.onnx", x, data=data)
    assert compute_sqnr(expected.mean(axis=2, keepdims=True), pooled) > 15
    with pytest.raises(systolix.SystolixError, match=r"underflows.*activation_bits=16"):
        systolix.run("dense.onnx", x, data=data)
    assert (
        compute_sqnr(expected, systolix.run("dense.onnx", x, data=data, allow_lossy_input=True))
        < 15
    )
    assert compute_sqnr(expected, systolix.run("dense.onnx", x, data=data, activation_bits=16)) > 35


def test_built_network_reports_worst_output_channel():
    weights = make_normal_array(3, 16, 1, 1) * np.float32([2e5, 1, 1e3]).reshape(3, 1, 1, 1)
    first = systolix.conv(make_normal_array(16, 8, 1, 1), layout="pytorch")
    last = systolix.conv(weights, layout="pytorch", activation="none")
    network, x = systolix.network((8, 1, 1), first, last), make_normal_array(100, 8, 1, 1)
    for function in (systolix.quantize, systolix.run):
        with pytest.raises(systolix.AccuracyError, match=r"conv2\[:, 1\]") as caught:
            function(network, data=x)
        assert caught.value.sqnr_db < 1
        assert "bits=16" not in str(caught.value)


def test_class_map_figure_is_not_called_sqnr(cli):
    graph = "(float[n,3,8,8] x) => (int64[n,1,8,8] y) { s = Conv(x, w) y = ArgMax<axis=1>(s) }"
    save_model("map.onnx", graph, w=make_normal_array(20, 3, 1, 1))
    line = "compare map.onnx -i data.npy --min-sqnr 20 --no-sweep"
    printed = " ".join(cli(f"{line} --html r.html").out.split())
    assert "the target is a class agreement of 90.0%" in printed
    for text in (
        printed,
        Path("r.html").read_text(),
        cli("sweep map.onnx -i data.npy --bits 8").out,
    ):
        assert "Class indices have no SQNR" in text
    result = cli.run_json(line)
    assert result["class_maps"] == ["y"]
    expected = -20 * np.log10(1 - result["agreement"])
    assert result["sqnr_db"] == result["layers"][-1]["sqnr_db"] == pytest.approx(expected)
