import numpy as np
import pytest

from support.networks import (
    assemble_network,
    compute_output_error,
    compute_sqnr_db,
    make_conv_layer,
    make_normal_array,
    make_small_classifier,
)
from systolix_model import analysis, bounds, golden
from systolix_model.formats import Format, Overflow
from systolix_model.graph.model import Model
from systolix_model.ops import RELU, AveragePool, Clip, FixedCoreLayer, Reciprocal
from systolix_model.ops.window import Window
from systolix_model.quantizer import compensation, quantize, saturation
from systolix_model.recipe import LayerRecipe, Recipe
from systolix_model.support.errors import SystolixError

X = make_normal_array(16, 4, 9, 9)
Q = Format.parse


def make_smooth_samples(seed):
    """Return samples whose adjacent values are correlated, as in images."""
    return make_normal_array(64, 4, 9, 9, seed=seed).cumsum(axis=2).cumsum(axis=3) / 8 + 1


def get_max_accumulator_bits(fixed):
    core = [layer for layer in fixed.layers if isinstance(layer, FixedCoreLayer)]
    return max(bounds.accumulator_bits(fixed, layer) for layer in core)


def test_default_formats():
    formats = quantize(make_small_classifier(), X).formats
    assert [name for name, tensor_format in formats.items() if not tensor_format.signed] == ["a"]
    assert [name for name, tensor_format in formats.items() if tensor_format.bits != 8] == [
        "logits"
    ]
    assert formats["max"] == formats["b"]
    assert formats["turn"] == formats["mean"]


def test_single_layer_output_is_wide_only_on_request():
    network = assemble_network((4, 9, 9), make_conv_layer(make_normal_array(2, 4, 3, 3)))
    assert quantize(network, X).formats["conv"].bits == 8
    assert quantize(network, X, Recipe(wide_output=True)).formats["conv"].bits == 16


def test_wide_output_has_headroom():
    fixed = quantize(make_small_classifier(), X)
    exact, _ = compute_output_error(fixed, X)
    assert 4 <= fixed.formats["logits"].max_value / np.abs(exact).max() < 8.1


def test_weight_formats_are_per_kernel_unless_plain():
    weights = np.reshape([1, -1, 0.01, 0], (4, 1, 1))
    network, x = assemble_network((1, 5), make_conv_layer(weights)), make_normal_array(9, 1, 5)
    assert quantize(network, x).layers[0].weight_fracs[:3].tolist() == [6, 7, 13]
    assert quantize(network, x, Recipe(plain=True)).layers[0].weight_fracs.tolist() == [6] * 4


@pytest.mark.parametrize(
    ("recipe", "clips"),
    [(Recipe(), True), (Recipe(plain=True), False), (Recipe(bits=16), False)],
)
def test_rare_outlier_is_clipped_only_to_reduce_error(recipe, clips):
    x = np.random.default_rng(0).uniform(-1, 1, (1, 1, 100_000))
    x[0, 0, 0] = 1.2
    fixed = quantize(assemble_network(x.shape[1:], make_conv_layer([[[1]]])), x, recipe)
    assert (fixed.formats["input"].max_value < 1.2) == clips


def test_wrapping_ranges_have_headroom():
    def measure_saturation(overflow):
        fixed = quantize(make_small_classifier(), X, Recipe(bits=5, overflow=overflow))
        layers = analysis.compare_with_float(Model(network=fixed.network), fixed, X).layers
        return max(layer.saturated for layer in layers)

    assert measure_saturation(Overflow.SATURATE) > measure_saturation(Overflow.WRAP) == 0


def test_integer_pixels_stay_exact_with_rare_peak():
    x = np.random.default_rng(0).integers(0, 60, (1, 1, 100_000))
    x[0, 0, 0] = 131
    assert quantize(assemble_network(x.shape[1:], make_conv_layer([[[1]]])), x).formats[
        "input"
    ] == Q("UQ8")


def test_adjust_adds_headroom_bit_to_long_words():
    network = assemble_network((4, 9, 9), make_conv_layer(make_normal_array(2, 4, 3, 3)))
    without_headroom, with_headroom = (
        quantize(network, X, Recipe(bits=16), adjust=is_enabled) for is_enabled in (False, True)
    )
    assert {
        without_headroom.formats[name].frac - tensor_format.frac
        for name, tensor_format in with_headroom.formats.items()
    } == {1}
    assert compute_sqnr_db(with_headroom, 1.9 * X) > 70 > compute_sqnr_db(without_headroom, 1.9 * X)


def test_saturated_pinned_weights_log_warning(caplog):
    network = assemble_network((1, 3), make_conv_layer([[[1.0, -3, 0.5]]]))
    quantize(network, make_normal_array(1, 1, 3), Recipe(weights=Q("Q1.7")))
    assert caplog.messages == [
        "Layer 'conv': 1 of 3 weights saturate in the pinned fxp-s8/7. They span -3 to 1."
    ]


@pytest.mark.parametrize("bits", [3, 8, 16])
@pytest.mark.parametrize(
    ("calibration", "warns"), [(X, False), (X[:1], False), (X / 100, True), (abs(X), True)]
)
def test_saturated_input_logs_warning(calibration, warns, bits, caplog):
    fixed = quantize(make_small_classifier(), calibration, Recipe(bits=bits))
    list(saturation.check_input_batches(fixed, Recipe(), [X], allow_loss=True))
    assert ("The input saturates" in caplog.text) == warns


@pytest.mark.parametrize("scale", [1e-44, 1e-30, 1e30])
def test_sqnr_is_independent_of_data_scale(scale):
    network = assemble_network(
        (4, 9, 9), make_conv_layer(make_normal_array(2, 4, 3, 3), np.zeros(2))
    )
    x = (X * scale).astype(np.float32)
    comparison = analysis.compare_with_float(
        Model(network=network), quantize(network, x, adjust=True), x
    )
    assert comparison.sqnr_db > (30 if scale > 1e-38 else 10)  # Denormals have few bits.


def test_layer_pins_override_global_pins():
    layers = {
        "a": LayerRecipe(weights=Q("Q2.4")),
        "b": LayerRecipe(input=Q("UQ4.3"), weight_bits=5),
        "logits": LayerRecipe(input=Q("Q4.6")),
    }
    recipe = Recipe(input=Q("Q3.3"), weights=Q("Q1.7"), output=Q("Q5.4"), layers=layers)
    fixed = quantize(make_small_classifier(), None, recipe)
    assert fixed.describe().splitlines() == [
        "input: fxp-s6/3",
        "a: fxp-u7/3, weights fxp-s6/4",
        "b: fxp-s9/4, weights fxp-s5/5",
        "max: fxp-s9/4",
        "mean: fxp-s10/6",
        "turn: fxp-s10/6",
        "logits: fxp-s9/4, weights fxp-s8/7",
    ]


@pytest.mark.parametrize(
    ("data", "recipe", "message"),
    [
        (None, Recipe(), "'input' is not pinned, so it needs data"),
        (X, Recipe(layers={"typo": LayerRecipe()}), "'typo', which is not a layer"),
        (X, Recipe(input=Q("Q8"), layers={"a": LayerRecipe(input=Q("Q7"))}), "pinned to both"),
        (X, Recipe(layers={"max": LayerRecipe(weight_bits=4)}), "'max' has no weights"),
        (X, Recipe(weights=Q("Q1.7"), accumulator_bits=16), "layer '.': .* accumulator has 16"),
        (X, Recipe(accumulator_bits=8), "accumulator_bits of at least 10"),
        (X, Recipe(weights=Q("Q10.-2"), output=Q("Q4.4")), "layer 'b': its residual 'a'"),
        (np.sign(X) * 3e38, Recipe(), "its float output on the calibration data"),
    ],
)
def test_quantize_rejects_infeasible_recipe_or_data(data, recipe, message):
    with pytest.raises(SystolixError, match=message):
        quantize(make_small_classifier(), data, recipe)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("width", [18, 20, 32])
def test_worst_case_sums_fit_accumulator(width, plain):
    fixed = quantize(
        make_small_classifier(), X, Recipe(accumulator_bits=width, plain=plain), adjust=True
    )
    assert get_max_accumulator_bits(fixed) <= width
    assert compute_sqnr_db(fixed, X) > 15


@pytest.mark.parametrize("adjust", [False, True])
def test_zero_and_near_zero_kernels_keep_bias(adjust):
    weights = make_normal_array(4, 4, 3, 3) * np.float32([1, 1e-12, 1e-42, 0]).reshape(4, 1, 1, 1)
    fixed = quantize(
        assemble_network((4, 9, 9), make_conv_layer(weights, [0, 9, -7, 5.25])), X, adjust=adjust
    )
    assert get_max_accumulator_bits(fixed) <= 32
    assert golden.predict(fixed, X)["conv"][0, 1:, 0, 0].tolist() == [9, -7, 5.25]


def test_residual_frac_is_lowered_to_sum_frac():
    tiny = make_conv_layer(make_normal_array(4, 4, 1, 1) * 1e-6, name="tiny")
    fixed = quantize(
        assemble_network(
            (4, 9, 9), tiny, make_conv_layer(make_normal_array(4, 4, 1, 1), residual="tiny")
        ),
        X,
    )
    assert fixed.formats["tiny"].frac == golden.sum_fracs(fixed, fixed.layers[1]).min()
    assert compute_sqnr_db(fixed, X) > 35


def test_pool_reciprocal_narrows_to_fit_accumulator_or_raises():
    def quantize_reciprocal(kernel_size, **options):
        pool = AveragePool(
            name="mean", input="input", window=Window.from_kernel((kernel_size, kernel_size))
        )
        recipe = Recipe(input=Q("UQ8"), output=Q("UQ8"), **options)
        return (
            quantize(assemble_network((1, kernel_size, kernel_size), pool), None, recipe)
            .layers[0]
            .reciprocals[kernel_size**2]
        )

    assert quantize_reciprocal(4) == Reciprocal(1, 4)
    assert quantize_reciprocal(7) == Reciprocal(42799, 21)
    assert quantize_reciprocal(7, accumulator_bits=24) == Reciprocal(669, 15)
    with pytest.raises(SystolixError, match=r"layer 'mean': .*raise accumulator_bits"):
        quantize_reciprocal(7, accumulator_bits=17)


def test_clip_omits_bounds_outside_format_range():
    def make_stage(output):
        network = assemble_network((1, 1), make_conv_layer([[[1]]], activation=Clip(0.0, 6.0)))
        return quantize(network, None, Recipe(input=Q("Q8"), output=Q(output))).layers[0].stage

    assert (make_stage("Q4.4").low, make_stage("Q4.4").high) == (0, 96)
    assert (make_stage("UQ2.6").low, make_stage("UQ2.6").high) == (0, None)


@pytest.mark.parametrize(
    ("groups", "max_reduction_length"), [(1, 2304), (1, 40), (2, 2304), (4, 2304)]
)
def test_weight_compensation_reduces_test_error(groups, max_reduction_length, monkeypatch):
    monkeypatch.setattr(compensation, "MAX_REDUCTION_LENGTH", max_reduction_length)
    network = assemble_network(
        (4, 9, 9),
        make_conv_layer(
            make_normal_array(8, 4 // groups, 5, 5), make_normal_array(8), groups=groups
        ),
    )
    recipe = Recipe(weight_bits=4, activation_bits=11)
    nearest, adjusted = (
        quantize(network, make_smooth_samples(0), recipe, adjust=is_enabled)
        for is_enabled in (False, True)
    )
    assert (
        compute_sqnr_db(adjusted, make_smooth_samples(1))
        > compute_sqnr_db(nearest, make_smooth_samples(1)) + 3
    )


@pytest.mark.parametrize(
    ("recipe", "weights"),
    [
        (Recipe(plain=True), make_normal_array(8, 4, 3, 3)),
        (Recipe(weights=Q("Q3.5")), make_normal_array(8, 4, 3, 3)),
        (Recipe(output=Q("Q8")), make_normal_array(8, 4, 3, 3)),
        (Recipe(), np.rint(make_normal_array(8, 4, 3, 3) * 8)),
    ],
)
def test_plain_pinned_or_exact_weights_round_to_nearest(recipe, weights):
    fixed = quantize(
        assemble_network((4, 9, 9), make_conv_layer(weights, [0.3] * 8)),
        make_smooth_samples(0),
        recipe,
        adjust=True,
    )
    (layer,) = fixed.layers
    scales = 2.0**layer.weight_fracs
    assert (layer.weights == np.rint(weights * scales.reshape(-1, 1, 1, 1)).clip(-128, 127)).all()
    assert (layer.bias == np.rint(0.3 * scales / fixed.formats["input"].scale)).all()


def test_adjust_on_single_pixel_keeps_accuracy():
    network = assemble_network(
        (64, 1, 1), make_conv_layer(make_normal_array(32, 64, 1, 1), activation=RELU)
    )
    recipe = Recipe(weight_bits=5, activation_bits=11)
    pixel, test_data = make_normal_array(1, 64, 1, 1) * 3, make_normal_array(200, 64, 1, 1)
    nearest, adjusted = (
        quantize(network, pixel, recipe, adjust=is_enabled) for is_enabled in (False, True)
    )
    assert compute_sqnr_db(adjusted, test_data) > compute_sqnr_db(nearest, test_data) - 0.5
    one_value = quantize(
        assemble_network((1, 1), make_conv_layer([[[0.3]]])), np.ones((1, 1, 1)), adjust=True
    )
    assert one_value.formats["input"].signed


def test_all_zero_data_give_usable_model():
    fixed = quantize(make_small_classifier(), np.zeros_like(X), adjust=True)
    assert compute_sqnr_db(fixed, X / 100) > 25


def test_result_is_independent_of_batching():
    whole = quantize(make_small_classifier(), X, adjust=True)
    batched = quantize(whole.network, [X[:1], X[1:6], X[6:]], adjust=True)
    np.testing.assert_array_equal(golden.run(whole, X)["logits"], golden.run(batched, X)["logits"])


@pytest.mark.parametrize("adjust", [False, True])
def test_bias_dominated_kernel_leaves_accumulator_headroom(adjust):
    weights = make_normal_array(2, 4, 3, 3) * np.float32([1, 1e-9]).reshape(2, 1, 1, 1)
    assert (
        get_max_accumulator_bits(
            quantize(
                assemble_network((4, 9, 9), make_conv_layer(weights, [0, 9])), X, adjust=adjust
            )
        )
        == 30
    )
