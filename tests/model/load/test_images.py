"""Images of more than 8 bits or of several frames, and the cache of decoded images."""

import struct
import zlib
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image

from systolix_model.load import ModelOptions, load_model, open_dataset
from systolix_model.load.builders import max_pool, network
from systolix_model.load.inputs import sample_cache
from systolix_model.support.errors import SystolixError

LEVELS = np.random.default_rng(0).integers(0, 1 << 16, (4, 6, 4))
RGB = LEVELS[..., :3]


def open_images(path, shape=(3, 4, 6), **options):
    model = load_model(network(shape, max_pool(1)), ModelOptions(preprocess="raw", **options))
    return open_dataset(model, path)


def decode_image(directory, data, shape=(3, 4, 6), **options):
    """Return `[height, width, channels]` from 0 to 65,535."""
    (directory / "image").write_bytes(data)
    return open_images(directory / "image", shape, **options).to_array()[0].transpose(1, 2, 0) * 257


def encode_png(levels, **chunks):
    height, width, channels = levels.shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels)
    data = b"\x89PNG\r\n\x1a\n"
    for name, body in {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}.items():
        chunk = name.encode() + body
        data += struct.pack(">I", len(body)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return data


def encode_tiff(levels, byte_order="<", compress=False, photometric=2):
    height, width, channels = levels.shape
    data = levels.astype(f"{byte_order}u2").tobytes()
    data = zlib.compress(data) if compress else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if compress else 1, 262: photometric}
    tags |= {273: 8, 277: channels, 278: height, 279: len(data)}
    entries = b"".join(struct.pack(f"{byte_order}HHIH2x", t, 3, 1, v) for t, v in tags.items())
    magic = b"II" if byte_order == "<" else b"MM"
    header = struct.pack(f"{byte_order}2sHI", magic, 42, 8 + len(data))
    return header + data + struct.pack(f"{byte_order}H", len(tags)) + entries + bytes(4)


ENCODED = {
    "png": encode_png(RGB),
    "opaque png": encode_png(np.dstack([RGB, np.full((4, 6), 65535)])),
    "little-endian tiff": encode_tiff(RGB),
    "big-endian tiff": encode_tiff(RGB, ">"),
    "deflated tiff": encode_tiff(RGB, ">", compress=True),
    "ppm": b"P6 6 4 65535\n" + RGB.astype(">u2").tobytes(),
    "plain ppm": b"P3 6 4 65535\n" + " ".join(map(str, RGB.flat)).encode(),
}


@pytest.mark.parametrize("kind", ENCODED)
def test_16_bit_colour_keeps_every_level(tmp_path, kind):
    np.testing.assert_allclose(decode_image(tmp_path, ENCODED[kind]), RGB, atol=0.02)


def test_ppm_is_scaled_by_maxval(tmp_path):
    data = b"P6 6 4 1023\n" + (RGB >> 6).astype(">u2").tobytes()
    np.testing.assert_allclose(decode_image(tmp_path, data), (RGB >> 6) * 65535 / 1023, atol=0.52)


@pytest.mark.parametrize("channels", [2, 4])
def test_16_bit_alpha_is_blended_at_full_depth(tmp_path, channels):
    levels = LEVELS[..., :channels]
    with pytest.raises(SystolixError, match="partly transparent"):
        decode_image(tmp_path, encode_png(levels))
    alpha = levels[..., -1:] / 65535
    expected = alpha * levels[..., :-1] + (1 - alpha) * [65535, 0, 0]
    actual = decode_image(tmp_path, encode_png(levels), background="red")
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_16_bit_colour_is_rotated_resized_and_converted_to_grey(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    rotated = encode_png(np.rot90(RGB), eXIf=exif.tobytes()[6:])
    np.testing.assert_allclose(decode_image(tmp_path, rotated), RGB, atol=0.02)
    grey = decode_image(tmp_path, encode_png(RGB), (1, 4, 6))
    np.testing.assert_allclose(grey[..., 0], RGB @ [0.299, 0.587, 0.114], atol=0.02)
    boxed = decode_image(tmp_path, encode_png(RGB), (3, 6, 6), resize="letterbox", background="red")
    np.testing.assert_allclose(boxed[1:5], RGB, atol=0.02)
    np.testing.assert_allclose(boxed[0], [[65535, 0, 0]] * 6, atol=0.02)


def test_unsupported_bit_depth_is_rejected(tmp_path):
    with pytest.raises(SystolixError, match="convert it to a 16-bit PNG"):
        decode_image(tmp_path, encode_tiff(LEVELS, photometric=5))
    Image.new("RGB", (6, 4)).save(tmp_path / "a.sgi", bpc=2)
    with pytest.raises(SystolixError, match="unsupported format SGI"):
        open_images(tmp_path / "a.sgi").to_array()


def make_frames():
    return [Image.new("RGB", (6, 4), (level,) * 3) for level in (40, 200)]


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp", "avif", "ppm"])
def test_several_frames_are_rejected(tmp_path, suffix):
    path, (first, second) = tmp_path / f"a.{suffix}", make_frames()
    first.save(path)
    np.testing.assert_allclose(open_images(path).to_array(), 40, atol=2)
    if suffix == "ppm":
        path.write_bytes(2 * path.read_bytes())
    else:
        first.save(path, save_all=True, append_images=[second])
    with pytest.raises(SystolixError, match="several pages or frames"):
        open_images(path).to_array()


def test_imagej_stack_with_one_directory_is_rejected(tmp_path):
    make_frames()[0].save(tmp_path / "a.tif", description="ImageJ=1.54\nimages=12\n")
    with pytest.raises(SystolixError, match="several pages or frames"):
        open_images(tmp_path).to_array()


def test_previews_are_not_frames(tmp_path):
    picture, preview = make_frames()
    picture.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[preview])
    picture, preview = make_frames()
    preview.encoderinfo = {"tiffinfo": {ExifTags.Base.NewSubfileType: 1}}
    picture.save(tmp_path / "b.tif", save_all=True, append_images=[preview])
    np.testing.assert_allclose(open_images(tmp_path).to_array(), np.full((2, 3, 4, 6), 40), atol=1)


@pytest.mark.parametrize(
    ("limits", "expected_count"),
    [({}, 5), ({"MAX_MEMORY_BYTES": 400}, 5), ({"MAX_CACHE_BYTES": 3 * 288}, 3 + 2 * 3)],
)
def test_images_are_decoded_once_within_cache_limits(tmp_path, monkeypatch, limits, expected_count):
    for name, value in limits.items():
        monkeypatch.setattr(sample_cache, name, value)
    pixels = np.random.default_rng(1).integers(0, 256, (5, 4, 6, 3), np.uint8)
    for index, image_pixels in enumerate(pixels):
        Image.fromarray(image_pixels).save(tmp_path / f"{index}.png")
    data = open_images(tmp_path)
    with mock.patch("PIL.Image.open", wraps=Image.open) as open_image:
        data.read(2, 3)[:] = 0
        for _ in range(3):
            np.testing.assert_array_equal(data.to_array(), pixels.transpose(0, 3, 1, 2))
    assert open_image.call_count == expected_count


def test_cache_decodes_again_after_write_error(monkeypatch):
    monkeypatch.setattr(sample_cache, "MAX_MEMORY_BYTES", 6)
    monkeypatch.setattr("tempfile.TemporaryFile", mock.Mock(side_effect=OSError("disk full")))
    cache = sample_cache.SampleCache(lambda index: np.float32([index]), (1,))
    assert cache.read_batch(0, 3).tolist() == cache.read_batch(0, 3).tolist() == [[0], [1], [2]]
