"""Formats bytes as text for `$readmemh` and for C arrays. It is vectorized, as images are large."""

from collections.abc import Iterable, Mapping

import numpy as np

from systolix_model.formats import Array

C_LINE_BYTES = 16


def format_hex_words(data: bytes, word_bytes: int) -> bytes:
    """Return one little-endian word per line. The last word is padded with zeros."""
    padded = data + bytes(-len(data) % word_bytes)
    words = np.frombuffer(padded, np.uint8).reshape(-1, word_bytes)
    return words[:, ::-1].tobytes().hex("\n", word_bytes).encode() + b"\n"


def format_hex_images(images: Mapping[int, bytes], word_bytes: int) -> bytes:
    """Format `images`, keyed by byte offset. One at a nonzero offset gets an `@address` line."""
    return b"".join(
        (b"@%x\n" % (offset // word_bytes) if offset else b"") + format_hex_words(image, word_bytes)
        for offset, image in images.items()
    )


def format_hex_values(tensors: Iterable[Array]) -> bytes:
    """Return one quantized value per line, in 16-bit two's complement."""
    return format_hex_words(b"".join(values.astype("<u2").tobytes() for values in tensors), 2)


def format_c_initializer(data: bytes) -> str:
    """Return the lines between the braces of a C byte array's initializer."""
    literals = np.array([b"0x%02x, " % byte for byte in range(256)])[np.frombuffer(data, np.uint8)]
    characters = literals.view(np.uint8).reshape(len(data), -1)
    characters[C_LINE_BYTES - 1 :: C_LINE_BYTES, -1] = ord("\n")
    return characters.tobytes().decode().rstrip()
