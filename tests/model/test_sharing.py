"""The formats of concatenated tensors."""

import numpy as np
import pytest

from support.all_operators import make_all_operators_network
from support.networks import assemble_network, compute_sqnr_db, make_conv_layer, make_normal_array
from systolix_model import analysis, golden
from systolix_model.formats import Format
from systolix_model.graph.model import Model
from systolix_model.ops import RELU, Concat, Select
from systolix_model.quantizer import quantize
from systolix_model.quantizer.data_free import needs_data, quantize_without_data
from systolix_model.recipe import LayerRecipe, Recipe

X = make_normal_array(64, 2, 5)
Q = Format.parse


def make_branch(name, scale, **options):
    return make_conv_layer(make_normal_array(2, 2, 1, seed=len(name)) * scale, name=name, **options)


def make_concat_network(*, read=True, ratio=4):
    layers = [
        make_branch("a", 1, activation=RELU),
        make_branch("bb", ratio),
        Concat(name="j", inputs=("a", "bb")),
    ]
    return assemble_network(
        (2, 5),
        *layers,
        *[make_conv_layer(make_normal_array(2, 4, 1), name="head", input="j")] * read,
    )


def test_parts_share_widest_range_through_select_and_nested_concat():
    network = assemble_network(
        (2, 5),
        make_branch("a", 1, activation=RELU),
        make_branch("bb", 1, activation=RELU),
        make_branch("ccc", 8),
        Select(name="half", input="bb", channels=(1,)),
        Concat(name="first", inputs=("a", "half")),
        Concat(name="second", inputs=("bb", "ccc", "first")),
        make_conv_layer(make_normal_array(2, 7, 1), name="head", input="second"),
    )
    formats = quantize(network, X, Recipe(plain=True)).formats
    alone = quantize(
        assemble_network((2, 5), make_branch("ccc", 8)), X, Recipe(plain=True)
    ).formats["ccc"]
    assert {formats[name] for name in ("a", "bb", "ccc", "half", "first", "second")} == {alone}


def test_pinned_part_keeps_format_and_requantizes_to_nearest_even():
    fixed = quantize(make_concat_network(), X, Recipe(layers={"a": LayerRecipe(output=Q("UQ2.6"))}))
    tensors, concat_format = golden.run(fixed, X), fixed.formats["j"]
    assert (fixed.formats["a"], fixed.formats["bb"]) == (Q("UQ2.6"), concat_format)
    assert (
        tensors["j"][:, :2].tolist()
        == np.rint(tensors["a"] / 2 ** (6 - concat_format.frac)).tolist()
    )


def test_pinned_concat_reports_saturation_without_clipping_parts():
    fixed = quantize(make_concat_network(), X, Recipe(layers={"j": LayerRecipe(output=Q("Q1.7"))}))
    assert fixed.formats["j"] == Q("Q1.7") != fixed.formats["bb"]
    layers = {
        layer.name: layer
        for layer in analysis.compare_with_float(Model(network=fixed.network), fixed, X).layers
    }
    assert layers["j"].only_moves
    assert layers["j"].saturated > 0.2 > layers["bb"].saturated


def test_concat_width_applies_to_parts():
    formats = quantize(
        make_concat_network(), X, Recipe(layers={"j": LayerRecipe(output_bits=5)})
    ).formats
    assert formats["a"] == formats["bb"] == formats["j"]
    assert formats["j"].bits == 5


def test_fully_pinned_concat_needs_no_data():
    recipe = Recipe(input=Q("Q3.5"), output=Q("Q4.4"))
    network = assemble_network((2, 5), make_branch("a", 1), Concat(name="j", inputs=("input", "a")))
    assert not needs_data(network, recipe)
    assert quantize(network, None, recipe).formats["j"] == Q("Q4.4")


@pytest.mark.parametrize(("ratio", "is_quantized"), [(4, True), (4000, False)])
def test_outputs_with_large_peak_ratio_are_concatenated_in_float(ratio, is_quantized):
    fixed = quantize(make_concat_network(read=False, ratio=ratio), X)
    assert ("j" in fixed.formats) == is_quantized
    assert fixed.formats["a"].bits == 16
    assert fixed.formats["a"].scale <= 2**-8


def test_all_operators_are_accurate_and_concat_is_searchable():
    network, x = make_all_operators_network(), make_normal_array(32, 3, 4, 4)
    assert compute_sqnr_db(quantize(network, x, adjust=True), x) > 24
    assert compute_sqnr_db(fixed := quantize(network, x, Recipe(bits=16)), x) > 43
    assert quantize_without_data(network, Recipe(bits=16)).formats.keys() == fixed.formats.keys()
    result = analysis.search_widths(
        Model(network=make_concat_network()), X, X, Recipe(), analysis.Target(sqnr_db=15)
    )
    assert result.met
    assert result.fixed.formats["a"] == result.fixed.formats["j"]
    assert result.fixed.formats["j"].bits < 8
