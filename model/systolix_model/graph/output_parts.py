"""Splits a concatenated output into its source tensors, such as a detector's boxes and scores.

Their magnitudes can differ a thousandfold, so the error analysis measures each part separately.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats import Array, FloatArray
from ..ops import DataMovementOp, HostNode, Layer
from .network import Network

_HOST_DATA_MOVEMENT_OPERATORS = (
    "Concat",
    "Reshape",
    "Transpose",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Identity",
)
_FIRST_MARKER = 1_000_003
"""Chosen to differ from any constant that a model might concatenate to its results."""


class OutputPart(NamedTuple):
    output: str
    source: str
    """The name of the tensor before concatenation."""
    mask: NDArray[np.bool]
    """Selects the part's elements from one sample of the output."""

    def select_values(self, outputs: Mapping[str, FloatArray]) -> FloatArray:
        """Return the part's elements as `[batch, elements]`."""
        return outputs[self.output][:, self.mask]


def find_output_parts(network: Network, output: str) -> list[OutputPart]:
    """Return one part per concatenated source, or a single part if there is no concatenation.

    Each source is filled with a distinct marker value, which is traced through the data movement
    layers.
    """
    movement_layers, sources = [], {output}
    for layer in reversed(network.layers):
        if layer.name in sources and _is_data_movement(layer):
            movement_layers.append(layer)
            sources = sources - {layer.name} | set(layer.input_names)
    shapes = network.shapes
    parts = (
        list(_trace_markers(network, output, movement_layers[::-1], sources))
        if len(sources) > 1
        else []
    )
    return (
        parts if len(parts) > 1 else [OutputPart(output, output, np.ones(shapes[output], np.bool))]
    )


def _trace_markers(
    network: Network, output: str, movement_layers: list[Layer], sources: set[str]
) -> Iterator[OutputPart]:
    shapes = network.shapes
    markers = {name: _FIRST_MARKER + index for index, name in enumerate(shapes) if name in sources}
    tensors: dict[str, Array] = {
        name: np.full((1, *shapes[name]), marker, np.float32) for name, marker in markers.items()
    }
    for layer in movement_layers:
        tensors[layer.name] = layer.run_float(shapes, tensors)
    for source, marker in markers.items():
        if (mask := tensors[output][0] == marker).any():
            yield OutputPart(output, source, mask)


def _is_data_movement(layer: Layer) -> bool:
    return (
        layer.operator in _HOST_DATA_MOVEMENT_OPERATORS
        if isinstance(layer, HostNode)
        else isinstance(layer, DataMovementOp)
    )
