"""Compares a dump from a user's design with the expected vectors, and explains mismatches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..ops.shapes import format_shape
from ..support.errors import SystolixError, format_option
from . import BASES, ORDERS, RESULT_ROLES, Base, Order, ResultRole
from .decoding import INVALID_VALUE, MISSING, DecodedDump, ExpectedTensor, decode_dump
from .dump import Dump, parse_array_dump, read_dump
from .manifest import LayerVectors, read_manifest
from .tensors import reorder_axes

MAX_DUMP_WORD_BITS = 256


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    index: int
    """Zero-based, in the dump's order."""
    position: dict[str, int]
    expected: int
    got: int | None
    """`None` if the word is missing, has x or z digits, or is not a representable value."""
    word: str | None
    """The word's text in the dump."""

    def __str__(self) -> str:
        position_text = ", ".join(f"{axis} {index}" for axis, index in self.position.items())
        if self.word is None:
            got = "nothing"
        elif self.got is None or self.word == str(self.got):
            got = self.word
        else:
            got = f"{self.got} (written {self.word})"
        return f"value {self.index} ({position_text}): expected {self.expected}, got {got}"


@dataclass(frozen=True, kw_only=True)
class Check:
    passed: bool
    layer: str
    against: ResultRole
    base: Base
    outputs: int
    mismatches: int
    """Includes the missing values."""
    missing: int
    surplus: int
    first: Mismatch | None
    constant: int | None
    """The expected value, if all are equal. A design with a stuck output could then pass."""
    hints: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        value_kind = "outputs" if self.against == "output" else "sums"
        values = f"{self.outputs:,} {value_kind} of layer {self.layer!r}"
        if self.passed:
            lines = [f"PASSED all {values} match (read as {self.base})"]
            if (constant := self.constant) is not None:
                lines.append(f"Every value is the same constant, {constant}, so this shows little.")
            return "\n".join([*lines, *self.hints])
        lines = [f"FAILED {self.mismatches:,} of {values} differ (read as {self.base})"]
        if self.first is not None:
            lines.append(f"First mismatch: {self.first}")
        if self.missing:
            lines.append(f"The dump lacks {self.missing:,} of the values.")
        if self.surplus:
            lines.append(f"The dump has {self.surplus:,} more past the last value.")
        return "\n".join([*lines, *self.hints])


def check_dump(
    folder: str | PathLike[str],
    dump: str | PathLike[str] | NDArray[np.generic],
    *,
    layer: str | None = None,
    against: ResultRole = "output",
    base: Base | None = None,
    order: Order | None = None,
    word_bits: int | None = None,
) -> Check:
    """Compare a dump with a layer's expected output, or with its sums before rounding.

    `order` is the dump's, if it is not that of the vectors. `word_bits` is the width of its two's
    complement words, which is needed if they are unsigned decimals, or narrower than the vectors'.
    """
    _check_options(against, base, order, word_bits)
    manifest = read_manifest(Path(folder))
    vectors, order = manifest.find_layer(layer), order or manifest.order
    if isinstance(dump, np.ndarray):
        parsed_dump = parse_array_dump("the array", dump, base)
    elif isinstance(dump, str | PathLike):
        parsed_dump = read_dump(Path(dump), base)
    else:
        raise SystolixError(f"a dump is a file or a numpy array, not {type(dump).__name__}")
    expected = _load_expected(Path(folder), vectors, against, order)
    _check_shape(parsed_dump, expected)
    if (
        1
        < parsed_dump.comma_count
        == len(parsed_dump.word_indices) - expected.quantized_values.size
    ):
        raise SystolixError(
            f"{parsed_dump.name} has one value too many for each of its "
            f"{parsed_dump.comma_count:,} commas, "
            "which separate values; write decimal points, and no index column"
        )
    decoded = decode_dump(parsed_dump, expected, None if word_bits is None else int(word_bits))
    is_mismatch = decoded.quantized_values != expected.quantized_values.ravel()
    if decoded.ambiguous_count and not is_mismatch.any() and not decoded.surplus_count:
        raise SystolixError(
            f"{parsed_dump.name} has too few digits to tell "
            f"{decoded.ambiguous_count:,} of its values from "
            "adjacent quantized values, though none mismatches; print integers, or 17 digits"
        )
    minimum, maximum = int(expected.quantized_values.min()), int(expected.quantized_values.max())
    check = Check(
        passed=not is_mismatch.any() and not decoded.surplus_count,
        layer=vectors.name,
        against=against,
        base=decoded.base,
        outputs=is_mismatch.size,
        mismatches=int(is_mismatch.sum()),
        missing=int((decoded.word_indices == MISSING).sum()),
        surplus=decoded.surplus_count,
        first=_describe_mismatch(parsed_dump, decoded, expected, int(is_mismatch.argmax()))
        if is_mismatch.any()
        else None,
        constant=minimum if minimum == maximum and is_mismatch.size > 1 else None,
    )
    if not is_mismatch.any():
        return check
    hints = tuple(_diagnose_mismatches(Path(folder), vectors, against, order, decoded))
    if not hints and word_bits is None:
        hints = _explain_unsigned_decimals(parsed_dump, decoded, expected)
    return replace(check, hints=hints)


def _check_options(against: str, base: str | None, order: str | None, bits: int | None) -> None:
    options = (("against", against, RESULT_ROLES), ("base", base, BASES), ("order", order, ORDERS))
    for name, value, choices in options:
        if value is not None and value not in choices:
            raise SystolixError(
                f"{format_option(name)} is one of {', '.join(choices)}, not {value!r}"
            )
    if bits is not None and bits not in range(2, MAX_DUMP_WORD_BITS + 1):
        raise SystolixError(
            f"{format_option('word_bits')} must be 2 to {MAX_DUMP_WORD_BITS}, not {bits!r}"
        )


def _load_expected(
    directory: Path, layer: LayerVectors, role: ResultRole, order: Order
) -> ExpectedTensor:
    try:
        tensor = layer.tensors[role]
        stored = np.lib.format.open_memmap(directory / tensor.npy, mode="r")
        quantized_values = stored.reshape(tensor.shape).astype(np.int64, casting="safe")
        # An average's fraction bits vary by position; all others' by channel.
        fixed_axes = (
            {"sample", "channel"} if "reciprocal" in layer.tensors else {*tensor.axes} - {"channel"}
        )
        sizes = [
            1 if axis_name in fixed_axes else size
            for axis_name, size in zip(tensor.axes, tensor.shape, strict=True)
        ]
        fracs = np.reshape(tensor.fracs, sizes) if tensor.fracs else np.array(tensor.frac, np.int64)
        by_channel = [-1 if axis == "channel" else 1 for axis in tensor.axes]
        inverse_scales, zero_points = (
            np.reshape(channel_values, by_channel)
            for channel_values in (tensor.gains or 1, tensor.zeros or 0)
        )
        scales, zero_points, _ = np.broadcast_arrays(
            np.ldexp(1 / inverse_scales, -fracs), zero_points, quantized_values
        )
    except KeyError, OSError, TypeError, ValueError:
        raise SystolixError(
            f"the {role} of layer {layer.name!r} in {directory} is missing or damaged; "
            "write the vectors again"
        ) from None
    axes = reorder_axes(tensor.axes, order)
    permutation = list(map(tensor.axes.index, axes))
    return ExpectedTensor(
        quantized_values=np.ascontiguousarray(quantized_values.transpose(permutation)),
        scales=scales.transpose(permutation).ravel(),
        zero_points=zero_points.transpose(permutation).ravel(),
        axes=axes,
        signed=tensor.signed,
        bits=tensor.bits,
    )


def _check_shape(dump: Dump, expected: ExpectedTensor) -> None:
    """Require an array to be flat, or to have the tensor's shape apart from axes of size 1."""
    actual_sizes, expected_sizes = (
        [size for size in shape if size != 1]
        for shape in (dump.shape or (), expected.quantized_values.shape)
    )
    if len(actual_sizes) > 1 and actual_sizes != expected_sizes:
        raise SystolixError(
            f"{dump.name} is {format_shape(dump.shape or ())}, not flat or "
            f"{format_shape(expected.quantized_values.shape)} ({', '.join(expected.axes)}); "
            f"{format_option('order')} selects the position of its channel axis"
        )


def _describe_mismatch(
    dump: Dump, decoded: DecodedDump, expected: ExpectedTensor, index: int
) -> Mismatch:
    position = map(int, np.unravel_index(index, expected.quantized_values.shape))
    actual, word_index = int(decoded.quantized_values[index]), decoded.word_indices[index]
    return Mismatch(
        index=index,
        position=dict(zip(expected.axes, position, strict=True)),
        expected=int(expected.quantized_values.flat[index]),
        got=None if actual == INVALID_VALUE else actual,
        word=None if word_index == MISSING else dump.words[word_index],
    )


def _explain_unsigned_decimals(
    dump: Dump, decoded: DecodedDump, expected: ExpectedTensor
) -> tuple[str, ...]:
    """Return a hint if the dump is decimal text with no minus sign, though some are expected."""
    values = [int(value) for value in dump.values_by_base[decoded.base] if value is not None]
    if decoded.base != "dec" or dump.dtype is not None or expected.quantized_values.min() >= 0:
        return ()
    if min(values, default=-1) < 0 or (bits := max(values).bit_length()) < expected.bits:
        return ()
    return (
        "Decimals are read as written, and none is negative. If they are two's complement words, "
        f"print them as signed, or give their width, such as {format_option('word_bits', bits)}.",
    )


def _diagnose_mismatches(
    directory: Path, layer: LayerVectors, against: ResultRole, order: Order, decoded: DecodedDump
) -> Iterator[str]:
    """Yield the common causes of failure that are consistent with the whole dump."""
    for role in RESULT_ROLES:
        for candidate_order in dict.fromkeys((order, *ORDERS)):
            if np.array_equal(
                decoded.quantized_values,
                _load_expected(directory, layer, role, candidate_order).quantized_values.ravel(),
            ):
                options = [format_option("against", role)] * (role != against)
                options += [format_option("order", candidate_order)] * (candidate_order != order)
                yield f"All values match with {' '.join(options)}."
                return
    if (decoded.quantized_values == INVALID_VALUE).any():
        return
    expected = _load_expected(directory, layer, against, order).quantized_values.ravel()
    errors = decoded.quantized_values - expected
    if (bits := int(errors.max()).bit_length() - 1) > 1 and np.array_equal(
        decoded.quantized_values, expected % (1 << bits)
    ):
        yield (
            f"Negative values lack their sign extension above bit {bits - 1}. "
            f"If that is meant, all match with {format_option('word_bits', bits)}."
        )
    if against == "output" and np.count_nonzero(errors) > 1 and abs(errors).max() == 1:
        yield f"No value is off by more than one: the vectors' rounding is {layer.rounding}."
