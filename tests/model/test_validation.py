"""Validation does not treat near-duplicates, or a few images, as held-out data."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from support.networks import assemble_network, make_conv_layer, make_normal_array
from systolix_model import analysis
from systolix_model.graph.model import Model, compute_fingerprints
from systolix_model.load import Dataset
from systolix_model.ops import RELU
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.support.errors import AccuracyError
from systolix_model.support.progress import ignore_progress
from systolix_model.validation import measurement, search_with_validation, validate_model
from systolix_model.validation.duplicates import are_near_duplicates, group_duplicates
from systolix_model.validation.perturbations import perturb_samples

SCALES = np.geomspace(1, 100, 6, dtype=np.float32)
MODEL = Model(
    network=assemble_network(
        (3, 32, 32),
        make_conv_layer(
            make_normal_array(6, 3, 1, 1) * SCALES.reshape(6, 1, 1, 1), name="a", activation=RELU
        ),
        make_conv_layer(
            make_normal_array(4, 6, 1, 1) / SCALES.reshape(6, 1, 1), name="b", input="a"
        ),
    )
)


def make_dataset(values):
    values = np.float32(values)
    return Dataset(
        sample_count=len(values), read=lambda start, stop: values[start:stop], batch_size=16
    )


def make_frames(scene_count, frame_count, seed=0):
    """Return the frames of each scene in turn, with noise, flicker and a shift of one pixel."""
    scenes = make_normal_array(scene_count, 3, 4, 4, seed=seed).repeat(8, 2).repeat(8, 3)
    return np.array(
        [
            np.roll(scene, frame % 2, 2) * (1 + frame % 3 / 20)
            + make_normal_array(3, 32, 32, seed=frame) / 20
            for scene in scenes
            for frame in range(frame_count)
        ],
        np.float32,
    )


def quantize_and_validate(values):
    fixed = quantize(MODEL.network, values, adjust=True)
    model = MODEL.to_quantized(fixed, Recipe(), compute_fingerprints([values]))
    return validate_model(model, make_dataset(values), is_saved=False, progress=ignore_progress)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_frames_are_grouped_by_scene(axes):
    frames = make_dataset(make_frames(5, 4).transpose(axes))
    assert group_duplicates(frames) == np.repeat(range(5), 4).tolist()


@pytest.mark.parametrize("shape", [(16,), (2, 64), (1, 20, 10)])
def test_noisy_copies_of_arrays_are_grouped(shape):
    copies = make_normal_array(4, *shape).repeat(3, 0) + make_normal_array(12, *shape, seed=1) / 100
    assert group_duplicates(make_dataset(copies)) == np.repeat(range(4), 3).tolist()


def test_large_feature_does_not_make_rows_duplicates():
    rows = make_normal_array(30, 10) + np.eye(10)[0] * 1e5
    assert group_duplicates(make_dataset(rows)) == list(range(30))


def test_frames_of_calibration_scenes_are_near_duplicates():
    frames = make_frames(3, 4)
    assert are_near_duplicates(make_dataset(frames[::2]), make_dataset(frames[1::2]))
    assert not are_near_duplicates(make_dataset(make_frames(6, 1, seed=1)), make_dataset(frames))


@pytest.mark.parametrize("frame_count", [4, 60])
def test_one_scene_is_scored_on_perturbed_copies(frame_count):
    frames = make_frames(1, frame_count)
    result = quantize_and_validate(frames)
    assert (result.sample_kind, result.group_count) == ("perturbed", 1)
    assert (
        result.score.sqnr_db < analysis.compute_score(MODEL, result.model.fixed, frames).sqnr_db - 3
    )
    with pytest.raises(AccuracyError, match=f"{frame_count} samples that are near-duplicates"):
        result.require_sqnr(60)


def test_cross_validation_holds_out_whole_scenes(monkeypatch):
    frames, quantize_fold, calibration_sets = make_frames(12, 5), measurement.quantize_fold, []

    def record_fold(network, data, recipe, **options):
        calibration_sets.append(compute_fingerprints(data))
        return quantize_fold(network, data, recipe, **options)

    monkeypatch.setattr(measurement, "quantize_fold", record_fold)
    assert quantize_and_validate(frames).sample_kind == "held-out"
    for scene in np.split(frames, 12):
        counts = [len(compute_fingerprints([scene]) & names) for names in calibration_sets]
        assert sorted(counts) == [0, 5, 5, 5]


def test_few_images_are_also_scored_on_perturbed_copies():
    images = make_frames(3, 1)
    result = quantize_and_validate(images)
    copies = perturb_samples(make_dataset(images), 20)
    assert result.score.sqnr_db <= analysis.compute_score(MODEL, result.model.fixed, copies).sqnr_db


def test_many_different_images_are_scored_as_calibration_data():
    result = quantize_and_validate(make_frames(50, 1))
    assert (result.sample_kind, result.score.samples) == ("calibration", 50)


def test_perturbed_copies_stay_in_range_and_differ():
    image = np.rint(make_frames(1, 1) * 20)
    copies = perturb_samples(make_dataset(image), 6).to_array()
    assert image.min() <= copies.min() < copies.max() <= image.max()
    assert np.array_equal(copies, np.rint(copies))
    assert 0 not in group_duplicates(make_dataset(image), make_dataset(copies))[1:]


def test_search_holds_out_whole_scenes():
    data = make_dataset(frames := make_frames(6, 2))
    result, model = search_with_validation(
        MODEL,
        Recipe(),
        analysis.Target(sqnr_db=10),
        samples=data,
        data=data,
        progress=ignore_progress,
    )
    held_out = frames[[2, 3, 8, 9]]
    assert model.calibrated_on == compute_fingerprints([frames]) - compute_fingerprints([held_out])
    assert result.score.error == analysis.compute_score(MODEL, result.fixed, held_out).error
    assert result.score.sqnr_db >= 10


@pytest.mark.parametrize("scene_count", [1, 12])
def test_only_one_scene_needs_margin_by_default(scene_count):
    result = quantize_and_validate(make_frames(scene_count, 4))
    score = replace(result.score, error=replace(result.score.error, sqnr_db=7))
    marginal = replace(result, score=score)
    marginal.require_sqnr(6)
    with pytest.raises(AccuracyError, match="10 dB") if scene_count == 1 else nullcontext():
        marginal.require_sqnr()
