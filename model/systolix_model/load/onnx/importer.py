"""The entry point of ONNX import: runs each step from a file to a `Model`.

It also applies the `layers` option, which selects a range of layers. The layers before the range
become the model's `stem`, which computes the range's input in float.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto, helper

from ...formats.affine import AffineQuantParams
from ...graph.ir_text import NetworkIr
from ...graph.model import Model
from ...ops.shapes import format_shape
from ...passes import make_network
from ...passes.finalize import ImportedNetwork
from ...passes.ir.axis_view import drop_batch_axis
from ...passes.ir.operation_graph import OperationGraph, find_consumers_past_layout
from ...passes.ir.operations import Dequantize
from ...passes.network_passes.trained_formats import keep_trained_formats
from ...support.errors import SystolixError, format_option
from ...support.ir_trace import trace_ir
from ..inputs.quantized_input import has_pixel_range, make_pixel_preprocessing
from ..layer_range import (
    RANGE_SEPARATOR,
    LayerRange,
    extract_stem,
    extract_subnetwork,
    look_up_name,
)
from ..options import ModelOptions, Sizes, Source
from .aliases import NameIndex, find_selected_tensors, make_layer_aliases, make_name_index
from .batch import check_sample_independence, infer_batch_size
from .folded_graph import FoldedGraph
from .model_file import (
    find_input,
    get_integer_range,
    has_dynamic_batch,
    has_dynamic_size,
    read_model,
    resolve_input_shape,
)
from .nodes import get_node_inputs
from .original_graph import make_original_serializer
from .quantized.hoist_dequantize import hoist_dequantize_nodes
from .subgraphs import extract_subgraph_after, extract_subgraph_before
from .translate import translate_graph

INTEGER_NOTE = (
    "The model has integer operators, which stay on the host. "
    "To run them on the core, export it in float, or quantize it statically."
)
_INTEGER_OPERATOR = re.compile("^QLinear|^QGemm$|Integer$")


def import_onnx(path: Path, options: ModelOptions, sample: Source | None) -> Model:
    proto, files = read_model(path)
    return replace(import_graph(proto, path.stem, options, sample), files=files)


def import_graph(
    proto: ModelProto, name: str, options: ModelOptions, sample: Source | None
) -> Model:
    """Import a model that is in memory; `proto` is modified. `sample` resolves dynamic sizes."""
    hoist_dequantize_nodes(proto)
    input_info = find_input(proto.graph)
    # If the model's input shape is static, `input_shape` may describe the layer range's input.
    sizes = options.input_shape if has_dynamic_size(input_info) else None
    graph = FoldedGraph(proto, input_info, resolve_input_shape(input_info, sizes, sample))
    graph.batch_size = infer_batch_size(graph)
    names = make_name_index(graph)
    layer_range = (
        LayerRange() if options.layers is None else LayerRange.from_text(options.layers, names)
    )
    importer = _RangeImporter(
        graph, name, names, find_selected_tensors(graph, names, options.host or ())
    )
    start = importer.find_range_input(layer_range)
    if start and start in graph.dynamic_tensors:
        return importer.import_subgraph(start, layer_range, options.input_shape, sample)
    resolve_input_shape(input_info, options.input_shape, sample)
    return importer.import_range(layer_range)


@dataclass(frozen=True)
class _RangeImporter:
    """A folded graph and the options that apply to it, ready for a layer range to be imported."""

    graph: FoldedGraph
    name: str
    names: NameIndex
    host_tensors: set[str]
    """The output tensors of the nodes that the `host` option assigns to the host."""

    def import_range(self, layer_range: LayerRange) -> Model:
        graph, names = self.graph, self.names
        ir_graph = translate_graph(graph, self.host_tensors)
        has_pixel_input = _has_pixel_input(ir_graph, graph)
        imported = make_network(ir_graph, self.name)
        aliases = make_layer_aliases(graph, names, imported)

        # A range may start or end at a node that belongs to no layer, such as a reshape.
        if (start := self.find_range_input(layer_range)) and layer_range.first not in aliases:
            if start != graph.input:
                stem = import_graph(
                    extract_subgraph_before(graph, start), self.name, ModelOptions(), None
                )
                return replace(self.import_subgraph(start, layer_range), stem=stem)
            layer_range = replace(layer_range, first=None)
        extra_outputs = {
            end: names[end][-1]
            for end in layer_range.last_names
            if end in names and end not in aliases
        }
        _check_static_shapes(
            graph, extra_outputs.values() if layer_range.last_names else graph.outputs
        )
        if extra_outputs:
            imported = make_network(
                translate_graph(graph, self.host_tensors, extra_outputs.values()), self.name
            )
            aliases = make_layer_aliases(graph, names, imported) | extra_outputs

        model = _make_range_model(graph, imported, layer_range.resolve_aliases(aliases))
        return replace(
            model,
            preprocessing=make_pixel_preprocessing(model.stem or model)
            if has_pixel_input
            else None,
            notes=(*_make_notes(graph), *ir_graph.notes, *model.notes),
        )

    def find_range_input(self, layer_range: LayerRange) -> str | None:
        """Return the first variable input of the range's first node, if the range names one."""
        nodes = map(self.graph.get_producer, self.names.get(layer_range.first or "", ()))
        inputs = (name for node in nodes for name in get_node_inputs(node))
        return next((name for name in inputs if name not in self.graph.constants), None)

    def import_subgraph(
        self,
        start: str,
        layer_range: LayerRange,
        shape: Sizes | None = None,
        sample: Source | None = None,
    ) -> Model:
        """Import the subgraph whose input is the tensor `start`, in its ONNX layout."""
        ends = [look_up_name(end, self.names, "node")[-1] for end in layer_range.last_names]
        subgraph = extract_subgraph_after(self.graph, start, ends)
        options = ModelOptions(
            input_shape=shape,
            layers=RANGE_SEPARATOR + ",".join(layer_range.last_names) if ends else None,
            host=[
                name
                for node in subgraph.graph.node
                for name in node.output
                if name in self.host_tensors
            ],
        )
        return import_graph(subgraph, self.name, options, sample)


def _check_static_shapes(graph: FoldedGraph, outputs: Iterable[str]) -> None:
    for name in filter(graph.dynamic_tensors.__contains__, outputs):
        raise SystolixError(
            f"{graph.dynamic_tensors[name]}; "
            f"select a layer range before or after it with {format_option('layers', 'FIRST..LAST')}"
        )


def _has_pixel_input(ir_graph: OperationGraph, graph: FoldedGraph) -> bool:
    """Whether the input is 8-bit, and is dequantized to a usual range for image pixels."""
    dtype = helper.tensor_dtype_to_np_dtype(graph.get_element_type(graph.input)).name
    first_operations = [
        node.operation
        for node in find_consumers_past_layout(ir_graph.input, ir_graph.get_consumers())
    ]
    return dtype in ("int8", "uint8") and all(
        isinstance(operation, Dequantize)
        and has_pixel_range(
            AffineQuantParams(
                dtype=dtype,
                scale=operation.params.scale,
                zero_point=int(operation.params.zero_point),
            )
        )
        for operation in first_operations
    )


def _make_range_model(
    graph: FoldedGraph, imported: ImportedNetwork, layer_range: LayerRange
) -> Model:
    """Make the model of `layer_range`, with its float reference and trained formats."""
    full_network = imported.network
    network = (
        full_network
        if layer_range == LayerRange()
        else extract_subnetwork(full_network, layer_range)
    )
    original = make_original_serializer(graph, network, imported.counterparts)
    if has_dynamic_batch(find_input(graph.model.graph)):
        tensors = {layer: tensor for layer, (tensor, _) in imported.counterparts.items()}
        check_sample_independence(
            graph,
            [output if output in graph.outputs else tensors[output] for output in network.outputs],
        )
    input_range, stem = (
        get_integer_range(graph.get_element_type(graph.input)),
        extract_stem(full_network, network),
    )
    trained = keep_trained_formats(full_network, imported.formats)
    if network is not full_network:
        input_formats = {
            name: input_format
            for name, input_format in trained.formats.items()
            if name in network.input_names
        }
        trained = keep_trained_formats(network, {**imported.formats, **input_formats})
    trace_ir("keep_trained_formats", NetworkIr(trained.network))
    return Model(
        network=trained.network,
        recipe=trained.recipe,
        original=original,
        input_range=None if stem else input_range,
        stem=stem and replace(stem, input_range=input_range),
        notes=trained.notes,
    )


def _make_notes(graph: FoldedGraph) -> tuple[str, ...]:
    notes = []
    if any(_INTEGER_OPERATOR.search(node.op_type) for node in graph.nodes):
        notes.append(INTEGER_NOTE)
    shape = graph.get_shape(graph.input)
    if shape == drop_batch_axis(shape):
        notes.append(
            f"The graph's first axis is not a batch, so its whole input, {format_shape(shape)}, "
            "is one sample, and outputs gain a first axis."
        )
    return tuple(notes)
