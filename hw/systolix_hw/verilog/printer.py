"""Writes a module: its ports, declarations, assignments, clocked processes and instances."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from .ir import (
    Assignment,
    Attributes,
    Conditional,
    Constant,
    Expression,
    Module,
    Net,
    Operation,
    Statement,
    get_base_net,
    get_bit_range,
    get_operands,
    iter_nets,
)
from .layout import INDENT, LINE_LENGTH, Group, Text, break_lines, enclose_text
from .syntax import ExpressionPrinter, format_constant

_DIRECTIVE_PREFIXES = ("altera", "pragma", "synopsys", "synthesis", "verilator")


def format_comment(text: str, indent: str = "") -> list[str]:
    """`text` as line comments, in printable ASCII."""
    lines = []
    for line in text.encode("ascii", "backslashreplace").decode().splitlines():
        lines += textwrap.wrap(line, LINE_LENGTH - len(indent)) or [""]
    return [f"{indent}// {_quote_directive(line)}".rstrip() for line in lines]


def _quote_directive(line: str) -> str:
    """Tools interpret a comment that starts with one of `_DIRECTIVE_PREFIXES`."""
    return f"> {line}" if line.lstrip().lower().startswith(_DIRECTIVE_PREFIXES) else line


class ModulePrinter:
    """`module_names` has the name of each child's module, and `comments` one for any interface."""

    def __init__(
        self, module: Module, module_names: Mapping[Module, str], comments: Mapping[str, str]
    ) -> None:
        self._module, self._module_names, self._comments = module, module_names, comments
        self._names = module.names
        self._expressions = ExpressionPrinter(module.names)
        self._format = self._expressions.format_expression
        self._registers = dict.fromkeys(module.iter_registers())

    def format_module(self, name: str) -> str:
        module = self._module
        assignments, declared_inline = self._format_assignments()
        behavior = [
            assignments,
            self._format_initial_values(),
            *(
                self._format_block(f"always @(posedge {self._format(x.clock)})", x.body, INDENT)
                for x in module.processes
            ),
            *map(self._format_instance, module.children),
        ]
        parameters = [
            f"{INDENT}localparam [{value.width - 1}:0] {label} = {format_constant(value)};"
            for (_, value), label in self._expressions.parameters.items()
        ]
        sections = [parameters, *self._format_declarations(declared_inline), *behavior]
        lines = [
            *format_comment(module.docstring),
            *_format_attributes(module.attributes, ""),
            f"module {name} (",
            *self._format_ports(),
            ");",
            *(line for section in sections if section for line in ("", *section)),
            "",
            "endmodule",
        ]
        return "\n".join(lines) + "\n"

    def _format_ports(self) -> list[str]:
        module, lines = self._module, list[str]()

        def get_interface(net: Net) -> str:
            return module.declared_ports[net].interface if net in module.declared_ports else ""

        for interface, nets in groupby(module.ports, get_interface):
            if interface in self._comments:
                lines += [""] * bool(lines) + format_comment(self._comments[interface], INDENT)
            for net in nets:
                attributes = net.attributes if net in self._registers else {}
                lines += _format_attributes(module.port_attributes.get(net, attributes), INDENT)
                lines.append(
                    f"{INDENT}{module.ports[net]:6} {self._format_declaration(net, align=True)},"
                )
        return [*lines[:-1], lines[-1].removesuffix(",")] if lines else []

    def _format_declaration(self, net: Net, *, align: bool = False) -> str:
        kind = "reg" if net in self._registers else "wire"
        sign = "signed " if net.signed else ""
        bits = f"[{net.width - 1}:0] " if net.width > 1 else ""
        prefix = f"{kind:4} {sign + bits:8}" if align else f"{kind} {sign}{bits}"
        return prefix + self._names[net]

    def _format_declarations(self, declared_inline: set[Net]) -> list[list[str]]:
        """Sections of memories, registers and wires."""
        depths = {memory.net: memory.depth for memory in self._module.memories}
        memories, registers, wires = sections = [list[str](), [], []]
        for net in self._names:
            if isinstance(net, Module) or net in self._module.ports or net in declared_inline:
                continue
            section = memories if net in depths else registers if net in self._registers else wires
            section += _format_attributes(net.attributes, INDENT)
            if net in depths:
                bounds = f"[{net.width - 1}:0] {self._names[net]} [0:{depths[net] - 1}]"
                section.append(f"{INDENT}reg {bounds};")
            else:
                section.append(f"{INDENT}{self._format_declaration(net)};")
        return sections

    def _format_assignments(self) -> tuple[list[str], set[Net]]:
        """The continuous assignments, and the wires that they declare."""
        whole = {x.target: x for x in self._module.assignments if isinstance(x.target, Net)}
        lines: list[str] = []
        visited: set[Expression] = set()
        referenced: set[Net] = set(self._module.ports)
        declared: set[Net] = set()

        def emit_assignment(assignment: Assignment) -> None:
            """Emit the wires that `assignment` reads first, since they must be declared first."""
            target = assignment.target
            if target in visited:
                return
            visited.add(target)
            for net in iter_nets(assignment.value):
                if net in whole:
                    emit_assignment(whole[net])
            referenced.update(iter_nets(assignment.value))
            if isinstance(target, Net) and target not in referenced and not target.attributes:
                declared.add(target)
                head = self._format_declaration(target)
            else:
                head = f"assign {self._format(target)}"
            lines.extend(self._format_assignment(f"{head} = ", assignment, INDENT))

        for assignment in self._module.assignments:
            emit_assignment(assignment)
        return lines, declared

    def _format_initial_values(self) -> list[str]:
        lines = [
            f"{self._names[net]} = {self._format(Constant(net.init, net.width), net)};"
            for net in self._registers
            if net.init is not None
        ]
        for memory in self._module.memories:
            name, width = self._names[memory.net], memory.net.width
            lines += (f"{name}[{i}] = {width}'h{word:x};" for i, word in enumerate(memory.contents))
        body = [2 * INDENT + line for line in lines]
        return [f"{INDENT}initial begin", *body, f"{INDENT}end"] if body else []

    def _format_assignment(self, head: str, assignment: Assignment, indent: str) -> list[str]:
        target = assignment.target
        value = self._expressions.format_assigned(assignment.value, target)
        lines = break_lines(enclose_text(head, value, ";"), indent)
        # A field's name is not visible in an assignment to it, and is ambiguous in a union.
        is_field_wire = isinstance(target, Net) and target.parent is not None
        bits = assignment.value if is_field_wire else target
        vector = get_base_net(target).parent or get_base_net(target)
        fields = vector.fields.get(get_bit_range(bits), ())
        if len(fields) > is_field_wire:
            lines[-1] += "  // " + " or ".join(".".join(field.path) for field in fields)
        return lines

    def _format_statements(self, statements: Iterable[Statement], indent: str) -> Iterator[str]:
        for statement in statements:
            if isinstance(statement, Assignment):
                head = f"{self._format(statement.target)} <= "
                yield from self._format_assignment(head, statement, indent)
            elif subject := _find_case_subject(statement):
                yield from self._format_case(subject, statement, indent)
            else:
                yield from self._format_if(statement, indent)

    def _format_block(self, head: Text, body: Sequence[Statement], indent: str) -> list[str]:
        return [
            *break_lines(enclose_text("", head, " begin"), indent),
            *self._format_statements(body, indent + INDENT),
            f"{indent}end",
        ]

    def _format_clause(self, head: Text, body: Sequence[Statement], indent: str) -> list[str]:
        """A block, or one line if the body is one short assignment."""
        if len(body) == 1 and isinstance(body[0], Assignment):
            first, *others = self._format_statements(body, "")
            if not others and len(line := f"{indent}{head} {first}") <= LINE_LENGTH:
                return [line]
        return self._format_block(head, body, indent)

    def _format_if(self, conditional: Conditional, indent: str) -> list[str]:
        lines: list[str] = []
        is_chain = len(conditional.branches) > 1
        for branch in conditional.branches:
            head = (
                enclose_text("if (", self._format(branch.condition), ")")
                if branch.condition
                else ""
            )
            if lines:
                head = enclose_text(f"{lines.pop().strip()} else{' ' if head else ''}", head)
            format_body = self._format_block if is_chain else self._format_clause
            lines += format_body(head, branch.body, indent)
        return lines

    def _format_case(self, subject: Expression, case: Conditional, indent: str) -> Iterator[str]:
        yield from break_lines(enclose_text("case (", self._format(subject), ")"), indent)
        for branch in case.branches:
            label: Text = "default"
            if branch.condition:
                label = self._format(get_operands(branch.condition, "==")[1], subject)
            yield from self._format_clause(f"{label}:", branch.body, indent + INDENT)
        if case.branches[-1].condition:
            yield f"{indent}{INDENT}default: ;"
        yield f"{indent}endcase"

    def _format_instance(self, child: Module) -> list[str]:
        connections = [
            enclose_text(f".{child.names[port]}(", self._format(value), "),")
            for port, value in child.connections.items()
        ]
        head = f"{INDENT}{self._module_names[child]} {self._names[child]} ("
        line = f"{head}{str(Group(connections)).removesuffix(',')});"
        if len(line) <= LINE_LENGTH or not connections:
            return [line]
        *lines, last = (line for text in connections for line in break_lines(text, 2 * INDENT))
        return [head, *lines, last.removesuffix(","), f"{INDENT});"]


def _find_case_subject(conditional: Conditional) -> Expression | None:
    """The expression that each condition compares with a constant, if there are several."""
    subjects: list[Expression] = []
    for branch in conditional.branches:
        match branch.condition:
            case Operation("==", (subject, Constant())) if conditional.is_case:
                subjects.append(subject)
            case Net() | Constant() | Operation():
                return None
    return subjects[0] if len(subjects) > 1 and len(set(subjects)) == 1 else None


def _format_attributes(attributes: Attributes, indent: str) -> list[str]:
    items = [f"{name} = {_format_literal(value)}" for name, value in attributes.items()]
    line = f"{indent}(* {', '.join(items)} *)"
    if len(line) > LINE_LENGTH:
        return [f"{indent}(* {item} *)" for item in items]
    return [line] if items else []


def _format_literal(value: str | int) -> str:
    if isinstance(value, int):
        return str(int(value))
    plain = bytes(range(32, 127)).translate(None, b'"\\')
    return '"' + "".join(chr(x) if x in plain else f"\\{x:03o}" for x in value.encode()) + '"'
