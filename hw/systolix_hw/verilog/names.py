"""Chooses identifiers that need no escaping: for nets and instances, and for modules."""

import re
from collections import Counter
from collections.abc import Sequence

from .ir import Module, Net, iter_nets
from .source import CLOCK_INTERFACE

RESERVED_WORDS = frozenset(
    """
    accept_on alias always always_comb always_ff always_latch and assert assign assume automatic
    before begin bind bins binsof bit bool break buf bufif0 bufif1 byte case casex casez cell
    chandle checker class clocking cmos config const constraint context continue cover covergroup
    coverpoint cross deassign default defparam design disable dist do edge else end endcase
    endchecker endclass endclocking endconfig endfunction endgenerate endgroup endinterface
    endmodule endpackage endprimitive endprogram endproperty endsequence endspecify endtable endtask
    enum event eventually expect export extends extern final first_match for force foreach forever
    fork forkjoin function generate genvar global highz0 highz1 if iff ifnone ignore_bins
    illegal_bins implements implies import incdir include initial inout input inside instance int
    integer interconnect interface intersect join join_any join_none large let liblist library local
    localparam logic longint macromodule mailbox matches medium modport module nand negedge nettype
    new nexttime nmos nor noshowcancelled not notif0 notif1 null or output package packed parameter
    pmos posedge primitive priority process program property protected pull0 pull1 pulldown pullup
    pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase randsequence rcmos real realtime
    ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0 rtranif1 s_always
    s_eventually s_nexttime s_until s_until_with scalared semaphore sequence shortint shortreal
    showcancelled signed small soft solve specify specparam static std string strong strong0 strong1
    struct super supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout
    time timeprecision timeunit TOP tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type
    typedef union unique unique0 unsigned until until_with untyped use uwire var vectored virtual
    void wait wait_order wand weak weak0 weak1 while wildcard wire with within wone wor wreal xnor
    xor
    """.split()  # noqa: SIM905
)
"""The keywords of Verilog and SystemVerilog, and the names that Icarus and Verilator reserve."""


class Namespace:
    def __init__(self) -> None:
        self._names = set(RESERVED_WORDS)

    def allocate_name(self, preferred: str) -> str:
        """`preferred` as an identifier, with `_` after a reserved word, or a number if taken."""
        stem = re.sub(r"\W|^(?=\d)", "_", preferred, flags=re.ASCII)
        name, number = f"{stem}_" if stem in RESERVED_WORDS else stem, 1
        while name in self._names:
            number += 1
            name = f"{stem}_{number}"
        self._names.add(name)
        return name


def assign_names(module: Module) -> None:
    """Fill `module.names`. Ports have first choice, then instances, then the source's signals."""
    preferred: dict[Net | Module, str] = {}
    declared = {net: port for net, port in module.declared_ports.items() if net in module.ports}
    clock_names = [port.name for port in declared.values() if port.interface == CLOCK_INTERFACE]
    has_one_domain = len(set(clock_names)) == len(clock_names)
    for net in module.ports:
        port = declared.get(net)
        is_named = port and (port.interface != CLOCK_INTERFACE or has_one_domain)
        preferred[net] = port.name if port and is_named else net.name
    preferred |= {child: child.path[-1] for child in module.children}

    child_ports = {
        net: f"{child.path[-1]}_{port.name}"
        for child in module.children
        for net, port in child.declared_ports.items()
        if port.interface != CLOCK_INTERFACE
    }
    connected = (value for child in module.children for value in child.connections.values())
    memories = (memory.net for memory in module.memories)
    nets = dict.fromkeys([*memories, *module.iter_targets(), *iter_nets(*connected)])
    for net in sorted(nets, key=lambda net: (net.is_anonymous, net.parent is not None)):
        name = child_ports.get(net, net.name)
        if parent := net.parent:
            name = f"{preferred.get(parent) or child_ports.get(parent, parent.name)}_{name}"
        preferred.setdefault(net, name)
    namespace = Namespace()
    module.names = {item: namespace.allocate_name(name) for item, name in preferred.items()}


def choose_module_names(top_name: str, groups: Sequence[Sequence[Module]]) -> list[str]:
    """A name for each group of equal instances: its path if it has one member, else its class."""
    namespace = Namespace()
    stems = [
        "__".join(first.path)
        if not others
        else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", first.class_name).lower()
        for first, *others in groups
    ]
    stem_counts, numbers = Counter(stems), Counter[str]()
    names = []
    for stem in stems:
        numbers[stem] += 1
        suffix = f"_{numbers[stem]}" if stem_counts[stem] > 1 else ""
        names.append(namespace.allocate_name(f"{top_name}__{stem}{suffix}" if stem else top_name))
    return names
