"""Decodes images with more than 8 bits per sample, which Pillow's conversions clip or truncate."""

import io
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin

from ...formats import FloatArray
from ...support.errors import SystolixError
from .preprocessing import WHITE

WHITE_16 = 65535
TIFF_WHITE_IS_ZERO, TIFF_INTERLEAVED = 0, 1

_RGB_16_RAW_MODE = re.compile(r"(RGB[AX]?;16)([BLN])")
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
_AV1_CONFIGURATION = re.compile(rb"av1C\x81.(.)", re.DOTALL)
_AV1_HIGH_BIT_DEPTH = 0x40


def has_high_bit_depth(path: Path, image: ImageFile.ImageFile) -> bool:
    """`image` must not be loaded yet, since loading discards its decoder's arguments."""
    if image.mode.startswith("I"):
        return True
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return bool(max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8)
    if image.format == "AVIF":
        flags = _AV1_CONFIGURATION.findall(path.read_bytes().partition(b"mdat")[0])
        return any(ord(flag_byte) & _AV1_HIGH_BIT_DEPTH for flag_byte in flags)
    if image.format == "PPM":
        return get_netpbm_maximum(image) > WHITE
    return image.format == "PNG" and ";16" in _get_raw_mode(image)


def get_netpbm_maximum(image: ImageFile.ImageFile) -> int:
    """Return the `maxval` of a PGM or PPM file that is not loaded yet."""
    arguments = image.tile[0].args
    if isinstance(arguments, tuple):
        return int(str(arguments[-1]))
    return WHITE_16 if image.mode == "I" else WHITE


def decode_high_bit_depth(path: Path, image: ImageFile.ImageFile) -> tuple[FloatArray, FloatArray]:
    """Return upright `[height, width, 1 or 3]` pixels from 0 to 255, and alpha from 0 to 1."""
    tags = getattr(image, "tag_v2", {})
    # Pillow leaves a TIFF's samples as they were stored: neither rescaled nor inverted.
    if (bits := max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,)))) != 16:
        raise SystolixError(
            f"{path} is a {bits}-bit TIFF, which is not supported; "
            "convert it to 8 or 16 bits a sample, or save its values as an array"
        )
    levels = _decode_levels(path, image)
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == TIFF_WHITE_IS_ZERO:
        levels = WHITE_16 - levels
    if image.mode == "RGBA":
        return levels[..., :-1] * WHITE / WHITE_16, levels[..., -1:] / WHITE_16
    is_opaque = (levels != image.info.get("transparency", -1)).any(axis=-1, keepdims=True)
    return levels * WHITE / WHITE_16, is_opaque.astype(np.float64)


def _decode_levels(path: Path, image: ImageFile.ImageFile) -> FloatArray:
    if image.mode.startswith("I"):
        return _decode_upright(image)
    if image.format == "PPM":
        # Pillow keeps the depth of a PGM, and a PPM's samples are those of one three times as wide.
        tile = image.tile[0]
        magic = "P2" if tile.codec_name == "ppm_plain" else "P5"
        header = f"{magic} {3 * image.width} {image.height} {get_netpbm_maximum(image)}\n"
        with Image.open(
            io.BytesIO(header.encode() + path.read_bytes()[tile.offset :])
        ) as gray_image:
            return _decode_upright(gray_image).reshape(image.height, image.width, 3)
    raw_mode = _get_raw_mode(image)
    if raw_mode == "LA;16B":
        data = _decode_with_raw_mode(path, "RGBA")
        return 256 * data[..., ::2] + data[..., 1::2]
    tags = getattr(image, "tag_v2", {})
    is_planar = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION, TIFF_INTERLEAVED) != TIFF_INTERLEAVED
    if is_planar or not (match := _RGB_16_RAW_MODE.fullmatch(raw_mode)):
        raise SystolixError(
            f"{path} has more than 8 bits a sample, and this kind of {image.format} file can be "
            "decoded only to 8; convert it to a 16-bit PNG, or save its values as an array"
        )
    # Pillow keeps each sample's high byte. With the opposite byte order it keeps the low one.
    low_bytes = _decode_with_raw_mode(path, match[1] + _OPPOSITE_BYTE_ORDER[match[2]])
    return 256 * _decode_upright(image) + low_bytes


def _get_raw_mode(image: ImageFile.ImageFile) -> str:
    arguments = image.tile[0].args if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _decode_with_raw_mode(path: Path, raw_mode: str) -> FloatArray:
    with Image.open(path) as image:
        image.tile = [
            tile._replace(
                args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode
            )
            for tile in image.tile
        ]
        return _decode_upright(image)


def _decode_upright(image: Image.Image) -> FloatArray:
    ImageOps.exif_transpose(image, in_place=True)
    return np.atleast_3d(np.asarray(image, np.float64))
