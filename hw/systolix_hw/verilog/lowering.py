"""Lowers an elaborated Amaranth design to a hierarchy of modules, one for each fragment."""

import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from amaranth import ClockDomain, Signal, Value
from amaranth.hdl import Fragment, MemoryInstance
from amaranth.lib import wiring

from .builders import make_conditional, make_constant, make_select
from .combinational import make_continuous_assignments
from .ir import (
    Assignment,
    Branch,
    Direction,
    Memory,
    Module,
    Net,
    Operation,
    PortDeclaration,
    Process,
    Statement,
    get_base_net,
    iter_assignments,
)
from .signals import SignalTable
from .source import CLOCK_INTERFACE
from .statements import infer_enables, lower_statements
from .values import UnsupportedConstructError, ValueLowering

ZERO_INIT = "zero_init"
"""The attribute of a RAM that relies on initial zeros, which Amaranth equates with no `init`."""


def lower_design(fragment: Any, signals: SignalTable) -> Module:
    """`fragment` is an elaborated component. Its ports, and memories' data, stay whole vectors."""
    for _, signal, _ in _iter_interface(_get_source(fragment)):
        signals.get_nets(signal, split=False)
    _name_memory_ports(fragment, signals)
    return _lower_fragment(fragment, (), {"sync": ClockDomain("sync")}, signals)


def _name_memory_ports(fragment: Any, signals: SignalTable) -> None:
    for child, name, _ in fragment.subfragments:
        _name_memory_ports(child, signals)
        for role, signal in _iter_memory_signals(child):
            for net in signals.get_nets(signal, split=False).values():
                net.name, net.is_anonymous = f"{name or 'memory'}_{role}", False


def _iter_memory_signals(fragment: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(fragment, MemoryInstance):
        memory: Any = fragment
        for kind, ports in (("read", memory._read_ports), ("write", memory._write_ports)):
            for port in ports:
                roles = {"address": port._addr, "data": port._data, "enable": port._en}
                yield from ((f"{kind}_{k}", v) for k, v in roles.items() if isinstance(v, Signal))


def _lower_fragment(
    fragment: Any, path: tuple[str, ...], domains: Mapping[str, Any], signals: SignalTable
) -> Module:
    source = _get_source(fragment)
    if (kind := type(fragment)) is not Fragment:
        raise UnsupportedConstructError(f"{kind.__name__} ({'.'.join(path)})")
    module = Module(
        path=path,
        class_name=type(source).__name__,
        docstring=_get_docstring(source),
        attributes=getattr(source, "module_attributes", {}),
    )
    domains = {**domains, **fragment.domains}
    values = ValueLowering(signals, domains)
    _declare_ports(module, source, domains, signals)
    for name, statements in fragment.statements.items():
        body = lower_statements(statements, values)
        if name == "comb":
            module.assignments += make_continuous_assignments(body)
        elif body:
            body = infer_enables(body) + _make_reset(body, domains[name], values)
            module.processes.append(Process(_lower_clock(domains[name], values), body))
    for index, (child, name, _) in enumerate(fragment.subfragments):
        if isinstance(child, MemoryInstance):
            _lower_memory(module, child, name or "memory", domains, values)
        else:
            child_path = (*path, name or f"instance{index}")
            module.children.append(_lower_fragment(child, child_path, domains, signals))
    module.inlinable.update(
        get_base_net(values.lower_value(x.clk)) for x in fragment.domains.values()
    )
    _declare_field_wires(module, values)
    return module


def _get_source(fragment: Any) -> Any:
    """The elaboratable that the designer wrote, inside any `DomainRenamer` or similar wrapper."""
    origins = (x for x in fragment.origins or () if not hasattr(x, "_transforms_"))
    return next(origins, fragment)


def _get_docstring(source: Any) -> str:
    docstring = inspect.cleandoc(type(source).__doc__ or "")
    # After their summaries, the docstrings of Amaranth's classes describe their Python API.
    is_library = type(source).__module__.startswith("amaranth.")
    return docstring.partition("\n\n")[0] if is_library else docstring


def _iter_interface(source: Any) -> Iterator[tuple[list[str], Any, Direction | None]]:
    """Yield the path, signal and direction of each port, or else of each signal attribute."""
    if isinstance(source, wiring.Component):
        for path, member, value in source.signature.flatten(source):
            if isinstance(signal := Value.cast(value), Signal):
                direction: Direction = "input" if member.flow == wiring.In else "output"
                yield [str(name) for name in path], signal, direction
    else:
        yield from (([k], v, None) for k, v in vars(source).items() if isinstance(v, Signal))


def _declare_ports(
    module: Module, source: Any, domains: Mapping[str, Any], signals: SignalTable
) -> None:
    for domain in domains.values():
        for name, signal in (("clk", domain.clk), ("rst", domain.rst)):
            for net in signals.get_nets(signal).values() if signal is not None else ():
                module.declared_ports[net] = PortDeclaration(name, CLOCK_INTERFACE)
    for (interface, *rest), signal, direction in _iter_interface(source):
        # Vendor tools recognize the top's buses by names such as `m_axi_araddr`.
        name = "_".join([interface, *(rest if module.path or not rest else ["".join(rest)])])
        for suffix, net in signals.get_nets(signal).items():
            module.declared_ports[net] = PortDeclaration(name + suffix, interface, direction)


def _lower_clock(domain: Any, values: ValueLowering) -> Net:
    if domain.clk_edge != "pos" or domain.async_reset:
        raise UnsupportedConstructError(f"a falling edge or asynchronous reset ({domain.name})")
    return get_base_net(values.lower_value(domain.clk))


def _make_reset(body: list[Statement], domain: Any, values: ValueLowering) -> list[Statement]:
    registers = dict.fromkeys(get_base_net(item.target) for item in iter_assignments(body))
    resets = [
        Assignment(net, make_constant(net.init or 0, net.width))
        for net in registers
        if net.has_reset
    ]
    if domain.rst is None:
        return []
    return [*make_conditional([Branch(values.lower_value(domain.rst), resets)])]


def _lower_memory(
    module: Module, memory: Any, name: str, domains: Mapping[str, Any], values: ValueLowering
) -> None:
    ports = [*memory._write_ports, *memory._read_ports]
    if not ports or not len(ports[0]._data):
        return
    attributes = {key: value for key, value in memory._attrs.items() if key != ZERO_INIT}
    net = Net(name, len(ports[0]._data), init=None, attributes=attributes)
    words = memory._data._init._raw
    is_initialized = any(words) or not memory._write_ports or ZERO_INIT in memory._attrs
    contents = [make_constant(word, net.width).value for word in words] if is_initialized else []
    module.memories.append(Memory(net, len(words), contents))

    bodies: dict[str, list[Statement]] = {}
    for port in ports:
        address = values.lower_value(port._addr, max(1, len(port._addr)))
        word = Operation("word", (net, address), net.width)
        data, enable = values.lower_value(port._data), values.lower_value(port._en)
        module.inlinable.update(x for x in (address, data, enable) if isinstance(x, Net))
        if port._domain == "comb":
            module.inlinable.remove(get_base_net(data))
            module.assignments.append(Assignment(data, word))
            continue
        if port in memory._write_ports:
            step = net.width // enable.width
            lanes = [(start, start + step) for start in range(0, net.width, step)]
            transfers = [Assignment(make_select(word, *x), make_select(data, *x)) for x in lanes]
        elif port._transparent_for:
            raise UnsupportedConstructError(f"a transparent read port ({name})")
        else:
            get_base_net(data).init = None
            transfers = [Assignment(data, word)]
        for index, transfer in enumerate(transfers):
            branch = Branch(make_select(enable, index, index + 1), [transfer])
            bodies.setdefault(port._domain, []).extend(make_conditional([branch]))
    for domain, body in bodies.items():
        module.processes.append(Process(_lower_clock(domains[domain], values), body))


def _declare_field_wires(module: Module, values: ValueLowering) -> None:
    """Assign each field's wire, and record which field of a union the module means."""
    votes = Counter(
        (net, field.path[0]) for net, bits in values.field_wires for field in net.fields[bits]
    )
    assignments = []
    for (net, bits), wire in values.field_wires.items():
        # Amaranth keeps only the bit range, so prefer the member that explains the most reads.
        field = max(net.fields[bits], key=lambda field: votes[net, field.path[0]])
        wire.parent, wire.name = net, "_".join(field.path)
        assignments.append(Assignment(wire, make_select(net, *bits)))
    module.assignments[:0] = assignments
