"""Reads the tensor shapes in a serialized ONNX model by scanning protobuf's wire format.

This lets an oversized model be rejected in milliseconds. Protobuf's own parser cannot skip the
tensors' values, and takes twice the file's size in memory.
"""

from collections.abc import Iterator
from mmap import mmap

from google.protobuf.descriptor import Descriptor
from onnx import ModelProto, TensorProto

from ...ops.window import Shape

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def scan_tensor_shapes(data: mmap) -> Iterator[Shape]:
    """Yield the `dims` of every `TensorProto`, at any depth. Raise if `data` is malformed."""
    return _scan_message(data, range(len(data)), ModelProto.DESCRIPTOR)


def _scan_message(data: mmap, span: range, descriptor: Descriptor) -> Iterator[Shape]:
    if descriptor is TensorProto.DESCRIPTOR:
        dims = (
            field_span
            for number, field_span in _scan_fields(data, span)
            if number == TensorProto.DIMS_FIELD_NUMBER
        )
        yield tuple(size for field_span in dims for size in _decode_varints(data, field_span))
        return
    for number, field_span in _scan_fields(data, span):
        if (field := descriptor.fields_by_number.get(number)) and field.message_type:
            yield from _scan_message(data, field_span, field.message_type)


def _scan_fields(data: mmap, span: range) -> Iterator[tuple[int, range]]:
    """Yield the field number and the byte range of each field of the message at `span`."""
    end = span.start
    while end < span.stop:
        tag, start = _decode_varint(data, end)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, end = _decode_varint(data, start)
        elif wire_type == _DELIMITED:
            length, start = _decode_varint(data, start)
            end = start + length
        else:
            end = start + _FIXED_BYTES[wire_type]
        if not number or end > span.stop:
            raise ValueError(f"the file is corrupt or truncated at byte {start:,}")
        yield number, range(start, end)


def _decode_varints(data: mmap, span: range) -> Iterator[int]:
    offset = span.start
    while offset < span.stop:
        value, offset = _decode_varint(data, offset)
        yield value


def _decode_varint(data: mmap, start: int) -> tuple[int, int]:
    """Return the varint at `start` (seven bits per byte, lowest first) and its end offset."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError(f"the file is corrupt or truncated at byte {start:,}")
