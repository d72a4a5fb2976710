"""The compiler's front end: from an importer's operation graph to a float `Network`.

1. `graph_passes` rewrite the operation graph, and assign unsupported nodes to the host.
2. `layout` lowers it to the layer graph, with one channels-first layer for each node.
3. `layer_passes` fuse those layers. If `select_host_nodes` then finds layers that are better on the
host, their nodes are assigned to it, and steps 2 and 3 are repeated.
4. `finalize` makes the `Network`, on which the importer runs `network_passes`.

`ir` defines both graphs. Each pass reports its result to `trace_ir`, to be printed or verified.
"""

import numpy as np

from ..graph.ir_text import NetworkIr
from ..support.ir_trace import trace_ir
from .finalize import ImportedNetwork, finalize_network
from .graph_passes.activation_patterns import match_activations
from .graph_passes.core_limits import enforce_core_limits
from .graph_passes.dequantize import dequantize_graph
from .graph_passes.host_assignment import assign_requested_host_nodes, assign_to_host
from .graph_passes.input_normalization import keep_normalization_in_float
from .graph_passes.prelu_patterns import match_prelus
from .graph_passes.shuffle_patterns import match_shuffles
from .graph_passes.singularities import keep_singular_operands_in_float
from .graph_passes.trained_roundings import assign_float_roundings
from .ir.layer_graph import LayerGraph
from .ir.operation_graph import OperationGraph
from .layer_passes.affine_lowering import lower_affines
from .layer_passes.consumer_folding import fold_into_consumers
from .layer_passes.fusions import (
    fold_scales,
    fuse_activations,
    fuse_residuals,
    hoist_activations,
    merge_slices,
)
from .layer_passes.host_selection import select_host_nodes
from .layer_passes.output_scales import normalize_output_channels
from .layer_passes.rounding_fusion import fuse_roundings
from .layer_passes.space_to_depth_folding import fold_space_to_depth
from .layout import lower_to_layers
from .network_passes.trained_formats import keep_trained_formats

GRAPH_PASSES = (
    assign_requested_host_nodes,
    dequantize_graph,
    match_prelus,
    match_activations,
    match_shuffles,
    keep_singular_operands_in_float,
    enforce_core_limits,
    assign_float_roundings,
    keep_normalization_in_float,
)
LAYER_PASSES = (
    fold_scales,
    fuse_residuals,
    fuse_activations,
    hoist_activations,
    fuse_roundings,
    merge_slices,
    fold_into_consumers,
    fold_space_to_depth,
    fold_into_consumers,  # Again, for a scale before the space-to-depth.
    lower_affines,
    fold_into_consumers,  # Again, for the reshapes that `lower_affines` adds.
)
PASSES = (
    *GRAPH_PASSES,
    lower_to_layers,
    *LAYER_PASSES,
    select_host_nodes,
    normalize_output_channels,
    finalize_network,
    keep_trained_formats,
)
"""Every pass, in order. Each is traced under its function's name."""


def make_network(graph: OperationGraph, name: str) -> ImportedNetwork:
    # Overflow in folding gives infinite weights, which `Network` rejects.
    with np.errstate(all="ignore"):
        trace_ir("import", graph)
        for run_pass in GRAPH_PASSES:
            run_pass(graph)
            trace_ir(run_pass.__name__, graph)
        layer_graph = _make_layer_graph(graph)
        while reasons := select_host_nodes(layer_graph):
            assign_to_host(graph, reasons)
            trace_ir("select_host_nodes", graph)
            layer_graph = _make_layer_graph(graph)
        normalize_output_channels(layer_graph)
        trace_ir("normalize_output_channels", layer_graph)
    imported = finalize_network(layer_graph, name)
    trace_ir("finalize_network", NetworkIr(imported.network))
    return imported


def _make_layer_graph(graph: OperationGraph) -> LayerGraph:
    layer_graph = lower_to_layers(graph)
    trace_ir("lower_to_layers", layer_graph)
    for run_pass in LAYER_PASSES:
        run_pass(layer_graph)
        layer_graph.eliminate_dead_layers()
        trace_ir(run_pass.__name__, layer_graph)
    return layer_graph
