"""Extracts one layer, or a range of layers, from a network, for the option `layers`.

If the range starts inside the network, the layers that compute its input become the model's `stem`,
which runs in float on the original input.
"""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace

from ..graph.model import Model
from ..graph.network import Network, NetworkInput
from ..ops import Layer, Rearrange
from ..support.errors import SystolixError, format_names, format_option, suggest_names

RANGE_SEPARATOR = ".."


def _find_required_layers(
    outputs: Collection[str], layers: Sequence[Layer], start: str | None = None
) -> tuple[Layer, ...]:
    """Return the layers that `outputs` depend on, stopping at the tensor `start`."""
    required_names, required_layers = set(outputs), []
    for layer in reversed(layers):
        if layer.name in required_names and layer.name != start:
            required_names.update(layer.input_names)
            required_layers.append(layer)
    return tuple(reversed(required_layers))


@dataclass(frozen=True)
class LayerRange:
    """`NAME`, or `FIRST..LAST`. Either end may be omitted, and `LAST` may list several names."""

    first: str | None = None
    last_names: tuple[str, ...] = ()

    @classmethod
    def from_text(cls, text: str, known_names: Container[str]) -> LayerRange:
        """Text that is in `known_names` is one name, even if it contains `..` or a comma."""
        first, separator, last = text.partition(RANGE_SEPARATOR)
        if not separator or text in known_names:
            return cls(text, (text,))
        return cls(first or None, tuple(split_names(last, known_names)) if last else ())

    def resolve_aliases(self, aliases: Mapping[str, str]) -> LayerRange:
        first = None if self.first is None else look_up_name(self.first, aliases)
        return LayerRange(
            first, tuple(dict.fromkeys(look_up_name(name, aliases) for name in self.last_names))
        )


def split_names(text: str, known_names: Container[str]) -> list[str]:
    return [text] if text in known_names else [name.strip() for name in text.split(",")]


def look_up_name[Value](
    name: str, values_by_name: Mapping[str, Value], kind: str = "layer"
) -> Value:
    if name not in values_by_name:
        raise SystolixError(f"no {kind} is called {name!r}; {suggest_names(name, values_by_name)}")
    return values_by_name[name]


def extract_subnetwork(network: Network, layer_range: LayerRange) -> Network:
    """Keep the layers between the input of the range's first layer and its last layers."""
    first = layer_range.first
    layers_by_name = {layer.name: layer for layer in network.layers}
    start = network.sole_input.name if first is None else layers_by_name[first].input_names[0]
    while isinstance(producer := layers_by_name.get(start), Rearrange):
        start = producer.input  # A range at the model's start keeps its input layout.
    outputs = layer_range.last_names or network.outputs
    layers = _find_required_layers(outputs, network.layers, start)
    if first is not None and layers_by_name[first] not in layers:
        raise SystolixError(f"{format_names(outputs)} does not depend on {first}")

    computed_names = {start}
    for layer in layers:
        if computed_names.issuperset(layer.input_names):
            computed_names.add(layer.name)
        elif not computed_names.isdisjoint(layer.input_names):
            external_inputs = format_names(
                [name for name in layer.input_names if name not in computed_names]
            )
            raise SystolixError(
                f"{layer.name} also reads {external_inputs}, from outside the range; "
                "start the range where that branch begins, "
                f"as {format_option('layers', 'FIRST..LAST')}"
            )
    return replace(
        network,
        inputs=(NetworkInput(name=start, shape=network.shapes[start]),),
        layers=layers,
        outputs=outputs,
    )


def extract_stem(network: Network, subnetwork: Network) -> Model | None:
    """Return the layers of `network` that compute the input of `subnetwork`, if any."""
    if subnetwork.sole_input.name == network.sole_input.name:
        return None
    return Model(
        network=extract_subnetwork(network, LayerRange(last_names=(subnetwork.sole_input.name,)))
    )


def extract_submodel(model: Model, selection: str) -> Model:
    full_network = model.network
    names = {layer.name: layer.name for layer in full_network.layers}
    subnetwork = extract_subnetwork(
        full_network, LayerRange.from_text(selection, names).resolve_aliases(names)
    )
    kept_names = {layer.name for layer in subnetwork.layers}
    recipe = replace(
        model.recipe,
        layers={
            name: layer_recipe
            for name, layer_recipe in model.recipe.layers.items()
            if name in kept_names
        },
    )
    if subnetwork.sole_input.name != full_network.sole_input.name:
        recipe = replace(
            recipe, input=model.recipe.get_pinned_output_format(subnetwork.sole_input.name)
        )
    return replace(
        model, network=subnetwork, recipe=recipe, stem=extract_stem(full_network, subnetwork)
    )
