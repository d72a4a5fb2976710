"""Gives each module its ports: those of its signature, and any other net that crosses its boundary.

In Amaranth any fragment may use any signal, so directions follow from where each net is driven.
"""

from collections import defaultdict

from .builders import make_constant
from .ir import Assignment, Module, Net, get_base_net, iter_assignments, iter_nets
from .source import CLOCK_INTERFACE
from .values import UnsupportedConstructError

type Path = tuple[str, ...]
"""Instance names, starting with a placeholder for the top. The empty path is outside the top."""


def infer_ports(top: Module) -> None:
    modules = {("top", *module.path): module for module in top.iter_hierarchy()}
    drivers = _find_drivers(modules)
    users: dict[Net, list[Path]] = defaultdict(list)
    for path, module in modules.items():
        for net, port in module.declared_ports.items():
            if port.direction:
                users[net] += [path, path[:-1]]
        for net in dict.fromkeys(iter_nets(*module.list_reads())):
            users[net].append(path)

    for net, paths in users.items():
        if net not in drivers:
            drivers[net] = _choose_default_driver(net, paths, modules)
            if drivers[net]:
                constant = make_constant(net.init or 0, net.width)
                modules[drivers[net]].assignments.append(Assignment(net, constant))
        driver = drivers[net]
        ancestor_depth = len(_find_common_ancestor([driver, *paths]))
        for path in (driver, *paths):
            for depth in range(ancestor_depth + 1, len(path) + 1):
                is_driven_inside = driver[:depth] == path[:depth]
                modules[path[:depth]].ports[net] = "output" if is_driven_inside else "input"

    for module in modules.values():
        order = [net for net in (*module.declared_ports, *module.ports) if net in module.ports]
        module.ports = {net: module.ports[net] for net in order}
        module.connections = {net: net for net in order}


def _find_drivers(modules: dict[Path, Module]) -> dict[Net, Path]:
    drivers: dict[Net, tuple[Path, int]] = {}
    for path, module in modules.items():
        blocks = [module.assignments, *(process.body for process in module.processes)]
        memories = {memory.net for memory in module.memories}
        drivers |= dict.fromkeys(memories, (path, 0))
        for index, block in enumerate(blocks):
            for assignment in iter_assignments(block):
                net = get_base_net(assignment.target)
                if net not in memories and drivers.setdefault(net, (path, index)) != (path, index):
                    construct = f"a vector driven from several modules or domains ({net.name})"
                    raise UnsupportedConstructError(construct)
    return {net: path for net, (path, _) in drivers.items()}


def _choose_default_driver(net: Net, paths: list[Path], modules: dict[Path, Module]) -> Path:
    """The module that ties an undriven net to its initial value; empty for an input of the top."""
    for path in filter(None, paths):
        port = modules[path].declared_ports.get(net)
        if port and port.direction:
            return path if port.direction == "output" else path[:-1]
    port = modules["top",].declared_ports.get(net)
    if port and port.interface == CLOCK_INTERFACE and net.name in ("clk", "rst"):
        return ()
    return _find_common_ancestor(paths)


def _find_common_ancestor(paths: list[Path]) -> Path:
    ancestor = paths[0]
    while any(path[: len(ancestor)] != ancestor for path in paths):
        ancestor = ancestor[:-1]
    return ancestor
