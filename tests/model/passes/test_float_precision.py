"""Values that one fixed-point format cannot represent: epsilons, and outputs of mixed units."""

import numpy as np
import onnx
import onnx.parser
import pytest

import systolix
from support.graphs import format_layer_types, run_onnx
from support.networks import make_normal_array
from systolix_model import golden, saved
from systolix_model.load import load_model
from systolix_model.quantizer import quantize

CONSTANTS = {
    "bank": np.abs(make_normal_array(6, 6, 1)) * (make_normal_array(6, 6, 1, seed=1) > -0.3),
    "mixed": make_normal_array(6, 6, 1, seed=2),
    "head": make_normal_array(3, 6, 1),
    "epsilon": 1e-7,
    "exponent": -0.5,
    "two": 2,
}
OPERANDS = {
    "added": "m = Conv(x, bank) a = Add(m, epsilon)",
    "maximum": "m = Conv(x, bank) a = Max(m, epsilon)",
    "clipped": "m = Conv(x, bank) a = Clip(m, epsilon)",
    "transposed": "m = Conv(x, bank) e = Add(m, epsilon) t = Transpose<perm=[0,2,1]>(e) "
    "a = Transpose<perm=[0,2,1]>(t)",
    "rectified": "c = Conv(x, mixed) r = Relu(c) m = Conv(r, bank) a = Add(m, epsilon)",
    "power": "c = Conv(x, mixed) p = Pow(c, two) m = Conv(p, bank) a = Add(m, epsilon)",
}
FUNCTIONS = {
    "log": "f = Log(a)",
    "division": "f = Div(m, a)",
    "reciprocal": "i = Reciprocal(a) f = Mul(m, i)",
    "root": "s = Sqrt(a) f = Div(m, s)",
    "inverse root": "s = Pow(a, exponent) f = Mul(m, s)",
}


def save_graph(directory, nodes, constants):
    header = '<ir_version: 8, opset_import: ["" : 13]> g (float[n,6,10] x) => (float[n,c,l] y)'
    model = onnx.parser.parse_model(f"{header} {{ {nodes} }}")
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    onnx.save(model, path := directory / "model.onnx")
    return path


def measure_channel_sqnr_db(path, fixed, x):
    expected = run_onnx(path, x)["y"]
    error = golden.predict(fixed, x)["y"] - expected
    return 10 * np.log10(np.square(expected).sum((0, 2)) / np.square(error).sum((0, 2)))


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("operand", OPERANDS)
def test_epsilon_survives_on_silent_frames(tmp_path, operand, function):
    nodes = f"{OPERANDS[operand]} {FUNCTIONS[function]} y = Conv(f, head)"
    path = save_graph(tmp_path, nodes, CONSTANTS)
    x = np.abs(make_normal_array(96, 6, 10)) * (make_normal_array(96, 1, 10) > -0.7)
    fixed = quantize(load_model(path).network, x[:64], adjust=True)
    assert measure_channel_sqnr_db(path, fixed, x[64:]).min() > 15


def test_logarithm_with_bounded_slope_runs_on_core(tmp_path):
    nodes = "c = Conv(x, mixed) r = Relu(c) a = Add(r, two) f = Log(a) y = Conv(f, head)"
    assert format_layer_types(load_model(save_graph(tmp_path, nodes, CONSTANTS))) == "Conv Conv"


@pytest.mark.parametrize(
    "tail",
    [
        "y = Conv(r, scaled, offsets)",
        "h = Conv(r, head) y = Mul(h, units)",
        "h = Conv(r, scaled, offsets) y = Relu(h)",
    ],
)
def test_output_channels_of_mixed_units_keep_accuracy(tmp_path, tail):
    units = np.float32([[3e4], [1], [1e-3]])
    extra = {"units": units, "scaled": CONSTANTS["head"] * units[..., None], "offsets": [1e5, 2, 0]}
    path = save_graph(tmp_path, f"c = Conv(x, mixed) r = Relu(c) {tail}", CONSTANTS | extra)
    model = load_model(path)
    fixed = quantize(model.network, make_normal_array(64, 6, 10), adjust=True)
    saved.save(model.to_quantized(fixed, model.recipe), tmp_path / "model.sxq")
    reopened = load_model(tmp_path / "model.sxq")
    assert reopened.network.host_nodes[0].operation.startswith("Mul each channel by 2^")
    assert (
        measure_channel_sqnr_db(path, reopened.fixed, make_normal_array(32, 6, 10, seed=1)).min()
        > 25
    )


def test_outputs_of_similar_size_need_no_host(tmp_path):
    path = save_graph(tmp_path, "c = Conv(x, mixed) r = Relu(c) y = Conv(r, head)", CONSTANTS)
    assert format_layer_types(load_model(path)) == "Conv Conv"


@pytest.mark.parametrize("pin", [{"output_format": "Q14.2"}, {"pin": {"y.output": "Q14.2"}}])
def test_pinned_output_is_not_rescaled(tmp_path, pin):
    weights = CONSTANTS["head"] * np.float32([500, 1, 50]).reshape(3, 1, 1)
    path, x = save_graph(tmp_path, "y = Conv(x, w)", {"w": weights}), make_normal_array(64, 6, 10)
    job = systolix.prepare(path, data=x, **pin)
    assert format_layer_types(load_model(path)) == "Conv host:Mul"
    assert format_layer_types(job.model) == "Conv"
    assert measure_channel_sqnr_db(path, job.fixed, x)[[0, 2]].min() > 30
