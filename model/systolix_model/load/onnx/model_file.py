"""The first step of ONNX import: reads the file, finds its input and resolves the input's shape."""

from pathlib import Path

import ml_dtypes
import onnx
import onnx.inliner

from ...ops.shapes import check_shape, format_shape
from ...ops.window import Shape
from ...support.errors import SystolixError, format_names, format_option, wrap_read_errors
from ..inputs.sources import SampleInfo
from ..options import Sizes, Source, parse_numbers
from .nodes import MIN_OPSET, get_default_opset, get_node_inputs
from .stored_tensors import check_file_size, load_external_tensors


def read_model(path: Path) -> tuple[onnx.ModelProto, tuple[Path, ...]]:
    """Return the model, with external data loaded and functions inlined, and the paths read."""
    with wrap_read_errors(path, "ONNX"):
        check_file_size(path)
        model = onnx.load(path, format="protobuf", load_external_data=False)
    opset = get_default_opset(model)
    if not model.graph.output or opset is None:
        raise SystolixError(f"{path} is an incomplete ONNX model: it has no outputs or no opset")
    max_opset = onnx.defs.onnx_opset_version()
    if not MIN_OPSET <= opset <= max_opset:
        hint = "upgrade the onnx package" if opset > max_opset else "use onnx.version_converter"
        raise SystolixError(
            f"opset {opset} is outside the supported range {MIN_OPSET} to {max_opset}; {hint}"
        )

    with wrap_read_errors(path, "ONNX"):
        files = load_external_tensors(model, path)
        inlined = onnx.inliner.inline_local_functions(model) if model.functions else model
    return inlined, (path, *files)


def find_input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    """Return the only graph input that is used and has no initializer, or raise `SystolixError`."""
    initializers = {tensor.name for tensor in graph.initializer}
    used = {name for node in graph.node for name in get_node_inputs(node)}
    used.update(output.name for output in graph.output)
    inputs: list[onnx.ValueInfoProto] = [
        value for value in graph.input if value.name in used and value.name not in initializers
    ]
    if len(inputs) != 1:
        names = format_names([value.name for value in inputs]) or "none"
        raise SystolixError(
            f"a model needs exactly one input, with its weights stored inside; this has {names}"
        )
    return inputs[0]


def has_dynamic_batch(value: onnx.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    return not tensor.HasField("shape") or any(dim.dim_value < 1 for dim in tensor.shape.dim[:1])


def has_dynamic_size(value: onnx.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    return not tensor.HasField("shape") or any(dim.dim_value < 1 for dim in tensor.shape.dim[1:])


def get_integer_range(element_type: int) -> tuple[int, int] | None:
    """Return the minimum and maximum of an ONNX integer or boolean type, or `None` for a float."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    if dtype.name == "bool":
        return 0, 1
    if "int" not in dtype.name:
        return None
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def resolve_input_shape(
    input_info: onnx.ValueInfoProto, input_shape: Sizes | None, sample: Source | None
) -> Shape:
    """Return the input's shape, including the batch axis. A dynamic batch size becomes 1.

    Other dynamic sizes come from `input_shape` (without the batch axis), or else from `sample`.
    """
    tensor = input_info.type.tensor_type
    declared = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    if tensor.HasField("shape") and not declared:
        return ()
    batch, *sizes = declared or [None]
    description = "x".join(str(size or "?") for size in sizes) if declared else "any shape"
    if input_shape is not None:
        shape = parse_numbers("the input shape", input_shape, int)
    elif declared and None not in sizes:
        shape = tuple(size for size in sizes if size)
    elif sample is not None:
        shape = _infer_sample_shape(SampleInfo.from_source(sample), sizes)
    else:
        raise SystolixError(
            f"the input's size is dynamic ({description}); give {format_option('input_shape')}"
        )
    is_compatible = len(shape) == len(sizes) and all(
        size in (None, actual) for size, actual in zip(sizes, shape, strict=True)
    )
    if declared and not is_compatible:
        raise SystolixError(f"the model takes samples of {description}, not {format_shape(shape)}")
    check_shape("the input", shape)
    return (batch or 1, *shape)


def _infer_sample_shape(sample: SampleInfo, sizes: list[int | None]) -> Shape:
    """Return the sample's shape in the input's layout. `sizes` has `None` for dynamic axes."""
    if not sample.is_image:
        return sample.shape[-len(sizes) :] if sizes else sample.shape[1:]
    if len(sizes) != len(sample.shape):
        return sample.shape
    channels, height, width = sample.shape
    is_channels_last = sizes[0] not in (1, 3) and sizes[-1] in (1, 3)
    image_shape = (height, width, channels) if is_channels_last else sample.shape
    return tuple(size or actual for size, actual in zip(sizes, image_shape, strict=True))
