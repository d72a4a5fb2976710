"""Converts between TFLite flatbuffers and the mutable objects of LiteRT's schema (`ModelT`)."""

from typing import Any

import numpy as np

from ..formats import Array
from .litert import import_litert

IDENTIFIER = b"TFL3"


def import_schema() -> Any:
    return import_litert("schema_py_generated")


def unpack_model(flatbuffer: bytes) -> Any:
    """Return a `ModelT` in which every buffer's bytes are its `data`, or that is `None`."""
    model = import_schema().ModelT.InitFromPackedBuf(flatbuffer)
    for buffer in model.buffers:
        buffer.data, buffer.offset, buffer.size = _get_buffer_data(flatbuffer, buffer), 0, 0
    return model


def pack_model(model: Any) -> bytes:
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())


def _get_buffer_data(flatbuffer: bytes, buffer: Any) -> Array | None:
    if buffer.offset > 1:  # Large models keep their constants after the flatbuffer.
        return np.frombuffer(flatbuffer, np.uint8, buffer.size, buffer.offset)
    return None if buffer.data is None or not len(buffer.data) else np.asarray(buffer.data)
