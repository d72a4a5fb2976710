"""Decodes an image file to pixels: applies EXIF rotation, composites transparency, and resizes."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence, TiffImagePlugin

from ...formats import FloatArray
from ...graph.preprocessing import Preprocessing
from ...ops.window import Shape
from ...support.errors import SystolixError, format_option, wrap_read_errors
from .bit_depth import decode_high_bit_depth, get_netpbm_maximum, has_high_bit_depth
from .preprocessing import WHITE

GRAY_CHANNELS, RGB_CHANNELS = 1, 3
BLACK = (0, 0, 0)
LUMA_WEIGHTS = (0.299, 0.587, 0.114)
"""ITU-R BT.601, as in Pillow's conversion of 8-bit images."""
TIFF_UNSIGNED, TIFF_REDUCED_RESOLUTION = 1, 1
FORMATS = frozenset(
    {"AVIF", "BMP", "GIF", "JPEG", "MPO", "PCX", "PNG", "PPM", "QOI", "TGA", "TIFF", "WEBP"}
)
"""Pillow's names of the formats whose bit depth and frame count are checked."""

Size = tuple[int, int]
"""Width, then height."""


def read_image_shape(path: Path) -> Shape:
    """Return an image's (channels, height, width) after EXIF rotation."""
    with _open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return (
            GRAY_CHANNELS if Image.getmodebase(image.mode) == "L" else RGB_CHANNELS,
            image.height,
            image.width,
        )


def read_pixels(path: Path, channels: int, size: Size, preprocessing: Preprocessing) -> FloatArray:
    """Return `[height, width, channels]`, from 0 to 255."""
    with _open_image(path) as image:
        read = _read_high_bit_depth if has_high_bit_depth(path, image) else _read_8_bit
        pixels = read(path, image, channels, size, preprocessing)
    return np.broadcast_to(np.atleast_3d(pixels), (*size[::-1], channels))


def _read_8_bit(
    path: Path, image: ImageFile.ImageFile, channels: int, size: Size, preprocessing: Preprocessing
) -> FloatArray:
    ImageOps.exif_transpose(image, in_place=True)
    converted: Image.Image = image
    fill_pixel = Image.new("RGB", (1, 1), preprocessing.background or BLACK)
    if (opacity := _get_alpha(image)) is not None:
        _require_background(path, preprocessing)
        converted = Image.composite(
            converted.convert("RGB"), fill_pixel.resize(image.size), opacity
        )
    converted = converted.convert("L" if channels == GRAY_CHANNELS else "RGB")
    return np.asarray(_resize_image(path, converted, size, preprocessing, fill_pixel), np.float64)


def _read_high_bit_depth(
    path: Path, image: ImageFile.ImageFile, channels: int, size: Size, preprocessing: Preprocessing
) -> FloatArray:
    """Resize each channel as a float image, since Pillow has no colour mode above 8 bits."""
    pixels, alpha = decode_high_bit_depth(path, image)
    background = np.array(preprocessing.background or BLACK, np.float64)
    if alpha.min() < 1:
        _require_background(path, preprocessing)
        pixels = alpha * pixels + (1 - alpha) * background
    if channels == GRAY_CHANNELS:
        background = background[None] @ LUMA_WEIGHTS
        pixels = (pixels @ LUMA_WEIGHTS)[..., None] if pixels.shape[-1] == RGB_CHANNELS else pixels
    planes = []
    for channel, level in enumerate(background):
        plane = Image.fromarray(pixels[..., channel % pixels.shape[-1]].astype(np.float32))
        planes.append(
            _resize_image(path, plane, size, preprocessing, Image.new("F", (1, 1), level))
        )
    return np.stack([np.asarray(plane, np.float64) for plane in planes], axis=-1)


def _require_background(path: Path, preprocessing: Preprocessing) -> None:
    if preprocessing.background is None:
        raise SystolixError(
            f"{path} is partly transparent; set a background, such as "
            f"{format_option('background', 'white')} or {format_option('background', 'black')}"
        )


def _resize_image(
    path: Path,
    image: Image.Image,
    size: Size,
    preprocessing: Preprocessing,
    fill_pixel: Image.Image,
) -> Image.Image:
    if image.size == size:
        return image
    resampling = Image.Resampling.BILINEAR
    scales = (size[0] / image.width, size[1] / image.height)
    if preprocessing.resize == "stretch":
        return image.resize(size, resampling)
    if preprocessing.resize == "letterbox":
        width, height = (max(1, round(side * min(scales))) for side in image.size)
        canvas = fill_pixel.convert(image.mode).resize(size)
        corner = ((size[0] - width) // 2, (size[1] - height) // 2)
        canvas.paste(image.resize((width, height), resampling), corner)
        return canvas
    kept_fraction = min(scales) / max(scales)
    cropped_pixels = max(
        side * max(scales) - target_side for side, target_side in zip(image.size, size, strict=True)
    )
    if cropped_pixels >= 1 and (
        preprocessing.resize is None or kept_fraction <= preprocessing.least_kept
    ):
        raise SystolixError(
            f"{path} is {image.width} wide and {image.height} high, but the model takes "
            f"{size[0]} by {size[1]}, and a crop would lose {1 - kept_fraction:.0%} of it; "
            f"choose {format_option('resize')} crop, stretch or letterbox, as in training"
        )
    return ImageOps.fit(image, size, resampling)


def _get_alpha(image: Image.Image) -> Image.Image | None:
    """Return the alpha channel, or `None` if every pixel is opaque."""
    if not image.has_transparency_data:
        return None
    alpha = image.convert("RGBA").getchannel("A")
    return None if np.asarray(alpha).min() == WHITE else alpha


def _has_known_white_level(image: Image.Image) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        formats = image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, ())
        if any(sample_format != TIFF_UNSIGNED for sample_format in formats):
            return False
    # Pillow opens a 16-bit PGM as 32-bit, scaled to 16.
    return image.mode != "F" and (image.mode != "I" or image.format == "PPM")


def _has_several_frames(path: Path, image: ImageFile.ImageFile) -> bool:
    """Previews do not count: a camera's JPEG (MPO) and a pyramidal TIFF each hold one picture."""
    if image.format == "PPM" and image.mode != "1" and image.tile[0].codec_name != "ppm_plain":
        # A binary Netpbm file may hold a sequence of images, of which Pillow sees the first.
        pixel_bytes = len(image.getbands()) * (2 if get_netpbm_maximum(image) > WHITE else 1)
        with path.open("rb") as file:
            file.seek(image.tile[0].offset + image.width * image.height * pixel_bytes)
            return re.match(rb"\s*P[1-6]", file.read(8)) is not None
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        # ImageJ may declare the pages of a stack only in its description.
        description = str(image.tag_v2.get(TiffImagePlugin.IMAGEDESCRIPTION))
        if re.match(r"(?s)ImageJ=.*\nimages=(?!1\b)", description):
            return True
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    with Image.open(path) as pages:
        subfile_types = [
            page.getexif().get(ExifTags.Base.NewSubfileType, 0)
            for page in ImageSequence.Iterator(pages)
        ]
    return not all(subfile_type & TIFF_REDUCED_RESOLUTION for subfile_type in subfile_types[1:])


@contextmanager
def _open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open a file that holds one picture of a known white level, without decoding it."""
    with wrap_read_errors(path, "an image"), warnings.catch_warnings():
        # Pillow warns when it drops a palette's transparency.
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        with Image.open(path) as image:
            if image.format not in FORMATS:
                raise SystolixError(
                    f"{path} is in the unsupported format {image.format}; convert it to PNG or TIFF"
                )
            if not _has_known_white_level(image):
                raise SystolixError(
                    f"{path} has signed, 32-bit or float pixels, whose white is unknown; "
                    "save its values as an array"
                )
            if _has_several_frames(path, image):
                raise SystolixError(
                    f"{path} holds several pages or frames; save each as a file of its own, "
                    "or all of them as an array"
                )
            yield image
