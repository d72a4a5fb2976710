"""Declares a wire for each subexpression that Verilog-2005 cannot express inline, or that repeats.

Each wire is named after its first reader and its operator, such as `total_sum`.
"""

from collections import Counter
from dataclasses import replace

from .ir import Assignment, Expression, Module, Net, Operation, iter_nets

MAX_REPEATED_NET_COUNT = 3
"""An expression that occurs several times is repeated inline if it reads at most this many nets."""

_CONTEXT_DEPENDENT = ("*", ">>>")
"""An enclosing expression would change the width or signedness of these."""
_SUFFIXES = {
    "+": "sum",
    "-": "difference",
    "*": "product",
    "<<": "shifted",
    ">>": "shifted",
    ">>>": "shifted",
    "mux": "selected",
    "index": "selected",
    "concat": "vector",
    "constant": "table",
}


def extract_temporaries(module: Module) -> None:
    use_counts: Counter[Expression] = Counter()
    required: set[Expression] = set()

    def count_uses(expression: Expression) -> None:
        use_counts[expression] += 1
        if isinstance(expression, Operation) and use_counts[expression] == 1:
            if expression.operator in ("select", "index"):
                required.add(expression.operands[0])
            for operand in expression.operands:
                count_uses(operand)
                if isinstance(operand, Operation) and operand.operator in _CONTEXT_DEPENDENT:
                    required.add(operand)

    wires: dict[Expression, Net] = {}
    assignments: list[Assignment] = []

    def extract_wires(expression: Expression, reader_name: str) -> Expression:
        if expression in wires:
            return wires[expression]
        result = expression
        if isinstance(expression, Operation):
            operands = tuple(extract_wires(operand, reader_name) for operand in expression.operands)
            result = replace(expression, operands=operands)
        is_repeated = (
            use_counts[expression] > 1 and len([*iter_nets(result)]) > MAX_REPEATED_NET_COUNT
        )
        if isinstance(result, Net) or not (expression in required or is_repeated):
            return result
        operator = result.operator if isinstance(result, Operation) else "constant"
        suffix = _SUFFIXES.get(operator, "term")
        wires[expression] = Net(f"{reader_name}_{suffix}", result.width, is_anonymous=True)
        assignments.append(Assignment(wires[expression], result))
        return wires[expression]

    for expression in module.list_reads():
        count_uses(expression)
    module.map_reads(extract_wires)
    module.assignments += assignments
