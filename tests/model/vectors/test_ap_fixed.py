import pytest

from support.report_networks import make_mixed_network, make_single_conv_network
from systolix_model.formats import Format, Overflow, Rounding
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.vectors.write import write_vectors


def write_typedefs(directory, model, layer=0, **recipe):
    """The layer's tensors, and the text of its typedefs."""
    network, x = model
    vectors = write_vectors(quantize(network, x, Recipe(**recipe)), directory, x).layers[layer]
    return vectors.tensors, (directory / vectors.folder / "formats.hpp").read_text()


@pytest.mark.parametrize(
    ("rounding", "mode"),
    [
        ("trunc", "AP_TRN_ZERO"),
        ("floor", "AP_TRN"),
        ("around", "AP_RND_CONV"),
        ("nearest_posinf", "AP_RND"),
        ("nearest_away", "AP_RND_INF"),
        ("nearest_zero", "AP_RND_ZERO"),
        ("nearest_neginf", "AP_RND_MIN_INF"),
    ],
)
def test_output_type_has_layer_rounding_mode(tmp_path, rounding, mode):
    recipe = {"rounding": Rounding(rounding), "output": Format.parse("Q3.5")}
    tensors, header = write_typedefs(tmp_path, make_single_conv_network(), **recipe)
    assert tensors["output"].ap_fixed == f"ap_fixed<8, 3, {mode}, AP_SAT>"
    assert f"typedef ap_fixed<8, 3, {mode}, AP_SAT> output_t;" in header
    assert tensors["input"].ap_fixed.endswith("AP_RND_CONV, AP_SAT>")


def test_unsigned_wrapping_type_with_binary_point_outside_word(tmp_path):
    recipe = {"output": Format.parse("fxp-u6/9"), "input": Format.parse("fxp-s4/-1")}
    model = make_single_conv_network(activation="relu")
    tensors, header = write_typedefs(tmp_path, model, overflow=Overflow.WRAP, **recipe)
    assert tensors["output"].ap_fixed == "ap_ufixed<6, -3, AP_RND_CONV, AP_WRAP>"
    assert tensors["input"].ap_fixed == "ap_fixed<4, 5, AP_RND_CONV, AP_SAT>"
    assert "first limit the sum to at least 0.0" in header


def test_ceil_rounding_falls_back_to_floor_type(tmp_path):
    tensors, header = write_typedefs(tmp_path, make_single_conv_network(), rounding=Rounding.CEIL)
    assert tensors["output"].ap_fixed is None
    assert "no mode that rounds up" in header
    assert "AP_TRN, AP_SAT> output_floor_t;" in header
    assert " output_t;" not in header


def test_weights_type_is_widened_for_per_kernel_formats(tmp_path):
    tensors, header = write_typedefs(tmp_path, make_mixed_network())
    min_frac, max_frac = min(tensors["weights"].fracs), max(tensors["weights"].fracs)
    assert min_frac < max_frac
    assert tensors["weights"].ap_fixed.startswith(
        f"ap_fixed<{8 + max_frac - min_frac}, {8 - min_frac},"
    )
    assert f"Words of 8 bits with {min_frac} to {max_frac} fraction bits" in header


def test_table_index_type_rounds_and_saturates(tmp_path):
    recipe = {"rounding": Rounding.NEAREST_AWAY, "overflow": Overflow.WRAP}
    _, header = write_typedefs(tmp_path, make_mixed_network(), layer=4, **recipe)
    assert "AP_RND_INF, AP_SAT> index_t;" in header
