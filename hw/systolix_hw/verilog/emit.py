"""Runs the back end's passes, to convert the core or any Amaranth component to Verilog-2005."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Fragment

from ..rtl.core import Core
from ..spec.config import CoreConfig
from .connectivity import infer_ports
from .inlining import inline_inputs, inline_outputs, remove_unread_wires
from .ir import Expression, Module, Net, Operation
from .lowering import lower_design
from .names import assign_names, choose_module_names
from .printer import ModulePrinter
from .signals import SignalTable
from .source import DEFAULT_TOP, INTERFACE_COMMENTS, ModuleSource, Port, Verilog
from .temporaries import extract_temporaries

# Vivado's block designs find the buses by their names, but would take `rst` for active low.
_VIVADO_SIGNALS = {
    "clk": ("clock:1.0 clk CLK", "ASSOCIATED_BUSIF m_axi:s_axi, ASSOCIATED_RESET rst"),
    "rst": ("reset:1.0 rst RST", "POLARITY ACTIVE_HIGH"),
    "irq": ("interrupt:1.0 irq INTERRUPT", "SENSITIVITY LEVEL_HIGH"),
}


def generate_core(core: CoreConfig, top_name: str = DEFAULT_TOP) -> Verilog:
    top = build_hierarchy(elaborate(Core(core)), SignalTable())
    for net in top.ports:
        if top.names[net] in _VIVADO_SIGNALS:
            interface, parameters = _VIVADO_SIGNALS[top.names[net]]
            top.port_attributes[net] = {
                "X_INTERFACE_INFO": f"xilinx.com:signal:{interface}",
                "X_INTERFACE_PARAMETER": parameters,
            }
    return print_hierarchy(top, top_name, INTERFACE_COMMENTS)


def convert(component: Any, top_name: str) -> Verilog:
    """The name of every module starts with `top_name`."""
    top = build_hierarchy(elaborate(component), SignalTable())
    return print_hierarchy(top, top_name, {})


def elaborate(component: Any) -> Any:
    return Fragment.get(component, None)  # type: ignore[no-untyped-call]


def build_hierarchy(fragment: Any, signals: SignalTable) -> Module:
    """Run every pass before printing. `signals` receives the nets of each Amaranth signal."""
    top = lower_design(fragment, signals)
    infer_ports(top)
    for module in top.iter_hierarchy():
        remove_unread_wires(module)
        inline_inputs(module)
        inline_outputs(module)
        extract_temporaries(module)
        assign_names(module)
    return top


def print_hierarchy(top: Module, top_name: str, comments: Mapping[str, str]) -> Verilog:
    """Print each distinct module once. `comments` head the top's ports, by interface."""
    keys: dict[Module, str] = {}
    keys_by_text: dict[str, str] = {}
    for module in reversed([*top.iter_hierarchy()]):
        text = ModulePrinter(module, keys, {}).format_module("") if module.path else ""
        keys[module] = keys_by_text.setdefault(text, str(len(keys_by_text)))
    groups = defaultdict(list)
    for module in top.iter_hierarchy():
        groups[keys[module]].append(module)
    names = dict(zip(groups, choose_module_names(top_name, [*groups.values()]), strict=True))
    module_names = {module: names[key] for module, key in keys.items()}

    sources = []
    for key, instances in groups.items():
        module = instances[0]
        printer = ModulePrinter(module, module_names, {} if module.path else comments)
        nets = [net for net in module.names if isinstance(net, Net)]
        source = ModuleSource(
            name=names[key],
            text=printer.format_module(names[key]),
            instances=[".".join(instance.path) for instance in instances],
            unused_nets=[module.names[net] for net in _find_unused_nets(module, nets)],
            net_names=[module.names[net] for net in nets],
            anonymous_net_count=sum(net.is_anonymous for net in nets),
        )
        sources.append(source)
    ports = [
        Port(top.names[net], direction, net.width, top.declared_ports[net].interface)
        for net, direction in top.ports.items()
    ]
    return Verilog(modules=sources, ports=ports)


def _find_unused_nets(module: Module, nets: list[Net]) -> list[Net]:
    unread = {net: (1 << net.width) - 1 for net in nets if module.ports.get(net) != "output"}
    pending: list[Expression] = module.list_reads()
    while pending:
        match pending.pop():
            case Operation("select", (Net() as net,), width, start) if net in unread:
                unread[net] &= ~((1 << width) - 1 << start)
            case Operation(operands=operands):
                pending += operands
            case Net() as net:
                unread[net] = 0
    return [net for net, mask in unread.items() if mask]
