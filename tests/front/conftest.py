"""Fixtures for the API and CLI tests: a working directory with a small layer, and a CLI runner."""

import json
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from PIL import Image

import systolix
from systolix.cli import invoke


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


class CommandLine:
    """Runs `systolix` command lines in this process, and asserts their exit status."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line, status=0):
        self._capsys.readouterr()
        outcome = CommandResult(invoke(shlex.split(line)), *self._capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    def run_json(self, line, status=0):
        """Run the command with `--json`, and parse the result as strict JSON."""
        self(f"{line} --json result.json", status)
        return json.loads(Path("result.json").read_text(), parse_constant=pytest.fail)

    def assert_error(self, line, cause):
        """Assert exit status 2 and one final error line that contains `cause`."""
        err = self(line, status=2).err
        (error,) = (
            error_line for error_line in err.splitlines() if error_line.startswith("error: ")
        )
        assert err.endswith(error + "\n")
        assert cause in error
        assert "internal error in Systolix" not in error


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    directory = tmp_path / "my löyer"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.delenv("SYSTOLIX_TRACEBACK", raising=False)
    random = np.random.default_rng(0)
    np.save("w.npy", random.normal(0, 0.2, (6, 3, 5, 5)).astype(np.float32))
    np.save("b.npy", random.normal(0, 0.5, 6).astype(np.float32))
    np.save("x.npy", random.normal(size=(2, 3, 8, 8)).astype(np.float32))
    np.save("data.npy", random.normal(size=(40, 3, 8, 8)).astype(np.float32))
    Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8)).save("cat.jpg")
    return directory


@pytest.fixture
def cli(working_directory, capsys):
    return CommandLine(capsys)


@pytest.fixture
def classifier(working_directory):
    """Writes `net.onnx`, which ends in a Softmax, and `both.onnx`, which also outputs its Conv."""
    random = np.random.default_rng(1)
    weights = {"w": np.load("w.npy"), "fc": random.normal(0, 0.2, (96, 4)).astype(np.float32)}
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["file"], name="conv1"),
        helper.make_node("Flatten", ["file"], ["flat"]),
        helper.make_node("MatMul", ["flat", "fc"], ["logits"], name="dense"),
        helper.make_node("Softmax", ["logits"], ["scores"], name="scores"),
    ]
    shapes = {"x": ["n", 3, 8, 8], "scores": ["n", 4], "file": ["n", 6, 4, 4]}
    x, *outputs = (
        helper.make_tensor_value_info(tensor_name, TensorProto.FLOAT, shape)
        for tensor_name, shape in shapes.items()
    )
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    for name, graph_outputs in {"net": outputs[:1], "both": outputs}.items():
        graph = helper.make_graph(nodes, name, [x], graph_outputs, constants)
        opsets = [helper.make_opsetid("", 13)]
        save(helper.make_model(graph, opset_imports=opsets, ir_version=8), f"{name}.onnx")


@pytest.fixture(scope="session")
def tiny_bundle(tmp_path_factory):
    """A 4-bit core that is quick to generate and to build."""
    core = systolix.CoreConfig(
        rows=2,
        columns=2,
        lanes=1,
        bus_bits=32,
        activation_bits=4,
        weight_bits=4,
        input_words=1024,
        patch_pixels=16,
        accumulator_depth=16,
    )
    return systolix.verilog(tmp_path_factory.mktemp("tiny"), core)


@pytest.fixture
def tiny_core(working_directory, tiny_bundle):
    """That core's configuration, with its bundle in `rtl` and its core file `tiny.toml`."""
    shutil.copytree(tiny_bundle.folder, "rtl")
    systolix.save_core(tiny_bundle.core, "tiny.toml")
    return tiny_bundle.core
