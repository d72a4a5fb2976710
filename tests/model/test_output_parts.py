"""The parts of a concatenated output are found and scored separately."""

import numpy as np
import pytest

from support.networks import assemble_network, make_conv_layer, make_normal_array
from systolix_model import analysis
from systolix_model.graph.model import Model
from systolix_model.graph.output_parts import find_output_parts
from systolix_model.load import load_model
from systolix_model.ops import Concat, Rearrange
from systolix_model.quantizer import quantize
from systolix_model.recipe import LayerRecipe, Recipe

X = make_normal_array(32, 2, 5)


def make_detector(score_scale=0.01):
    return assemble_network(
        (2, 5),
        make_conv_layer(make_normal_array(2, 2, 1) * 100, name="boxes"),
        make_conv_layer(make_normal_array(1, 2, 1) * score_scale, [0], name="scores"),
        Concat(name="joined", inputs=("boxes", "scores")),
        Rearrange(name="rows", input="joined", axes=(1, 0), shape=(5, 3)),
    )


def test_output_parts_follow_layout_changes():
    boxes, scores = find_output_parts(make_detector(), "rows")
    assert (boxes.source, scores.source) == ("boxes", "scores")
    assert scores.mask.tolist() == (~boxes.mask).tolist() == [[False, False, True]] * 5
    assert [part.source for part in find_output_parts(make_detector(), "boxes")] == ["boxes"]


def test_score_reports_worst_part():
    network, recipe = (
        make_detector(),
        Recipe(layers={"scores": LayerRecipe(output_bits=3)}, plain=True),
    )
    score = analysis.compute_score(Model(network=network), quantize(network, X, recipe), X)
    parts = score.parts["rows"]
    assert score.error == parts["scores"]
    assert score.sqnr_db < 15 < 30 < min(parts["boxes"].sqnr_db, score.outputs["rows"].sqnr_db)


def test_output_parts_follow_host_concat(shared_data):
    model = load_model(shared_data.parent / "models/yolox_nano.onnx")
    parts = find_output_parts(model.network, "output")
    columns = [np.flatnonzero(part.mask.any(axis=0)).tolist() for part in parts]
    assert sorted(columns) == sorted([[0, 1, 2, 3], [4], list(range(5, 85))] * 3)
    assert sum(part.mask for part in parts) == pytest.approx(1)
