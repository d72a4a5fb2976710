"""Converts the format options to a `Recipe`, the quantizer's settings.

Options that contradict a saved model or the selected core raise `SystolixError`. A pin is a format
or setting that the user fixes, instead of leaving it to calibration.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from systolix_hw.spec.config import CoreConfig
from systolix_model.formats import Format, Overflow, Rounding
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.graph.host_notes import replace_host_notes
from systolix_model.graph.model import Model
from systolix_model.graph.network import Network
from systolix_model.ops import FixedLinear
from systolix_model.quantizer.tensor_formats import TensorFormats
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError, format_option

from .notes import log_notes

_RECIPE_FIELDS = {"input_format": "input", "weight_format": "weights", "output_format": "output"}
_WIDTHS = ("weight_bits", "activation_bits", "accumulator_bits")
_LAYER_SETTINGS: Mapping[str, Callable[[str], object]] = {
    "input": Format.parse,
    "weights": Format.parse,
    "output": Format.parse,
    "rounding": Rounding.parse,
    "overflow": Overflow.parse,
    "weight_bits": int,
    "output_bits": int,
}
_REPLACED_BY_PIN: Mapping[str, Mapping[str, Any]] = {
    "weight_bits": {"weights": None},
    "output_bits": {"output": None, "inverse_scale": None},
    "output": {"inverse_scale": None},
}
"""For each pinned setting, the model file's settings to clear, since they would override it."""
_PARSERS = {**_LAYER_SETTINGS, **dict.fromkeys(("bits", *_WIDTHS), int)}


def make_recipe(model: Model, core: CoreConfig | None, options: Mapping[str, Any]) -> Recipe:
    """Merge the settings. `options` override the model file's, and `core` supplies unset widths."""
    parsed_options = {name: _parse_option(name, value) for name, value in options.items()}
    recipe = _apply_options(model.recipe, parsed_options)
    if recipe.input_inverse_scales and (recipe.input != model.recipe.input or recipe.weights):
        keyword = "weight_format" if recipe.weights else "input_format"
        raise make_conflict_error(
            keyword, parsed_options.get(keyword, "pinned"), format_option("raw_pixels", True)
        )
    if model.fixed:
        if recipe != model.recipe or recipe.layers:
            _require_saved_settings(model.recipe, model.fixed, parsed_options)
        # Repeating the saved input format pins it, which allows inputs to saturate.
        return replace(model.recipe, input=recipe.input)
    _log_overridden_options(model.network, recipe, parsed_options)
    if core is None:
        return recipe
    requested_widths = get_requested_widths(parsed_options)
    for name, (keyword, width) in requested_widths.items():
        if width > getattr(core, name):
            raise make_conflict_error(
                keyword, width, f"the core, whose {name} is {getattr(core, name)}"
            )
    unset_widths = [
        name for name in _WIDTHS if name not in requested_widths and not getattr(recipe, name)
    ]
    return replace(recipe, **{name: getattr(core, name) for name in unset_widths})


def adapt_to_pins(model: Model, options: Mapping[str, Any]) -> Model:
    """Move output scales from the host back into any layer whose formats the options pin."""
    rescaled = {node.name for node in model.network.host_nodes if node.detail}
    pinned = {target.rpartition(".")[0] for target in options.get("pin", {})}
    if options.keys() & {"output_format", "weight_format"}:
        pinned = rescaled
    if model.fixed or rescaled.isdisjoint(pinned):
        return model
    from systolix_model.passes.layer_passes.output_scales import restore_output_channels

    network = restore_output_channels(model.network)
    return replace(model, network=network, notes=replace_host_notes(model.notes, network))


def get_requested_widths(options: Mapping[str, Any]) -> dict[str, tuple[str, int]]:
    """Map each width that `options` set to `(option name, bits)`. `bits` sets two widths."""
    option_by_width = (
        dict.fromkeys(("weight_bits", "activation_bits"), "bits") if "bits" in options else {}
    )
    option_by_width |= {name: name for name in _WIDTHS if name in options}
    return {
        name: (keyword, _parse_option(keyword, options[keyword]))
        for name, keyword in option_by_width.items()
    }


def make_conflict_error(keyword: str, value: object, conflict: str) -> SystolixError:
    return SystolixError(f"{_format_option_value(keyword, value)} contradicts {conflict}")


def _format_option_value(keyword: str, value: object) -> str:
    return format_option(keyword, value if isinstance(value, int) else str(value))


def _parse_option(name: str, value: object) -> Any:
    parse = _PARSERS.get(_RECIPE_FIELDS.get(name, name))
    try:
        return parse(str(value)) if parse else value
    except ValueError:
        raise SystolixError(f"{name} must be an integer, not {value!r}") from None


def _apply_options(recipe: Recipe, parsed_options: Mapping[str, Any]) -> Recipe:
    changes = {_RECIPE_FIELDS.get(name, name): value for name, value in parsed_options.items()}
    if "bits" in changes:
        changes = {"weight_bits": None, "activation_bits": None} | changes
    layers = dict(recipe.layers)
    for layer, pins in _group_pins_by_layer(changes.pop("pin", {})).items():
        layer_recipe, settings = recipe.get_layer_recipe(layer), dict(pins)
        for setting, value in pins.items():
            if getattr(layer_recipe, setting) != value:
                settings = {**_REPLACED_BY_PIN.get(setting, {}), **settings}
        layers[layer] = replace(layer_recipe, **settings)
    return replace(recipe, layers=layers, **changes)


def _group_pins_by_layer(pins: Mapping[str, object]) -> dict[str, dict[str, Any]]:
    layers: dict[str, dict[str, Any]] = {}
    for target, value in pins.items():
        layer, _, setting = target.rpartition(".")
        if not layer or setting not in _LAYER_SETTINGS:
            raise SystolixError(
                f"{format_option('pin')} takes LAYER.SETTING=VALUE, not {target!r}; "
                f"the settings are {', '.join(_LAYER_SETTINGS)}"
            )
        layers.setdefault(layer, {})[setting] = _parse_option(setting, value)
    return layers


def _log_overridden_options(
    network: Network, recipe: Recipe, parsed_options: Mapping[str, Any]
) -> None:
    """Log a note for each network-wide option that per-layer settings override in every layer."""
    if not parsed_options:
        return
    tensors = TensorFormats(network, recipe)
    linear_names = [layer.name for layer in network.linear_layers]
    core_names = [layer.name for layer in network.core_layers]
    weight_bits = set(map(recipe.get_weight_bits, linear_names))
    activation_bits = set(map(tensors.get_width, filter(tensors.is_quantized, network.shapes)))
    effective_values: Mapping[str, set[Any]] = {
        "bits": weight_bits | activation_bits,
        "weight_bits": weight_bits,
        "activation_bits": activation_bits,
        "weight_format": set(map(recipe.get_pinned_weight_format, linear_names)),
        "output_format": set(map(recipe.get_pinned_output_format, core_names)),
        "rounding": {recipe.get_rounding_and_overflow(name)[0] for name in core_names},
        "overflow": {recipe.get_rounding_and_overflow(name)[1] for name in core_names},
    }
    for keyword, value in parsed_options.items():
        if effective_values.get(keyword) and value not in effective_values[keyword]:
            log_notes(
                f"{_format_option_value(keyword, value)} changes no layer, since every layer has "
                f"its own setting. Use {format_option('pin')} to override a layer's setting."
            )


def _require_saved_settings(
    recipe: Recipe, fixed: FixedNetwork, parsed_options: Mapping[str, Any]
) -> None:
    saved_settings = _collect_settings(recipe, fixed)
    for keyword, value in parsed_options.items():
        if keyword == "pin":
            if _apply_options(recipe, {keyword: value}) != recipe:
                raise make_conflict_error(keyword, ", ".join(value), "the saved model")
        elif saved_settings[keyword] != {value}:
            saved_values = ", ".join(
                sorted(str(setting) for setting in saved_settings[keyword] if setting is not None)
            )
            raise make_conflict_error(
                keyword,
                value,
                f"the saved model, which has {keyword} {saved_values or 'unset'}; "
                "quantize the original model again to change it",
            )


def _collect_settings(recipe: Recipe, fixed: FixedNetwork) -> Mapping[str, set[Any]]:
    """Map each option to the set of values that the quantized network uses."""
    layers = fixed.core_layers
    linear_layers = [layer for layer in layers if isinstance(layer, FixedLinear)]
    weights = {weight_format for layer in linear_layers for weight_format in layer.weight_formats}
    weight_bits = {weight_format.bits for weight_format in weights}
    operand_bits = {
        fixed.formats[name].bits for layer in layers for name in layer.layer.input_names
    }
    return {
        "bits": weight_bits | operand_bits,
        "weight_bits": weight_bits,
        "activation_bits": operand_bits,
        "accumulator_bits": {recipe.accumulator_bits},
        "input_format": {fixed.formats.get(fixed.network.sole_input.name)},
        "weight_format": weights,
        "output_format": {layer.stage.format for layer in layers},
        "rounding": {layer.stage.rounding for layer in layers},
        "overflow": {layer.stage.overflow for layer in layers},
        "plain": {recipe.plain},
        "wide_output": {recipe.wide_output},
    }
