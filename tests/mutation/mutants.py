"""Samples random faults and injects them all into one design, where a plusarg enables one."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import cycle, islice
from random import Random

from systolix_hw.rtl.common.copies import COPY_SUFFIX
from systolix_hw.synth.tools import YOSYS
from systolix_model.support.cache import compute_cache_key, ensure_cache_entry
from systolix_sim.bench import Bench
from systolix_sim.design import Design

MODES = {"const0": "stuck at 0", "const1": "stuck at 1", "inv": "inverted"}
"""The description of each fault mode of Yosys' `mutate` command."""
_SELECTOR, _SELECTOR_BITS = "mutant", 16
_OUTPUTS = ("Y", "Q")


@dataclass(frozen=True, kw_only=True)
class Mutant:
    """One bit of one port of a gate, adder, multiplexer or register."""

    name: str
    """Depends only on its own module, so it is stable under changes to other modules."""
    module: str
    cell: str
    port: str
    bit: int
    mode: str


class MutantBench(Bench):
    """Runs the mutant of this number, counted from one. Zero is the unmutated control."""

    def __init__(self, design, number):
        # Many mutants hang, and a shorter heartbeat interval detects that sooner.
        super().__init__(design, plusargs=[f"+{_SELECTOR}={number}", "+heartbeat=10000"])
        self.cycles = []

    def run(self, *arguments, **options):
        run = super().run(*arguments, **options)
        self.cycles.append(run.cycles)
        return run


def build_netlist(design):
    """Return a directory with `design` as word-level cells by module, in RTLIL and JSON."""
    script = (
        f"read_verilog {' '.join(design.sources)}; hierarchy -top {design.top}; proc -norom; "
        "opt -mux_undef; wreduce; memory_collect; "
        # A register copy counts as part of its parent module.
        f"setattr -mod -unset keep_hierarchy; flatten t:*{COPY_SUFFIX}*; hierarchy -purge_lib; "
        "delete t:$scopeinfo; opt_clean; "
        "write_rtlil netlist.il; write_json netlist.json"
    )

    def run_yosys(directory):
        for name, text in design.sources.items():
            (directory / name).write_bytes(text)
        YOSYS.run(["-p", script], directory)

    return ensure_cache_entry(
        "mutation", compute_cache_key(YOSYS.version, script, design.sources), run_yosys
    )


def sample_mutants(design, *, count, seed):
    """Sample `count` mutants, equally from all modules: a cell, port, bit and mode, each uniformly.

    The remainder goes to the modules with the most cells.
    """
    modules = json.loads((build_netlist(design) / "netlist.json").read_text())["modules"]
    sizes = {
        name: sum(bool(_get_output(cell)) for cell in module["cells"].values())
        for name, module in modules.items()
    }
    largest_first = sorted(filter(sizes.get, sizes), key=lambda name: (-sizes[name], name))
    module_counts = Counter(islice(cycle(largest_first), count))
    return [
        mutant
        for name, module_count in sorted(module_counts.items())
        for mutant in _sample_module(
            name, modules[name], module_count, Random(f"{name} {seed}"), design.top
        )
    ]


def inject_mutants(design, mutants):
    netlist = (build_netlist(design) / "netlist.il").read_bytes()
    commands = [
        "read_rtlil netlist.il",
        *(
            f"mutate -ctrl {_SELECTOR} {_SELECTOR_BITS} {number} -mode {mutant.mode} "
            f"-module {mutant.module} -cell {mutant.cell} -port {mutant.port} -portbit {mutant.bit}"
            for number, mutant in enumerate(mutants, 1)
        ),
        f"delete -port {design.top}/w:{_SELECTOR}",
        "write_verilog -noattr mutants.v",
    ]

    def run_yosys(directory):
        (directory / "netlist.il").write_bytes(netlist)
        (directory / "mutate.ys").write_text("\n".join(commands))
        YOSYS.run(["mutate.ys"], directory)

    text = (
        ensure_cache_entry("mutation", compute_cache_key(netlist, commands), run_yosys)
        / "mutants.v"
    ).read_text()
    text, count = re.subn(
        rf"(^module {design.top}\(.*?)wire (\S+ {_SELECTOR};)",
        rf'\1reg \2 initial if (!$value$plusargs("{_SELECTOR}=%d", {_SELECTOR})) $fatal;',
        text,
        flags=re.MULTILINE | re.DOTALL,
    )
    assert count == 1
    return Design(core=design.core, top=design.top, sources={"mutants.v": text.encode()})


def _sample_module(module_name, module, count, random, top):
    # A fault at a port of a RAM or an instance equals one in an adjacent cell.
    cells = {name: cell for name, cell in module["cells"].items() if _get_output(cell)}
    get_net_name = _make_net_namer(module, cells.values())
    choices = sorted(
        cells, key=lambda name: (get_net_name(_get_output(cells[name])[0]), cells[name]["type"])
    )
    title = module_name.removeprefix(f"{top}__").replace("__", ".")
    sampled = {}
    while len(sampled) < count:
        cell_name = random.choice(choices)
        cell = cells[cell_name]
        port = random.choice(sorted(cell["connections"].keys() - {"CLK"}))
        bit, net = random.choice(list(enumerate(cell["connections"][port])))
        # A constant that is stuck at its own value would be no change at all.
        mode = "inv" if net in ("0", "1") else random.choice(list(MODES))
        source = f" ({get_net_name(net)})" if port not in _OUTPUTS else ""
        sampled.setdefault(
            (cell_name, port, bit, mode),
            f"{title} {len(sampled) + 1}: {port}[{bit}]{source} of the {cell['type'][1:]} "
            f"for {get_net_name(_get_output(cell)[0]).removesuffix('[0]')}, {MODES[mode]}",
        )
    return [
        Mutant(name=name, module=module_name, cell=cell, port=port, bit=bit, mode=mode)
        for (cell, port, bit, mode), name in sampled.items()
    ]


def _get_output(cell):
    return next((cell["connections"][p] for p in _OUTPUTS if p in cell["connections"]), None)


def _make_net_namer(module, cells):
    """Return a function that names a net: its source name, or `..name` of the nearest it drives."""
    names, fanout = {"0": "0", "1": "1"}, defaultdict(list)
    for name, wire in sorted(module["netnames"].items(), key=lambda item: (len(item[0]), item[0])):
        if match := re.match(r"\\?([a-z][\w.]*)", name):
            for index, net in enumerate(wire["bits"]):
                names.setdefault(net, f"{match[1]}[{index}]" if wire["bits"][1:] else match[1])
    for cell in cells:
        for net in {net for nets in cell["connections"].values() for net in nets}:
            fanout[net] += _get_output(cell)

    def get_net_name(net):
        reached = {net}
        while not (named := reached & names.keys()):
            successors = {successor for source in reached for successor in fanout[source]}
            if successors <= reached:
                return "a RAM"
            reached |= successors
        return names.get(net) or ".." + min(
            names[successor].partition("[")[0] for successor in named
        )

    return get_net_name
