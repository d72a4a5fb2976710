"""Choosing the nodes of an ONNX model that the host runs."""

import numpy as np

import systolix
from support.graphs import GraphWriter


def test_host_option_selects_nodes_in_cli_and_api(cli, working_directory):
    graph, y = GraphWriter("N", 4, 6, 6), "x"
    for name in "abcd":
        y = graph.Conv(y, graph.make_weights(4, 4, 3, 3), pads=[1] * 4, name=name)
    path = graph.save(working_directory)
    np.save("in.npy", graph.make_samples())
    result = cli.run_json("run model.onnx --input in.npy --host a --host c..")
    assert [node["name"] for node in result["host_nodes"]] == ["a", "c", "d_0"]
    network = systolix.quantize(path, graph.make_samples(), host=["a", "c.."]).network
    assert [layer.name for layer in network.core_layers] == ["b"]
    cli.assert_error("run model.onnx --input in.npy --host e", "no node is called 'e'")
