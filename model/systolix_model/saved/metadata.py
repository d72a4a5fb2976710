"""Removing exporters' annotations from embedded models. They hold stack traces and source paths."""

from typing import TYPE_CHECKING

from ..compute.tflite_schema import pack_model, unpack_model

if TYPE_CHECKING:
    from google.protobuf.message import Message

_ONNX_ANNOTATIONS = frozenset({"doc_string", "metadata_props", "denotation"})


def strip_onnx_metadata(serialized: bytes) -> bytes:
    """Clear the annotations of every message. Bytes that are not a model are returned unchanged."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(serialized)
    except DecodeError:
        return serialized
    _clear_annotations(model)
    return bytes(model.SerializeToString())


def strip_tflite_metadata(flatbuffer: bytes) -> bytes:
    """Drop the description, the metadata (`debug_metadata` has source locations) and appendices."""
    model = unpack_model(flatbuffer)
    model.description = model.metadata = model.metadataBuffer = None
    used_buffers = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors or ()}
    for index, buffer in enumerate(model.buffers):
        if index not in used_buffers:
            buffer.data = None
    for graph in model.subgraphs:
        for owner in (graph, *(graph.operators or ())):
            owner.debugMetadataIndex = -1
    return pack_model(model)


def _clear_annotations(message: Message) -> None:
    for field, value in message.ListFields():
        if field.name in _ONNX_ANNOTATIONS:
            message.ClearField(field.name)
        elif field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                _clear_annotations(child)
