"""Converts combinational statements to continuous assignments, one for each range of bits.

Unlike `always @*`, a continuous assignment cannot infer a latch, and every simulator evaluates it
at time zero.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from .builders import make_constant, make_mux, make_select
from .ir import (
    Assignment,
    Expression,
    Net,
    Statement,
    get_base_net,
    get_bit_range,
    iter_assignments,
)

type Segment = tuple[Net, int, int]
"""A net, and the start and stop of a range that no assignment covers only in part."""


def make_continuous_assignments(statements: Sequence[Statement]) -> list[Assignment]:
    boundaries: dict[Net, set[int]] = {}
    for assignment in iter_assignments(statements):
        net = get_base_net(assignment.target)
        boundaries.setdefault(net, {0, net.width}).update(get_bit_range(assignment.target))
    segments = {
        net: [(net, start, stop) for start, stop in pairwise(sorted(bits))]
        for net, bits in boundaries.items()
    }
    values: ChainMap[Segment, Expression] = ChainMap()
    for net in segments:
        for _, start, stop in segments[net]:
            values[net, start, stop] = make_constant((net.init or 0) >> start, stop - start)
    _execute_statements(statements, values, segments)
    return [Assignment(make_select(*segment), value) for segment, value in values.items()]


def _execute_statements(
    statements: Iterable[Statement],
    values: ChainMap[Segment, Expression],
    segments: Mapping[Net, Sequence[Segment]],
) -> None:
    """Execute `statements` symbolically, updating `values`."""
    for statement in statements:
        if isinstance(statement, Assignment):
            first, last = get_bit_range(statement.target)
            for net, start, stop in segments[get_base_net(statement.target)]:
                if first <= start < last:
                    bits = make_select(statement.value, start - first, stop - first)
                    values[net, start, stop] = bits
            continue
        merged = values.new_child()
        # Without a default, a `case` branch that does not assign a segment cannot affect it.
        is_exclusive = statement.is_case and statement.branches[-1].condition is not None
        for branch in reversed(statement.branches):
            taken = values.new_child()
            _execute_statements(branch.body, taken, segments)
            affected = [taken] if is_exclusive else [taken, merged]
            for segment in {key: None for scope in affected for key in scope.maps[0]}:
                merged[segment] = (
                    make_mux(branch.condition, taken[segment], merged[segment])
                    if branch.condition
                    else taken[segment]
                )
        values.update(merged.maps[0])
