import json
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from support.all_operators import make_all_operators_network, randomize_zero_points
from support.networks import make_normal_array, make_small_classifier
from systolix_model import golden, reference, saved
from systolix_model.formats import Format, Rounding
from systolix_model.graph.model import QuantizedModel, compute_fingerprints
from systolix_model.graph.preprocessing import Preprocessing
from systolix_model.ops import find_operator_classes
from systolix_model.quantizer import quantize
from systolix_model.recipe import LayerRecipe, Recipe
from systolix_model.saved import file, schema
from systolix_model.support.errors import SystolixError

INPUTS = make_normal_array(4, 4, 9, 9)


def make_quantized_model():
    *body, last = make_small_classifier().layers
    network = replace(make_small_classifier(), layers=(*body, replace(last, activation="tanh")))
    recipe = Recipe(rounding=Rounding.CEIL, layers={"b": LayerRecipe(output=Format.parse("Q4.3"))})
    return QuantizedModel(
        network=network,
        fixed=quantize(network, INPUTS, recipe, adjust=True),
        recipe=recipe,
        preprocessing=Preprocessing(
            mean=(0.5,),
            std=(1 / 255,),
            channel_order="bgr",
            resize="letterbox",
            background=(1, 2, 3),
        ),
        input_range=(0, 255),
        original=lambda: b"the graph",
        calibrated_on=compute_fingerprints([INPUTS]),
        notes=("naïve <b>",),
    )


@pytest.fixture
def path(tmp_path):
    saved.save(make_quantized_model(), tmp_path / "model.sxq")
    return tmp_path / "model.sxq"


def test_round_trip_preserves_model(path):
    before, after = make_quantized_model(), saved.load(path)
    for field in ("recipe", "preprocessing", "input_range", "calibrated_on", "notes"):
        assert getattr(after, field) == getattr(before, field)
    assert after.original() == b"the graph"
    np.testing.assert_equal(golden.run(after.fixed, INPUTS), golden.run(before.fixed, INPUTS))


def test_equal_models_give_equal_bytes(path, tmp_path):
    for model in (make_quantized_model(), saved.load(path)):
        saved.save(model, tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_formats_are_stored_as_text(path):
    assert b"fxp-s7/3" in path.read_bytes()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:100],
        lambda data: data[:-1],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b"fxp-s7/3", b"fxp-s7/4"),
        lambda data: data.replace(b"version", b"vursion"),
    ],
)
def test_damaged_file_is_rejected(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SystolixError, match=r"model\.sxq is damaged"):
        saved.load(path)


def test_newer_version_is_rejected(path):
    path.write_bytes(path.read_bytes().replace(b'version\\": 2', b'version\\": 3'))
    with pytest.raises(SystolixError, match=r"format version 3, .* upgrade"):
        saved.load(path)


def test_weights_file_is_rejected(tmp_path):
    safetensors.numpy.save_file({"weights": INPUTS}, tmp_path / "w.safetensors", {"format": "pt"})
    with pytest.raises(SystolixError, match="not a saved Systolix model"):
        saved.load(tmp_path / "w.safetensors")


def rewrite_description(path, old, new):
    """Replace `old` with `new` in the file's JSON description, and update its checksum."""
    arrays = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "numpy") as opened:
        text = opened.metadata()["systolix"]
    assert old in text
    header = json.loads(text.replace(old, new))
    header["sha256"] = file._compute_checksum(header["model"], arrays)
    safetensors.numpy.save_file(arrays, path, {"systolix": json.dumps(header)})
    return path


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ('"type": "conv"', '"type": "attention"', "attention"),
        ('"groups": ', '"sparsity": 2, "groups": ', "sparsity"),
        ('"tanh"', '"sine"', "sine"),
        ('"type": "conv"', '"type": "clip"', "clip"),
    ],
)
def test_unknown_tag_or_key_is_rejected(path, old, new, name):
    with pytest.raises(SystolixError, match=f"uses '{name}', .* upgrade"):
        saved.load(rewrite_description(path, old, new))


@pytest.mark.parametrize("new", ['"groups": "1"', '"groups": 1.5', '"groups": null'])
def test_wrong_value_type_is_rejected(path, new):
    with pytest.raises(SystolixError, match="damaged"):
        saved.load(rewrite_description(path, '"groups": 1', new))


def test_schema_covers_all_fields_with_unique_tags():
    for record_type in (*find_operator_classes(), *schema._SCHEMAS):
        assert is_dataclass(record_type)
        keys = schema.get_stored_keys(record_type)
        assert keys.keys() == {field.name for field in fields(record_type)}, record_type
        assert len({"type", *keys.values()}) == len(keys) + 1, record_type
    assert len({schema.get_tag(record_type) for record_type in find_operator_classes()}) == len(
        find_operator_classes()
    )


def test_round_trip_preserves_all_operators_and_zero_points(tmp_path):
    x = make_normal_array(2, 3, 4, 4)
    fixed = randomize_zero_points(
        quantize(make_all_operators_network(), x), np.random.default_rng(0)
    )
    saved.save(QuantizedModel(network=fixed.network, fixed=fixed), tmp_path / "m.sxq")
    reloaded = saved.load(tmp_path / "m.sxq").fixed
    np.testing.assert_equal(golden.run(reloaded, x), golden.run(fixed, x))
    np.testing.assert_equal(reference.run(reloaded.network, x), reference.run(fixed.network, x))


def test_version_2_sample_loads():
    """The sample has every operator and activation. It must never be regenerated."""
    sample = Path(__file__).with_name("samples")
    x, expected = np.load(sample / "version2.npz").values()
    assert (
        golden.run(saved.load(sample / "version2.sxq").fixed, x)["head"].tolist()
        == expected.tolist()
    )
