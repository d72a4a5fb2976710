"""Maps each Amaranth signal to nets: one for each field of a struct or element of an array.

A layout whose fields overlap or leave gaps, such as a union, stays one vector. Its `Net.fields`
then name the bit ranges.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from amaranth.hdl import _ast

from .builders import make_constant
from .ir import BitRange, Field, Net

ast: Any = _ast
"""Amaranth's private syntax tree, which has no type stubs."""


class SignalTable:
    def __init__(self) -> None:
        self._nets: dict[int, dict[str, Net]] = {}

    def get_nets(self, signal: Any, *, split: bool = True) -> dict[str, Net]:
        """The nets of `signal` by name suffix (`_field`, or empty), least significant first.

        `split` has an effect only on the first call for a signal. Fields of zero width have no net.
        """
        if signal.duid not in self._nets:
            self._nets[signal.duid] = dict(_make_nets(signal, signal._format, signal, "", split))
        return self._nets[signal.duid]


def _make_nets(
    signal: Any, layout: Any, value: Any, suffix: str, split: bool
) -> Iterator[tuple[str, Net]]:
    start, stop = _locate_bits(value)
    members = _get_members(layout)
    ranges = [_locate_bits(_get_value(member)) for member in members.values()]
    is_contiguous = [start, *(end for _, end in ranges)] == [*(begin for begin, _ in ranges), stop]
    if split and members and is_contiguous:
        for name, member in members.items():
            yield from _make_nets(signal, member, _get_value(member), f"{suffix}_{name}", split)
    elif stop > start:
        fields = defaultdict(list)
        for (begin, end), field in _iter_fields(layout, ()):
            fields[begin - start, end - start].append(field)
        # Amaranth names a signal `$signal` or `$like` if it finds no variable name.
        is_anonymous = signal.name[:1] in ("", "$")
        net = Net(
            ("unnamed" if is_anonymous else signal.name.replace("__", "_")) + suffix,
            stop - start,
            signed=value.shape().signed,
            init=make_constant(signal.init >> start, stop - start).value,
            has_reset=not signal.reset_less,
            attributes=signal.attrs,
            fields=dict(fields),
            labels=_get_labels(signal, layout),
            is_anonymous=is_anonymous,
        )
        yield suffix, net


def _iter_fields(layout: Any, path: tuple[str, ...]) -> Iterator[tuple[BitRange, Field]]:
    for name, member in _get_members(layout).items():
        if isinstance(member, ast.Format.Struct | ast.Format.Array):
            yield from _iter_fields(member, (*path, name))
        else:
            value = _get_value(member)
            yield _locate_bits(value), Field((*path, name), value.shape().signed)


def _get_members(layout: Any) -> dict[str, Any]:
    """`layout` is a `Format`, which is all that a signal retains of its shape-castable."""
    match layout:
        case ast.Format.Struct():
            return dict(layout._fields)
        case ast.Format.Array():
            return {str(index): element for index, element in enumerate(layout._fields)}
    return {}


def _get_value(layout: Any) -> Any:
    return layout._chunks[0][0] if isinstance(layout, ast.Format) else layout._value


def _get_labels(signal: Any, layout: Any) -> dict[int, str]:
    if isinstance(layout, ast.Format.Enum):
        return dict(layout._variants)
    labels: dict[int, str] = {}
    if signal.decoder and signal.name.endswith("_state"):
        # An FSM's decoder returns "name/number", and raises KeyError after the last state.
        try:
            while len(labels) < 1 << len(signal):
                labels[len(labels)] = signal.decoder(len(labels)).rpartition("/")[0]
        except KeyError:
            pass
    return labels


def _locate_bits(value: Any) -> BitRange:
    """The range that a field, which is nested slices and sign casts, occupies in its signal."""
    match value:
        case ast.Slice():
            start = _locate_bits(value.value)[0] + value.start
            return start, start + len(value)
        case ast.Operator():
            return _locate_bits(value.operands[0])
    return 0, len(value)
