"""The back end's intermediate representation: expressions, statements and modules.

Every expression has an exact width, and the operands of an operator have equal widths, so the
result never depends on its context. The one exception is `*`, whose operands keep their own widths
so that synthesis maps it to the smallest multiplier.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

type Expression = Net | Constant | Operation
type Statement = Assignment | Conditional
type Direction = Literal["input", "output"]
type Attributes = Mapping[str, str | int]
type BitRange = tuple[int, int]
"""Start and stop, as in a slice."""


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    signed: bool


@dataclass(eq=False)
class Net:
    """A wire, register or memory. The same object appears in every module that it passes through.

    `name` is the preferred identifier; `Module.names` has the final one.
    """

    name: str
    width: int
    signed: bool = False
    init: int | None = 0
    """The value at power-up and after reset, or if undriven. None for a memory's read register."""
    has_reset: bool = False
    attributes: Attributes = field(default_factory=dict)
    fields: Mapping[BitRange, Sequence[Field]] = field(default_factory=dict)
    """Of a layout that is kept as one vector. In a union, several fields can have one range."""
    labels: Mapping[int, str] = field(default_factory=dict)
    """The names of an FSM's states or an enum's members, by value."""
    parent: Net | None = None
    """For the wire of one of `fields`, the vector. `name` is then the field's path."""
    is_anonymous: bool = False
    """True if the source has no name for it."""


@dataclass(frozen=True)
class Constant:
    value: int
    """Unsigned: 0 to `2**width - 1`."""
    width: int


@dataclass(frozen=True)
class Operation:
    """`operator` is a Verilog operator, unary or binary by the operand count, or one of these:

    select   `width` bits of the operand, from bit `start`
    concat   the operands, least significant first
    repeat   the operand, replicated to `width` bits
    mux      `operands[0] ? operands[1] : operands[2]`
    index    word number `operands[1]` of the vector `operands[0]`, in words of `width` bits
    word     the word at address `operands[1]` of the memory `operands[0]`
    """

    operator: str
    operands: tuple[Expression, ...]
    width: int
    start: int = 0
    signed: bool = False
    """Whether `*` or an ordering comparison treats its operands as signed."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.operator, self.operands, self.width, self.start))


@dataclass(frozen=True)
class Assignment:
    target: Expression
    """A net, a memory word, or a select of either."""
    value: Expression


@dataclass(frozen=True)
class Branch:
    condition: Expression | None
    """One bit, or None for `else`."""
    body: Sequence[Statement]


@dataclass(frozen=True)
class Conditional:
    """Runs the first branch whose condition is true."""

    branches: Sequence[Branch]
    is_case: bool = False
    """True if the conditions compare one expression with distinct constants."""


@dataclass
class Process:
    """Nonblocking assignments on the rising edge of `clock`. The last one to a bit has priority."""

    clock: Expression
    body: Sequence[Statement]


@dataclass(frozen=True)
class Memory:
    net: Net
    depth: int
    contents: Sequence[int]
    """A word for each address, or empty if the memory is not initialized."""


@dataclass(frozen=True)
class PortDeclaration:
    name: str
    interface: str = ""
    """The top-level member of the component's signature that it belongs to."""
    direction: Direction | None = None
    """None if it is a port only when it is used outside the module."""


@dataclass(eq=False, kw_only=True)
class Module:
    """One instance in the hierarchy. Instances with equal text are merged when they are printed."""

    path: tuple[str, ...]
    """Instance names from the top, whose path is empty."""
    class_name: str
    docstring: str
    attributes: Attributes
    declared_ports: dict[Net, PortDeclaration] = field(default_factory=dict)
    ports: dict[Net, Direction] = field(default_factory=dict)
    port_attributes: dict[Net, Attributes] = field(default_factory=dict)
    connections: dict[Net, Expression] = field(default_factory=dict)
    """What each port is connected to in the parent."""
    assignments: list[Assignment] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    memories: list[Memory] = field(default_factory=list)
    children: list[Module] = field(default_factory=list)
    inlinable: set[Net] = field(default_factory=set)
    """Nets that only connect a clock or a memory port."""
    names: dict[Net | Module, str] = field(default_factory=dict)

    def iter_hierarchy(self) -> Iterator[Module]:
        """Yield this module and its descendants, each parent before its children."""
        yield self
        for child in self.children:
            yield from child.iter_hierarchy()

    def iter_targets(self) -> Iterator[Net]:
        """Yield the net of each assignment, continuous or clocked."""
        yield from (get_base_net(assignment.target) for assignment in self.assignments)
        yield from self.iter_registers()

    def iter_registers(self) -> Iterator[Net]:
        for process in self.processes:
            yield from (get_base_net(item.target) for item in iter_assignments(process.body))

    def map_reads(self, transform: Callable[[Expression, str], Expression]) -> None:
        """Replace each expression that the module reads by `transform(expression, reader_name)`."""

        def map_target(target: Expression) -> Expression:
            match target:
                case Operation("select", (base,)):
                    return replace(target, operands=(map_target(base),))
                case Operation("word", (Net() as memory, address)):
                    return replace(target, operands=(memory, transform(address, memory.name)))
            return target

        def map_assignment(assignment: Assignment) -> Assignment:
            value = transform(assignment.value, get_base_net(assignment.target).name)
            return Assignment(map_target(assignment.target), value)

        def map_statement(statement: Statement) -> Statement:
            if isinstance(statement, Assignment):
                return map_assignment(statement)
            name = get_base_net(next(iter_assignments([statement])).target).name
            branches = [
                Branch(
                    branch.condition and transform(branch.condition, name),
                    [map_statement(item) for item in branch.body],
                )
                for branch in statement.branches
            ]
            return replace(statement, branches=branches)

        self.assignments = [map_assignment(assignment) for assignment in self.assignments]
        for process in self.processes:
            process.clock = transform(process.clock, "clock")
            process.body = [map_statement(statement) for statement in process.body]
        for child in self.children:
            for port, value in child.connections.items():
                if child.ports[port] == "input":
                    child.connections[port] = transform(value, f"{child.path[-1]}_{port.name}")

    def list_reads(self) -> list[Expression]:
        reads: list[Expression] = []

        def record_read(expression: Expression, _: str) -> Expression:
            reads.append(expression)
            return expression

        self.map_reads(record_read)
        return reads


def iter_assignments(statements: Iterable[Statement]) -> Iterator[Assignment]:
    for statement in statements:
        if isinstance(statement, Assignment):
            yield statement
        else:
            for branch in statement.branches:
                yield from iter_assignments(branch.body)


def iter_nets(*expressions: Expression) -> Iterator[Net]:
    """Yield a net for each time that it occurs."""
    for expression in expressions:
        if isinstance(expression, Net):
            yield expression
        elif isinstance(expression, Operation):
            yield from iter_nets(*expression.operands)


def get_base_net(target: Expression) -> Net:
    return next(iter_nets(target))


def get_operands(expression: Expression, operator: str) -> Sequence[Expression]:
    """The operands of `expression` if it applies `operator`, or else the expression alone."""
    if isinstance(expression, Operation) and expression.operator == operator:
        return expression.operands
    return [expression]


def get_bit_range(expression: Expression) -> BitRange:
    """The bits that a select takes from its operand; all the bits of any other expression."""
    start = expression.start if isinstance(expression, Operation) else 0
    return start, start + expression.width
