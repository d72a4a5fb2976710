"""The entry point of TFLite import: converts a file to ONNX, and imports that as a `Model`.

If an operator has no converter, the model is truncated before it, provided that no layer with
weights follows.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from ...compute.litert import infer_tensor_shapes
from ...formats.affine import AffineQuantParams
from ...graph.model import Model
from ...passes.network_passes.trained_formats import EXACT_NOTE, KEPT_NOTE
from ...support.errors import SystolixError, format_names, format_option, wrap_read_errors
from ..onnx.importer import import_graph
from ..onnx.model_file import resolve_input_shape
from ..onnx.stored_tensors import check_constant_sizes
from ..options import ModelOptions, Source
from . import conv_pool, data_movement, elementwise
from .model_file import TfliteFile, TfliteOperator, TfliteTensor
from .onnx_builder import OnnxBuilder, UnsupportedOperatorError

CONVERTERS = conv_pool.CONVERTERS | elementwise.CONVERTERS | data_movement.CONVERTERS
_DATA_MOVEMENT_OPERATORS = data_movement.CONVERTERS.keys() - {"CONCATENATION"}
_SAME_SCALE_OPERATORS = {
    *_DATA_MOVEMENT_OPERATORS,
    "AVERAGE_POOL_2D",
    "MAX_POOL_2D",
    "MAXIMUM",
    "MINIMUM",
}
"""LiteRT runs these on quantized values without rescaling, so their scales must be equal."""


@dataclass(frozen=True)
class ConversionResult:
    """The operators that were converted to ONNX, and the tensors that are their outputs."""

    operators: list[TfliteOperator]
    outputs: list[TfliteTensor]
    unsupported: dict[TfliteOperator, str]
    """Maps tensor operator that cannot be converted to the reason."""
    dropped: list[TfliteOperator]
    """The unsupported operators, and those that depend on them."""


def import_tflite(path: Path, options: ModelOptions, sample: Source | None) -> Model:
    with wrap_read_errors(path, "TFLite"):
        file = TfliteFile.from_path(path)
        files = (path, *file.external_files)
        file = _resolve_shapes(file, options, sample)
        names = (tensor.name for operator in file.operators for tensor in operator.outputs)
        builder = OnnxBuilder(file.input, names)
        conversion = _convert_operators(file, builder)
        has_range_end = options.layers is not None and not options.layers.endswith("..")
        notes = _make_truncation_notes(conversion, has_range_end)
        graph = builder.build_model(conversion.outputs)
    model = import_graph(graph, path.stem, options, sample)
    starts_at_input = model.network.sole_input.name == file.input.name
    is_whole_model = starts_at_input and model.network.outputs == tuple(
        output.name for output in conversion.outputs
    )
    if not is_whole_model:
        notes.append("LiteRT cannot run a layer range, so comparisons run it under ONNX Runtime.")
    # LiteRT rounds differently, so the notes must not claim bit-exact results.
    return replace(
        model,
        input_quant_params=_get_input_quantization(file.input) if starts_at_input else None,
        tflite=(lambda: _make_reference_flatbuffer(file, conversion)) if is_whole_model else None,
        stem=model.stem
        and replace(model.stem, input_quant_params=_get_input_quantization(file.input)),
        notes=(*(KEPT_NOTE if note == EXACT_NOTE else note for note in model.notes), *notes),
        files=files,
    )


def _resolve_shapes(file: TfliteFile, options: ModelOptions, sample: Source | None) -> TfliteFile:
    """Resolve a dynamic input size, and replace the file's placeholder shapes to match."""
    declared = helper.make_tensor_value_info("", TensorProto.FLOAT, file.input.signature)
    shape = resolve_input_shape(declared, options.input_shape, sample)
    if shape[1:] == file.input.shape[1:]:
        return file
    resized = file.replace_shapes({file.input.index: shape})
    return resized.replace_shapes(infer_tensor_shapes(resized.flatbuffer))


def _get_data_inputs(operator: TfliteOperator) -> Iterator[TfliteTensor]:
    """Yield the operator's inputs, except one that only restates the output's shape."""
    shape_input = data_movement.SHAPE_INPUTS.get(operator.kind)
    return (
        tensor for index, tensor in enumerate(operator.inputs) if tensor and index != shape_input
    )


def _find_ancestors(
    outputs: Collection[TfliteTensor],
    operators: Sequence[TfliteOperator],
    get_inputs: Callable[[TfliteOperator], Iterable[TfliteTensor]] = _get_data_inputs,
) -> list[TfliteOperator]:
    """Return the operators that `outputs` depend on, in execution order."""
    required, ancestors = set(outputs), []
    for operator in reversed(operators):
        if not required.isdisjoint(operator.outputs):
            required.update(get_inputs(operator))
            ancestors.append(operator)
    return ancestors[::-1]


def _convert_operators(file: TfliteFile, builder: OnnxBuilder) -> ConversionResult:
    """Convert tensor operator that is supported and depends on no unsupported one."""
    live_operators = _find_ancestors(file.outputs, file.operators)
    operands = (tensor for operator in live_operators for tensor in _get_data_inputs(operator))
    check_constant_sizes(tensor.shape for tensor in operands if tensor.raw_data is not None)
    converted, dropped, unsupported = [], [], {}
    unavailable: set[TfliteTensor] = set()
    for operator in live_operators:
        if unavailable.isdisjoint(_get_data_inputs(operator)):
            try:
                _convert_operator(builder, operator)
                converted.append(operator)
                continue
            except UnsupportedOperatorError as reason:
                unsupported[operator] = str(reason)
        dropped.append(operator)
        unavailable.update(operator.outputs)
    variable_tensors = {file.input}
    for operator in converted:
        if not variable_tensors.isdisjoint(_get_data_inputs(operator)):
            variable_tensors.update(operator.outputs)
    ends = [
        *file.outputs,
        *(tensor for operator in dropped for tensor in _get_data_inputs(operator)),
    ]
    outputs = [
        tensor
        for tensor in dict.fromkeys(ends)
        if tensor in variable_tensors and tensor is not file.input
    ]
    if not unsupported and outputs != file.outputs:
        names = format_names([tensor.name for tensor in file.outputs])
        raise SystolixError(f"its outputs ({names}) are not all computed from its input")
    return ConversionResult(_find_ancestors(outputs, converted), outputs, unsupported, dropped)


def _make_truncation_notes(conversion: ConversionResult, has_range_end: bool) -> list[str]:
    """Return a note if the model was truncated.

    Raise `SystolixError` if that drops a layer with weights and the `layers` option sets no end.
    """
    if not conversion.unsupported:
        return []
    first, reason = next(iter(conversion.unsupported.items()))
    problem = f"operator {first.index} ({first.kind}) is not supported: {reason}"
    if not conversion.outputs:
        raise SystolixError(problem)
    if not has_range_end and any(
        operator.kind in conv_pool.WEIGHTED_OPERATORS for operator in conversion.dropped
    ):
        layers_option = format_option("layers", f"..{conversion.operators[-1].name}")
        raise SystolixError(
            f"{problem}. Layers with weights follow it; stop before it with {layers_option}"
        )
    kinds = format_names(dict.fromkeys(operator.kind for operator in conversion.unsupported))
    names = ", ".join(operator.name for operator in conversion.outputs)
    return [
        f"The model is truncated before {kinds}, which is not supported. Its outputs are {names}."
    ]


def _convert_operator(builder: OnnxBuilder, operator: TfliteOperator) -> None:
    if operator.kind not in CONVERTERS:
        raise UnsupportedOperatorError("Systolix has no converter for it")
    has_float_outputs = all(tensor.is_float or tensor.is_quantized for tensor in operator.outputs)
    if not has_float_outputs and operator.kind not in elementwise.INDEX_OPERATORS:
        raise UnsupportedOperatorError(f"its output is unquantized {operator.output.type}")
    if operator.kind in _SAME_SCALE_OPERATORS and not _has_uniform_quantization(operator):
        raise UnsupportedOperatorError("its tensors differ in scale, which LiteRT ignores")
    builder.convert_operator(operator, CONVERTERS[operator.kind])


def _has_uniform_quantization(operator: TfliteOperator) -> bool:
    """Whether the tensors' scales and zero points agree, to about one step over an 8-bit range."""
    tensors = (*_get_data_inputs(operator), *operator.outputs)
    quantized = [
        tensor for tensor in tensors if tensor.is_quantized and tensor.type == operator.output.type
    ]
    return all(
        np.allclose(tensor.scales, quantized[0].scales, rtol=2**-8, atol=0)
        and np.allclose(tensor.zero_points, quantized[0].zero_points, rtol=0, atol=1)
        for tensor in quantized
    )


def _make_reference_flatbuffer(file: TfliteFile, conversion: ConversionResult) -> bytes:
    """Return the flatbuffer without the operators that truncation dropped."""
    if not conversion.unsupported:
        return file.flatbuffer
    operators = _find_ancestors(
        conversion.outputs, file.operators, lambda operator: filter(None, operator.inputs)
    )
    return file.extract_subgraph(operators, conversion.outputs)


def _get_input_quantization(tensor: TfliteTensor) -> AffineQuantParams | None:
    """Return an integer input's type and quantization parameters, or `None` for a float input."""
    if tensor.is_float:
        return None
    if not tensor.is_quantized:
        return AffineQuantParams(dtype=tensor.dtype.name)
    return AffineQuantParams(
        dtype=tensor.dtype.name,
        scale=float(tensor.scales[0]),
        zero_point=int(tensor.zero_points[0]),
    )
