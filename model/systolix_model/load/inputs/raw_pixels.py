"""The option `raw_pixels`, which makes the quantized input a camera's unprocessed bytes.

The model still takes float values. Its input gets the per-channel inverse scale and zero point
under which each quantized value equals its pixel. The quantizer folds these into the first layer,
including its padding.
"""

from dataclasses import replace

import numpy as np

from ...formats import Format
from ...graph.model import Model
from ...support.errors import SystolixError, format_option
from .images import ImageReader
from .preprocessing import WHITE, format_preprocessing_hint

PIXEL_FORMAT = Format(signed=False, bits=8, frac=0)


def convert_to_raw_pixel_input(model: Model) -> Model:
    """The mean is rounded to an integer pixel value, because it is the padding's zero point."""
    option_text, recipe = format_option("raw_pixels", True), model.recipe
    if recipe.input_inverse_scales:
        return model
    if model.fixed or model.stem or recipe.input:
        raise SystolixError(
            f"{option_text} needs a float model's own input, with no format chosen yet"
        )
    if model.preprocessing is None:
        raise SystolixError(
            f"{option_text} needs the preprocessing of the pixels: {format_preprocessing_hint()}"
        )
    reader, channels = ImageReader.from_model(model), model.network.sole_input.shape[0]
    means, deviations = np.broadcast_arrays(model.preprocessing.mean, model.preprocessing.std)
    if means.min() < 0 or means.max() > 1:
        raise SystolixError(
            f"{option_text} needs a mean from 0 to 1, not {model.preprocessing.mean}"
        )

    inverse_scales, zero_points = WHITE * deviations, np.rint(WHITE * means).astype(int)
    if np.ptp(inverse_scales) == np.ptp(zero_points) == 0:
        inverse_scales, zero_points = (
            inverse_scales[:1].repeat(channels),
            zero_points[:1].repeat(channels),
        )
    elif reader.channels_last or channels != len(inverse_scales):
        raise SystolixError(
            f"with {option_text}, only an input of three colour planes, channels first, can have a "
            "mean and deviation for each colour"
        )
    pixel_recipe = replace(
        recipe,
        input=PIXEL_FORMAT,
        input_inverse_scales=tuple(inverse_scales.tolist()),
        input_zero_points=tuple(zero_points.tolist()),
    )
    return replace(model, recipe=pixel_recipe)
