"""Small networks with modern operators, written by others, from their files to the RTL."""

import pytest

NETWORKS = [
    "cast-like",
    "channel-shuffle",
    "concat-of-odd-widths",
    "concat-unequal-scales",
    "hard-swish-uneven-channels",
    "host-node-in-a-residual",
    "letterbox",
    "normalised-inside",
    "qcdq-four-bits",
    "qoperator-residual",
    "quantize-reshape-dequantize",
    "silu-as-two-nodes",
    "squeeze-excite",
    "u-net",
    "yolo-boxes-and-scores",
]


@pytest.fixture(scope="module")
def networks(shared_data):
    return shared_data.parent / "networks"


def test_network_list_matches_directory(networks):
    assert sorted(directory.name for directory in networks.iterdir()) == NETWORKS


@pytest.mark.parametrize("name", NETWORKS)
def test_network_verifies_and_compiles(cli, networks, name):
    case, programs = networks / name, 1 + (name == "host-node-in-a-residual")
    arguments = f"{case}/model.onnx --data {case}/data.npy --input {case}/input.npy"
    verdict = cli.run_json(f"verify {arguments}")
    assert (verdict["passed"], verdict["programs"], verdict["constant"]) == (True, programs, None)
    assert cli.run_json(f"compile {arguments} -o out")["programs"] == programs
