"""Classification of network outputs by meaning, which selects their error metric."""

from enum import Enum, auto

from ..graph.network import Network
from ..ops import IDENTITY, CoreLayer, DataMovementOp, HostNode, Layer, Linear

_CLASS_OPERATORS = ("ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_CLASS_PRESERVING_OPERATORS = (
    *("Add", "And", "Cast", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Not", "Or"),
    *("Reshape", "Resize", "Slice", "Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze", "Where"),
)
_SCORE_FUNCTIONS = ("softmax", "logsoftmax", "sigmoid", "hardsigmoid")
_SCALING_OPERATORS = ("Mul", "Div")


class OutputKind(Enum):
    CLASSES = auto()
    """Class indices or a binary mask. Only equality is meaningful."""
    SCORES = auto()
    """Probabilities or their logarithms. All have one unit, and small ones matter little."""
    ACTIVATIONS = auto()
    """The results of another activation function. Channels may be weak or inactive."""
    LINEAR = auto()
    """Logits or regression outputs, which may have different units."""


def get_output_kind(network: Network, name: str) -> OutputKind:
    """Classify the tensor `name` by the layers between it and the last layer with weights."""
    layers = {layer.name: layer for layer in network.layers}
    may_be_classes, may_be_scores, is_activated = True, True, False
    while layer := layers.get(name):
        if may_be_classes and layer.kind in _CLASS_OPERATORS:
            return OutputKind.CLASSES
        activation = layer.activation if isinstance(layer, CoreLayer) else IDENTITY
        is_score = layer.kind.lower() in _SCORE_FUNCTIONS or activation in _SCORE_FUNCTIONS
        if may_be_scores and is_score:
            return OutputKind.SCORES
        is_activated |= is_score or activation != IDENTITY
        if isinstance(layer, Linear) or not layer.input_names:
            break
        may_be_classes &= _is_class_preserving(layer)
        may_be_scores &= not (layer.kind in _SCALING_OPERATORS and len(layer.input_names) == 1)
        name = layer.input_names[0]
    return OutputKind.ACTIVATIONS if is_activated else OutputKind.LINEAR


def has_only_class_outputs(network: Network) -> bool:
    return all(get_output_kind(network, name) is OutputKind.CLASSES for name in network.outputs)


def has_classes(network: Network) -> bool:
    """Return whether agreement is defined: for a vector of class scores, or for class indices."""
    kinds = (get_output_kind(network, name) for name in network.outputs)
    return network.class_count is not None or OutputKind.CLASSES in kinds


def _is_class_preserving(layer: Layer) -> bool:
    if isinstance(layer, HostNode):
        return layer.operator in _CLASS_PRESERVING_OPERATORS
    return isinstance(layer, DataMovementOp) or bool(layer.forwarded_inputs)
