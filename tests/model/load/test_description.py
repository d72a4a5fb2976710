import numpy as np
import pytest

from systolix_model.formats import Format, Rounding
from systolix_model.load import ModelOptions, load_model
from systolix_model.support.errors import SystolixError

DESCRIPTION = """
input_shape = [3, 8, 8]
preprocess = "imagenet"
bits = 6
input_format = "Q2.6"

[[layer]]
name = "stem"
weights = "w.npz:w"
bias = "b"
pad = "same"
weight_format = "fxp-s4/3"

[[layer]]
type = "max_pool"
kernel = 2
rounding = "floor"

[[layer]]
type = "global_average_pool"

[[layer]]
type = "dense"
weights = [[1, 2, 3, 4], [5, 6, 7, 8]]
bias = 1
"""


@pytest.fixture
def load_description(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.ones((4, 3, 5, 5)), b=np.arange(4))

    def write_and_load(text, encoding="utf-8", sample=None, **options):
        (tmp_path / "net.toml").write_bytes(text.encode(encoding))
        return load_model(tmp_path / "net.toml", ModelOptions(**options), sample)

    return write_and_load


def test_layers_formats_and_files(load_description):
    model = load_description(DESCRIPTION)
    net, recipe = model.network, model.recipe
    assert list(net.shapes.values()) == [(3, 8, 8), (4, 8, 8), (4, 4, 4), (4, 1, 1), (2,)]
    assert (net.layers[0].bias.tolist(), net.layers[-1].bias.tolist()) == ([0, 1, 2, 3], [1, 1])
    assert (recipe.weight_bits, recipe.activation_bits) == (6, 6)
    assert recipe.input == Format(signed=True, bits=8, frac=6)
    assert recipe.get_pinned_weight_format("stem") == Format(signed=True, bits=4, frac=3)
    assert recipe.get_layer_recipe("pool1").rounding == Rounding.FLOOR
    assert model.preprocessing.mean == (0.485, 0.456, 0.406)
    assert {file.name for file in model.files} == {"net.toml", "w.npz"}


def test_description_accepts_bom_and_crlf(load_description):
    assert (
        load_description(DESCRIPTION.replace("\n", "\r\n"), "utf-8-sig").network.shapes
        == load_description(DESCRIPTION).network.shapes
    )


def test_input_shape_is_inferred_from_data(load_description):
    text = DESCRIPTION.replace("input_shape = [3, 8, 8]", "")
    assert load_description(text, sample=np.zeros((2, 3, 6, 10))).network.sole_input.shape == (
        3,
        6,
        10,
    )


def test_layer_range_keeps_only_selected_layer_recipes(load_description):
    recipe = load_description(DESCRIPTION, layers="pool1").recipe
    assert (list(recipe.layers), recipe.input) == (["pool1"], None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pad =", "padding =", "layer 1: unknown key 'padding'; did you mean .*'pad'"),
        ("preprocess =", "preproces =", "unknown key 'preproces'; did you mean 'preprocess'"),
        ("[[layer]]", "[[layers]]", "unknown key 'layers'; did you mean 'layer'"),
        ("kernel = 2", "kernel = 2\ngroups = 2", "layer 2: unknown key 'groups'"),
        ("bias = 1", "bits = 4", "above the first"),
        ("kernel = 2", "", "layer 2: the key 'kernel' is missing"),
        ("kernel = 2", "kernel = 2.5", "kernel = 2.5: it should be a valid integer"),
        ("kernel = 2", "kernel = true", "kernel = True"),
        ("kernel = 2", "kernel = ", r"as TOML: .*line 16"),
        ('"max_pool"', '"maxpool"', "did you mean 'max_pool'"),
        ('"Q2.6"', '"Q20.6"', "bits"),
        ('"floor"', '"flor"', "flor"),
        ("bits = 6", "version = 2", "version = 2"),
        ("input_shape = [3, 8, 8]", "", "'input_shape' is missing"),
        ("w.npz:w", "v.npy", "No such file"),
        ("w.npz:w", "w.txt", "not a .npy"),
        ("[5, 6, 7, 8]", "[5]", "cannot read the weights"),
    ],
)
def test_errors_name_file_and_key(load_description, old, new, message):
    with pytest.raises(SystolixError, match=message) as caught:
        load_description(DESCRIPTION.replace(old, new))
    assert "net.toml" in str(caught.value)
