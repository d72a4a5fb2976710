"""Loads the constants that a TFLite model stores in other files, and embeds them in the model."""

from pathlib import Path
from typing import Any

import numpy as np

from ...compute.tflite_schema import import_schema
from ...support.errors import SystolixError

_HINT = "convert the model with its weights embedded"


def inline_external_buffers(model: Any, model_path: Path, max_bytes: int) -> tuple[Path, ...]:
    """Move each tensor's `external_buffer` into the `ModelT`, and return the files read."""
    tensors = [
        candidate
        for graph in model.subgraphs
        for candidate in graph.tensors or ()
        if candidate.externalBuffer
    ]
    declared = {entry.id: entry for entry in model.externalBuffers or ()}
    used_ids = dict.fromkeys(tensor.externalBuffer for tensor in tensors)
    if missing := used_ids.keys() - declared.keys():
        raise SystolixError(f"the file is corrupt: it has no external buffer {min(missing)}")
    if (size := sum(declared[buffer_id].length for buffer_id in used_ids)) > max_bytes:
        raise SystolixError(f"its external buffers hold {size:,} bytes; the limit is {max_bytes:,}")
    paths, buffer_indices = [], {}
    for external in map(declared.__getitem__, used_ids):
        if external.packing:
            packing = external.packing.decode(errors="replace")
            raise SystolixError(f"an external buffer has the unknown packing {packing!r}; {_HINT}")
        path = _find_file(model.externalBufferGroups[external.group].name, model_path)
        if (end := external.offset + external.length) > path.stat().st_size:
            raise SystolixError(f"{path} is truncated: the model needs {end:,} bytes of it")
        buffer = import_schema().BufferT()
        buffer.data = np.fromfile(path, np.uint8, external.length, offset=external.offset)
        buffer_indices[external.id] = len(model.buffers)
        model.buffers.append(buffer)
        paths.append(path)
    for tensor in tensors:
        tensor.buffer, tensor.externalBuffer = buffer_indices[tensor.externalBuffer], 0
    model.externalBuffers = model.externalBufferGroups = None
    return tuple(dict.fromkeys(paths))


def _find_file(group_name: bytes | None, model_path: Path) -> Path:
    name = (group_name or b"").decode(errors="replace")
    path = model_path.parent / name
    if not path.resolve().is_relative_to(model_path.parent.resolve()) or not path.is_file():
        raise SystolixError(
            f"its external buffers are in {name!r}, which is not a file in the model's directory; "
            f"copy it there, or {_HINT}"
        )
    return path
