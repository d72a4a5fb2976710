"""`--raw-pixels`: the core takes 8-bit pixels, and its first layer normalizes them."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import systolix
from support.exports import TINY_CORE, make_builtin_host_ops_model
from systolix_model import golden


@pytest.fixture
def pixels(working_directory):
    values = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    values[0, :2] = [[0], [255]]
    Image.fromarray(values).save("frame.png")
    return values


@pytest.mark.parametrize(
    "scaling", [{"preprocess": "imagenet"}, {"mean": 0.5, "std": 0.5}, {"preprocess": "raw"}]
)
def test_raw_pixels_are_quantized_input_and_padding_is_zero(pixels, scaling):
    layer = {"pad": 2, "bias": "b.npy", **scaling}
    systolix.save(systolix.quantize("w.npy", "frame.png", raw_pixels=True, **layer), "raw.sxq")
    job = systolix.prepare("raw.sxq", "frame.png", raw_pixels=True, **scaling)
    quantized_values = job.fixed.types.quantize_tensor(
        job.fixed.network.sole_input.name, job.samples.run_dataset.to_array()
    )
    np.testing.assert_array_equal(quantized_values[0].transpose(1, 2, 0), pixels)

    exact = systolix.run("w.npy", "frame.png", bits=16, **layer)
    np.testing.assert_allclose(systolix.run(job), exact, atol=0.02 * exact.max())


def test_raw_pixels_verify_and_export_identity_preprocessing(cli, pixels):
    systolix.save_core(TINY_CORE, "tiny.toml")
    layer = "w.npy --pad 2 --data frame.png --preprocess imagenet --raw-pixels --core tiny.toml"
    assert "saturates" not in cli(f"verify {layer} --sim icarus").err
    cli(f"compile {layer} -o out")
    manifest = json.loads(Path("out/manifest.json").read_text())
    (input_entry,), preprocessing = manifest["inputs"], manifest["host"]["preprocessing"]
    assert (input_entry["format"], input_entry["stored_shape"]) == ("fxp-u8/0", [1, 8, 8, 3])
    assert (preprocessing["mean"], preprocessing["std"]) == ([0], [1 / 255])


def test_raw_pixels_support_channels_last_input(working_directory):
    network, _ = make_builtin_host_ops_model()
    pixels = np.random.default_rng(0).integers(0, 256, network.sole_input.shape, np.uint8)
    Image.fromarray(pixels).save("frame.png")
    job = systolix.prepare(network, "frame.png", mean=0.5, std=0.5, raw_pixels=True)
    tensors = golden.run(job.fixed, job.samples.run_dataset.to_array())
    np.testing.assert_array_equal(tensors["planes"][0].transpose(1, 2, 0), pixels)
    with pytest.raises(systolix.SystolixError, match="channels first"):
        systolix.prepare(network, "frame.png", preprocess="imagenet", raw_pixels=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "the preprocessing of the pixels"),
        ("--mean -0.5", "a mean from 0 to 1"),
        ("--preprocess unit --input-format Q4.4", "contradicts --raw-pixels"),
        ("--preprocess unit --weight-format Q1.7", "contradicts --raw-pixels"),
    ],
)
def test_raw_pixels_reject_invalid_options(cli, options, cause):
    cli.assert_error(f"run w.npy --input cat.jpg --raw-pixels {options}", cause)


def test_saved_model_rejects_enabling_raw_pixels(cli):
    cli("quantize w.npy --data cat.jpg --preprocess unit -o m.sxq")
    cli.assert_error("run m.sxq --input cat.jpg --raw-pixels", "no format chosen yet")
