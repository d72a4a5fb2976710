"""Finds forks in the operation graph: nodes whose operands all derive from one root tensor.

The activation and PReLU matchers use this to find subgraphs such as `x * sigmoid(x)`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ..ir.operation_graph import Node

MAX_PATH_LENGTH = 16


@dataclass(frozen=True)
class Fork:
    root: str
    paths: list[list[Node]]
    """For each operand, the nodes from it back to the root."""

    @property
    def nodes(self) -> list[Node]:
        return [node for path in self.paths for node in path]


@dataclass(frozen=True)
class ForkTracer:
    producers: Mapping[str, Node]
    is_path_node: Callable[[Node], bool]
    """Whether a path may include a node. It must accept only nodes with one input."""

    def trace_producers(self, tensor: str) -> Iterator[Node]:
        for _ in range(MAX_PATH_LENGTH):
            producer = self.producers.get(tensor)
            if producer is None or not self.is_path_node(producer):
                return
            yield producer
            (tensor,) = producer.inputs

    def find_fork(self, node: Node) -> Fork | None:
        """Return the fork with the nearest root, or None if the operands have no common root."""
        operand_paths = [self._find_paths(name) for name in node.inputs]
        root = next(
            (name for name in operand_paths[0] if all(name in paths for paths in operand_paths)),
            None,
        )
        return None if root is None else Fork(root, [paths[root] for paths in operand_paths])

    def _find_paths(self, tensor: str) -> dict[str, list[Node]]:
        producers = list(self.trace_producers(tensor))
        return {tensor: []} | {
            node.inputs[0]: producers[: index + 1] for index, node in enumerate(producers)
        }
