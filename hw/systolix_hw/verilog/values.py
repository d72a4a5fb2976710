"""Lowers Amaranth's values to expressions, making each extension and truncation explicit."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from . import builders
from .builders import make_binary, make_concat, make_mux, make_resize, make_select
from .ir import BitRange, Constant, Expression, Net, Operation, get_bit_range
from .signals import SignalTable, ast

MAX_MUX_TREE_DEPTH = 2
"""A word select with a wider index is written as an indexed part-select."""


class UnsupportedConstructError(NotImplementedError):
    def __init__(self, construct: str) -> None:
        super().__init__(f"the Verilog back end does not support {construct}")


class ValueLowering:
    """Lowers the values of one module. `domains` are the clock domains in its scope, by name."""

    def __init__(self, signals: SignalTable, domains: Mapping[str, Any]) -> None:
        self._signals, self._domains = signals, domains
        self._cache: dict[int, tuple[Any, Expression]] = {}
        self.field_wires: dict[tuple[Net, BitRange], Net] = {}
        """A wire for each field that is read from a net with `fields`."""

    def lower_value(self, value: Any, width: int | None = None) -> Expression:
        """`value`, extended according to its signedness or truncated if `width` is given."""
        if id(value) not in self._cache:
            # The cache keeps `value` alive, so that its id is not reused.
            self._cache[id(value)] = value, self._translate_value(value)
        expression = self._cache[id(value)][1]
        if width is None or width == expression.width:
            return expression
        return make_resize(expression, width, signed=value.shape().signed)

    def lower_match(self, test: Any, patterns: Sequence[str] | None) -> Expression:
        """Whether `test` matches any of `patterns`, which consist of 0, 1 and - (don't care)."""
        if patterns is None:
            return builders.TRUE
        result: Expression = builders.FALSE
        for pattern in patterns:
            result = make_binary("|", result, _match_pattern(self.lower_value(test), pattern))
        return result

    def _translate_value(self, value: Any) -> Expression:
        match value:
            case ast.Const():
                return builders.make_constant(value.value, len(value))
            case ast.Signal():
                return make_concat(self._signals.get_nets(value).values())
            case ast.ClockSignal():
                return self.lower_value(self._domains[value.domain].clk)
            case ast.ResetSignal():
                reset = self._domains[value.domain].rst
                return builders.FALSE if reset is None else self.lower_value(reset)
            case ast.Slice():
                bits = make_select(self.lower_value(value.value), value.start, value.stop)
                return self._substitute_field(bits)
            case ast.Concat():
                return make_concat(self.lower_value(part) for part in value.parts)
            case ast.Part():
                return self._translate_part(value)
            case ast.SwitchValue():
                return self._translate_switch(value)
            case ast.Operator(operands=[operand]):
                return self._translate_unary(value.operator, operand)
            case ast.Operator(operands=[left, right]):
                return self._translate_binary(value.operator, left, right, len(value))
        raise UnsupportedConstructError(f"the value {value!r}")

    def _substitute_field(self, bits: Expression) -> Expression:
        match bits:
            case Operation("select", (Net() as net,)) if get_bit_range(bits) in net.fields:
                key = net, get_bit_range(bits)
                signed = all(field.signed for field in net.fields[key[1]])
                return self.field_wires.setdefault(key, Net(net.name, bits.width, signed))
        return bits

    def _translate_unary(self, operator: str, operand: Any) -> Expression:
        match operator:
            case "u" | "s":
                return self.lower_value(operand)
            case "~":
                return builders.make_not(self.lower_value(operand))
            case "-":
                width = len(operand) + 1
                return make_binary("-", Constant(0, width), self.lower_value(operand, width))
        symbol = {"b": "|", "r|": "|", "r&": "&", "r^": "^"}[operator]
        return builders.make_reduction(symbol, self.lower_value(operand))

    def _translate_binary(self, operator: str, left: Any, right: Any, width: int) -> Expression:
        signed = left.shape().signed or right.shape().signed
        # In a signed operation, an unsigned operand needs a zero sign bit.
        widths = [max(1, len(x) + (signed and not x.shape().signed)) for x in (left, right)]
        match operator:
            case "&" | "|" | "^" | "+" | "-":
                return make_binary(
                    operator, self.lower_value(left, width), self.lower_value(right, width)
                )
            case "*" if len(left) and len(right):
                factors = self.lower_value(left, widths[0]), self.lower_value(right, widths[1])
                return Operation("*", factors, width, signed=signed)
            case "*":
                return Constant(0, width)
            case "<<" | ">>":
                symbol = ">>>" if operator == ">>" and left.shape().signed else operator
                return builders.make_shift(
                    symbol, self.lower_value(left, width), self.lower_value(right)
                )
            case "//" | "%":
                raise UnsupportedConstructError(f"the operator {operator}")
        operands = self.lower_value(left, max(widths)), self.lower_value(right, max(widths))
        if operator in builders.ORDERINGS:
            return builders.make_ordering(operator, *operands, signed)
        equal = builders.make_equal(*operands)
        return equal if operator == "==" else builders.make_not(equal)

    def _translate_switch(self, switch: Any) -> Expression:
        width = len(switch)
        match switch.cases:
            case [((zeros,), if_false), (None, if_true)] if set(zeros) == {"0"}:  # A `Mux`.
                condition = builders.make_reduction("|", self.lower_value(switch.test))
                return make_mux(
                    condition, self.lower_value(if_true, width), self.lower_value(if_false, width)
                )
        result: Expression = Constant(0, width)
        for patterns, choice in reversed(switch.cases):
            condition = self.lower_match(switch.test, patterns)
            result = make_mux(condition, self.lower_value(choice, width), result)
        return result

    def _translate_part(self, part: Any) -> Expression:
        index, width, stride = self.lower_value(part.offset), part.width, part.stride
        # Bits beyond the end of `part.value` are its extension; in Verilog they would be X.
        reachable_width = stride * ((1 << index.width) - 1) + width

        def make_mux_tree(vector: Expression, level: int, start: int) -> Expression:
            if level == 0:
                return make_select(vector, start, start + width)
            high = make_mux_tree(vector, level - 1, start + (stride << level - 1))
            low = make_mux_tree(vector, level - 1, start)
            return make_mux(make_select(index, level - 1, level), high, low)

        if index.width <= MAX_MUX_TREE_DEPTH or width == 0:
            return make_mux_tree(self.lower_value(part.value, reachable_width), index.width, 0)
        if stride == width and reachable_width <= 2 * len(part.value):
            return Operation("index", (self.lower_value(part.value, reachable_width), index), width)
        amount_width = index.width + stride.bit_length()
        factors = index, Constant(stride, stride.bit_length())
        amount = index if stride == 1 else Operation("*", factors, amount_width)
        vector = self.lower_value(part.value, max(len(part.value), width))
        symbol = ">>>" if part.value.shape().signed else ">>"
        return make_select(builders.make_shift(symbol, vector, amount), 0, width)


def _match_pattern(test: Expression, pattern: str) -> Expression:
    result: Expression = builders.TRUE
    start = 0
    for is_compared, run in groupby(reversed(pattern), key=lambda digit: digit != "-"):
        digits = "".join(run)[::-1]
        if is_compared:
            bits = make_select(test, start, start + len(digits))
            equal = builders.make_equal(bits, Constant(int(digits, 2), len(digits)))
            result = make_binary("&", result, equal)
        start += len(digits)
    return result
