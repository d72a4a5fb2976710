"""Translators from ONNX convolutions, pools, reductions and `Pad` to graph IR operations."""

from dataclasses import replace
from math import prod

import numpy as np
from onnx import NodeProto

from ...ops.window import Window
from ...passes.ir.operations import Convolve, Pad, Pool, Reduce, Reshape
from ...support.errors import SystolixError
from .data_movement import emit_take
from .folded_graph import FoldedGraph
from .node_context import NodeContext, UnmetRequirementError
from .nodes import get_attribute, get_node_name


def get_node_window(graph: FoldedGraph, node: NodeProto) -> Window:
    """Return the kernel size, strides, dilations and padding of a `Conv` or pool node."""
    kernel = get_attribute(node, "kernel_shape") or graph.get_batched_shape(node.input[1])[2:]
    auto_pad = get_attribute(node, "auto_pad", "NOTSET")
    is_explicit = auto_pad in ("NOTSET", "")
    return Window.from_options(
        tuple(kernel),
        stride=tuple(get_attribute(node, "strides", ())) or 1,
        dilation=tuple(get_attribute(node, "dilations", ())) or 1,
        pad=(tuple(get_attribute(node, "pads", ())) or 0) if is_explicit else auto_pad.lower(),
        ceil_mode=bool(get_attribute(node, "ceil_mode", 0)) and not auto_pad.startswith("SAME"),
        spatial=graph.get_shape(node.input[0])[2:],
    )


def _get_checked_window(context: NodeContext) -> Window:
    """Return the node's window, checking that it gives the output size that ONNX infers."""
    window = get_node_window(context.graph, context.node)
    expected, actual = (
        window.get_output_shape(context.get_shape(context.get_variable())[2:]),
        context.get_shape(context.output)[2:],
    )
    if actual != expected:
        raise UnmetRequirementError(
            f"the size {list(expected)}", f"its output size is {list(actual)}"
        )
    return window


def translate_conv(context: NodeContext) -> None:
    x, weights, groups = (
        context.get_variable(),
        context.get_constant(1, "weights"),
        context.get_attribute("group", 1),
    )
    bias = (
        context.get_constant(2, "bias")
        if context.has_input(2)
        else np.zeros(len(weights), weights.dtype)
    )
    window = _get_checked_window(context)
    is_consistent = (weights.shape[1] * groups, weights.shape[2:]) == (
        context.get_shape(x)[1],
        window.kernel,
    )
    if not is_consistent or len(weights) % groups or bias.shape != weights.shape[:1]:
        raise SystolixError(
            f"its weights of shape {list(weights.shape)} and bias of shape {list(bias.shape)} "
            f"do not match {context.get_shape(x)[1]} input channels, group={groups} "
            f"and kernel {list(window.kernel)}"
        )
    context.emit_operation(Convolve(weights=weights, bias=bias, window=window, groups=groups), x)


def translate_max_pool(context: NodeContext) -> None:
    context.emit_operation(
        Pool(is_max=True, window=_get_checked_window(context)), context.get_variable()
    )


def translate_average_pool(context: NodeContext) -> None:
    window, count_pad = (
        _get_checked_window(context),
        bool(context.get_attribute("count_include_pad", 0)),
    )
    if count_pad and max(window.dilation) > 1:
        window = _convert_ceil_mode_to_padding(context, window)
    context.emit_operation(
        Pool(is_max=False, window=window, count_pad=count_pad), context.get_variable()
    )


def _convert_ceil_mode_to_padding(context: NodeContext, window: Window) -> Window:
    """Convert the elements that `ceil_mode` adds to padding, so that the divisor counts them.

    The standard's test case for dilated pools counts them. ONNX Runtime and PyTorch (which has no
    dilated average pool) do not. So dilated pools follow the standard, and others the framework
    that exported them.
    """
    spatial = context.get_shape(context.get_variable())[2:]
    if window.compute_divisors(spatial, count_pad=True).min() == prod(window.kernel):
        return window
    context.notes.append(
        f"{get_node_name(context.node)} counts the elements that ceil_mode adds, as the ONNX "
        "standard's test case does. ONNX Runtime does not, so comparisons show error at its edges."
    )
    covered_size = (np.array(window.get_output_shape(spatial)) - 1) * window.stride + window.extent
    pad_after = np.maximum(covered_size - spatial - window.pad_before, window.pad_after)
    return replace(window, pad_after=tuple(pad_after.tolist()), ceil_mode=False)


def translate_reduction(context: NodeContext) -> None:
    """Translate a global pool, `ReduceMean` or `ReduceMax`."""
    x, operator_name = context.get_variable(), context.node.op_type
    rank = len(context.get_shape(x))
    axes = range(2, rank) if operator_name.startswith("Global") else context.get_integers(1, "axes")
    if not axes:
        raise UnmetRequirementError("a list of axes", "its axes are omitted")
    context.emit_operation(
        Reduce(is_max="Max" in operator_name, axes=frozenset(axis % rank for axis in axes)), x
    )


def translate_pad(context: NodeContext) -> None:
    """Translate `Pad`. Negative widths crop the input."""
    x = context.get_variable()
    widths = np.zeros((2, len(context.get_shape(x))), int)
    widths[:, context.get_integers(3, "axes") or slice(None)] = np.reshape(
        context.get_integers(1, "pads"), (2, -1)
    )
    fill = (
        context.get_scalar(2, "value")
        if context.get_attribute("mode", "constant") == "constant"
        else None
    )
    for axis in np.flatnonzero((widths < 0).any(axis=0)).tolist():
        start, end = np.minimum(widths[:, axis], 0)
        if not (remaining := range(-start, context.get_shape(x)[axis] + end)):
            raise UnmetRequirementError(
                "part of the input to remain", f"it crops all of axis {axis}"
            )
        x = emit_take(context, x, axis, remaining)
    pad_before, pad_after = map(tuple, widths.clip(0).tolist())
    context.emit_operation(
        Pad(before=pad_before, after=pad_after, fill=fill)
        if any(pad_before + pad_after)
        else Reshape(),
        x,
    )
