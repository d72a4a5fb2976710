"""The example operator in docs/contributing.md runs, quantizes, saves and exports vectors."""

import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from support.networks import make_normal_array
from systolix_model import analysis, golden, ops, reference, saved
from systolix_model.graph.model import Model
from systolix_model.graph.network import Network, NetworkInput
from systolix_model.quantizer import quantize
from systolix_model.quantizer.data_free import quantize_without_data
from systolix_model.recipe import Recipe
from systolix_model.vectors.write import write_vectors

GUIDE = Path(__file__).parents[3] / "docs/contributing.md"


@pytest.fixture
def square(tmp_path, monkeypatch):
    source = re.search(r"## Add an operator.*?```python\n(.*?)```", GUIDE.read_text(), re.S)[1]
    (tmp_path / "square.py").write_text(source)
    monkeypatch.setattr(ops, "__path__", [*ops.__path__, str(tmp_path)])
    yield importlib.import_module("systolix_model.ops.square").Square
    del sys.modules["systolix_model.ops.square"], ops.square


def test_example_operator_works_from_single_file(square, tmp_path):
    x, layer = (
        make_normal_array(4, 3, 5, 5),
        square(name="y", input="input", activation=ops.Clip(0, 4)),
    )
    network = Network(
        name="n", inputs=(NetworkInput(shape=(3, 5, 5)),), layers=(layer,), outputs=("y",)
    )
    np.testing.assert_allclose(reference.run(network, x)["y"], np.minimum(x * x, 4), rtol=1e-6)

    fixed = quantize(network, x)
    tensors = golden.run(fixed, x)
    assert quantize_without_data(network, Recipe()).formats.keys() == fixed.formats.keys()
    (layer_error,) = analysis.compare_with_float(Model(network=network), fixed, x).layers
    assert (layer_error.kind, layer_error.accumulator_bits_proven) == ("square", 16)
    assert layer_error.error.sqnr_db > 30

    saved.save(Model(network=network).to_quantized(fixed, Recipe()), tmp_path / "n.sxq")
    np.testing.assert_equal(golden.run(saved.load(tmp_path / "n.sxq").fixed, x), tensors)

    write_vectors(fixed, tmp_path / "vectors", x)
    sums = np.load(tmp_path / "vectors/sums.npy")
    np.testing.assert_array_equal(sums, tensors["input"].astype(int) ** 2)
