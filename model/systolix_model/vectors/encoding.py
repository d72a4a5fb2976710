"""Encodes a vector as a hex file, a `.npy` file, or a C array initializer."""

import io
from collections.abc import Iterator

import numpy as np

from ..ops.common.vector import Vector

_C_LINE_COLUMNS = 96
_C_BLOCK_LINES = 4096


def to_hex_file(vector: Vector) -> bytes:
    """One word per line with no comments, which `$readmemh` and simple parsers both accept."""
    byte_count, digit_count = vector.dtype.itemsize, -(-vector.bits // 4)
    words = vector.quantized_values.astype(f"u{byte_count}").ravel() & (1 << vector.bits) - 1
    text = words.astype(f">u{byte_count}").tobytes().hex("\n", byte_count).encode() + b"\n"
    return np.frombuffer(text, np.uint8).reshape(len(words), -1)[:, -digit_count - 1 :].tobytes()


def to_npy_file(vector: Vector) -> bytes:
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(vector.quantized_values, vector.dtype), allow_pickle=False)
    return file.getvalue()


def to_c_initializer(vector: Vector) -> Iterator[str]:
    """Yield the lines between an array's braces, `_C_BLOCK_LINES` at a time."""
    values = vector.quantized_values.ravel()
    max_digits = max(len(str(values.min())), len(str(values.max())))
    values_per_line = _C_LINE_COLUMNS // (max_digits + 1)
    for start in range(0, len(values), values_per_line * _C_BLOCK_LINES):
        block = values[start : start + values_per_line * _C_BLOCK_LINES].tolist()
        line_count, remainder = divmod(len(block), values_per_line)
        pattern = ["%d," * values_per_line] * line_count + ["%d," * remainder] * bool(remainder)
        yield "\n".join(pattern) % tuple(block)
