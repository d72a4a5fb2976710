"""Constructors of expressions and conditionals, which fold constants and push selects to the nets.

Verilog-2005 can select bits only from a net, so every select that these functions eliminate saves
a temporary wire.
"""

import operator as python_operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

from .ir import Branch, Conditional, Constant, Expression, Net, Operation, Statement, get_operands

FALSE, TRUE = Constant(0, 1), Constant(1, 1)
BITWISE = {"&": python_operator.and_, "|": python_operator.or_, "^": python_operator.xor}
ARITHMETIC = {"+": python_operator.add, "-": python_operator.sub}
ORDERINGS = {
    "<": python_operator.lt,
    "<=": python_operator.le,
    ">": python_operator.gt,
    ">=": python_operator.ge,
}


def make_constant(value: int, width: int) -> Constant:
    return Constant(value & ((1 << width) - 1), width)


def make_select(value: Expression, start: int, stop: int) -> Expression:
    """Bits `start` to `stop - 1` of `value`."""
    width = stop - start
    if width == 0:
        return Constant(0, 0)
    if width == value.width:
        return value
    match value:
        case Constant(bits):
            return make_constant(bits >> start, width)
        case Operation("select", (base,), start=offset):
            return make_select(base, offset + start, offset + stop)
        case Operation("concat", parts):
            return _select_parts(parts, start, stop)
        case Operation("repeat", (part,)) if part.width == 1:
            return make_repeat(part, width)
        case Operation("repeat", (part,)):
            return _select_parts([part] * (value.width // part.width), start, stop)
        case Operation("mux", (condition, if_true, if_false)):
            return make_mux(condition, *(make_select(x, start, stop) for x in (if_true, if_false)))
        case Operation("~" | "&" | "|" | "^", operands):
            return rebuild_operation(
                value, [make_select(operand, start, stop) for operand in operands]
            )
        # The low bits of these results depend only on the low bits of their operands.
        case Operation("+" | "-", operands) if stop < value.width:
            narrowed = rebuild_operation(
                value, [make_select(operand, 0, stop) for operand in operands]
            )
            return make_select(narrowed, start, stop)
        case Operation("*", operands) if stop < value.width:
            factors = tuple(make_select(x, 0, min(stop, x.width)) for x in operands)
            return make_select(replace(value, operands=factors, width=stop), start, stop)
        case Operation("<<", (shifted, amount)) if stop < value.width:
            return make_select(make_shift("<<", make_select(shifted, 0, stop), amount), start, stop)
    return Operation("select", (value,), width, start)


def _select_parts(parts: Sequence[Expression], start: int, stop: int) -> Expression:
    selected = []
    for part in parts:
        if start < part.width and stop > 0:
            selected.append(make_select(part, max(start, 0), min(stop, part.width)))
        start, stop = start - part.width, stop - part.width
    return make_concat(selected)


def make_concat(parts: Iterable[Expression]) -> Expression:
    """`parts` are least significant first."""
    merged: list[Expression] = []
    for part in parts:
        for item in get_operands(part, "concat"):
            if merged and (joined := _join_adjacent(merged[-1], item)):
                merged[-1] = joined
            elif item.width:
                merged.append(item)
    if len(merged) <= 1:
        return merged[0] if merged else Constant(0, 0)
    return Operation("concat", tuple(merged), sum(part.width for part in merged))


def _join_adjacent(low: Expression, high: Expression) -> Expression | None:
    width = low.width + high.width
    match low, high:
        case Constant(low_bits), Constant(high_bits):
            return Constant(low_bits | high_bits << low.width, width)
        case Operation("select", base, start=start), Operation("select", other, start=middle):
            if base == other and middle == start + low.width:
                return make_select(base[0], start, start + width)
    (part,), (other_part,) = get_operands(low, "repeat"), get_operands(high, "repeat")
    return make_repeat(part, width // part.width) if part == other_part else None


def make_repeat(part: Expression, count: int) -> Expression:
    if count == 1 or isinstance(part, Constant):
        return make_concat([part] * count)
    return Operation("repeat", (part,), part.width * count)


def make_resize(value: Expression, width: int, *, signed: bool) -> Expression:
    """Truncate `value` to `width` bits, or extend it with its sign or with zeros."""
    if width <= value.width:
        return make_select(value, 0, width)
    padding = width - value.width
    if not signed or value.width == 0:
        return make_concat([value, Constant(0, padding)])
    match value:
        case Operation("mux", (condition, *choices)):
            return make_mux(condition, *(make_resize(x, width, signed=True) for x in choices))
    sign = make_select(value, value.width - 1, value.width)
    return make_concat([value, make_repeat(sign, padding)])


def make_not(value: Expression) -> Expression:
    match value:
        case Constant(bits, width):
            return make_constant(~bits, width)
        case Operation("~", (operand,)):
            return operand
    return Operation("~", (value,), value.width)


def make_reduction(operator: str, value: Expression) -> Expression:
    """`operator` is `&`, `|` or `^`."""
    if isinstance(value, Constant):
        ones = value.value.bit_count()
        return Constant(int({"&": ones == value.width, "|": ones > 0, "^": ones % 2}[operator]), 1)
    parts = get_operands(value, "concat")
    if len(parts) > 1 and (len(parts) == 2 or any(get_operands(x, "==")[1:] for x in parts)):
        bits = (make_reduction(operator, part) for part in parts)
        return reduce(partial(make_binary, operator), bits)
    return value if value.width == 1 else Operation(operator, (value,), 1)


def make_binary(operator: str, left: Expression, right: Expression) -> Expression:
    """A bitwise operation, sum or difference of operands of equal width, modulo that width."""
    zeros, ones = Constant(0, left.width), make_constant(-1, left.width)
    if isinstance(left, Constant) and isinstance(right, Constant):
        return make_constant((BITWISE | ARITHMETIC)[operator](left.value, right.value), left.width)
    if operator == "^" and left == right:
        return zeros
    identity = ones if operator == "&" else zeros
    if right == identity:
        return left
    if left == identity and operator != "-":
        return right
    if operator in ("&", "|") and make_not(identity) in (left, right):
        return make_not(identity)
    return Operation(operator, (left, right), left.width)


def make_equal(left: Expression, right: Expression) -> Expression:
    if isinstance(left, Constant) and isinstance(right, Constant):
        return Constant(int(left == right), 1)
    if right in (FALSE, TRUE) and not (isinstance(left, Net) and left.labels):
        return left if right == TRUE else make_not(left)
    return Operation("==", (left, right), 1)


def make_ordering(operator: str, left: Expression, right: Expression, signed: bool) -> Expression:
    """A comparison, or its result if the ranges of the operands decide it."""
    left_bounds, right_bounds = _get_bounds(left, signed), _get_bounds(right, signed)
    results = {ORDERINGS[operator](x, y) for x in left_bounds for y in right_bounds}
    if len(results) == 1:
        return Constant(int(results.pop()), 1)
    return Operation(operator, (left, right), 1, signed=signed)


def _get_bounds(value: Expression, signed: bool) -> tuple[int, int]:
    minimum = -(1 << value.width >> 1) if signed else 0
    match value:
        case Constant(bits, width):
            number = (bits - minimum) % (1 << width) + minimum
            return number, number
        case Operation("concat", (*_, Constant(0, zero_count))):
            return 0, (1 << value.width - zero_count) - 1
    return minimum, minimum + (1 << value.width) - 1


def make_shift(operator: str, value: Expression, amount: Expression) -> Expression:
    """`operator` is `<<`, `>>` or `>>>`. The result is as wide as `value`."""
    if not isinstance(amount, Constant):
        return Operation(operator, (value, amount), value.width) if value.width else value
    distance = min(amount.value, value.width)
    if operator == "<<":
        return make_select(make_concat([Constant(0, distance), value]), 0, value.width)
    extended = make_resize(value, value.width + distance, signed=operator == ">>>")
    return make_select(extended, distance, extended.width)


def make_mux(condition: Expression, if_true: Expression, if_false: Expression) -> Expression:
    if condition == TRUE or if_true == if_false:
        return if_true
    if condition == FALSE:
        return if_false
    if if_false in (FALSE, TRUE):
        if if_false == FALSE:
            return make_binary("&", condition, if_true)
        return make_binary("|", make_not(condition), if_true)
    if if_true in (FALSE, TRUE):
        return make_mux(make_not(condition), if_false, if_true)
    return Operation("mux", (condition, if_true, if_false), if_true.width)


def rebuild_operation(operation: Operation, operands: Sequence[Expression]) -> Expression:
    """The same operation on other operands, simplified."""
    match operation.operator, operands:
        case "select", [value]:
            return make_select(value, operation.start, operation.start + operation.width)
        case "concat", _:
            return make_concat(operands)
        case "mux", _:
            return make_mux(*operands)
        case "~", [value]:
            return make_not(value)
        case "&" | "|" | "^" | "+" | "-", [left, right]:
            return make_binary(operation.operator, left, right)
        case "<" | "<=" | ">" | ">=", [left, right]:
            return make_ordering(operation.operator, left, right, operation.signed)
    return replace(operation, operands=tuple(operands))


def make_conditional(branches: Iterable[Branch], *, is_case: bool = False) -> Sequence[Statement]:
    """A conditional without its unreachable and ineffective branches, or the only body left."""
    reachable = []
    for branch in branches:
        if branch.condition == TRUE:
            reachable.append(Branch(None, branch.body))
            break
        if branch.condition != FALSE:
            reachable.append(branch)
    while reachable and not reachable[-1].body:
        reachable.pop()
    if not reachable or reachable[0].condition is None:
        return reachable[0].body if reachable else []
    if is_case and reachable[-1].condition is not None:
        reachable = [branch for branch in reachable if branch.body]
    return [Conditional(reachable, is_case)]
