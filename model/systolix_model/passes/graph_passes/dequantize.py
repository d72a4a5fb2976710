"""Converts a quantized model's operation graph to the float graph that it represents.

Each `Quantize` and `Dequantize` pair becomes one `Round`. A `Round` that `select_kept_roundings`
does not keep becomes a clip or the identity, and the quantizer later chooses new formats.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from math import inf, isclose

import numpy as np

from ...formats import Rounding
from ...ops import Clip, Linear
from ..ir.clips import get_clip_bounds, make_clip
from ..ir.operation_graph import Node, OperationGraph, find_consumers_past_layout
from ..ir.operations import (
    LAYOUT_OPERATIONS,
    WEIGHTED_OR_POOLING,
    Activate,
    Add,
    Concatenate,
    Convolve,
    Dequantize,
    HostOperation,
    LayerOperation,
    Pad,
    Pool,
    Quantize,
    Reduce,
    Reshape,
    Round,
    Scale,
    Take,
)
from .trained_roundings import select_kept_roundings

REQUANTIZED_NOTE = (
    "The model is quantized. It is imported as float and quantized again. In comparisons, float "
    "means the original file under its own runtime."
)

Consumers = Mapping[str, list[Node]]
_RANGE_PRESERVING = LAYOUT_OPERATIONS | Concatenate | Pad | Pool | Reduce | Take
_NEVER_FUSED = WEIGHTED_OR_POOLING | LayerOperation | Concatenate | Pad | Take
"""Operations that never fuse into their producer, so a clip before them blocks no fusion."""
_ASYMMETRY_RATIO = 4
"""A range that extends this many times further on one side of zero may have been clipped."""


def dequantize_graph(graph: OperationGraph) -> None:
    is_quantized = any(isinstance(node.operation, Dequantize | Round) for node in graph.nodes)
    _fuse_quantize_pairs(graph)
    _fuse_clips(graph)
    producers, consumers = graph.get_producers(), graph.get_consumers()
    kept = select_kept_roundings(graph)
    if is_quantized and not kept:
        graph.notes.append(REQUANTIZED_NOTE)
    value_ranges: dict[str, tuple[float, float]] = {}
    for node in graph.nodes:
        match node.operation:
            case Round() as rounding if node not in kept:
                needs_clip = _needs_clip(node, rounding, value_ranges, producers, consumers)
                value_ranges[node.output] = rounding.value_range
                node.operation = (
                    Activate(make_clip(*rounding.value_range)) if needs_clip else Reshape()
                )
            case Dequantize(params) if params.zero_point and _is_padded_model_input(
                node, producers, consumers
            ):
                node.operation = HostOperation(
                    f"its zero point is {params.zero_point:g}, "
                    "and the core needs 0 for a padded input"
                )
            case Dequantize(params):
                node.operation = Scale(
                    np.array(params.scale), np.array(-params.zero_point * params.scale)
                )
            case _:
                value_ranges[node.output] = _infer_value_range(node, value_ranges)


def _fuse_quantize_pairs(graph: OperationGraph) -> None:
    """Fuse each pair into a `Round`. The `Quantize` remains only if it has another consumer."""
    producers = graph.get_producers()
    for node in graph.nodes:
        producer = producers.get(node.inputs[0]) if node.inputs else None
        match node.operation, producer and producer.operation:
            case Dequantize(params), Quantize() as quantize if (
                producer and params == quantize.params
            ):
                low, high = (
                    round(bound - params.zero_point) for bound in (quantize.low, quantize.high)
                )
                node.operation = Round(
                    step=params.scale, low=low, high=high, rounding=Rounding.AROUND
                )
                node.name, node.operator = producer.name, producer.operator
                node.fuse_producers([producer], producer.inputs[0])
    graph.eliminate_dead_nodes()


def _fuse_clips(graph: OperationGraph) -> None:
    """Fuse a clip into the `Round` before it, if the clip's bounds are multiples of the step."""
    producers, consumers = graph.get_producers(), graph.get_consumers()
    node_counts = Counter(node.origin for node in graph.nodes)
    for node in graph.nodes:
        match node.operation:
            case Activate(Clip() as clip):
                producer = producers.get(node.inputs[0])
            case _:
                continue
        if not producer or len(consumers[producer.output]) > 1 or graph.is_result(producer.output):
            continue
        if isinstance(rounding := producer.operation, Round) and node_counts[producer.origin] == 1:
            steps = np.clip(rounding.value_range, *get_clip_bounds(clip)) / rounding.step
            if np.allclose(steps, np.rint(steps), rtol=1e-6, atol=0):
                low, high = map(round, steps.tolist())
                node.operation = replace(rounding, low=low, high=high)
                node.fuse_producers([producer], producer.inputs[0])
    graph.eliminate_dead_nodes()


def _needs_clip(
    node: Node,
    rounding: Round,
    value_ranges: Mapping[str, tuple[float, float]],
    producers: Mapping[str, Node],
    consumers: Consumers,
) -> bool:
    """Whether a removed `rounding` must leave a clip to its range.

    Quantizers delete a ReLU or clip that the range implies. So the clip is kept if it fuses at no
    cost, and otherwise only if the range suggests that the float model had one.
    """
    (low, high), (minimum, maximum) = (
        rounding.value_range,
        value_ranges.get(node.inputs[0], (-inf, inf)),
    )
    producer = _find_producer_past_layout(node, producers)
    if producer is None or (
        low - rounding.step <= minimum and maximum <= high + 1.001 * rounding.step
    ):
        return False
    if rounding.is_trained or 0 in rounding.value_range:
        return True
    while producer and isinstance(producer.operation, Scale):
        producer = _find_producer_past_layout(producer, producers)
    if producer is None:
        return False
    if _is_round_number(high - low) or _is_round_number(high):
        return True
    next_nodes = find_consumers_past_layout(node.output, consumers)
    is_free = not next_nodes or any(
        isinstance(consumer.operation, _NEVER_FUSED) for consumer in next_nodes
    )
    is_asymmetric = max(-low, high) > _ASYMMETRY_RATIO * min(-low, high)
    return _is_accumulating(producer) and (is_free or is_asymmetric)


def _is_accumulating(node: Node) -> bool:
    if isinstance(node.operation, LayerOperation):
        return isinstance(node.operation.layer, Linear)
    return isinstance(node.operation, WEIGHTED_OR_POOLING | Add)


def _is_round_number(value: float) -> bool:
    """Whether `value` has at most two significant digits, which a measured bound has not."""
    return isclose(value, float(f"{value:.2g}"), rel_tol=1e-6)


def _infer_value_range(
    node: Node, value_ranges: Mapping[str, tuple[float, float]]
) -> tuple[float, float]:
    """Return bounds on the node's output, by interval analysis. Unknown bounds are infinite."""
    input_ranges = [value_ranges.get(name, (-inf, inf)) for name in node.inputs]
    low = min((bounds[0] for bounds in input_ranges), default=-inf)
    high = max((bounds[1] for bounds in input_ranges), default=inf)
    match node.operation:
        case Activate(Clip() as clip):
            minimum, maximum = np.clip((low, high), *get_clip_bounds(clip)).tolist()
            return minimum, maximum
        case Activate("tanh"):
            return -1, 1
        case Round() as rounding:
            return rounding.value_range
        case _ if node.operator in ("Softmax", "Sigmoid"):
            return 0, 1
        case Scale(factor, shift) if np.isfinite([low, high]).all():
            scaled_bounds = [low * factor + shift, high * factor + shift]
            return float(np.min(scaled_bounds)), float(np.max(scaled_bounds))
        case LayerOperation(layer) if not isinstance(layer, Linear):
            return low, high
        case operation if isinstance(operation, _RANGE_PRESERVING):
            return low, high
    return -inf, inf


def _is_padded_model_input(node: Node, producers: Mapping[str, Node], consumers: Consumers) -> bool:
    """Whether `node` reads the model's input and feeds padding.

    Its shift cannot then be folded into the consumer. The core would need a separate layer for it,
    whereas the host already has the input.
    """

    def has_padding(consumer: Node) -> bool:
        if isinstance(consumer.operation, Convolve):
            return consumer.operation.window.is_padded
        return isinstance(consumer.operation, Pad)

    is_input = _find_producer_past_layout(node, producers) is None
    return is_input and any(map(has_padding, find_consumers_past_layout(node.output, consumers)))


def _find_producer_past_layout(node: Node, producers: Mapping[str, Node]) -> Node | None:
    """Return the producer of the node's input, past layout operations. The model input has none."""
    producer = producers.get(node.inputs[0])
    while producer and isinstance(producer.operation, LAYOUT_OPERATIONS):
        producer = producers.get(producer.inputs[0])
    return producer
