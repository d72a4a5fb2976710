"""Plans the C driver's built-in host operations: layout changes, Softmax and output scales.

Each chain of such layers is run on a tensor of element indices, which gives the source of every
output element. That permutation is then expressed as nested strided loops, which `program.c` stores
and the driver executes. The driver's API calls these operations "usual".
"""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from systolix_model.compute.onnx_runtime import OnnxRunner
from systolix_model.formats import IntArray
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.ops import HostNode
from systolix_model.ops.common.data_movement import UnaryDataMovementOp
from systolix_model.passes.layer_passes.output_scales import get_channel_scales

from ..compiler.program import HostBuffer
from .core import MAX_LOOPS
from .deployment import Deployment, HostWork

_MAX_EXACT_FLOAT32_INTEGER = 1 << 24
_LAYOUT_NODES = {"Transpose", "Reshape", "Cast"}


@dataclass(frozen=True)
class LoopNest:
    """Nested loops from the position `start`, innermost first, each a count and a stride."""

    start: int
    loops: tuple[tuple[int, int], ...]


@dataclass(frozen=True, kw_only=True)
class DriverView:
    """A `systolix_view`: a mapping between the tensor `name` and an array in another layout.

    `words` yields byte offsets in `buffer`, and `positions` the matching positions in the other
    array. Each yields `length` values.
    """

    name: str
    buffer: HostBuffer
    length: int
    words: LoopNest
    positions: LoopNest
    softmax_length: int = 0
    """If nonzero, Softmax is applied to each consecutive group of this many values."""
    channel_scales: tuple[float, ...] = ()
    """If not empty, a factor for each channel of `buffer`."""

    @property
    def exponentials(self) -> list[float]:
        """The table of `exp(-difference * scale)` for each low byte, then for each high byte."""
        steps = np.outer(256 ** np.arange(self.buffer.word_bytes), np.arange(256)).ravel()
        values = np.exp(-steps * self.buffer.format.scale)
        return list(np.where(values < np.finfo(np.float32).tiny, 0, values))


@dataclass(frozen=True, kw_only=True)
class _Origin:
    """Element `positions[i]` of a sample comes from element `sources[i]` of the tensor `name`."""

    name: str
    sources: IntArray
    positions: IntArray
    softmax_length: int = 0
    channel_scales: tuple[float, ...] = ()


class BuiltinHostOps:
    """The views that the driver needs. A view is None if it requires any other host operation."""

    def __init__(self, fixed: FixedNetwork, deployment: Deployment) -> None:
        self._fixed, self._network = fixed, fixed.network
        self._host_layers = {
            layer.name: layer
            for step in deployment.steps
            for layer in (step.host.layers if step.host else ())
        }
        self._core_outputs = {
            name: tensor_buffer
            for placed in deployment.programs
            for name, tensor_buffer in placed.outputs.items()
        }
        self.inputs = {
            name: self._make_input_view(name, tensor_buffer)
            for name, tensor_buffer in deployment.inputs.items()
        }
        """By deployment input. Positions are element indices in the model's input."""
        self.results = {name: self._make_result_view(name) for name in self._network.outputs}
        """By model output. Positions are element indices in that output."""
        self.moves = {
            name: self._make_move_view(name, buffer)
            for step in deployment.steps[1:]
            for name, buffer in (step.host.outputs.items() if step.host else ())
        }
        """By tensor that the host writes between programs. Positions are byte offsets in it."""

    def can_compute(self, work: HostWork) -> bool:
        """Return whether the driver can compute all the layers of `work`."""
        names = {layer.name for layer in work.layers}
        groups = (self.inputs, self.results, self.moves)
        return all(view for views in groups for name, view in views.items() if name in names)

    def get_moves(self, work: HostWork) -> list[DriverView | None]:
        return [self.moves[name] for name in work.outputs]

    def _make_input_view(self, name: str, buffer: HostBuffer) -> DriverView | None:
        origin = self._trace_origin(name)
        if not origin or origin.softmax_length:
            return None
        words = _get_word_offsets(buffer)[origin.positions]
        return _make_view(name, buffer, words, origin.sources, prod(self._network.sole_input.shape))

    def _make_result_view(self, name: str) -> DriverView | None:
        origin = self._trace_origin(name)
        if not origin or not (source := self._core_outputs.get(origin.name)):
            return None
        words = _get_word_offsets(source)[origin.sources]
        view = _make_view(
            origin.name, source, words, origin.positions, len(words), origin.softmax_length
        )
        return view and replace(view, channel_scales=origin.channel_scales)

    def _make_move_view(self, name: str, buffer: HostBuffer) -> DriverView | None:
        origin = self._trace_origin(name)
        if not origin or origin.softmax_length:
            return None
        source, sample_bytes = self._core_outputs[origin.name], buffer.size // buffer.shape[0]
        words, positions = (
            _get_word_offsets(source)[origin.sources],
            _get_word_offsets(buffer)[origin.positions],
        )
        return _make_view(origin.name, source, words, positions, sample_bytes)

    def _trace_origin(self, name: str) -> _Origin | None:
        """Trace `name` back through host layers. Return None at one that is not built in."""
        shapes, formats = self._network.shapes, self._fixed.formats
        indices = np.arange(prod(shapes[name]))
        if name not in self._host_layers:
            return _Origin(name=name, sources=indices, positions=indices)
        layer = self._host_layers[name]
        if len(layer.input_names) != 1 or not (
            origin := self._trace_origin(input_name := layer.input_names[0])
        ):
            return None
        if origin.softmax_length:
            return None
        if isinstance(layer, UnaryDataMovementOp) and formats.get(input_name) in (
            None,
            formats.get(name),
        ):
            moved = layer.run_float(
                shapes, {input_name: origin.sources.reshape(1, *shapes[input_name])}
            )
            return replace(origin, sources=moved.ravel(), positions=indices)
        if isinstance(layer, HostNode) and name not in formats:
            if (scales := get_channel_scales(layer)) is not None:
                return replace(origin, channel_scales=tuple(scales.tolist()))
            return _trace_softmax(layer, origin, shapes[input_name])
        return None


def _trace_softmax(node: HostNode, origin: _Origin, shape: tuple[int, ...]) -> _Origin | None:
    """Extend `origin` through `node`, if that is one Softmax among layout changes.

    The layout changes obscure the Softmax axis, so its groups are found by running the node.
    """
    import onnx

    model, count = onnx.load_from_string(node.onnx), prod(shape)
    compute_nodes = [
        graph_node for graph_node in model.graph.node if graph_node.op_type not in _LAYOUT_NODES
    ]
    if [graph_node.op_type for graph_node in compute_nodes] != [
        "Softmax"
    ] or count > _MAX_EXACT_FLOAT32_INTEGER:
        return None
    compute_nodes[0].op_type = "Identity"
    compute_nodes[0].ClearField("attribute")

    def run_graph(graph: bytes, values: IntArray) -> np.ndarray:
        (output,) = OnnxRunner(graph).run([values.astype(np.float32).reshape(1, *shape)]).values()
        return output.ravel()

    permutation = run_graph(model.SerializeToString(), np.arange(count)).astype(np.int64)
    # Perturbing one element changes the results of only its own Softmax group.
    perturbed = run_graph(node.onnx, np.arange(count) == permutation[0])
    group = np.flatnonzero(perturbed != run_graph(node.onnx, np.zeros(count, np.int64)))
    if len(group) < 2 or count % (len(group) * group[1]):
        return None
    positions = np.arange(count).reshape(-1, len(group), group[1]).swapaxes(1, 2).ravel()
    if not np.array_equal(positions[: len(group)], group):
        return None
    sources = origin.sources[permutation[positions]]
    return _Origin(
        name=origin.name, sources=sources, positions=positions, softmax_length=len(group)
    )


def _get_word_offsets(buffer: HostBuffer) -> IntArray:
    """Return the byte offset of each word of the first sample, in CHW order."""
    _, channels, *spatial = buffer.shape
    words = np.arange(channels)[:, None] + np.arange(prod(spatial)) * buffer.pitch
    return words.ravel() * buffer.word_bytes


def _make_view(
    name: str,
    buffer: HostBuffer,
    words: IntArray,
    positions: IntArray,
    sample_stride: int,
    softmax_length: int = 0,
) -> DriverView | None:
    batch = buffer.shape[0]
    word_loops = _infer_loop_nest(words, (batch, buffer.size // batch))
    position_loops = _infer_loop_nest(positions, (batch, sample_stride))
    if not (word_loops and position_loops):
        return None
    return DriverView(
        name=name,
        buffer=buffer,
        length=batch * len(words),
        words=word_loops,
        positions=position_loops,
        softmax_length=softmax_length,
    )


def _infer_loop_nest(positions: IntArray, outermost: tuple[int, int]) -> LoopNest | None:
    """Return a loop nest that yields `positions`, inside the loop `outermost`.

    Return None if they are not strided, or need more than `MAX_LOOPS` loops.
    """
    loops, offsets = [], positions - positions[0]
    while len(offsets) > 1:
        strided_offsets = offsets[1] * np.arange(len(offsets))
        count = int(np.argmax(offsets != strided_offsets)) or len(offsets)
        if len(offsets) % count:
            return None
        rows = offsets.reshape(-1, count)
        if (rows - rows[:, :1] != strided_offsets[:count]).any():
            return None
        loops.append((count, int(offsets[1])))
        offsets = rows[:, 0]
    return LoopNest(int(positions[0]), (*loops, outermost)) if len(loops) < MAX_LOOPS else None
