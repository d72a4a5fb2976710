"""Escapes user-supplied names for Verilog, C and the terminal, and formats decibel values."""

import math
import re
from collections.abc import Iterable

from .errors import SystolixError

MAX_IDENTIFIER_LENGTH = 64

_UNSAFE_BYTE = re.compile(rb"[^\w .,:;/+=()\[\]<>-]")


def check_identifier(description: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or len(name) > MAX_IDENTIFIER_LENGTH:
        raise SystolixError(
            f"{description} must be a letter followed by letters, digits and underscores, "
            f"at most {MAX_IDENTIFIER_LENGTH} in all, not {name!r}"
        )


def to_identifier(text: str) -> str:
    """Convert `text` to a lower-case name that `check_identifier` accepts."""
    name = "_".join(re.findall(r"[a-z0-9]+", text.lower()))
    return (name if name[:1].isalpha() else f"model_{name}")[:MAX_IDENTIFIER_LENGTH].rstrip("_")


def make_unique_identifiers(names: Iterable[str]) -> dict[str, str]:
    """Map each name to an identifier, with a numeric suffix where two would collide."""
    name_by_identifier: dict[str, str] = {}
    for name in names:
        identifier, number = to_identifier(name), 1
        while identifier in name_by_identifier:
            number += 1
            identifier = f"{to_identifier(name)}_{number}"
        name_by_identifier[identifier] = name
    return {name: identifier for identifier, name in name_by_identifier.items()}


def escape_unprintable(text: str) -> str:
    """Escape control characters, including line breaks."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_decibels(value: float, unit: str = "") -> str:
    return {math.inf: "exact", -math.inf: "no signal"}.get(value, f"{value:.1f}{unit}")


def to_string_literal(text: str) -> str:
    """Return a string literal that is valid in C and Verilog, and safe inside their comments."""
    data = text.encode(errors="backslashreplace")
    return f'"{_UNSAFE_BYTE.sub(lambda byte: _escape_octal(byte[0]), data).decode()}"'


def _escape_octal(byte: bytes) -> bytes:
    return b"\\%03o" % ord(byte)
