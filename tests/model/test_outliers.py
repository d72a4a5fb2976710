"""Calibration excludes a corrupt sample, and keeps a rare large one."""

import numpy as np
import pytest

from support.networks import compute_sqnr_db, make_normal_array, make_small_classifier
from systolix_model.quantizer import quantize
from systolix_model.quantizer.outliers import classify_outliers, find_outliers


@pytest.mark.parametrize(
    ("peaks", "expected_indices"),
    [
        ([255] * 9 + [65535], [9]),
        ([9e4] + [255] * 98 + [2e4, 1e9], [100, 0, 99]),
        ([255] * 9 + [1000], []),
        ([255] * 30 + [65535] * 5, []),
        (np.geomspace(1, 1e6, 40), []),
        ([0] * 50 + [255], []),
        ([1, 1, 1, 99], []),
        ([0, 0], []),
    ],
)
def test_outliers_are_few_samples_above_ratio(peaks, expected_indices):
    assert find_outliers(np.array(peaks, float)).tolist() == expected_indices


@pytest.mark.parametrize("value", [65535, -9999, 3e38])
def test_stuck_pixel_does_not_affect_accuracy(value, caplog):
    clean, test_data = make_normal_array(40, 4, 9, 9), make_normal_array(16, 4, 9, 9, seed=1)
    data = np.insert(clean, 7, clean[0], axis=0)
    data[7, 1, 2, 3] = value
    with_outlier, without_outlier = (
        quantize(make_small_classifier(), samples, adjust=True) for samples in (data, clean)
    )
    assert compute_sqnr_db(with_outlier, test_data) == pytest.approx(
        compute_sqnr_db(without_outlier, test_data), abs=0.1
    )
    (message,) = caplog.messages
    assert "leaves out sample 7:" in message


def test_outlier_is_kept_without_adjust():
    x = make_normal_array(40, 4, 9, 9)
    x[7] *= 100
    assert quantize(make_small_classifier(), x).formats["input"].max_value > 200


@pytest.mark.parametrize(
    ("scales", "spikes", "corrupt", "rare"),
    [
        ({3: 30, 50: 31, 90: 29}, {}, [], [3, 50, 90]),
        ({3: 300, 50: 310}, {}, [], [3, 50]),
        ({3: 12}, {}, [], [3]),
        ({3: 255}, {}, [3], []),
        ({}, {3: 40}, [3], []),
        ({}, {3: 65535, 50: 65535, 90: 65535}, [3, 50, 90], []),
        ({}, {3: 40, 50: 55}, [], [3, 50]),
        ({3: 30, 50: 31}, {90: 65535}, [90], [3, 50]),
    ],
)
def test_outliers_are_classified_as_corrupt_or_rare(scales, spikes, corrupt, rare):
    data = make_normal_array(100, 2, 64)
    for index, scale in scales.items():
        data[index] *= scale
    for index, value in spikes.items():
        data[index, 1, 5] = value
    report = classify_outliers(np.split(data, 4))
    assert (sorted(report.corrupt), sorted(report.rare)) == (corrupt, rare)


@pytest.mark.parametrize(("period", "scale"), [(40, 25), (150, 8), (300, 10)])
def test_rare_large_samples_keep_accuracy(period, scale):
    data = make_normal_array(300, 4, 9, 9)
    data[1::period] *= scale
    data[8, 0, 0, 0] = 65535
    assert (
        compute_sqnr_db(quantize(make_small_classifier(), data, adjust=True), data[1::period]) > 24
    )
