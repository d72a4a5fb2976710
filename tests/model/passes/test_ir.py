"""The text form of each front-end representation, and its verifier on injected faults."""

from dataclasses import replace

import numpy as np
import pytest

from support.graphs import GraphWriter
from systolix_model import passes
from systolix_model.graph.ir_text import FixedNetworkIr, NetworkIr
from systolix_model.load import load_model
from systolix_model.quantizer import quantize
from systolix_model.support.ir_trace import IrError, observe_ir


@pytest.fixture
def model_path(tmp_path):
    g = GraphWriter(1, 2, 4, 4)
    y = g.Conv("x", np.ones((3, 2, 3, 3)), pads=[1] * 4, name="conv")
    g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2], name="pool")
    return g.save(tmp_path)


@pytest.fixture
def irs(model_path):
    """Each representation of the model, by the name of the pass that makes it."""
    results = {}
    with observe_ir(results.__setitem__):
        network = load_model(model_path).network
    return results | {"quantize": FixedNetworkIr(quantize(network, np.ones((1, 2, 4, 4), "f")))}


def test_operation_graph_prints_shapes_and_attributes(irs):
    assert irs["import"].to_text().splitlines() == [
        "input x: 1x2x4x4",
        "conv_0: 1x3x4x4 = Convolve(x, weights=<3x2x3x3>, bias=[0, 0, 0], "
        "window=Window(kernel=[3, 3], pad_before=[1, 1], pad_after=[1, 1]), groups=1)",
        "pool_0: 1x3x2x2 = Pool(conv_0, is_max=True, window=Window(kernel=[2, 2], stride=[2, 2]))",
        "output pool_0",
    ]


def test_fixed_network_prints_formats_below_float_layers(irs):
    lines = irs["quantize"].to_text().splitlines()
    float_lines = irs["finalize_network"].to_text().splitlines()
    assert [line for line in lines if not line.startswith(" ")] == float_lines
    assert lines[1] == f"    format {irs['quantize'].fixed.formats['x']}"
    assert any(line.startswith("    FixedLinear(stage=OutputStage(format=") for line in lines)


@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (lambda graph: graph.nodes.reverse(), "pool_0 uses conv_0 before its definition"),
        (lambda graph: graph.nodes.append(graph.nodes[0]), "conv_0 is defined twice"),
        (lambda graph: graph.nodes.pop(), "output pool_0 is not defined"),
        (lambda graph: setattr(graph, "outputs", ("conv_0",)), "pool_0 is dead"),
        (lambda graph: graph.shapes.pop("conv_0"), "conv_0 has no shape"),
        (lambda graph: graph.shapes.update(pool_0=(1, 3, 3, 3)), r"give \[1, 3, 2, 2\]"),
    ],
)
def test_operation_graph_verifier_detects_fault(irs, inject_fault, message):
    inject_fault(irs["import"])
    with pytest.raises(IrError, match=message):
        irs["import"].verify_invariants()


@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (lambda graph: graph.layers.pop("x#1"), "x#2 uses x#1 before its definition"),
        (lambda graph: graph.layers.update(copy=graph.layers["x#1"]), "x#1 is defined twice"),
        (lambda graph: graph.layers.pop("x#2"), "output x#2 is not defined"),
        (lambda graph: graph.results.update(pool_0="x#1"), "x#2 is dead"),
        (lambda graph: graph.layers.update(y=graph.layers.pop("x#2")), "under the key y"),
        (lambda graph: graph.shapes.update({"x#2": (3, 4, 1)}), r"give \[3, 2, 2\]"),
    ],
)
def test_layer_graph_verifier_detects_fault(irs, inject_fault, message):
    inject_fault(irs["lower_to_layers"])
    with pytest.raises(IrError, match=message):
        irs["lower_to_layers"].verify_invariants()


@pytest.mark.parametrize(
    ("make_fields", "message"),
    [
        (lambda network: {"layers": network.layers[::-1]}, "uses conv before its definition"),
        (lambda network: {"layers": network.layers * 2}, "conv is defined twice"),
        (lambda network: {"outputs": ("y",)}, "output y is not defined"),
        (lambda network: {"shapes": network.shapes | {"conv": (3, 5, 5)}}, r"give \[3, 4, 4\]"),
    ],
)
def test_network_verifier_detects_fault(irs, make_fields, message):
    network = replace(irs["finalize_network"].network)
    vars(network).update(make_fields(network))  # The constructor would reject these.
    with pytest.raises(IrError, match=message):
        NetworkIr(network).verify_invariants()


def test_fixed_network_verifier_detects_missing_format(irs):
    irs["quantize"].verify_invariants()
    del irs["quantize"].fixed.formats["conv"]
    with pytest.raises(IrError, match="core tensor conv has no format"):
        irs["quantize"].verify_invariants()


def test_verifier_names_faulty_pass(model_path, monkeypatch):
    def reverse_nodes(graph):
        graph.nodes.reverse()

    monkeypatch.setattr(passes, "GRAPH_PASSES", (reverse_nodes,))
    with pytest.raises(IrError, match="after reverse_nodes: pool_0 uses conv_0"):
        load_model(model_path)
