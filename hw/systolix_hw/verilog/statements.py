"""Lowers Amaranth's statements to assignments and conditionals."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .builders import make_conditional, make_select
from .ir import (
    Assignment,
    Branch,
    Conditional,
    Expression,
    Net,
    Operation,
    Statement,
    get_base_net,
    get_operands,
    iter_assignments,
)
from .signals import ast
from .values import UnsupportedConstructError, ValueLowering


def lower_statements(statements: Iterable[Any], values: ValueLowering) -> list[Statement]:
    lowered: list[Statement] = []
    for statement in statements:
        match statement:
            case ast.Assign(lhs=target):
                value = values.lower_value(statement.rhs, len(target))
                lowered += lower_assignment(target, 0, value, values)
            case ast.Switch(test=test, cases=cases):
                branches = [
                    Branch(values.lower_match(test, patterns), lower_statements(body, values))
                    for patterns, body, _ in cases
                ]
                is_case = _has_distinct_constants([patterns for patterns, _, _ in cases])
                lowered += make_conditional(branches, is_case=is_case)
            case _:
                raise UnsupportedConstructError(f"the statement {statement!r}")
    return lowered


def lower_assignment(
    target: Any, start: int, value: Expression, values: ValueLowering
) -> Iterator[Statement]:
    """Assign `value` to the bits of `target` from `start`, ignoring any beyond its ends."""
    stop = min(start + value.width, len(target))
    if stop <= max(start, 0):
        return
    value, start = make_select(value, max(-start, 0), stop - start), max(start, 0)
    match target:
        case ast.Slice():
            yield from lower_assignment(target.value, target.start + start, value, values)
        case ast.Operator(operands=[operand]):
            yield from lower_assignment(operand, start, value, values)
        case ast.Concat():
            for part in target.parts:
                yield from lower_assignment(part, start, value, values)
                start -= len(part)
        case ast.Part() | ast.SwitchValue():
            branches = [
                Branch(condition, [*lower_assignment(choice, offset + start, value, values)])
                for condition, choice, offset in _iter_choices(target, values)
            ]
            yield from make_conditional(branches, is_case=isinstance(target, ast.Part))
        case _:
            bits = make_select(values.lower_value(target), start, stop)
            offset = 0
            for part in get_operands(bits, "concat"):
                yield Assignment(part, make_select(value, offset, offset + part.width))
                offset += part.width


def _iter_choices(target: Any, values: ValueLowering) -> Iterator[tuple[Expression, Any, int]]:
    """Yield the condition, value and bit offset of each alternative of a dynamic target."""
    if isinstance(target, ast.SwitchValue):
        for patterns, choice in target.cases:
            yield values.lower_match(target.test, patterns), choice, 0
    else:
        offsets = range(0, len(target.value), target.stride)[: 1 << len(target.offset)]
        for index, offset in enumerate(offsets):
            yield values.lower_value(target.offset == index), target.value, offset


def _has_distinct_constants(cases: Sequence[Sequence[str] | None]) -> bool:
    patterns = [case[0] for case in cases if case and len(case) == 1 and "-" not in case[0]]
    return len(set(patterns)) == sum(case is not None for case in cases)


def infer_enables(statements: Iterable[Statement]) -> list[Statement]:
    """Rewrite `q <= enable ? d : q` as `if (enable) q <= d`, and merge adjacent equal enables."""
    rewritten: list[Statement] = []
    assigned_nets: set[Net] = set()
    for statement in statements:
        match statement:
            # After an earlier assignment, holding the old value would have to override it.
            case Assignment(target, Operation("mux", (enable, value, old_value))) if (
                old_value == target and get_base_net(target) not in assigned_nets
            ):
                statement = Conditional([Branch(enable, [Assignment(target, value)])])
        assigned_nets.update(get_base_net(item.target) for item in iter_assignments([statement]))
        match rewritten[-1:], statement:
            case [Conditional([first])], Conditional([second]) if (
                first.condition == second.condition
            ):
                rewritten[-1] = Conditional([Branch(first.condition, [*first.body, *second.body])])
            case _:
                rewritten.append(statement)
    return rewritten
