"""Tables of the results that `routing` recorded, and of simulated boards' frame rates."""

from benchmarks.cycles import CONV1
from benchmarks.page import Block, Headline, format_number, format_table
from benchmarks.routing import RESOURCE_NAMES, read_routing_results

BOARD_NETWORKS = {"ecpix5": ("kws_int8", "mobilenet_v2"), "orangecrab": (), "ulx3s": ()}
"""The trained networks that each board runs, besides conv1."""
RESOURCE_HEADERS = "DSPs | LUTs | Flip-flops | Block RAMs"


def measure_section(context):
    rows = [make_core_row(context, run) for run in read_routing_results()["cores"]]
    yield Block(
        "routed",
        format_table(f"Core | Device | {RESOURCE_HEADERS} | MHz | conv1 runs per second", rows),
    )
    _, _, dsp, lut, _, _, mhz, rate = rows[0]
    summary = f"**{mhz} MHz**, {dsp} DSPs, {lut} LUTs"
    yield Headline(
        "Routed on an ECP5-85F", summary, f"{rate} conv1 runs per second on an ideal memory"
    )
    rows = [make_board_row(run) for run in read_routing_results()["boards"]]
    yield Block(
        "bitstreams", format_table(f"Board | {RESOURCE_HEADERS} | Core, MHz | System, MHz", rows)
    )


def make_core_row(context, run):
    cycles = context.measure_cycles(f"{CONV1} --core {run['core']}")["cycles"]
    mhz, device = run["fmax_mhz"], f"{run['device']}, grade {run['speed']}"
    return (
        f"`{run['core']}`",
        device,
        *format_resource_counts(run),
        f"{mhz:.1f}",
        format_number(mhz * 1e6 / cycles),
    )


def make_board_row(run):
    clocks = {
        clock["name"]: f"{clock['mhz']:g} of {clock['fmax_mhz']:.1f}" for clock in run["clocks"]
    }
    return f"`{run['board']}`", *format_resource_counts(run), clocks["core"], clocks["system"]


def format_resource_counts(run):
    return [f"{run[name]:,}" for name in RESOURCE_NAMES]


def measure_boards(context):
    rows, conv1 = [], {}
    for board, names in BOARD_NETWORKS.items():
        trained = [network for network in context.select_networks() if network.name in names]
        models = {CONV1: f"{CONV1} --data {context.photos}/calibrate"}
        models |= {network.name: context.get_single_run_arguments(network) for network in trained}
        for name, model in models.items():
            soc = context.run_once(
                f"soc {model} --board {board} -o {board}-{name} --simulate"
            ).result
            estimated = context.run_once(f"estimate {model.split()[0]} --board {board}").result
            rates = [format_number(result["per_second"]) for result in (soc, estimated)]
            rows.append((f"`{board}`", f"`{name}`", f"{soc['cycles']:,}", *rates))
            conv1.setdefault(board, rates[0])
    yield Block(
        "boards", format_table("Board | Model | Cycles | Samples per second | Estimated", rows)
    )
    summary, comparison = f"**{conv1['ecpix5']}** on an ECPIX-5", f"{conv1['ulx3s']} on a ULX3S"
    yield Headline("conv1 runs per second on a simulated board", summary, comparison)
