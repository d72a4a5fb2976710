"""Checks that an ONNX graph computes each sample of a batch independently.

Systolix runs one sample at a time, so a node that mixes samples (a mean over axis 0, say) would
give wrong results. A static check clears most nodes. With a dynamic batch axis, the rest are
probed: ONNX Runtime runs a few random samples as one batch and then singly, and the results must
match.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto, helper

from ...compute.onnx_runtime import evaluate_onnx
from ...formats import Array
from ...support.errors import SystolixError, format_option
from .folded_graph import FoldedGraph
from .nodes import (
    find_ancestors,
    get_attribute,
    get_node_inputs,
    get_node_name,
    get_operator_name,
    get_optional_input,
    is_training,
    serialize_subgraph,
)
from .quantized.qonnx import is_qonnx

_ELEMENTWISE_NAMES = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Cast Ceil Celu Clip Cos Cosh DequantizeLinear Div Dropout Elu Equal Erf Exp Expm1 Floor Gelu
    Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log
    Log1p Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow QuantizeLinear Reciprocal Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where
    Xor com.microsoft.Gelu com.microsoft.QuickGelu com.microsoft.QLinearAdd com.microsoft.QLinearMul
    com.microsoft.QLinearSigmoid com.microsoft.QLinearLeakyRelu
"""
_PER_SAMPLE_NAMES = """
    AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace
    GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool
    MaxPool QLinearConv Resize SpaceToDepth Tile Upsample
    com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool
"""
ELEMENTWISE_OPERATORS = frozenset(_ELEMENTWISE_NAMES.split())
PER_SAMPLE_OPERATORS = frozenset(_PER_SAMPLE_NAMES.split())
DEFAULT_AXIS = {
    **dict.fromkeys(["ArgMax", "ArgMin", "Concat", "Gather", "Split"], 0),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax", "TopK", "LpNormalization"], -1),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], -1),
}
"""The default `axis` attribute of each operator that works along one axis."""

PROBE_SAMPLE_COUNT = 3
TOLERANCE, TOLERANCE_WITH_ROUNDING = 1e-3, 0.1
"""The largest relative L2 difference between batched and single-sample results."""
MIN_UNBOUNDED_INDEX = 10**6
"""Exporters write an unbounded end of a slice as a number of at least this magnitude."""

BatchProbe = Mapping[str, tuple[Array, ...]]
"""Each tensor's value in the batched run, followed by its value in each single-sample run."""


def infer_batch_size(graph: FoldedGraph) -> int:
    """Return the size of the input's first axis if no node can mix values along it, otherwise 1."""
    batch_size = next(iter(graph.get_batched_shape(graph.input)), 1)
    return (
        batch_size
        if batch_size > 1 and all(_is_per_sample(graph, node, batch_size) for node in graph.nodes)
        else 1
    )


def check_sample_independence(graph: FoldedGraph, outputs: Sequence[str]) -> None:
    """Raise `SystolixError` if a node that `outputs` depend on mixes a dynamic batch's samples."""
    live_nodes = find_ancestors(graph.nodes, outputs)
    unproven = {
        name: node
        for node in live_nodes
        if not _is_per_sample(graph, node, 1)
        for name in node.output
        if graph.use_counts[name] and name not in graph.dynamic_tensors
    }
    if not unproven:
        return
    names = list(dict.fromkeys([*unproven, *outputs]))
    slices = [node for node in live_nodes if get_operator_name(node) == "Slice"]
    probe = _run_probe(
        graph, {*names, *(name for node in slices for name in get_node_inputs(node))}
    )
    if not probe:
        return
    for node in slices:
        if _is_batch_sliced(node, probe):
            raise _make_mixing_error(node)
    has_rounding = any("Quant" in node.op_type for node in live_nodes)
    tolerance = TOLERANCE_WITH_ROUNDING if has_rounding else TOLERANCE
    for name in names:
        batched, *unbatched = probe[name]
        # An intermediate tensor may interleave the samples in any order. An output must be their
        # concatenation.
        if name in outputs and batched.ndim == unbatched[0].ndim > 0:
            pairs = [(batched, np.concatenate(unbatched, axis)) for axis in range(batched.ndim)]
        else:
            pairs = [(np.sort(batched, None), np.sort(unbatched, None))]
        if not any(_is_close(*pair, tolerance) for pair in pairs):
            raise _make_mixing_error(unproven.get(name) or next(iter(unproven.values())))


def _make_mixing_error(node: NodeProto) -> SystolixError:
    cause, hint = "mixes the samples of a batch", "export the model with batch size 1"
    if is_training(node):
        cause, hint = "is in training mode, so it " + cause, "export the model in inference mode"
    return SystolixError(
        f"node {get_node_name(node)} ({get_operator_name(node)}) {cause}, "
        f"but Systolix runs samples separately; {hint}, "
        f"or stop before the node with {format_option('layers', '..NAME')}"
    )


def _is_batch_sliced(node: NodeProto, probe: BatchProbe) -> bool:
    """Whether a `Slice` has a constant bound on an axis whose size depends on the batch size.

    Comparing values cannot detect this if the bound is larger than the probe's batch.
    """

    def get_parameter(index: int, name: str, run_index: int) -> list[int]:
        tensor = get_optional_input(node, index)
        return list(
            probe[tensor][run_index].ravel().tolist() if tensor else get_attribute(node, name, [])
        )

    batched, unbatched, *_ = probe[node.input[0]]
    for index, name in ((1, "starts"), (2, "ends")):
        bounds, unbatched_bounds = get_parameter(index, name, 0), get_parameter(index, name, 1)
        for position, axis in enumerate(get_parameter(3, "axes", 0) or range(len(bounds))):
            is_constant = (
                bounds[position] == unbatched_bounds[position]
                and 0 < abs(bounds[position]) < MIN_UNBOUNDED_INDEX
            )
            if is_constant and batched.shape[axis] != unbatched.shape[axis]:
                return True
    return False


def _run_probe(graph: FoldedGraph, tensors: set[str]) -> BatchProbe:
    """Return the probed values of `tensors`, or nothing if the graph cannot be batched."""
    names = sorted(tensors)
    nodes, constants = graph.extract_unfolded(names)
    element_type, (_, *shape) = (
        graph.get_element_type(graph.input),
        graph.get_batched_shape(graph.input),
    )
    input_info = helper.make_tensor_value_info(graph.input, element_type, ["batch", *shape])
    model = serialize_subgraph(graph.model, nodes, [input_info], names, constants)
    noise = np.random.default_rng(0).random((PROBE_SAMPLE_COUNT, *shape))
    amplitudes = np.arange(1, PROBE_SAMPLE_COUNT + 1).reshape(-1, *[1] * len(shape))
    samples = (noise * amplitudes).astype(helper.tensor_dtype_to_np_dtype(element_type))
    try:
        runs = [evaluate_onnx(model, {graph.input: x}) for x in (samples, *samples[:, None])]
    except SystolixError:
        return {}  # The graph only supports a batch of one, although its input declares more.
    return dict(zip(names, zip(*runs, strict=True), strict=True))


def _is_close(first: Array, second: Array, tolerance: float) -> bool:
    if first.shape != second.shape:
        return False
    a, b = (np.nan_to_num(values.astype(float), posinf=0, neginf=0) for values in (first, second))
    return bool(np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b))


def _is_per_sample(graph: FoldedGraph, node: NodeProto, batch_size: int) -> bool:
    """Whether static analysis shows that the node keeps samples independent and on axis 0."""
    operator_name = get_operator_name(node)
    variables = [name for name in get_node_inputs(node) if name not in graph.constants]
    tensors = [*variables, *(name for name in node.output if graph.use_counts[name])]
    if any(
        name in graph.dynamic_tensors or graph.get_batched_shape(name)[:1] != (batch_size,)
        for name in tensors
    ):
        return False
    rank = len(graph.get_batched_shape(tensors[0]))
    if operator_name in ELEMENTWISE_OPERATORS or is_qonnx(node) or operator_name == "Concat":
        is_batch_axis = get_attribute(node, "axis") in (0, -rank)
        return not is_batch_axis and _is_batch_invariant(graph, node.input, tensors[-1])
    if operator_name in ("Gemm", "MatMul"):
        return _is_row_wise_matmul(graph, node)
    if variables != node.input[:1] or is_training(node):
        return False
    if operator_name == "Reshape":  # A leading size of 1 would merge the batch into one row.
        target = node.input[1]
        return batch_size > 1 or target in graph.shape_constants or graph.constants[target][0] != 1
    axes = _find_affected_axes(graph, node, rank)
    return axes is not None and 0 not in axes and -rank not in axes


def _is_batch_invariant(graph: FoldedGraph, operands: Sequence[str], result: str) -> bool:
    """Whether variable operands have the result's rank, and constants are equal for all samples.

    A constant that derives from a tensor's shape fails, since it may depend on the batch size.
    """
    rank = len(graph.get_batched_shape(result))
    for name in filter(None, operands):
        value = graph.constants.get(name)
        if value is None:
            is_uniform = len(graph.get_batched_shape(name)) == rank
        else:
            is_uniform = name not in graph.shape_constants and (
                value.ndim < rank or (value == value[0]).all()
            )
        if not is_uniform:
            return False
    return True


def _is_row_wise_matmul(graph: FoldedGraph, node: NodeProto) -> bool:
    """Whether a `Gemm` or `MatMul` keeps axis 0 out of its reduction."""
    left, right, *addend = node.input
    ranks = [len(graph.get_batched_shape(name)) for name in (left, right)]
    if right in graph.constants and ranks[1] <= 2:
        is_row_wise = ranks[0] > 1 and not get_attribute(node, "transA")
        return is_row_wise and _is_batch_invariant(graph, addend, node.output[0])
    return ranks[1] > 2 and _is_batch_invariant(graph, node.input, node.output[0])


def _find_affected_axes(graph: FoldedGraph, node: NodeProto, rank: int) -> Sequence[int] | None:
    """Return the axes along which the node combines or moves values, or `None` if unknown."""
    operator_name = get_operator_name(node)

    def get_integers(index: int, name: str) -> list[int]:
        tensor = get_optional_input(node, index)
        return list(graph.constants[tensor].ravel() if tensor else get_attribute(node, name, []))

    if operator_name in PER_SAMPLE_OPERATORS:
        return []
    if operator_name in DEFAULT_AXIS:
        return [get_attribute(node, "axis", DEFAULT_AXIS[operator_name])]
    if operator_name == "Flatten":  # With axis 0 it merges the batch into one row.
        return [get_attribute(node, "axis", 1)]
    if operator_name == "Expand":
        return [] if len(graph.get_batched_shape(node.output[0])) == rank else None
    if operator_name == "Unsqueeze":  # Its axes index the output.
        return [
            axis % len(graph.get_batched_shape(node.output[0])) for axis in get_integers(1, "axes")
        ]
    if operator_name == "Squeeze" or operator_name.startswith("Reduce"):
        return get_integers(1, "axes") or None
    if operator_name == "Slice":
        return get_integers(3, "axes") or None
    if operator_name == "Transpose":
        return [
            axis
            for axis, source_axis in enumerate(get_integers(1, "perm") or [rank - 1])
            if axis != source_axis
        ]
    if operator_name == "Pad":
        padded = np.reshape(get_integers(1, "pads"), (2, -1)).any(axis=0)
        return list(np.compress(padded, get_integers(3, "axes") or range(rank)))
    return None
