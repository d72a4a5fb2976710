"""`load_model`, which detects a model's format, loads it, and applies the user's options."""

import os
import re
from dataclasses import replace
from pathlib import Path

from ..graph.host_notes import replace_host_notes
from ..graph.model import Model
from ..graph.network import Network
from ..ops.shapes import format_shape
from ..support.errors import SystolixError, format_option, prefix_errors, suggest_names
from ..support.paths import normalize_path
from .arrays import StoredArray, get_source_paths
from .inputs.preprocessing import apply_default_crop, has_same_scaling, resolve_preprocessing
from .inputs.quantized_input import has_pixel_range, make_pixel_preprocessing
from .layer_range import extract_submodel
from .options import ModelOptions, Source, parse_numbers
from .presets import PRESETS, SYNTHETIC_WEIGHTS_NOTE, get_preset_example
from .single_layer import build_single_layer, get_unused_bias_notes, resolve_bias

FRAMEWORK_SUFFIXES = (".ckpt", ".h5", ".hdf5", ".keras", ".pb", ".pt", ".pt2", ".pth")
_COORDINATE_OUTPUT = re.compile("box|coord|key_?point|landmark", re.IGNORECASE)
"""Only an output's name can distinguish a vector of image coordinates from a vector of logits."""


def load_model(
    spec: Source | Network | Model,
    options: ModelOptions | None = None,
    sample: Source | None = None,
) -> Model:
    """Load a preset, a weights file or array, a TOML, ONNX or TFLite file, or a saved model.

    `sample` is the data that the model will run. It gives the input's shape where the model
    leaves that open.
    """
    options = options or ModelOptions()
    model = _load_by_format(spec, options, sample)
    model_preprocessing, input_model = model.preprocessing, model.stem or model
    pixel_preprocessing = make_pixel_preprocessing(input_model)
    implied_preprocessing = (
        pixel_preprocessing
        if input_model.input_quant_params and has_pixel_range(input_model.input_quant_params)
        else None
    )
    preprocessing = resolve_preprocessing(
        options, model_preprocessing or implied_preprocessing, pixel_preprocessing
    )
    if (
        model.fixed
        and model_preprocessing
        and preprocessing
        and not has_same_scaling(model_preprocessing, preprocessing)
    ):
        raise SystolixError("the preprocessing options contradict those of the saved model")
    has_coordinates = any(map(_COORDINATE_OUTPUT.search, model.network.outputs))
    if preprocessing and model.network.class_count and not has_coordinates:
        preprocessing = apply_default_crop(preprocessing)
    elif preprocessing and preprocessing.least_kept and SYNTHETIC_WEIGHTS_NOTE not in model.notes:
        # Drop a default crop inherited from a saved file or from the full model.
        preprocessing = replace(preprocessing, resize=None, least_kept=0.0)
    notes = replace_host_notes(model.notes, model.network)
    model = replace(model, preprocessing=preprocessing, notes=notes)
    if options.raw_pixels is False and model.recipe.input_inverse_scales:
        raise SystolixError(f"{format_option('raw_pixels', False)} contradicts the saved model")
    if not options.raw_pixels:
        return model
    from .inputs.raw_pixels import convert_to_raw_pixel_input

    return convert_to_raw_pixel_input(model)


def _load_by_format(
    spec: Source | Network | Model, options: ModelOptions, sample: Source | None
) -> Model:
    if isinstance(spec, Network):
        spec = Model(network=spec)
    if isinstance(spec, Model):
        return _apply_options(spec, options)
    if not isinstance(spec, str | os.PathLike):
        return _load_weights_model(spec, options, sample)
    if spec in PRESETS:
        return _apply_options(PRESETS[str(spec)](), options)

    path = normalize_path(spec)
    if path.is_file() and (model := _try_load_saved(path, options)):
        return model
    if path.suffix.lower() == ".onnx":
        from .onnx.importer import import_onnx

        _reject_layer_options(options, path.name)
        with prefix_errors(path):
            return import_onnx(path, options, sample)
    if path.suffix.lower() in (".tflite", ".lite"):
        from .tflite.importer import import_tflite

        _reject_layer_options(options, path.name)
        with prefix_errors(path):
            return import_tflite(path, options, sample)
    if path.suffix.lower() == ".toml":
        from .description import read_description

        with prefix_errors(path):
            return _apply_options(read_description(path, options, sample), options)
    if stored := StoredArray.from_text(spec, key=options.key):
        if options.key not in (None, stored.key):
            raise SystolixError(f"{format_option('key', options.key)} contradicts {stored}")
        return _load_weights_model(stored, options, sample)
    if path.exists() and path.suffix.lower() in FRAMEWORK_SUFFIXES:
        raise SystolixError(
            f"{path} is in a framework's own format: export the model to ONNX, "
            "or its weights to .safetensors or .npz"
        )
    if path.exists():
        raise SystolixError(
            f"{path} is not a model: give a preset, weights (.npy, .npz, .safetensors), "
            "a .toml, .onnx or .tflite file, or an undamaged saved model"
        )
    hint = suggest_names(str(spec), PRESETS)
    if str(spec).startswith("hf:"):
        hint = "weights on Hugging Face are named hf:OWNER/MODEL[@REVISION][/FILE][:KEY]"
    elif len(path.parts) == 2 and not path.parent.exists():
        hint = f"weights on Hugging Face are named hf:{spec}"
    raise SystolixError(f"no file or preset is called {spec}; {hint}")


def _try_load_saved(path: Path, options: ModelOptions) -> Model | None:
    """Load `path` if its signature is that of a saved model, whatever its suffix."""
    from .. import saved

    if not saved.is_saved_model(path):
        return None
    _reject_layer_options(options, f"the saved model {path}")
    model = saved.load(path)
    return _apply_options(replace(model, files=(path,), example=get_preset_example(model)), options)


def _load_weights_model(
    source: Source | StoredArray, options: ModelOptions, sample: Source | None
) -> Model:
    _reject_host_option(options)
    notes = get_unused_bias_notes(source) if options.bias is None else ()
    files = get_source_paths(source, resolve_bias(options.bias, source))
    model = Model(network=build_single_layer(source, options, sample), notes=notes, files=files)
    return model if options.layers is None else extract_submodel(model, options.layers)


def _apply_options(model: Model, options: ModelOptions) -> Model:
    """Apply the options to a model whose layers and shapes are already fixed."""
    network = model.network
    _reject_layer_options(options, network.name)
    _reject_host_option(options)
    if options.input_shape is not None:
        shape = parse_numbers("the input shape", options.input_shape, int)
        if shape != network.sole_input.shape:
            raise SystolixError(
                f"{network.name} takes {format_shape(network.sole_input.shape)}, "
                f"not {format_shape(shape)}"
            )
    if options.layers is None:
        return model
    if model.fixed or model.original:
        raise SystolixError(
            f"{format_option('layers')} cannot cut a saved model; "
            "cut the file that it was made from"
        )
    return extract_submodel(model, options.layers)


def _reject_layer_options(options: ModelOptions, name: str) -> None:
    if option_names := options.get_layer_option_names():
        raise SystolixError(
            f"{format_option(option_names[0])} applies to a weights file, not to {name}"
        )


def _reject_host_option(options: ModelOptions) -> None:
    if options.host:
        raise SystolixError(
            f"{format_option('host')} takes nodes of an ONNX or TFLite file, and no other"
        )
