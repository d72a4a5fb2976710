"""Removes wires that nothing reads, and wires that only connect an instance or a memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from .builders import make_conditional, rebuild_operation
from .ir import (
    Assignment,
    Branch,
    Constant,
    Expression,
    Module,
    Net,
    Operation,
    Statement,
    get_base_net,
    iter_nets,
)


def remove_unread_wires(module: Module) -> None:
    while True:
        live = {*module.ports, *iter_nets(*module.list_reads())}
        assignments = [x for x in module.assignments if get_base_net(x.target) in live]
        if len(assignments) == len(module.assignments):
            return
        module.assignments = assignments


def inline_inputs(module: Module) -> None:
    """Replace `assign fifo_valid = a & b` and `.valid(fifo_valid)` by `.valid(a & b)`."""
    read_counts = Counter(iter_nets(*module.list_reads()))
    inputs = {
        net
        for child in module.children
        for net, direction in child.ports.items()
        if direction == "input" and net in child.declared_ports and read_counts[net] == 1
    }
    definitions = {
        net: item.value
        for item in module.assignments
        if isinstance(net := item.target, Net)
        and net not in module.ports
        and (net in inputs or net in module.inlinable)
        # Only an assignment gives a product its width.
        and not (isinstance(item.value, Operation) and item.value.operator == "*")
        and (read_counts[net] == 1 or isinstance(item.value, Net | Constant))
    }

    @cache
    def substitute_nets(expression: Expression) -> Expression:
        if isinstance(expression, Operation):
            operands = tuple(map(substitute_nets, expression.operands))
            return (
                expression
                if operands == expression.operands
                else rebuild_operation(expression, operands)
            )
        if isinstance(expression, Net) and expression in definitions:
            return substitute_nets(definitions[expression])
        return expression

    module.assignments = [item for item in module.assignments if item.target not in definitions]
    module.map_reads(lambda expression, _: substitute_nets(expression))
    for process in module.processes:
        process.body = [*_fold_conditions(process.body)]


def _fold_conditions(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        if isinstance(statement, Assignment):
            yield statement
        else:
            branches = (
                Branch(x.condition, [*_fold_conditions(x.body)]) for x in statement.branches
            )
            yield from make_conditional(branches, is_case=statement.is_case)


def inline_outputs(module: Module) -> None:
    """Replace `.valid(fifo_valid)` and `assign valid = fifo_valid` by `.valid(valid)`."""
    read_counts = Counter(iter_nets(*module.list_reads()))
    drivers = {
        net: child
        for child in module.children
        for net, direction in child.ports.items()
        if direction == "output" and read_counts[net] == 1 and net not in module.ports
    }
    remaining = []
    for assignment in module.assignments:
        if isinstance(assignment.value, Net) and assignment.value in drivers:
            drivers[assignment.value].connections[assignment.value] = assignment.target
        else:
            remaining.append(assignment)
    module.assignments = remaining
