"""Checks the sizes of an ONNX model's stored tensors, and loads their external data."""

import mmap
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path

import onnx
from google.protobuf.message import Message
from onnx import SparseTensorProto, TensorProto, helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ...ops.shapes import MAX_WEIGHTS, format_shape
from ...support.errors import SystolixError
from .shape_scanner import scan_tensor_shapes

MAX_CONSTANT_VALUES = 2 * MAX_WEIGHTS - (1 << 20)
"""The limit per model. As float32 they fit the 2 GiB protobuf that ONNX Runtime is given."""
MAX_FILE_BYTES = (1 << 31) - 1


def check_constant_sizes(shapes: Iterable[Iterable[int]], existing_count: int = 0) -> None:
    """Check each shape's size, and the total with `existing_count` values, against the limits."""
    total = existing_count
    for shape in map(tuple, shapes):
        if prod(shape) > MAX_WEIGHTS or min(shape, default=0) < 0:
            raise SystolixError(
                f"it has a constant of {format_shape(shape)}; the limit is {MAX_WEIGHTS:,} values"
            )
        total += prod(shape)
    if total > MAX_CONSTANT_VALUES:
        raise SystolixError(
            f"the model declares {total:,} constant values; the limit is {MAX_CONSTANT_VALUES:,}"
        )


def check_file_size(path: Path) -> None:
    """Check the sizes of the file and of its tensors, without reading their values."""
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise SystolixError(f"it has {size:,} bytes; the format's limit is {MAX_FILE_BYTES:,}")
    if size > MAX_WEIGHTS // 4:  # At two bits per value, a smaller file cannot exceed the limits.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            check_constant_sizes(scan_tensor_shapes(data))


def load_external_tensors(model: onnx.ModelProto, path: Path) -> list[Path]:
    """Reject sparse or oversized tensors, embed external data, and return the files read."""
    for sparse in _find_messages(model, SparseTensorProto):
        raise SystolixError(
            f"the constant {sparse.values.name!r} of shape {list(sparse.dims)} is sparse, which is "
            "not supported; export the model with dense constants"
        )
    tensors = list(_find_messages(model, TensorProto))
    check_constant_sizes(tensor.dims for tensor in tensors)
    files = [
        _load_external_tensor(tensor, path) for tensor in tensors if uses_external_data(tensor)
    ]
    return list(dict.fromkeys(files))


def _find_messages[MessageType: Message](
    message: Message, message_type: type[MessageType]
) -> Iterator[MessageType]:
    """Yield each message of `message_type`, in subgraphs, functions and attributes too."""
    if isinstance(message, message_type):
        yield message
    if isinstance(message, TensorProto | onnx.ValueInfoProto):
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _find_messages(child, message_type)


def _load_external_tensor(tensor: TensorProto, path: Path) -> Path:
    """Embed one tensor's external data, and return the data file's path.

    Symbolic links are followed, as Hugging Face's cache needs, but never out of the model's
    directory.
    """
    data_info = ExternalDataInfo(tensor)
    file = path.parent / data_info.location
    if not file.is_file():
        raise SystolixError(f"its external data file {file} is missing")
    directories = (path.parent.resolve(), path.resolve().parent)
    if not any(map(file.resolve().is_relative_to, directories)):
        raise SystolixError(
            f"its external data, {file.resolve()}, is outside the model's directory; "
            "save the model again with the data beside it"
        )
    start, size = data_info.offset or 0, file.stat().st_size
    length = size - start if data_info.length is None else data_info.length
    max_length = prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    if start + length > size or not 0 <= length <= max_length:
        raise SystolixError(
            f"its external data file {file} has {size:,} bytes, but the tensor {tensor.name!r} "
            f"of at most {max_length:,} bytes declares offset {start:,} and length {length:,}"
        )
    with file.open("rb") as data:
        data.seek(start)
        tensor.raw_data = data.read(length)
    tensor.data_location = TensorProto.DEFAULT
    tensor.ClearField("external_data")
    return file
