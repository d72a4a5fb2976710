import numpy as np
import pytest

from support.networks import (
    assemble_network,
    make_conv_layer,
    make_normal_array,
    make_small_classifier,
)
from systolix_model import golden, reference
from systolix_model.formats import Format
from systolix_model.graph.network import Network, NetworkInput
from systolix_model.graph.partition_index import compute_partition_indices
from systolix_model.ops import Clip, Dense, Gate, MaxPool, Rearrange
from systolix_model.ops.window import Window
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError

WEIGHTS = make_normal_array(6, 4, 3, 3)


def test_network_infers_shapes_and_counts_macs():
    network = make_small_classifier()
    assert list(network.shapes.values())[3:] == [(8, 5, 5), (8, 3, 3), (72,), (6,)]
    assert network.count_macs(network.layers[0]) == 8 * 2 * 3 * 3 * 9 * 9


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (
            make_conv_layer(make_normal_array(6, 4, 9, 3)),
            "kernel spans 9x3, more than its padded input of 8x8",
        ),
        (
            make_conv_layer(make_normal_array(6, 3, 3, 3)),
            "take 3 channels, but its input 4x8x8 has 4",
        ),
        (make_conv_layer(make_normal_array(6, 1, 3, 3), groups=4), "4 groups do not divide"),
        (make_conv_layer(WEIGHTS, groups=0), "0 groups"),
        (make_conv_layer(make_normal_array(6, 4, 3)), "a 1-D kernel needs"),
        (make_conv_layer(WEIGHTS, make_normal_array(5)), "bias is 5, but it has 6"),
        (make_conv_layer(WEIGHTS * np.nan), "weights hold NaN"),
        (make_conv_layer(WEIGHTS, [np.inf] * 6), "bias holds NaN or infinity"),
        (make_conv_layer(WEIGHTS, input="later"), "reads 'later'"),
        (make_conv_layer(WEIGHTS, name="input"), "same name"),
        (make_conv_layer(WEIGHTS, residual="input"), "residual 'input' is 4x8x8"),
        (make_conv_layer(WEIGHTS, activation="sine"), "'sine' is not"),
        (make_conv_layer(WEIGHTS, activation=Clip(6, 0)), "cannot clip"),
        (make_conv_layer(WEIGHTS, window=Window.from_options((3, 3), pad=-1)), "at least 0"),
        (make_conv_layer(WEIGHTS, window=Window.from_options((3, 3), pad=10**9)), "past the limit"),
        (
            Dense(
                name="d", input="input", weights=make_normal_array(2, 9), bias=make_normal_array(2)
            ),
            "256 features",
        ),
        (
            MaxPool(name="p", input="input", window=Window.from_options((2, 2), pad=2)),
            "wholly in the pad",
        ),
        (Rearrange(name="r", input="input", axes=(0, 1), shape=(256,)), "not a permutation"),
        (Rearrange(name="r", input="input", axes=(0, 1, 2), shape=(9,)), "cannot reshape"),
    ],
)
def test_network_error_names_invalid_layer(layer, message):
    with pytest.raises(SystolixError, match=f"^layer '{layer.name}': .*{message}"):
        assemble_network((4, 8, 8), layer)


def test_network_rejects_unknown_output_and_empty_input():
    with pytest.raises(SystolixError, match="no layer gives the output 'other'"):
        Network(
            name="net",
            inputs=(NetworkInput(shape=(4, 8, 8)),),
            layers=(make_conv_layer(WEIGHTS),),
            outputs=("other",),
        )
    with pytest.raises(SystolixError, match="the input is empty"):
        assemble_network((4, 0, 8), make_conv_layer(WEIGHTS))


def make_two_input_network(second_name="gate"):
    inputs = (NetworkInput(name="x", shape=(2, 3)), NetworkInput(name=second_name, shape=(2,)))
    layer = Gate(name="y", input="x", gate=second_name)
    return Network(name="net", inputs=inputs, layers=(layer,), outputs=("y",))


def test_two_input_network_runs_in_float_and_fixed_point():
    network = make_two_input_network()
    inputs = {"x": np.float32([[[1, 2, 3], [4, 5, 6]]]), "gate": np.float32([[2, -1]])}
    expected = [[[2, 4, 6], [-4, -5, -6]]]
    assert network.shapes == {"x": (2, 3), "gate": (2,), "y": (2, 3)}
    assert reference.run_inputs(network, inputs)["y"].tolist() == expected
    fixed = quantize(network, None, Recipe(input=Format.parse("Q4.4"), output=Format.parse("Q8")))
    assert golden.run_inputs(fixed, inputs)["y"].tolist() == expected
    indices = compute_partition_indices(network.input_names, network.layers)
    assert indices == {"x": 0, "gate": 0, "y": 1}


def test_single_array_is_rejected_for_two_inputs():
    with pytest.raises(SystolixError, match=r"net has 2 inputs \(x, gate\)"):
        reference.run(make_two_input_network(), np.zeros((1, 2, 3)))


def test_network_rejects_duplicate_input_names():
    with pytest.raises(SystolixError, match="inputs must be one or more distinct names"):
        make_two_input_network("x")
