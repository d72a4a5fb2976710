"""Writes expressions in Verilog's syntax."""

from collections.abc import Mapping

from .builders import ORDERINGS, make_select
from .ir import Constant, Expression, Module, Net, Operation, get_operands
from .layout import Group, Text, enclose_text
from .names import Namespace

_PRIMARY = ("select", "concat", "repeat", "index", "word")
"""Operators whose results are unsigned, independent of their context, and need no parentheses."""
_MAX_DECIMAL = 255


class ExpressionPrinter:
    def __init__(self, names: Mapping[Net | Module, str]) -> None:
        self._names = names
        self._namespace = Namespace()
        for name in names.values():
            self._namespace.allocate_name(name)
        self.parameters: dict[tuple[Net, Constant], str] = {}
        """The name of each labelled constant that has been printed."""

    def format_expression(self, expression: Expression, peer: Expression | None = None) -> Text:
        """`peer` is what `expression` is assigned to or compared with; it may label constants."""
        match expression:
            case Net():
                return self._names[expression]
            case Constant(value) if isinstance(peer, Net) and value in peer.labels:
                if (peer, expression) not in self.parameters:
                    name = f"{self._names[peer]}_{peer.labels[value]}".upper()
                    self.parameters[peer, expression] = self._namespace.allocate_name(name)
                return self.parameters[peer, expression]
            case Constant():
                return format_constant(expression)
            case Operation(operator) if operator in _PRIMARY:
                return self._format_primary(expression)
        return self._format_operation(expression)

    def format_assigned(self, value: Expression, target: Expression) -> Text:
        """Format `value`, leaving the assignment to extend a signed sum's operands by one bit.

        That is the form in which synthesis packs a sum's input registers into a DSP's pre-adder.
        """
        match value:
            case Operation("+" | "-" as operator, operands, width) if width > 1:
                signs = [make_select(x, width - 1, width) for x in operands]
                is_extended = signs == [make_select(x, width - 2, width - 1) for x in operands]
                if is_extended and not any(isinstance(sign, Constant) for sign in signs):
                    narrowed = (make_select(x, 0, width - 1) for x in operands)
                    left, right = (self._format_cast(x, signed=True) for x in narrowed)
                    return Group([left, enclose_text(f"{operator} ", right)], is_filled=True)
        return self.format_expression(value, target)

    def _format_primary(self, operation: Operation) -> Text:
        width = operation.width
        match operation.operator, operation.operands:
            case "select", [base]:
                high = f"{operation.start + width - 1}:" if width > 1 else ""
                return f"{self.format_expression(base)}[{high}{operation.start}]"
            case "repeat", [part]:
                return enclose_text(
                    f"{{{width // part.width}{{", self.format_expression(part), "}}"
                )
            case "index", [vector, index] if width > 1:
                offset = self._format_cast(index, signed=False)
                return enclose_text(
                    f"{self.format_expression(vector)}[", offset, f" * {width} +: {width}]"
                )
            case "index" | "word", [base, index]:
                return enclose_text(
                    f"{self.format_expression(base)}[", self._format_cast(index, signed=False), "]"
                )
        low, *others = map(self.format_expression, operation.operands)
        parts = [*(enclose_text("", part, ",") for part in reversed(others)), low]
        return Group(parts, "{", "}", is_filled=True)

    def _format_operation(self, operation: Operation) -> Text:
        operator, signed = operation.operator, operation.signed
        match operator, operation.operands:
            case "mux", _:
                return self._format_mux(operation)
            case "~", [Operation("==", (left, right))]:
                operator, operands = "!=", [self._format_operand(x, left) for x in (left, right)]
            case _, [operand]:
                return enclose_text(operator, self._format_operand(operand, is_unary=True))
            case "-", [Constant(0), operand]:
                return enclose_text("-", self._format_operand(operand, is_unary=True))
            case ">>>", [value, amount]:
                operands = [self._format_cast(value, signed=True), self._format_operand(amount)]
            case _, pair if (
                operator == "*" or signed or (operator in ORDERINGS and all(map(_is_signed, pair)))
            ):
                operands = [self._format_cast(operand, signed=signed) for operand in pair]
            case _, pair:
                peer = pair[0] if operator == "==" else None
                operands = [self._format_operand(x, peer) for x in _flatten_chain(operation)]
        first, *others = operands
        return Group([first, *(enclose_text(f"{operator} ", x) for x in others)], is_filled=True)

    def _format_mux(self, expression: Expression) -> Text:
        items = []
        while len(operands := get_operands(expression, "mux")) == 3:
            condition, if_true, expression = operands
            choice = enclose_text("? ", self._format_operand(if_true), " :")
            items.append(Group([self._format_operand(condition), choice], is_filled=True))
            if len(get_operands(if_true, "mux")) == 3:  # A tree, not a priority chain.
                break
        return Group([*items, self._format_operand(expression)])

    def _format_operand(
        self, operand: Expression, peer: Expression | None = None, *, is_unary: bool = False
    ) -> Text:
        """Parentheses enclose every operator but `~`, so that no reader needs precedence rules."""
        text = self.format_expression(operand, peer)
        match operand:
            case Operation("~", (inverted,)) if not is_unary:
                if len(get_operands(inverted, "==")) == 1:
                    return text
        return text if _is_primary(operand) else enclose_text("(", text, ")")

    def _format_cast(self, operand: Expression, *, signed: bool) -> Text:
        """`operand` with this signedness, evaluated at its own width in any context."""
        if isinstance(operand, Constant):
            return format_constant(operand, signed=signed)
        if _is_primary(operand) and _is_signed(operand) == signed:
            return self.format_expression(operand)
        return enclose_text(
            "$signed(" if signed else "$unsigned(", self.format_expression(operand), ")"
        )


def format_constant(constant: Constant, *, signed: bool = False) -> str:
    value, prefix = constant.value, f"{constant.width}'{'s' if signed else ''}"
    if constant.width == 1:
        return f"{prefix}b{value}"
    is_negative = signed and value >> constant.width - 1
    return f"{prefix}h{value:x}" if value > _MAX_DECIMAL or is_negative else f"{prefix}d{value}"


def _flatten_chain(operation: Operation) -> list[Expression]:
    """The operands of `(a + b) + c` as one list, since Verilog associates to the left."""
    left, right = operation.operands
    match left:
        case Operation("&" | "|" | "^" | "+", (_, _)) if left.operator == operation.operator:
            return [*_flatten_chain(left), right]
    return [left, right]


def _is_primary(expression: Expression) -> bool:
    return not isinstance(expression, Operation) or expression.operator in _PRIMARY


def _is_signed(expression: Expression) -> bool:
    """Whether Verilog may treat the printed expression as signed. True if in doubt."""
    match expression:
        case Net():
            return expression.signed
        case Operation(operator, operands) if operator not in _PRIMARY:
            return any(map(_is_signed, operands))
    return False
