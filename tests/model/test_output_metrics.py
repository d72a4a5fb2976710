"""The end-to-end score is that of the worst output, in the metric for its kind."""

import math

import numpy as np
import pytest

from support.networks import assemble_network, make_conv_layer, make_normal_array
from systolix_model.analysis import Target
from systolix_model.analysis.agreement import describe_agreement, format_agreement
from systolix_model.analysis.scoring import ScoreStatistics
from systolix_model.ops import RELU, Concat, HostNode


def make_network(shape, *operators, **options):
    """Return a network with the output `y` of `shape`, which ends in the host `operators`."""
    flat = (shape[0], math.prod(shape[1:]))
    layers = [make_conv_layer(make_normal_array(flat[0], 1, 1), name="0", **options)]
    for index, operator in enumerate((*operators, "Reshape")):
        name = "y" if index == len(operators) else str(index + 1)
        layers.append(
            HostNode(name=name, inputs=(str(index),), operator=operator, shape=shape, onnx=b"")
        )
    return assemble_network((1, flat[1]), *layers)


def compute_score(network, exact, approximate):
    statistics = ScoreStatistics(network, None)
    for batches in zip(np.array_split(exact, 2), np.array_split(approximate, 2), strict=True):
        statistics.add_batch(*({"y": batch} for batch in batches))
    return statistics.compute_score()


def compute_sqnr(exact, approximate):
    return 10 * np.log10(np.square(exact).sum() / np.square(exact - approximate).sum())


@pytest.mark.parametrize(
    ("shape", "index", "name"),
    [
        ((3,), np.s_[:, 1], "y[:, 1]"),
        ((40,), np.s_[:, 39], "y[:, 39]"),
        ((3, 50), np.s_[:, 2], "y[:, 2]"),
        ((50, 3), np.s_[:, :, 0], "y[:, :, 0]"),
        ((20, 4, 20), np.s_[:, :, 3], "y[:, :, 3]"),
        ((200,), np.s_[:, 100:], "y[:, [100, 101, 102, 103, ...]]"),
    ],
)
def test_small_scale_slice_sets_sqnr(shape, index, name):
    exact = make_normal_array(60, *shape) * 1000
    exact[index] /= 2000
    score = compute_score(make_network(shape), exact, exact.round())
    assert score.outputs["y"].sqnr_db > 55
    assert score.error is score.parts["y"][name]
    assert score.sqnr_db == pytest.approx(compute_sqnr(exact[index], exact[index].round()))
    assert score.error.max_error == pytest.approx(np.abs(exact - exact.round())[index].max())


def test_noisy_slice_of_equal_scale_sets_sqnr():
    exact = make_normal_array(200, 12)
    approximate = exact.round(3)
    approximate[:, 5] = 0
    assert compute_score(make_network((12,)), exact, approximate).sqnr_db == 0


def test_rectified_regression_slice_is_scored_separately():
    exact = np.abs(make_normal_array(60, 2)) * [1000, 0.1]
    assert compute_score(make_network((2,), activation=RELU), exact, exact.round()).sqnr_db == 0


def test_slice_of_concat_output_is_scored_separately():
    parts = (make_conv_layer(make_normal_array(2, 1, 1), name=name) for name in "ab")
    network = assemble_network((1, 1), *parts, Concat(name="y", inputs=("a", "b")))
    exact = make_normal_array(60, 4, 1) * np.reshape([900, 900, 900, 0.1], (4, 1))
    score = compute_score(network, exact, exact.round())
    assert score.parts["y"]["y[:, 3] of b"].sqnr_db == score.sqnr_db == 0


@pytest.mark.parametrize("sample_count", [2, 5, 100])
@pytest.mark.parametrize("shape", [(10,), (1000,), (3, 8, 8)])
def test_outputs_of_one_unit_are_not_split(shape, sample_count):
    exact = make_normal_array(sample_count, *shape)
    score = compute_score(make_network(shape), exact, exact.round(1))
    assert (score.parts, score.error) == ({}, score.outputs["y"])


@pytest.mark.parametrize(
    "network",
    [
        make_network((32,), "Softmax"),
        make_network((32,), activation="sigmoid"),
        make_network((32,), activation=RELU),
    ],
)
def test_probabilities_and_features_are_not_split(network):
    exact = np.abs(make_normal_array(60, 32)) * np.geomspace(1e-4, 0.2, 32)
    assert not compute_score(network, exact, exact.round(3)).parts


@pytest.mark.parametrize("operators", [("ArgMax",), ("ArgMin", "Cast", "Resize")])
def test_class_map_is_scored_by_agreement(operators):
    network = make_network((1, 100), *operators)
    exact = 1000.0 + np.arange(400).reshape(4, 1, 100) % 10
    approximate = exact + (np.arange(100) < 75)
    score = compute_score(network, exact, approximate)
    assert compute_sqnr(exact, approximate) > 60
    assert score.is_class_map
    assert (score.classification.agreement, score.classification.decisions) == (0.25, 400)
    assert score.sqnr_db == pytest.approx(20 * math.log10(4 / 3))


def test_class_map_error_ignores_class_distance():
    exact = np.arange(400.0).reshape(4, 1, 100) % 2
    approximate = np.where(np.arange(100) == 0, 149, exact)
    score = compute_score(make_network((1, 100), "ArgMax"), exact, approximate)
    assert score.sqnr_db == pytest.approx(40)


def test_lost_minority_mask_sets_sqnr():
    exact = np.tile(np.arange(100) < 5, (4, 1, 1)).astype(float)
    score = compute_score(make_network((1, 100), "Greater"), exact, np.zeros_like(exact))
    assert (score.classification.agreement, score.sqnr_db) == (0.95, 0)


def test_agreement_target_applies_to_minority_classes():
    exact, approximate = np.eye(3)[[1] * 196 + [0, 0, 2, 2]], np.eye(3)[[1] * 199 + [2]]
    score = compute_score(make_network((3,)), exact, approximate)
    classification = score.classification
    assert (classification.agreement, classification.minority_agreement) == (0.985, 0.25)
    assert (classification.majority_class, classification.majority_share) == (1, 0.98)
    assert not Target(agreement=0.95).is_met_by(score)
    assert format_agreement(classification) == "25.00%"
    assert describe_agreement(classification) == (
        "3 of 200 change class, but float gives class 1 to all except 4; "
        "1 of those keep their class"
    )


def test_single_class_agreement_has_no_percentage():
    exact = np.eye(3)[[2] * 20]
    classification = compute_score(make_network((3,)), exact, exact).classification
    assert format_agreement(classification) == "n/a"
    assert describe_agreement(classification).startswith(
        "not informative, since float gives class 2"
    )
