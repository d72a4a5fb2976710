"""Counts and timing, read from the JSON that Yosys and nextpnr write."""

import json
import re
from dataclasses import dataclass
from itertools import product
from math import ceil
from pathlib import Path

from ..spec.devices import Family
from .netlist import BLOCK_RAM, MULTIPLIER

# After packing, a TRELLIS_COMB is a LUT4 in any role: logic, half a carry cell or LUT RAM.
_ECP5_CELLS = {"dsp": MULTIPLIER, "lut": "TRELLIS_COMB", "ff": "TRELLIS_FF", "bram": BLOCK_RAM}

# By family and resource: the units that one primitive uses, keyed by a pattern of its type.
_YOSYS_CELLS: dict[Family, dict[str, dict[str, float]]] = {
    "xc7": {
        "dsp": {"DSP48E1": 1},
        "lut": {
            r"INV|LUT\d|SRL16E|SRLC32E|RAM(32|64)X1S": 1,
            r"RAM(32|64)X1D|RAM128X1S": 2,
            r"RAM(32|64)M|RAM128X1D|RAM256X1S": 4,
        },
        "ff": {"FD[RSCP]E": 1},
        "bram": {"RAMB18E1": 1, "RAMB36E1": 2},
    },
    "gowin": {
        "dsp": {"MULT9X9": 0.5, "MULT18X18": 1, "MULT36X36": 4},
        "lut": {r"LUT\d|ALU": 1, r"RAM16S(DP)?\d": 6},
        "ff": {r"DFF\w*": 1},
        "bram": {r"(SP|DP|SDP)(X9)?B?": 1},
    },
    "nexus": {
        "dsp": {"MULT9X9": 0.5, r"MULT(ADDSUB|PREADD)?18X18": 1, "MULT18X36": 2, "MULT36X36": 4},
        "lut": {"INV|LUT4": 1, "CCU2|WIDEFN9": 2, "DPR16X4": 6},
        "ff": {"FD1P3[BDIJ]X": 1},
        "bram": {"(SP|DP|PDP|PDPSC)16K": 1, "(SP|DPSC|PDPSC)512K": 32},
    },
}


@dataclass(frozen=True, kw_only=True)
class CriticalPath:
    """The slowest path from one register to another. `nets` are its routed nets, in order."""

    start: str
    end: str
    logic_ns: float
    routing_ns: float
    nets: tuple[str, ...]

    @property
    def delay_ns(self) -> float:
        return self.logic_ns + self.routing_ns


def read_yosys_counts(yosys_stat: Path, family: Family) -> dict[str, int]:
    (module,) = json.loads(yosys_stat.read_bytes())["modules"].values()
    cell_counts = module["num_cells_by_type"]

    def sum_usage(sizes: dict[str, float]) -> int:
        pairs = product(sizes.items(), cell_counts.items())
        return ceil(
            sum(
                size * count
                for (pattern, size), (cell, count) in pairs
                if re.fullmatch(pattern, cell)
            )
        )

    return {resource: sum_usage(sizes) for resource, sizes in _YOSYS_CELLS[family].items()}


def read_ecp5_usage(nextpnr_report: Path) -> dict[str, dict[str, int]]:
    """Return the `used` and `available` counts of each cell type."""
    return dict(json.loads(nextpnr_report.read_bytes())["utilization"])


def read_ecp5_counts(nextpnr_report: Path) -> dict[str, int]:
    usage = read_ecp5_usage(nextpnr_report)
    return {resource: usage[cell]["used"] for resource, cell in _ECP5_CELLS.items()}


def read_ecp5_timing(nextpnr_report: Path) -> tuple[float, CriticalPath]:
    """Return the maximum frequency in MHz, and the critical path."""
    report = json.loads(nextpnr_report.read_bytes())
    (clock,) = report["fmax"].values()
    # The other paths begin or end at a pin of the harness.
    (steps,) = (
        path["path"] for path in report["critical_paths"] if path["from"] == path["to"] != "<async>"
    )
    wires = [step for step in steps if step["type"] == "routing"]
    routing_ns = sum(step["delay"] for step in wires)
    return round(clock["achieved"], 2), CriticalPath(
        start=wires[0]["from"]["cell"],
        end=wires[-1]["to"]["cell"],
        logic_ns=round(sum(step["delay"] for step in steps) - routing_ns, 3),
        routing_ns=round(routing_ns, 3),
        nets=tuple(step["net"] for step in wires if step["delay"]),
    )
