"""Computes nextpnr placement constraints for the hard blocks: multipliers and block RAMs.

It converts a packed netlist to the graph that `floorplan` places, and the result to site names.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from .floorplan import Circuit, Points, assign_sites
from .netlist import Module, map_nets_to_cells

_MAX_FANOUT = 200
"""Nets with more sinks are ignored: they span the chip, so do not localize a cell."""


def make_site_probe(counts: Mapping[str, int]) -> Module:
    """Return a design with `counts[kind]` unconnected blocks of each kind.

    nextpnr cannot list a device's sites, but placing this design reveals them all.
    """
    empty: Module = {"parameters": {}, "attributes": {}, "port_directions": {}, "connections": {}}
    cells = {
        f"{kind}{index}": {"type": kind, **empty}
        for kind in counts
        for index in range(counts[kind])
    }
    return {"attributes": {"top": 1}, "ports": {}, "cells": cells, "netnames": {}}


def assign_block_sites(
    packed: Module, site_probe: Module, kinds: Iterable[str], seed: int
) -> dict[str, str]:
    """Return the site name for each cell of `packed` whose type is in `kinds`.

    `site_probe` is the design of `make_site_probe`, after placement.
    """
    sites = {
        kind: sorted(
            _get_site(cell) for cell in site_probe["cells"].values() if cell["type"] == kind
        )
        for kind in kinds
    }
    circuit, names = _build_circuit(packed), list(packed["cells"])
    assignment = assign_sites(
        circuit,
        {kind: _parse_site_positions(kind_sites) for kind, kind_sites in sites.items()},
        seed,
    )
    return {names[cell]: sites[circuit.kinds[cell]][site] for cell, site in assignment.items()}


def _build_circuit(module: Module) -> Circuit:
    cell_indices = {name: index for index, name in enumerate(module["cells"])}
    drivers = map_nets_to_cells(module, driving=True)
    nets = {bit: set(names) for bit, names in map_nets_to_cells(module, driving=False).items()}
    wires = np.array(
        [
            (cell_indices[driver], cell_indices[sink], len(sinks))
            for bit, sinks in nets.items()
            if len(sinks) <= _MAX_FANOUT
            for driver in drivers[bit]
            for sink in sorted(sinks - {driver})
        ]
    )
    fixed = {
        cell_indices[name]: _get_site(cell)
        for name, cell in module["cells"].items()
        if _get_site(cell)
    }
    return Circuit(
        kinds=np.array([cell["type"] for cell in module["cells"].values()]),
        drivers=wires[:, 0],
        sinks=wires[:, 1],
        fanouts=wires[:, 2],
        fixed_cells=np.array(list(fixed), np.intp),
        fixed_positions=_parse_site_positions(fixed.values()),
    )


def _get_site(cell: Module) -> str:
    """Return the site of `cell`, such as "X4/Y22/EBR0", or "" if it is not placed."""
    return str(cell["attributes"].get("NEXTPNR_BEL") or cell["attributes"].get("BEL", ""))


def _parse_site_positions(sites: Iterable[str]) -> Points:
    return np.array([re.findall(r"\d+", site)[:2] for site in sites], float).reshape(-1, 2)
