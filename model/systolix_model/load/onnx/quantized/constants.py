"""Looks up an ONNX graph's literal constants, for the rewrites that run before constant folding."""

from onnx import GraphProto, numpy_helper

from ....formats import Array
from ....support.errors import wrap_read_errors
from ..nodes import get_attribute, get_operator_name


class LiteralConstants:
    """Initializers, `Constant` nodes and `Identity` copies of them, by tensor name."""

    def __init__(self, graph: GraphProto) -> None:
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if get_operator_name(node) == "Constant" and get_attribute(node, "value") is not None:
                self._tensors[node.output[0]] = get_attribute(node, "value")
            elif get_operator_name(node) == "Identity" and node.input[0] in self._tensors:
                self._tensors[node.output[0]] = self._tensors[node.input[0]]

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Array:
        with wrap_read_errors(repr(name), "a tensor"):
            return numpy_helper.to_array(self._tensors[name])

    def get_scalar(self, name: str) -> float | None:
        """Return a one-element constant's value, 0 if `name` is empty, and otherwise `None`."""
        if not name:
            return 0
        return float(self[name].item()) if name in self and self[name].size == 1 else None
