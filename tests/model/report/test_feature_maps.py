import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from systolix_model.report.feature_maps import make_panel_rows

pytestmark = pytest.mark.filterwarnings("error")


def make_rows(float_sample, fixed_sample):
    return make_panel_rows(SimpleNamespace(float_sample=float_sample, fixed_sample=fixed_sample))


@pytest.mark.parametrize(
    "shape",
    [(), (1,), (1000,), (512, 1, 1), (3, 50), (2, 5001), (4, 1, 9), (2, 301, 999), (2, 3, 4, 5)],
    ids=str,
)
def test_isolated_error_survives_downsampling(shape):
    float_sample = np.random.default_rng(0).uniform(1, 2, shape)
    fixed_sample = np.array(float_sample)
    fixed_sample.flat[-1] -= 0.5
    exact, fixed, difference = make_rows(float_sample, fixed_sample)[-1].panels
    assert np.allclose(fixed.values - exact.values, difference.values, equal_nan=True)
    assert np.nansum(difference.values) == pytest.approx(-0.5)
    assert (difference.low, difference.high) == pytest.approx((-0.5, 0.5))
    assert (exact.low, exact.high) == (fixed.low, fixed.high)
    assert max(Image.open(io.BytesIO(difference.to_png())).size) <= 128


def test_rows_show_max_power_and_max_error_planes():
    float_sample = np.ones((3, 4, 5, 6))
    float_sample[1, 2] = 9
    fixed_sample = float_sample.copy()
    fixed_sample[2, 3, 0, 0] = 2
    assert [row.caption for row in make_rows(float_sample, fixed_sample)] == [
        "channel 1, depth 2, the strongest",
        "channel 2, depth 3, with the most error",
    ]


def test_difference_color_encodes_sign_and_missing_is_transparent():
    (row,) = make_rows(np.zeros(4), np.array([-1, 0, 1, np.inf]))
    negative, zero, positive, missing = np.array(
        Image.open(io.BytesIO(row.panels[2].to_png())).convert("RGBA")
    )[0]
    assert (negative[:3].argmax(), positive[:3].argmax()) == (2, 0)
    assert zero.min() > 240
    assert missing[3] == 0
