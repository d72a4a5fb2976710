"""Printed results stay compact and unambiguous for large models with long layer names."""

import re
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

import systolix
from systolix_model.graph.host_notes import replace_host_notes
from systolix_model.load.onnx.upsampling import SAMPLING_REQUIREMENT
from systolix_model.report import charts

LONGEST_REASON = f"the core needs {SAMPLING_REQUIREMENT}"
BLOCKS = 12
PATH = "/backbone/stage_of_the_feature_pyramid/block.{}/inverted_residual/projection/"


@pytest.fixture
def deep_model(working_directory):
    """`deep.onnx` has long names, and a host node after each convolution."""
    nodes = " ".join(
        f"c{layer_index} = Conv(x{layer_index}, w) x{layer_index + 1} = Softmax(c{layer_index})"
        for layer_index in range(BLOCKS)
    )
    head = f"deep (float[n,3,8,8] x0) => (float[n,3,8,8] x{BLOCKS})"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> {head} {{{nodes}}}')
    weights = np.load("w.npy")[:3, :, :1, :1] * 10
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    for index, node in enumerate(model.graph.node):
        node.name = PATH.format(index // 2) + node.op_type
    onnx.save(model, "deep.onnx")
    return "deep.onnx --data x.npy"


@pytest.mark.parametrize("command", ["compare", "estimate", "quantize"])
def test_tables_fit_100_columns_with_unique_names(cli, deep_model, command):
    outcome = cli(f"{command} {deep_model}")
    lines = outcome.out.splitlines()
    assert max(map(len, lines)) <= 100
    names = [line.split()[0] for line in lines if "block." in line]
    assert len(set(names)) == len(names) >= BLOCKS
    assert outcome.err.count(f"{BLOCKS} Softmax nodes") == outcome.err.count("On the host") == 1


def test_chart_labels_are_short_and_unique(deep_model):
    layers = systolix.compare("deep.onnx", "x.npy").layers
    labels = [
        label.get_text() for label in charts.plot_error_by_layer(layers).axes[0].get_yticklabels()
    ]
    assert len(set(labels)) == len(layers)
    assert max(map(len, labels)) <= 30


def test_host_notes_group_by_reason_and_replace_old_notes(deep_model):
    network = systolix.prepare("deep.onnx").model.network
    reasons = iter(["it is odd"] * 8 + ["it is rare"] * 4)
    layers = tuple(
        replace(layer, reason=next(reasons)) if layer in network.host_nodes else layer
        for layer in network.layers
    )
    notes = ["Kept.", "On the host, in float: a (Softmax), b (Softmax)."]
    network = replace(network, layers=layers)
    first = replace_host_notes(notes, network)
    assert replace_host_notes(first, network) == first
    assert [note.partition(", such as ")[0] for note in first] == [
        "Kept.",
        "On the host, in float: 8 Softmax nodes",
        "Why: it is odd.",
        "On the host, in float: 4 Softmax nodes",
        "Why: it is rare.",
        "The core runs 100% of the MACs.",
    ]


@pytest.mark.parametrize("operators", [1, BLOCKS])
def test_host_notes_fit_100_columns(deep_model, operators):
    network = systolix.prepare("deep.onnx").model.network
    layers = tuple(
        replace(
            layer,
            operator=f"{layer_index % (2 * operators)}.some.vendor.LongName",
            reason=LONGEST_REASON,
        )
        if layer in network.host_nodes
        else layer
        for layer_index, layer in enumerate(network.layers)
    )
    notes = replace_host_notes((), replace(network, layers=layers))
    assert max(len(f"note: {note}") for note in notes) <= 100


def test_programs_and_traffic_are_reported(cli, deep_model):
    estimated, simulated = (
        cli.run_json(f"estimate {deep_model} --samples 2"),
        cli.run_json(f"verify {deep_model}"),
    )
    assert estimated["programs"] == simulated["programs"] == BLOCKS
    assert simulated["written_bytes"] >= 2 * BLOCKS * 3 * 8 * 8
    for count in ("read_bytes", "written_bytes"):
        assert simulated[count] == estimated[count]


@pytest.mark.parametrize(
    "command",
    [
        *("run", "verify", "compare", "sweep --bits 8", "search --min-sqnr 9", "quantize"),
        *("vectors -o v", "estimate", "compile --rtl rtl -o rtl"),
    ],
)
def test_every_result_names_activation(cli, tiny_core, command):
    assert "relu" in cli(f"{command} w.npy --data x.npy").out
    assert cli.run_json(f"{command} w.npy --data x.npy --activation tanh")["activation"] == "tanh"


def test_macs_per_cycle_can_exceed_array_size(cli):
    np.save("deep.npy", np.random.default_rng(0).normal(size=(64, 64, 3, 3)))
    np.save("large.npy", np.random.default_rng(0).normal(size=(1, 64, 16, 16)))
    for command in ("estimate", "verify"):
        printed = cli(f"{command} deep.npy --layout pytorch --pad 1 --input large.npy").out
        assert 256 < int(re.search(r"(\d+) MACs per cycle on an array of 256", printed)[1]) <= 576
        assert "%" not in printed
        assert re.search(
            r"Winograd convolution, \d+ KB for weights, \d+ KB for intermediate", printed
        )


def test_zero_cycle_layer_has_no_macs_per_cycle(cli):
    steps = systolix.conv(np.load("w.npy")), systolix.shuffle(2, name="mix")
    model = systolix.network(
        (3, 8, 8), *steps, systolix.conv(np.ones((2, 6, 1, 1)), layout="pytorch")
    )
    systolix.save(systolix.quantize(model, np.load("data.npy")), "mixed.sxq")
    printed = cli("estimate mixed.sxq --core small").out
    assert re.search(r"^mix +nothing +0 +0 +- +0 +0$", printed, re.MULTILINE)
    assert "direct convolution" in printed
