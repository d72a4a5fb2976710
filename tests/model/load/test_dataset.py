"""Arrays, images, directories and labels."""

import struct
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from fxpmath import Fxp
from PIL import ExifTags, Image

from systolix_model.graph.preprocessing import Preprocessing
from systolix_model.load import ModelOptions, load_model, open_dataset
from systolix_model.load.builders import dense, global_average_pool, max_pool, network
from systolix_model.support.errors import SystolixError

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
CHW_PIXELS = PIXELS.transpose(2, 0, 1)


def make_model(*shape, **options):
    return load_model(network(shape or (3, 4, 6), max_pool(1)), ModelOptions(**options))


def make_classifier(classes, **options):
    net = network((3, 4, 6), global_average_pool(), dense(np.ones((classes, 3))))
    return load_model(net, ModelOptions(**options))


def read_image(image, path, model=None, **settings):
    image.save(path, **settings)
    return open_dataset(model or make_model(preprocess="raw"), path).to_array()[0]


def test_array_is_unscaled_and_reiterable(tmp_path):
    x = np.stack([CHW_PIXELS] * 5)
    np.save(tmp_path / "x.npy", x)
    data = open_dataset(make_model(preprocess="imagenet"), tmp_path / "x.npy", batch_size=2)
    assert [len(batch) for batch in data] == [len(batch) for batch in data] == [2, 2, 1]
    np.testing.assert_array_equal(data.to_array(), x)
    assert len(data.take_samples(3).to_array()) == 3


def test_array_may_omit_batch_or_single_channel_axis():
    assert open_dataset(make_model(), CHW_PIXELS).sample_count == 1
    assert open_dataset(make_model(1, 4, 6), CHW_PIXELS).to_array().shape == (3, 1, 4, 6)
    assert open_dataset(make_model(1, 2), Fxp([[0.5, -1.25]])).to_array().tolist() == [
        [[0.5, -1.25]]
    ]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (PIXELS[None], "1x4x6x3, but the model takes Nx3x4x6; its layout is channels last"),
        (np.zeros((1, 3, 6, 4)), "takes Nx3x4x6"),
        (np.zeros((0, 3, 4, 6)), "no samples"),
        (CHW_PIXELS * np.nan, "NaN"),
        (CHW_PIXELS.astype(str), "real numbers"),
        (None, "input="),
        ("absent.png", "no such file"),
    ],
)
def test_invalid_input_is_rejected(x, message):
    with pytest.raises(SystolixError, match=message):
        open_dataset(make_model(), x).to_array()


@pytest.mark.parametrize("x", [Image.new("L", (4, 4)), [Image.new("L", (4, 4))], ["a.png"]])
def test_image_object_and_file_list_are_rejected(x):
    with pytest.raises(SystolixError, match="one file or directory"):
        open_dataset(make_model(1, 4, 4), x)


def test_npz_keys_and_labels(tmp_path):
    x = np.stack([CHW_PIXELS] * 2)
    np.savez(tmp_path / "a.npz", images=x, labels=[7, 1])
    np.savez(tmp_path / "b.npz", train=x[:1], test=x, labels=[7, 1])
    assert open_dataset(make_classifier(8), tmp_path / "a.npz").labels.tolist() == [7, 1]
    assert open_dataset(make_model(), x, labels=np.eye(3)[[2, 0]]).labels.tolist() == [2, 0]
    assert "not used" in open_dataset(make_classifier(8), f"{tmp_path}/b.npz:train").notes[0]
    with pytest.raises(SystolixError, match="FILE:KEY"):
        open_dataset(make_model(), tmp_path / "b.npz")


def test_stored_labels_are_ignored_unless_they_fit_model(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.stack([CHW_PIXELS] * 2), labels=[7, 1])
    feature_maps = open_dataset(make_model(), tmp_path / "a.npz")
    assert (feature_maps.labels, feature_maps.notes) == (None, ())
    too_few_classes = open_dataset(make_classifier(7), tmp_path / "a.npz")
    assert too_few_classes.labels is None
    assert "has 7 classes" in too_few_classes.notes[0]


@pytest.mark.parametrize(
    ("x", "preprocess", "has_note"),
    [
        (CHW_PIXELS, "imagenet", True),
        (CHW_PIXELS / 255, "imagenet", True),
        (CHW_PIXELS.astype(float), "unit", True),
        (CHW_PIXELS / 64 - 2, "imagenet", False),
        (CHW_PIXELS / 255, "unit", False),
        (CHW_PIXELS, "raw", False),
        (CHW_PIXELS, None, False),
    ],
)
def test_unpreprocessed_pixel_array_gives_note(x, preprocess, has_note):
    notes = open_dataset(make_model(preprocess=preprocess), x).notes
    assert any("look like pixels" in note for note in notes) == has_note


def test_oversized_npz_is_rejected_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 3, 4, 6)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(SystolixError, match="the limit is"):
        open_dataset(make_model(), tmp_path / "x.npz")


def test_image_modes_are_converted(tmp_path):
    path, colour = tmp_path / "a.png", Image.fromarray(PIXELS)
    grey = PIXELS[..., 0]
    np.testing.assert_array_equal(read_image(colour, path), CHW_PIXELS)
    np.testing.assert_array_equal(read_image(colour.convert("RGBA"), path), CHW_PIXELS)
    np.testing.assert_array_equal(
        read_image(colour.quantize(), path, transparency=b"\xff\xff"), CHW_PIXELS
    )
    np.testing.assert_array_equal(read_image(Image.fromarray(grey), path), [grey] * 3)
    image_16_bit = Image.fromarray(grey.astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_image(image_16_bit, path), [grey] * 3)
    luma = read_image(colour, path, make_model(1, 4, 6, preprocess="raw"))[0]
    np.testing.assert_allclose(luma, PIXELS @ [0.299, 0.587, 0.114], atol=0.51)


def test_cmyk_and_other_16_bit_images(tmp_path):
    cmyk_image = Image.fromarray(PIXELS).convert("CMYK")
    np.testing.assert_allclose(
        read_image(cmyk_image, tmp_path / "a.jpg", quality=100), CHW_PIXELS, atol=2
    )
    image_16_bit = Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)
    for name in ("a.pgm", "a.tif"):
        np.testing.assert_array_equal(read_image(image_16_bit, tmp_path / name)[0], CHW_PIXELS[0])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_image_with_unknown_white_level_is_rejected(dtype, tmp_path):
    with pytest.raises(SystolixError, match="white is unknown"):
        read_image(Image.fromarray(CHW_PIXELS[0].astype(dtype)), tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.png", "a.JPG"])
def test_exif_rotation(name, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    rotated = Image.fromarray(np.rot90(PIXELS))
    actual = read_image(rotated, tmp_path / name, exif=exif, quality=100, subsampling=0)
    np.testing.assert_allclose(actual, CHW_PIXELS, atol=4)


def encode_gray_tiff(bits, samples, white_is_zero=False, signed=False):
    """Encode a 6x4 grayscale TIFF by hand, since Pillow cannot write every bit depth."""
    tags = {256: 6, 257: 4, 258: bits, 262: int(not white_is_zero), 273: 8, 278: 4}
    tags |= {279: len(samples), 339: 1 + signed}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    start = struct.pack("<2sHI", b"II", 42, 8 + len(samples))
    return start + samples + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("tiff", "expected_level"),
    [
        (encode_gray_tiff(12, b"\x33" * 36), "is a 12-bit TIFF, which is not supported"),
        (encode_gray_tiff(16, b"\x33" * 48), 51),
        (encode_gray_tiff(16, b"\x33" * 48, white_is_zero=True), 204),
        (encode_gray_tiff(8, b"\x33" * 24, white_is_zero=True), 204),
        (encode_gray_tiff(12, b"\x33" * 36, white_is_zero=True), "as an image"),
        (encode_gray_tiff(8, b"\x33" * 24, signed=True), "has signed"),
    ],
    ids=["12", "16", "16 inverted", "8 inverted", "12 inverted", "signed"],
)
def test_tiff_is_scaled_by_white_level_or_rejected(tiff, expected_level, tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff)
    data = open_dataset(make_model(preprocess="raw"), tmp_path / "a.tif")
    if isinstance(expected_level, str):
        with pytest.raises(SystolixError, match=rf"a\.tif {expected_level}"):
            data.to_array()
    else:
        np.testing.assert_allclose(data.to_array(), expected_level, atol=1e-4)


@pytest.mark.parametrize(
    ("image", "name", "settings"),
    [
        (Image.new("RGBA", (6, 4), (9, 9, 9, 0)), "a.png", {}),
        (Image.new("LA", (6, 4), (9, 0)), "a.tif", {}),
        (Image.new("RGB", (6, 4), (9, 9, 9)), "a.png", {"transparency": (9, 9, 9)}),
        (Image.new("I;16", (6, 4), 900), "a.png", {"transparency": 900}),
        (Image.new("P", (6, 4), 0), "a.gif", {"transparency": 0}),
    ],
)
def test_transparency_requires_background(image, name, settings, tmp_path):
    with pytest.raises(SystolixError, match=r"transparent.*background='white'"):
        read_image(image, tmp_path / name, **settings)
    for background in ("#ff8000", "255,128,0", (255, 128, 0)):
        model = make_model(preprocess="raw", background=background)
        assert read_image(image, tmp_path / name, model, **settings)[:, 0, 0].tolist() == [
            255,
            128,
            0,
        ]


def test_half_transparency_is_blended(tmp_path):
    image, model = (
        Image.new("LA", (6, 4), (0, 51)),
        make_model(1, 4, 6, preprocess="raw", background="white"),
    )
    np.testing.assert_array_equal(read_image(image, tmp_path / "a.png", model), 204)


def test_resize_modes(tmp_path):
    def read_with_options(width, **options):
        ramp = np.tile(np.arange(width, dtype=np.uint8) * 10, (8, 1))
        model = make_model(preprocess="raw", **options)
        return read_image(Image.fromarray(ramp), tmp_path / "a.png", model)[0]

    np.testing.assert_allclose(
        read_with_options(24, resize="crop"), [np.arange(65, 180, 20)] * 4, atol=1
    )
    np.testing.assert_allclose(
        read_with_options(24, resize="stretch"), [np.arange(15, 240, 40)] * 4, atol=4
    )
    letterboxed = read_with_options(24, resize="letterbox", background=114)
    np.testing.assert_array_equal(letterboxed[1:3], read_with_options(24, resize="stretch")[1:3])
    np.testing.assert_array_equal(letterboxed[[0, 3]], 114)
    np.testing.assert_array_equal(read_with_options(24, resize="letterbox")[[0, 3]], 0)
    np.testing.assert_array_equal(read_with_options(12), read_with_options(12, resize="stretch"))


def test_default_crop_requires_classifier_and_keeps_over_half(tmp_path):
    wide, wider, path = Image.new("L", (10, 4)), Image.new("L", (12, 4)), tmp_path / "a.png"
    for model in (make_classifier(5, preprocess="raw"), make_classifier(5, preprocess="imagenet")):
        assert read_image(wide, path, model).shape == (3, 4, 6)
        with pytest.raises(SystolixError, match="would lose 50% of it; choose resize="):
            read_image(wider, path, model)
    for preprocess in ("raw", "imagenet"):
        with pytest.raises(SystolixError, match="would lose 40%"):
            read_image(wide, path, make_model(preprocess=preprocess))
    assert (
        load_model("alexnet-conv1", ModelOptions(preprocess="raw")).preprocessing.resize == "crop"
    )


@pytest.mark.parametrize(("least_kept", "expected"), [(0.5, None), (0.0, "crop")])
def test_non_classifier_keeps_only_explicit_stored_crop(least_kept, expected):
    stored = Preprocessing(mean=(0.0,), std=(1.0,), resize="crop", least_kept=least_kept)
    assert load_model(replace(make_model(), preprocessing=stored)).preprocessing.resize == expected


@pytest.mark.parametrize(
    ("output_name", "expected"), [("logits", "crop"), ("pred_boxes", None), ("Keypoints", None)]
)
def test_default_crop_excludes_vector_of_coordinates(output_name, expected):
    net = network((3, 4, 6), global_average_pool(), dense(np.ones((4, 3)), name=output_name))
    assert load_model(net, ModelOptions(preprocess="imagenet")).preprocessing.resize == expected


def test_preprocessing(tmp_path):
    def read_with_options(**options):
        return read_image(Image.fromarray(PIXELS), tmp_path / "a.png", make_model(**options))

    imagenet = ((PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    for options, expected in [
        ({"preprocess": "unit"}, CHW_PIXELS / 255),
        ({"preprocess": "imagenet"}, imagenet),
        ({"preprocess": "imagenet", "channel_order": "bgr"}, imagenet[::-1]),
        ({"mean": "0.485, 0.456, 0.406", "std": "0.229,0.224,0.225"}, imagenet),
        ({"mean": 0.5, "std": "0.5"}, CHW_PIXELS / 127.5 - 1),
    ]:
        np.testing.assert_allclose(read_with_options(**options), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((), {}, "preprocess= raw, unit or imagenet"),
        ((), {"preprocess": "raw", "mean": 0}, "not both"),
        ((), {"std": 0}, "positive"),
        ((), {"mean": "1,2"}, "one number or three"),
        ((), {"mean": "123.7,116.3,103.5"}, r"\[0, 1\]"),
        ((), {"channel_order": "bgr"}, "preprocess="),
        ((), {"resize": "crop"}, "preprocess="),
        ((), {"std": 255}, "divide it by 255"),
        ((), {"mean": 0.45, "std": "58.4,57.1,57.4"}, "divide it by 255"),
        ((), {"preprocess": "raw", "resize": "pad"}, "choose from crop, stretch, letterbox"),
        ((), {"preprocess": "raw", "background": "0.5"}, "the background is a colour"),
        ((), {"preprocess": "raw", "background": 256}, "the background is a colour"),
        ((1, 4, 6), {"preprocess": "imagenet"}, "grey"),
        ((8, 4, 6), {"preprocess": "raw"}, "not a grey or colour image"),
    ],
)
def test_missing_or_invalid_preprocessing_is_rejected(shape, options, message, tmp_path):
    with pytest.raises(SystolixError, match=message):
        read_image(Image.fromarray(PIXELS), tmp_path / "a.png", make_model(*shape, **options))


@pytest.fixture
def image_directory(tmp_path):
    photos = tmp_path / "photos"
    (photos / "more").mkdir(parents=True)
    for gray_value, name in enumerate(["a.png", "b 2.PNG", "more/c.png"]):
        Image.new("L", (6, 4), gray_value).save(photos / name)
    for non_image_name in ("._a.png", "Thumbs.db"):
        (photos / non_image_name).write_text("junk")
    return photos


def test_directory_is_read_lazily_in_name_order(image_directory):
    data = open_dataset(make_model(preprocess="raw"), image_directory, batch_size=1)
    assert data.to_array()[:, 0, 0, 0].tolist() == [0, 1, 2]
    (image_directory / "more" / "c.png").write_text("spoilt")
    data = open_dataset(make_model(preprocess="raw"), image_directory, batch_size=1)
    assert next(iter(data)).shape == (1, 3, 4, 6)
    with pytest.raises(SystolixError, match=r"c\.png as an image"):
        data.to_array()


def test_numbered_files_are_read_in_numeric_order(tmp_path):
    names = ["2/cat.png", "10/cat.png", "a1.png", "a02.png", "a10.png", "a10_3.png", "a10_20.png"]
    for gray_value, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (6, 4), gray_value).save(tmp_path / name)
    assert open_dataset(make_model(preprocess="raw"), tmp_path).to_array()[:, 0, 0, 0].tolist() == [
        *range(7)
    ]


def test_skipped_files_are_listed_in_note(image_directory):
    (image_directory / "d.heic").touch()
    (note,) = open_dataset(make_model(), image_directory).notes
    assert note.endswith(": Thumbs.db, d.heic.")


def test_directory_with_symlink_cycle_is_read_once(image_directory):
    (image_directory / "more" / "up").symlink_to(image_directory)
    assert open_dataset(make_model(), image_directory).sample_count == 3


def test_empty_directory_is_rejected(tmp_path):
    with pytest.raises(SystolixError, match="holds no images"):
        open_dataset(make_model(preprocess="raw"), tmp_path)


def read_label_text(text, image_directory):
    path = image_directory.parent / "labels.csv"
    path.write_bytes(text.encode())
    return open_dataset(make_model(preprocess="raw"), image_directory, labels=path).labels.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nmore/c.png,9\nother.png,1\nb 2.PNG,8\na.png,7\n",
        "\ufeffFile;Label\r\na.png;7\r\n\r\nb 2.PNG;8\r\nc.png;9\r\n;\r\n",
        'My labels\n\n,label,filename,note\n0,7.0,a.png,\n1,8,"b 2.PNG","x, y"\n2,9,more\\c.png,',
        "# a comment\nphotos/a.png\t7\nphotos/b 2.PNG\t8\nphotos/more/c.png\t9",
        "id,class\na,7\nb 2,8\nc,9",
        'a.png 7\n"b 2.PNG"   8\nc.png 9\n',
        "7\n8\n9\n",
        "7.000000e+00\n8.000000e+00\n9.000000e+00\n",
    ],
)
def test_label_table_dialects(text, image_directory):
    assert read_label_text(text, image_directory) == [7, 8, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,7\nc.png,9", "no label for .*b 2"),
        ("file,label\na.png,7\na.png,6", "lines 2 and 3 disagree"),
        ("file,label\na.png,cat", "line 2: the label 'cat'"),
        ("file,label\na.png,1.000", "line 2: the label '1.000'"),
        ("file,label\na.png", "line 2"),
        ("a.png,1,2", "several columns"),
        ("7\n8\n", "2 labels for 3 samples"),
        ("", "no labels"),
    ],
)
def test_invalid_label_table_is_rejected(text, message, image_directory):
    with pytest.raises(SystolixError, match=message):
        read_label_text(text, image_directory)
