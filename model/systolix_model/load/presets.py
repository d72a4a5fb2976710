"""Built-in models (AlexNet, its convolutions, and ResNet-18's first) with synthetic weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ..graph.model import ExampleInput, Model
from ..ops.window import Shape
from ..support.errors import SystolixError
from . import synthetic
from .builders import INPUT_NAME, LayerSpec, conv, dense, max_pool, network
from .inputs.preprocessing import PREPROCESSING_PRESETS, apply_default_crop

RGB_CHANNELS = 3
IMAGE_SHAPE = (RGB_CHANNELS, 224, 224)
CLASS_COUNT = 1000
SYNTHETIC_WEIGHTS_NOTE = "The weights and biases are synthetic (seeded, not trained)."


class ConvShape(NamedTuple):
    input_shape: Shape
    kernel_count: int
    kernel_size: int
    stride: int = 1
    pad: int | Shape = 0
    groups: int = 1


CONVOLUTIONS = {
    "alexnet-conv1": ConvShape(
        IMAGE_SHAPE, kernel_count=96, kernel_size=11, stride=4, pad=(1, 1, 2, 2)
    ),
    "alexnet-conv2": ConvShape((96, 27, 27), kernel_count=256, kernel_size=5, pad=2, groups=2),
    "alexnet-conv3": ConvShape((256, 13, 13), kernel_count=384, kernel_size=3, pad=1),
    "alexnet-conv4": ConvShape((384, 13, 13), kernel_count=384, kernel_size=3, pad=1, groups=2),
    "alexnet-conv5": ConvShape((384, 13, 13), kernel_count=256, kernel_size=3, pad=1, groups=2),
    "resnet18-conv1": ConvShape(IMAGE_SHAPE, kernel_count=64, kernel_size=7, stride=2, pad=3),
}


def find_example_photograph() -> Path:
    """Locate the public-domain portrait in matplotlib's sample data, without its slow import."""
    spec = find_spec("matplotlib")
    if spec is None or spec.origin is None:
        raise SystolixError("the presets' photograph comes with matplotlib, which is missing")
    return Path(spec.origin).parent / "mpl-data" / "sample_data" / "grace_hopper.jpg"


def _make_conv(preset: str) -> LayerSpec:
    (channels, *_), kernel_count, kernel_size, stride, pad, groups = CONVOLUTIONS[preset]
    rng = synthetic.make_rng(preset)
    if channels == RGB_CHANNELS:
        weights = synthetic.make_gabor_filters(rng, kernel_count, kernel_size)
    else:
        weights = synthetic.make_weights(
            rng, (kernel_count, channels // groups, kernel_size, kernel_size)
        )
    bias = synthetic.make_biases(rng, kernel_count)
    name = preset.partition("-")[2]
    return conv(weights, bias, stride=stride, pad=pad, groups=groups, layout="pytorch", name=name)


def _make_dense(name: str, feature_count: int, output_count: int, activation: str) -> LayerSpec:
    rng = synthetic.make_rng(name)
    weights = synthetic.make_weights(rng, (output_count, feature_count))
    bias = synthetic.make_biases(rng, output_count)
    return dense(weights, bias, activation=activation, layout="pytorch", name=name)


def get_preset_example(model: Model) -> ExampleInput | None:
    """Return the default input of a preset, or of a model that was saved from one."""
    name, shape = model.network.name, model.network.sole_input.shape
    if SYNTHETIC_WEIGHTS_NOTE not in model.notes or model.network.sole_input.name != INPUT_NAME:
        return None
    if shape == IMAGE_SHAPE:
        return ExampleInput(
            find_example_photograph, "The input is matplotlib's photograph of Grace Hopper."
        )
    make_noise = partial(synthetic.make_activations, name, shape)
    return ExampleInput(make_noise, "The input is synthetic (seeded, rectified noise).")


def _make_model(name: str, input_shape: Shape, *layer_specs: LayerSpec) -> Model:
    model = Model(
        network=network(input_shape, *layer_specs, name=name),
        preprocessing=apply_default_crop(PREPROCESSING_PRESETS["imagenet"])
        if input_shape == IMAGE_SHAPE
        else None,
        notes=(SYNTHETIC_WEIGHTS_NOTE,),
    )
    return replace(model, example=get_preset_example(model))


def _make_conv_model(preset: str) -> Model:
    return _make_model(preset, CONVOLUTIONS[preset].input_shape, _make_conv(preset))


def _make_alexnet() -> Model:
    return _make_model(
        "alexnet",
        IMAGE_SHAPE,
        _make_conv("alexnet-conv1"),
        max_pool(3, stride=2, name="pool1"),
        _make_conv("alexnet-conv2"),
        max_pool(3, stride=2, name="pool2"),
        _make_conv("alexnet-conv3"),
        _make_conv("alexnet-conv4"),
        _make_conv("alexnet-conv5"),
        max_pool(3, stride=2, name="pool5"),
        _make_dense("fc6", 256 * 6 * 6, 4096, "relu"),
        _make_dense("fc7", 4096, 4096, "relu"),
        _make_dense("fc8", 4096, CLASS_COUNT, "none"),
    )


PRESETS: dict[str, Callable[[], Model]] = {
    "alexnet": _make_alexnet,
    **{preset: partial(_make_conv_model, preset) for preset in CONVOLUTIONS},
}
