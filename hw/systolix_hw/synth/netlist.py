"""The JSON netlists that Yosys and nextpnr read and write."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Cell = dict[str, Any]
Module = dict[str, Any]
Bit = int | str
"""The number of a net, or a constant such as "0"."""

MULTIPLIER, BLOCK_RAM = "MULT18X18D", "DP16KD"


def read_modules(path: Path) -> dict[str, Module]:
    modules: dict[str, Module] = json.loads(path.read_bytes())["modules"]
    return modules


def write_modules(path: Path, modules: dict[str, Module]) -> None:
    path.write_text(json.dumps({"modules": modules}), encoding="utf-8")


def map_nets_to_cells(module: Module, *, driving: bool) -> dict[Bit, list[str]]:
    """Map each net to the names of its driver cells if `driving`, or else of its sinks."""
    names: dict[Bit, list[str]] = defaultdict(list)
    for name, cell in module["cells"].items():
        for port, bits in cell["connections"].items():
            if (cell["port_directions"][port] == "output") == driving:
                for bit in bits:
                    names[bit].append(name)
    return names


def find_leaf_cells(modules: dict[str, Module]) -> dict[str, Cell]:
    """Return the primitive cells under the top module, by nextpnr's hierarchical names."""

    def iter_cells(module: Module, prefix: str) -> Iterator[tuple[str, Cell]]:
        for name, cell in module["cells"].items():
            inner = modules.get(cell["type"])
            if inner and not inner["attributes"].keys() & {"blackbox", "whitebox"}:
                yield from iter_cells(inner, f"{prefix}{name}.")
            else:
                yield prefix + name, cell

    (top,) = (module for module in modules.values() if "top" in module["attributes"])
    return dict(iter_cells(top, ""))
