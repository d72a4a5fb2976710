"""Parses the dump that a simulator or an HLS testbench wrote, in every base that its syntax allows.

A word is the text of one value. A dump repeats few distinct words, so each is parsed once.
`decoding` then selects the base.
"""

import itertools
import math
import re
from array import array as packed_array
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..ops.shapes import format_shape
from ..ops.window import Shape
from ..support.errors import SystolixError, format_option
from . import BASES, Base

MAX_DUMP_BYTES = 1 << 30

Indices = NDArray[np.signedinteger]
Number = int | float | None
"""`None` is a word with x or z digits, NaN or infinity."""

# Each branch begins with a literal, which lets the search skip ahead. "#" must start its line.
_COMMENT = re.compile(r"//.*|#(?<![^\n]#).*|/\*(?s:.*?)(?:\*/|\Z)")
_CHUNK = re.compile(r"(?s:.{1,65536})\S*")
_SEPARATORS = str.maketrans(',;"', "   ")
_UNKNOWN = re.compile("[xz]|nan|inf")
_ADDRESS = re.compile(r"@([0-9a-f]{1,15})(?!\S)")
_SYNTAX: dict[Base, re.Pattern[str]] = {
    "hex": re.compile(r"[0-9a-fxz][0-9a-fxz_]{0,99}"),
    "dec": re.compile(r"[+-]?([0-9]{1,99}(\.[0-9]*)?(e[+-]?0*[0-9]{1,2})?|nan|inf)|[xz]"),
    "bin": re.compile(r"[01xz][01xz_]{0,199}"),
    "real": re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?0*[0-9]{1,3})?|nan|inf)"),
}
RADIX = {"hex": 16, "dec": 10, "bin": 2}


@dataclass(frozen=True, kw_only=True, eq=False)
class Dump:
    """The word at `addresses[n]` is `words[word_indices[n]]`."""

    name: str
    words: list[str]
    word_indices: Indices
    addresses: NDArray[np.int64]
    values_by_base: dict[Base, list[Number]]
    """The values of `words` in each base that is valid for all of them."""
    comma_count: int = 0
    shape: Shape | None = None
    """`None` for text, which is flat."""
    dtype: np.dtype[np.generic] | None = None
    """`None` for text."""


def read_dump(path: Path, base: Base | None) -> Dump:
    try:
        if path.stat().st_size > MAX_DUMP_BYTES:
            raise SystolixError(f"{path} is larger than the limit of {MAX_DUMP_BYTES:,} bytes")
        if path.suffix.lower() == ".npy":
            return parse_array_dump(str(path), np.lib.format.open_memmap(path, mode="r"), base)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SystolixError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SystolixError(f"{path} is neither UTF-8 text nor named .npy") from None
    except ValueError:
        raise SystolixError(f"{path} is not a complete .npy file of numbers") from None
    return parse_text_dump(str(path), text, base)


def parse_array_dump(name: str, array: NDArray[np.generic], base: Base | None) -> Dump:
    """Integers are quantized values. Floats are float values or, if all integral, possibly
    quantized.
    """
    if array.dtype.kind not in "iuf" or not array.size:
        raise SystolixError(
            f"{name} must hold numbers, not {format_shape(array.shape)} {array.dtype}"
        )
    distinct, word_indices = np.unique(array.ravel(), return_inverse=True)
    values = [value if math.isfinite(value) else None for value in distinct.tolist()]
    values_by_base: dict[Base, list[Number]] = {}
    if base in (None, "dec") and all(value is None or value % 1 == 0 for value in values):
        values_by_base["dec"] = values
    if base == "real" or (base is None and array.dtype.kind == "f"):
        values_by_base["real"] = values
    if not values_by_base:
        raise SystolixError(
            f"{format_option('base', base)} does not describe the {array.dtype} values of {name}"
        )
    return Dump(
        name=name,
        words=list(map(str, distinct.tolist())),
        word_indices=word_indices,
        addresses=np.arange(array.size),
        values_by_base=values_by_base,
        shape=array.shape,
        dtype=array.dtype,
    )


def parse_text_dump(name: str, text: str, base: Base | None) -> Dump:
    """Parse words separated by whitespace or CSV delimiters, with `$readmemh` comments and
    addresses.
    """
    # Comments leave their line breaks, so that an error can name its line.
    text = _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), text)
    comma_count = text.count(",")
    text = text.lower().translate(_SEPARATORS)
    first, *addressed_parts = _ADDRESS.split(text)
    starts = [0, *(int(address, 16) for address in addressed_parts[::2])]
    index_by_word: dict[str, int] = defaultdict(itertools.count().__next__)
    word_indices, run_boundaries = packed_array("i"), [0]
    for run in (first, *addressed_parts[1::2]):
        # Split in chunks, since a list of all words would be twenty times the text's size.
        for chunk in _CHUNK.finditer(run):
            word_indices.extend(map(index_by_word.__getitem__, chunk[0].split()))
        run_boundaries.append(len(word_indices))
    if not index_by_word:
        raise SystolixError(f"{name} holds no values")
    addresses = np.repeat(np.subtract(starts, run_boundaries[:-1]), np.diff(run_boundaries))
    addresses += np.arange(len(word_indices))
    # Only $writememh and $writememb write addresses.
    bases: tuple[Base, ...] = (base,) if base else ("hex", "bin") if addressed_parts else BASES
    return Dump(
        name=name,
        words=list(index_by_word),
        word_indices=np.asarray(word_indices),
        addresses=addresses,
        values_by_base=_parse_in_bases(name, text, list(index_by_word), bases),
        comma_count=comma_count,
    )


def _parse_in_bases(
    name: str, text: str, words: list[str], bases: tuple[Base, ...]
) -> dict[Base, list[Number]]:
    # On some words only, "0x" is a zero and an unknown digit. C's %#x writes zero bare.
    has_hex_prefix = all(word == "0" or re.fullmatch(r"0x\w+", word) for word in words)
    unprefixed_words = [word.removeprefix("0x") for word in words] if has_hex_prefix else words
    if unprefixed_words != words and "hex" in bases:
        bases = ("hex",)
    parsed = {
        base: _parse_words(unprefixed_words if base == "hex" else words, base) for base in bases
    }
    if values_by_base := {
        base: values for base, values in parsed.items() if len(values) == len(words)
    }:
        return values_by_base
    invalid_word = words[max(map(len, parsed.values()))]
    line = next(
        line_number
        for line_number, line in enumerate(text.split("\n"), 1)
        if invalid_word in line.split()
    )
    expected = f"a {bases[0]} value" if len(bases) == 1 else "a number like those before it"
    raise SystolixError(
        f"{name}, line {line}: {invalid_word[:40]!r} is not {expected}; "
        "a dump holds only values, comments and @addresses"
    )


def _parse_words(words: list[str], base: Base) -> list[Number]:
    """Return the values of `words`, up to the first word that is invalid in `base`."""
    values: list[Number] = []
    for word in words:
        if not _SYNTAX[base].fullmatch(word):
            break
        if _UNKNOWN.search(word):
            values.append(None)
        elif base == "real":
            values.append(float(word))
        elif base != "dec" or word.lstrip("+-").isdigit():
            values.append(int(word.replace("_", ""), RADIX[base]))
        elif (number := Decimal(word)) == int(number):
            values.append(int(number))
        else:
            break
    return values
