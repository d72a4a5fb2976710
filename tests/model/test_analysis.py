import math
import tracemalloc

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
from systolix_model import analysis, ops, reference
from systolix_model.analysis import Target
from systolix_model.analysis.error_statistics import ErrorStatistics
from systolix_model.analysis.results import Histogram
from systolix_model.formats import Format, Rounding
from systolix_model.graph import batches
from systolix_model.graph.model import Model, compute_fingerprints
from systolix_model.load import load_model, open_dataset
from systolix_model.ops import RELU
from systolix_model.ops.window import Window
from systolix_model.quantizer import quantize
from systolix_model.recipe import LayerRecipe, Recipe
from systolix_model.support.errors import SystolixError

X = make_normal_array(40, 4, 9, 9)
MODEL = Model(network=make_small_classifier())
FIXED = quantize(MODEL.network, X, Recipe(bits=4))


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "_MAX_BATCH_ELEMENTS", 16_000)


def test_batched_statistics_match_unbatched(small_batches):
    exact, error = compute_output_error(FIXED, X)
    labels = np.arange(len(X)) % 6
    result = analysis.compare_with_float(MODEL, FIXED, X, labels=labels)
    assert vars(result.error) == pytest.approx(
        {
            "sqnr_db": compute_sqnr_db(FIXED, X),
            "max_error": np.abs(error).max(),
            "mean_error": np.abs(error).mean(),
            "rms_error": np.sqrt(np.square(error).mean()),
        },
        rel=1e-4,
    )
    by_channel = 10 * np.log10(np.square(exact).sum(0) / np.square(error).sum(0))
    assert result.layers[-1].channel_sqnr_db == pytest.approx(by_channel, rel=1e-4)
    float_classes, fixed_classes = exact.argmax(1), (exact + error).argmax(1)
    assert result.classification.agreement == (float_classes == fixed_classes).mean() < 1
    assert result.classification.float_accuracy == (float_classes == labels).mean()
    assert result.classification.fixed_accuracy == (fixed_classes == labels).mean()
    assert result.layers[0].histogram.counts.sum() == result.own_samples * 8 * 9 * 9
    assert result.own_samples < result.samples == len(X)


@pytest.mark.parametrize(
    ("source", "narrow_options"),
    [
        ("input", {"input_bits": 4}),
        ("weights", {"layers": {"a": LayerRecipe(weight_bits=4)}}),
        ("output", {"layers": {"a": LayerRecipe(output_bits=4)}}),
    ],
)
def test_compare_attributes_error_to_source(source, narrow_options):
    fixed = quantize(MODEL.network, X, Recipe(bits=14, **narrow_options))
    first, *_, last = analysis.compare_with_float(MODEL, fixed, X).layers
    parts = {name: error.sqnr_db for name, error in vars(first.own).items()}
    assert parts.pop("total") == pytest.approx(parts.pop(source), abs=0.1)
    assert min(parts.values()) > 60 > 30 > first.error.sqnr_db
    assert last.own.total.sqnr_db > last.error.sqnr_db + 30


def test_compare_counts_saturation_and_accumulator_bits():
    integer_format = Format.parse("Q8")
    network = assemble_network((1, 4), make_conv_layer([[[3]]], activation=RELU))
    fixed = quantize(
        network,
        None,
        Recipe(input=integer_format, weights=integer_format, output=Format.parse("UQ4")),
    )
    x = np.array([[[-9, 5, 6, 20]]])
    (layer,) = analysis.compare_with_float(Model(network=network), fixed, x).layers
    assert layer.saturated == 0.5
    assert (layer.accumulator_bits_seen, layer.accumulator_bits_proven) == (7, 10)
    assert layer.own.input.sqnr_db == math.inf
    assert layer.fixed_sample.tolist() == [[0, 15, 15, 15]]


def test_compare_detects_calibration_data():
    model = MODEL.to_quantized(FIXED, MODEL.recipe, compute_fingerprints([X[:5]]))
    assert analysis.compare_with_float(model, FIXED, X[4:]).on_calibration_data
    assert not analysis.compare_with_float(model, FIXED, X[5:]).on_calibration_data


@pytest.mark.parametrize(
    ("labels", "message"), [([0] * 39, "39 labels for 40 samples"), ([6] * 40, "from 0 to 5")]
)
def test_score_rejects_invalid_labels(labels, message):
    with pytest.raises(SystolixError, match=message):
        analysis.compute_score(MODEL, FIXED, X, labels=labels)


def test_compare_memory_is_independent_of_sample_count(small_batches):
    def measure_peak_memory(copy_count):
        tracemalloc.start()
        analysis.compare_with_float(MODEL, FIXED, [X] * copy_count)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(10) < measure_peak_memory(1) + 4 * X.nbytes


@pytest.mark.parametrize(("plain", "tolerance_db"), [(True, 1), (False, 2.5)])
def test_sweep_gains_6_db_per_bit(plain, tolerance_db):
    """Without `plain`, short words also benefit from clipping, so the increments vary more."""
    model = load_model("alexnet-conv1")
    x = open_dataset(model, None).to_array()
    points = analysis.sweep_widths(model, x, x, Recipe(plain=plain), bits=range(6, 17))
    increments_db = np.diff([point.score.sqnr_db for point in points])
    assert increments_db.mean() == pytest.approx(6.02, abs=0.4)
    assert increments_db == pytest.approx(6.02, abs=tolerance_db)


def test_sweep_measures_loss_from_floor_rounding():
    roundings = [Rounding.AROUND, Rounding.FLOOR]
    nearest, floor = analysis.sweep_widths(MODEL, X, X, Recipe(), bits=[8], roundings=roundings)
    assert (floor.bits, floor.rounding) == (8, Rounding.FLOOR)
    assert nearest.score.sqnr_db == pytest.approx(
        compute_sqnr_db(quantize(MODEL.network, X), X), abs=0.01
    )
    assert nearest.score.sqnr_db > floor.score.sqnr_db + 3


@pytest.mark.parametrize("target_db", [20, 45])
def test_search_meets_target_with_mixed_widths(target_db):
    result = analysis.search_widths(MODEL, X, X, Recipe(), Target(sqnr_db=target_db), adjust=True)
    assert result.met
    assert target_db <= compute_sqnr_db(result.fixed, X) < target_db + 2
    assert result.recipe.layers
    assert quantize(MODEL.network, X, result.recipe, adjust=True).formats == result.fixed.formats
    narrower = quantize(MODEL.network, X, Recipe(bits=result.recipe.bits - 1), adjust=True)
    assert compute_sqnr_db(narrower, X) < target_db


def test_agreement_search_preserves_pinned_formats():
    pin = Format.parse("Q4.8")
    result = analysis.search_widths(MODEL, X, X, Recipe(input=pin), Target(agreement=0.95))
    exact = reference.run(MODEL.network, X)["logits"]
    _, error = compute_output_error(result.fixed, X)
    assert (exact.argmax(1) == (exact + error).argmax(1)).mean() >= 0.95
    assert result.fixed.formats["input"] == pin


def test_search_reports_unmet_or_missing_target():
    result = analysis.search_widths(MODEL, X, X, Recipe(bits=14), Target(sqnr_db=200))
    assert (result.met, result.recipe.bits, result.trials) == (False, 16, 3)
    with pytest.raises(SystolixError, match="needs a target"):
        analysis.search_widths(MODEL, X, X, Recipe(), Target())


def test_compare_ignores_float32_rounding():
    """A scaled pool's reciprocal is exact, but dividing by its inverse scales in float is not."""
    channel_scales = np.float32([20, 1, 1, 0.1])[:, None, None]
    network = assemble_network(
        (4, 9, 9),
        make_conv_layer(
            make_normal_array(4, 4, 3, 3) * channel_scales[..., None], name="a", activation=RELU
        ),
        ops.AveragePool(name="pool", input="a", window=Window.from_kernel((7, 7))),
        make_conv_layer(make_normal_array(3, 4, 1, 1) / channel_scales, name="b", input="pool"),
    )
    fixed = quantize(network, X, adjust=True)
    assert "pool" in fixed.channel_params
    own = analysis.compare_with_float(Model(network=network), fixed, X).layers[1].own
    assert own.weights.sqnr_db == math.inf > own.total.sqnr_db


def test_error_statistics_ignore_one_ulp_but_not_one_step():
    exact = np.linspace(-1, 1, 1 << 20, dtype=np.float32).reshape(-1, 2)

    def make_statistics(approximate):
        statistics = ErrorStatistics(2)
        statistics.add_batch(exact, approximate)
        return statistics

    close = make_statistics(np.nextafter(exact, 2))
    assert (close.compute_error().sqnr_db, close.compute_error().max_error) == (math.inf, 0)
    assert close.compute_channel_sqnr_db().tolist() == [math.inf] * 2
    one_wrong = exact.copy()
    one_wrong[0, 0] += 2**-16
    assert make_statistics(one_wrong).compute_error().sqnr_db == pytest.approx(151.8, abs=0.1)
    assert math.isnan(make_statistics(exact * np.nan).compute_error().sqnr_db)


def test_histogram_matches_numpy_on_clipped_values():
    values, edges = make_normal_array(30, 4, 30, 30), np.linspace(-1, 2, 65)
    histogram = Histogram(edges=edges, counts=np.zeros(64, np.int64))
    histogram.add_values(values.transpose(0, 2, 3, 1))
    assert histogram.counts.tolist() == np.histogram(values.clip(-1, 2), edges)[0].tolist()


def test_sweep_reads_samples_once(small_batches):
    class CountingDataset:
        reads = 0

        def __iter__(self):
            self.reads += 1
            return iter([X])

    points = analysis.sweep_widths(MODEL, X, data := CountingDataset(), Recipe(), bits=[8, 6, 4])
    assert data.reads == 1
    assert points[-1].score.error == analysis.compute_score(MODEL, FIXED, X).error
