"""A sample within the input's range is rejected if saturating a later tensor corrupts its
output.
"""

import numpy as np
import pytest

import systolix
from support.networks import assemble_network, make_conv_layer, make_normal_array
from systolix_model import reference
from systolix_model.ops import RELU, Clip

DATA = np.random.default_rng(0).uniform(-1, 1, (300, 256, 1)).astype(np.float32)


def make_network(activation=RELU):
    """Its first layer adds up the input, which cancels on `DATA` but not on a constant."""
    first = make_conv_layer(np.abs(make_normal_array(6, 256, 1)), name="sum", activation=activation)
    return assemble_network(
        (256, 1), first, make_conv_layer(make_normal_array(3, 6, 1), name="head", input="sum")
    )


def make_input(level):
    x = DATA[:5].copy()
    x[3] = level
    return x


@pytest.mark.parametrize("options", [{}, {"plain": True}, {"bits": 16}, {"overflow": "wrap"}])
def test_run_refuses_sample_saturating_hidden_tensor(options):
    model = systolix.quantize(make_network(), DATA, **options)
    with pytest.raises(
        systolix.SystolixError, match=r"sample 3 saturates the tensor 'sum'.*allow_l"
    ):
        systolix.run(model, make_input(0.99))


def test_every_level_is_accurate_or_refused():
    model, refused = systolix.quantize(make_network(), DATA), []
    for level in np.linspace(0.05, 0.5, 19):
        x = make_input(level)[3:4]
        expected = reference.run(model.network, x)["head"]
        try:
            error = systolix.run(model, x) - expected
        except systolix.SystolixError:
            refused.append(level)
        else:
            assert np.square(error).sum() < 10**-1.45 * np.square(expected).sum()
    assert 0.1 < min(refused) < 0.3


def test_vectors_refuses_and_allow_lossy_input_overrides(tmp_path, caplog):
    model = systolix.quantize(make_network(), DATA)
    with pytest.raises(systolix.SystolixError, match="saturates the tensor 'sum'"):
        systolix.vectors(model, tmp_path / "vectors", make_input(0.9))
    assert not (tmp_path / "vectors").exists()
    assert systolix.run(model, make_input(0.9), allow_lossy_input=True).shape == (5, 3, 1)
    assert "Sample 3 saturates the tensor 'sum'" in caplog.text


def test_saturated_output_is_refused():
    network = assemble_network((256, 1), make_network().layers[0])
    with pytest.raises(systolix.SystolixError, match="saturates the tensor 'sum'"):
        systolix.run(network, make_input(0.9), data=DATA)


@pytest.mark.parametrize(
    ("activation", "options"),
    [(Clip(0.0, 6.0), {}), ("tanh", {}), (RELU, {"pin": {"sum.output": "UQ4.4"}})],
)
def test_bounded_or_pinned_tensor_is_not_refused(activation, options, caplog):
    systolix.run(make_network(activation), make_input(0.9), data=DATA, **options)
    assert "saturates" not in caplog.text


@pytest.mark.parametrize("bits", [3, 5, 8])
def test_samples_like_calibration_data_are_not_refused(bits):
    x = np.random.default_rng(1).uniform(-1, 1, (3000, 256, 1))
    assert len(systolix.run(make_network(), x, data=DATA, bits=bits)) == len(x)


def test_one_saturated_value_among_many_is_found():
    weights, head = make_normal_array(300, 256, 1) / 2, np.zeros((1, 300, 1))
    weights[7], head[0, 7] = 1, 1
    network = assemble_network(
        (256, 1),
        make_conv_layer(weights, name="sum"),
        make_conv_layer(head, name="head", input="sum"),
    )
    with pytest.raises(systolix.SystolixError, match="sample 3 saturates the tensor 'sum'"):
        systolix.run(network, make_input(0.5), data=DATA)


def test_small_error_in_near_zero_probability_is_accepted():
    head = make_conv_layer(
        np.full((1, 6, 1), -0.01), [-3], name="head", input="sum", activation="sigmoid"
    )
    network = assemble_network((256, 1), make_network().layers[0], head)
    assert systolix.run(network, make_input(0.9), data=DATA)[3] < 0.02
