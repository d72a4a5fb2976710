"""The builders of layers beyond convolutions and pools, in Python and in TOML."""

import numpy as np
import pytest

import systolix as sx
from support.networks import make_normal_array
from systolix_model import reference
from systolix_model.load import ModelOptions, load_model
from systolix_model.load.description_schema import LAYER_TABLES

INPUTS = make_normal_array(2, 4, 4, 6)
TRANSPOSED_WEIGHTS = make_normal_array(4, 3, 2, 3)
DESCRIPTION = """
input_shape = [4, 4, 6]
layer = [
  {type = "shuffle", groups = 2},
  {type = "select", channels = "1:"},
  {type = "select", channels = [0], input = "input"},
  {type = "concat", inputs = ["select2", "select1"]},
  {type = "global_average_pool", activation = "hardsigmoid"},
  {type = "gate", gate = "pool1", input = "concat1", activation = "leaky_relu:0.5"},
  {type = "space_to_depth", factor = 2, order = "crd"},
  {type = "depth_to_space", factor = [1, 4]},
  {type = "strided_slice", cells = ":, 1:-1:2"},
  {type = "resize", factor = [2, 1], mode = "bilinear"},
  {type = "conv_transpose", weights = "w.npy", stride = 2, activation = "prelu", slopes = "s.npy"},
]
"""


def run_layers(*layer_specs):
    network = sx.network(INPUTS.shape[1:], *layer_specs)
    return reference.run(network, INPUTS)[network.outputs[0]]


def test_toml_description_matches_python_builders(tmp_path):
    slopes = np.array([0.1, 0.2, 0.3]).reshape(3, 1, 1)
    np.save(tmp_path / "w.npy", TRANSPOSED_WEIGHTS)
    np.save(tmp_path / "s.npy", slopes)
    (tmp_path / "n.toml").write_text(DESCRIPTION)
    model = load_model(tmp_path / "n.toml", ModelOptions(), None)
    expected = run_layers(
        sx.select([0, 2, 1, 3]),
        sx.global_average_pool(activation="hardsigmoid"),
        sx.gate("pool1", input="select1", activation=sx.prelu(0.5)),
        sx.space_to_depth(2, order="crd"),
        sx.depth_to_space((1, 4)),
        sx.strided_slice(":, 1:11:2"),
        sx.resize((2, 1), mode="bilinear"),
        sx.conv_transpose(TRANSPOSED_WEIGHTS, stride=2, activation=sx.prelu(slopes)),
    )
    np.testing.assert_allclose(reference.run(model.network, INPUTS)["conv1"], expected, atol=1e-6)
    assert tmp_path / "s.npy" in model.files
    assert all(hasattr(sx, kind) for kind in LAYER_TABLES)


def test_data_movement_matches_numpy():
    np.testing.assert_equal(run_layers(sx.select(slice(1, None, 2))), INPUTS[:, 1::2])
    np.testing.assert_equal(run_layers(sx.select(range(2))), INPUTS[:, :2])
    np.testing.assert_equal(run_layers(sx.strided_slice("1::2, :-1")), INPUTS[:, :, 1::2, :-1])
    np.testing.assert_equal(run_layers(sx.resize(2)), INPUTS.repeat(2, 2).repeat(2, 3))


def test_conv_transpose_matches_einsum_in_both_layouts():
    expected = np.einsum("bcyx,cnij->bnyixj", INPUTS, TRANSPOSED_WEIGHTS).reshape(2, 3, 8, 18)
    for weights in (TRANSPOSED_WEIGHTS, TRANSPOSED_WEIGHTS.transpose(2, 3, 1, 0)):
        y = run_layers(sx.conv_transpose(weights, stride=(2, 3), activation="none"))
        np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (4, 2), (1, 3), (3, 1)])
def test_conv_transpose_with_same_padding_is_adjoint_of_conv(kernel, stride):
    weights, y = (
        make_normal_array(4, 2, kernel, kernel),
        make_normal_array(2, 2, 4 * stride, 6 * stride),
    )
    options = {"stride": stride, "pad": "same", "activation": "none", "layout": "pytorch"}
    forward = reference.run(sx.network(y.shape[1:], sx.conv(weights, **options)), y)["conv1"]
    transposed = run_layers(sx.conv_transpose(weights, **options))
    assert np.vdot(transposed, y) == pytest.approx(np.vdot(forward, INPUTS), rel=1e-4)


@pytest.mark.parametrize(
    ("make_layer_spec", "message"),
    [
        (lambda: sx.select("2:9"), "beyond an axis of 4"),
        (lambda: sx.select("a:b"), "is not a slice"),
        (lambda: sx.strided_slice("::2"), "needs 2 slices"),
        (lambda: sx.strided_slice("::0, :"), "step must be at least 1"),
        (lambda: sx.strided_slice("3:1, :"), "takes nothing"),
        (lambda: sx.shuffle(3), "3 groups do not divide its 4 channels"),
        (lambda: sx.concat("input"), "takes a list"),
        (lambda: sx.concat(["input", "nothing"]), "reads 'nothing'"),
        (lambda: sx.resize(2, mode="cubic"), "unknown mode"),
        (lambda: sx.resize(1.5), "an integer"),
        (lambda: sx.space_to_depth(2, order="rdc"), "'dcr' or 'crd'"),
        (lambda: sx.gate("input"), "by itself"),
        (lambda: sx.conv_transpose(make_normal_array(5, 5, 2, 2)), "do not fit"),
        (lambda: sx.conv_transpose(TRANSPOSED_WEIGHTS, pad="same", output_padding=1), "no choice"),
        (lambda: sx.max_pool(2, activation="leaky_relu"), "needs its slope"),
        (lambda: sx.max_pool(2, activation=sx.prelu(np.ones((2, 2)))), "one for each channel"),
    ],
)
def test_builders_reject_invalid_arguments(make_layer_spec, message):
    with pytest.raises(sx.SystolixError, match=message):
        run_layers(make_layer_spec())
