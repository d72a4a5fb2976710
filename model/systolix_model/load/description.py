"""Loads a network from a TOML description, whose keys are the arguments of `builders`."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..graph.model import Model
from ..recipe import LayerRecipe, Recipe
from ..support.errors import SystolixError, prefix_errors, suggest_names, wrap_read_errors
from . import builders
from .arrays import StoredArray, get_source_paths, read_weights
from .description_schema import (
    LAYER_TABLES,
    DenseTable,
    LayerTable,
    NetworkTable,
    QuantizationTable,
    TomlTable,
)
from .inputs.preprocessing import resolve_preprocessing
from .inputs.sources import SampleInfo
from .options import IMAGE_OPTIONS, ModelOptions, Sizes, Source
from .single_layer import infer_input_shape, resolve_bias


def read_description(path: Path, options: ModelOptions, sample: Source | None) -> Model:
    with wrap_read_errors(path, "TOML"):
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    table = _validate_table(NetworkTable, document)

    builder_calls, recipes, arrays = [], [], []
    for layer_number, keys in enumerate(table.layer, 1):
        with prefix_errors(f"layer {layer_number}"):
            kind = str(keys.pop("type", "conv"))
            if kind not in LAYER_TABLES:
                raise SystolixError(f"unknown type {kind!r}; {suggest_names(kind, LAYER_TABLES)}")
            layer = _validate_table(LAYER_TABLES[kind], keys)
            arguments = _get_builder_arguments(layer, path.parent)
            arrays += [arguments.get(key) for key in ("weights", "bias", "slopes")]
            builder_calls.append((kind, _merge_slopes(arguments)))
            recipes.append(
                LayerRecipe(**layer.get_recipe_arguments(), output_bits=layer.output_bits)
            )

    network = builders.network(
        table.input_shape
        or options.input_shape
        or _infer_shape_from_sample(sample, *builder_calls[0]),
        *(getattr(builders, kind)(**arguments) for kind, arguments in builder_calls),
        name=table.name or path.stem,
        outputs=table.outputs,
    )
    widths = table.model_dump(
        include={"bits", "activation_bits", "accumulator_bits"}, exclude_none=True
    )
    if table.bits is not None:
        # Set explicitly, so that a requested 8 bits differs from the default 8 bits.
        widths = {"activation_bits": table.bits} | widths
        table.weight_bits = table.weight_bits or table.bits
    layer_recipe_pairs = zip(network.layers, recipes, strict=True)
    layer_recipes = {
        layer.name: recipe for layer, recipe in layer_recipe_pairs if recipe != LayerRecipe()
    }
    image_options = table.model_dump(include=set(IMAGE_OPTIONS))
    return Model(
        files=(path, *get_source_paths(*arrays)),
        network=network,
        preprocessing=resolve_preprocessing(ModelOptions(**image_options)),
        recipe=Recipe(**table.get_recipe_arguments(), **widths, layers=layer_recipes),
    )


def _validate_table[AnyTable: TomlTable](table: type[AnyTable], keys: dict[str, Any]) -> AnyTable:
    for key in keys:
        if key not in table.model_fields:
            valid_keys = [*table.model_fields, *(["type"] if issubclass(table, LayerTable) else [])]
            is_network_key = key in NetworkTable.model_fields
            hint = (
                "put it above the first [[layer]]"
                if is_network_key
                else suggest_names(key, valid_keys)
            )
            raise SystolixError(f"unknown key {key!r}; {hint}")
    try:
        return table.model_validate(keys)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = str(first_error["loc"][0])
        if key == "layer":
            raise SystolixError("each layer needs its own table, headed [[layer]]") from None
        if key not in keys:
            raise SystolixError(f"the key {key!r} is missing") from None
        requirement = first_error["msg"].removeprefix("Input ")
        raise SystolixError(f"{key} = {keys[key]!r}: it {requirement}") from None


def _get_builder_arguments(layer: LayerTable, directory: Path) -> dict[str, Any]:
    """Return the builder's arguments, with file names resolved relative to `directory`."""
    arguments = layer.model_dump(
        exclude={*QuantizationTable.model_fields, "output_bits"}, exclude_none=True
    )
    if isinstance(layer, DenseTable):
        weights = StoredArray.from_text(layer.weights, directory) or layer.weights
        arguments |= {"weights": weights, "bias": resolve_bias(layer.bias, weights, directory)}
    if isinstance(slopes := arguments.get("slopes"), str):
        arguments["slopes"] = StoredArray.from_text(slopes, directory) or slopes
    return arguments


def _merge_slopes(arguments: dict[str, Any]) -> dict[str, Any]:
    """Move the key `slopes` into a `prelu` activation, which is how the builders take it."""
    slopes = arguments.pop("slopes", None)
    if (slopes is not None) != (arguments.get("activation") == "prelu"):
        raise SystolixError("activation = \"prelu\" and the key 'slopes' must be given together")
    return arguments if slopes is None else arguments | {"activation": builders.prelu(slopes)}


def _infer_shape_from_sample(
    sample: Source | None, kind: str, first_layer: dict[str, Any]
) -> Sizes:
    if sample is None or kind not in ("conv", "dense"):
        raise SystolixError("the key 'input_shape' is missing")
    options = ModelOptions(groups=first_layer.get("groups"), layout=first_layer.get("layout"))
    weights = read_weights(first_layer["weights"])
    return infer_input_shape(weights, options, SampleInfo.from_source(sample))
