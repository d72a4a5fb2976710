from dataclasses import replace

import numpy as np
import pytest
from onnx import parser

from support.networks import assemble_network, compute_sqnr_db, make_conv_layer, make_normal_array
from systolix_model import analysis, golden, reference, saved
from systolix_model.graph.model import Model, QuantizedModel
from systolix_model.ops import RELU, HostNode, Rearrange
from systolix_model.quantizer import quantize
from systolix_model.support.errors import SystolixError

X = make_normal_array(7, 3, 4)


def make_onnx_graph(body, batch="N", output="y"):
    signature = f"(float[{batch},3,4] x) => (float[{batch},3,4] {output})"
    text = f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {output} = {body} }}'
    return parser.parse_model(text).SerializeToString()


def make_node(name, source, onnx):
    return HostNode(name=name, operator="Abs", inputs=(source,), shape=(3, 4), onnx=onnx)


@pytest.mark.parametrize("batch", ["N", 1, 3])
def test_host_node_runs_any_sample_count(batch):
    network = assemble_network((3, 4), make_node("abs", "input", make_onnx_graph("Abs(x)", batch)))
    np.testing.assert_array_equal(reference.run(network, X)["abs"], np.abs(X))


def test_only_core_tensors_are_quantized(tmp_path):
    network = assemble_network(
        (3, 4),
        make_node("before", "input", make_onnx_graph("Neg(x)")),
        make_conv_layer(make_normal_array(3, 3, 1), name="a", input="before"),
        make_node("between", "a", make_onnx_graph("Abs(x)")),
        Rearrange(name="turn", input="between", axes=(1, 0), shape=(3, 4)),
        make_conv_layer(make_normal_array(3, 3, 1, seed=1), name="b", input="turn"),
        make_node("after", "b", make_onnx_graph("Neg(x)")),
    )
    fixed = quantize(network, X)
    widths = {name: tensor_format.bits for name, tensor_format in fixed.formats.items()}
    assert widths == {"before": 8, "a": 16, "between": 8, "turn": 8, "b": 16}
    assert fixed.formats["turn"] == fixed.formats["between"]
    assert compute_sqnr_db(fixed, X) > 30
    with pytest.raises(SystolixError, match="'after' in float"):
        golden.run_fxp(fixed, X)

    saved.save(QuantizedModel(network=network, fixed=fixed), tmp_path / "model.sxq")
    model = saved.load(tmp_path / "model.sxq")
    layers = analysis.compare_with_float(model, model.fixed, 4 * X).layers
    assert [layer.on_core for layer in layers] == [False, True, False, False, True, False]
    assert layers[0].saturated > 0.1


def test_comparison_detects_import_mismatch():
    identity = make_conv_layer(np.eye(3)[..., None], activation=RELU)
    model = Model(
        network=assemble_network((3, 4), identity),
        original=lambda: make_onnx_graph("Relu(x)", output="conv"),
    )
    fixed = quantize(model.network, X)
    assert analysis.compare_with_float(model, fixed, X).sqnr_db > 35
    misimported = replace(model, original=lambda: make_onnx_graph("Abs(x)", output="conv"))
    assert analysis.compare_with_float(misimported, fixed, X).sqnr_db < 6
    assert analysis.compute_score(misimported, fixed, X).sqnr_db < 6


@pytest.mark.parametrize(
    ("onnx", "message"),
    [(make_onnx_graph("Sqrt(x)"), "its output holds NaN"), (b"?", "ONNX Runtime failed")],
)
def test_host_node_error_names_layer(onnx, message):
    with pytest.raises(SystolixError, match=f"layer 'bad': {message}"):
        reference.run(assemble_network((3, 4), make_node("bad", "input", onnx)), X)
