"""Converts image files to a model's input tensors: resizing, normalization and axis order."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...formats import FloatArray
from ...graph.model import Model
from ...graph.preprocessing import Preprocessing
from ...ops import Rearrange
from ...ops.shapes import format_shape
from ...ops.window import Shape
from ...support.errors import SystolixError
from .image_decoding import GRAY_CHANNELS, RGB_CHANNELS, read_pixels
from .preprocessing import WHITE, format_preprocessing_hint
from .quantized_input import check_preprocessing


@dataclass(frozen=True, kw_only=True)
class ImageReader:
    """Reads images in the shape and layout of one model's input."""

    shape: Shape
    channels_last: bool
    preprocessing: Preprocessing | None
    """May be `None` until `read` is called."""

    @classmethod
    def from_model(cls, model: Model) -> ImageReader:
        shape, first_layer = model.network.sole_input.shape, model.network.layers[0]
        image_shape = (GRAY_CHANNELS, *shape) if len(shape) == 2 else shape
        if len(image_shape) != 3 or {image_shape[0], image_shape[2]}.isdisjoint(
            {GRAY_CHANNELS, RGB_CHANNELS}
        ):
            raise SystolixError(
                f"the model's input, {format_shape(shape)}, is not a grey or colour image; "
                "give an array"
            )
        if model.preprocessing and model.input_quant_params:
            check_preprocessing(model.preprocessing, model.input_quant_params)
        starts_with_transpose = isinstance(first_layer, Rearrange) and first_layer.axes == (2, 0, 1)
        channels_last = starts_with_transpose or image_shape[0] not in (GRAY_CHANNELS, RGB_CHANNELS)
        preprocessing = model.preprocessing
        # So that each quantized value equals its pixel.
        if preprocessing and model.recipe.input_inverse_scales:
            rounded_mean = tuple(round(WHITE * mean) / WHITE for mean in preprocessing.mean)
            preprocessing = replace(preprocessing, mean=rounded_mean)
        return cls(shape=shape, channels_last=channels_last, preprocessing=preprocessing)

    def read_image(self, path: Path) -> FloatArray:
        image_shape = (GRAY_CHANNELS, *self.shape) if len(self.shape) == 2 else self.shape
        channels, height, width = np.roll(image_shape, self.channels_last).tolist()
        if self.preprocessing is None:
            raise SystolixError(
                f"say how this model's images are scaled: {format_preprocessing_hint()}"
            )
        if max(len(self.preprocessing.mean), len(self.preprocessing.std)) > channels:
            raise SystolixError(
                "the model takes grey images, but the preprocessing has values for three colours"
            )
        pixels = read_pixels(path, channels, (width, height), self.preprocessing)
        if self.preprocessing.channel_order == "bgr":
            pixels = pixels[..., ::-1]
        mean, std = np.array(self.preprocessing.mean), np.array(self.preprocessing.std)
        values = np.asarray((pixels / WHITE - mean) / std, np.float32)
        return (values if self.channels_last else values.transpose(2, 0, 1)).reshape(self.shape)
