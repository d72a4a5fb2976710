"""The presets' cycles on the simulated RTL, which are the same on any machine."""

from benchmarks.chart import PEER_COLOR, SYSTOLIX_COLOR, Chart
from benchmarks.page import Block, Headline, format_number, format_table
from benchmarks.peers.environments import get_peer_version
from support.cores import DEFAULT
from support.shapes import SHAPES, make_shape_model
from systolix_hw.estimate import estimate_network
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.verify import verify_on

CONV1 = "alexnet-conv1"
PRESETS = (*(f"alexnet-conv{n}" for n in range(1, 6)), "resnet18-conv1", "alexnet")
BOARD_MEMORY = "--bandwidth 4"
OTHER_CORES = {
    "`--bits 16`": "--bits 16",
    "`filtering = false`": "--core direct.toml",
    "`small`": "--core small",
    "`32x32`": "--core 32x32",
}
OTHER_DESIGNS = (
    # Not measured here: the name, the cycles, the multipliers, and where the cycles come from.
    ("NVDLA nv_small", 3025 * 11 * 5 * 12, 64, "Derived: 3025 x 11 x 5 x 12"),
    ("Gemmini", 3025 * 11 * 3 * 6, 256, "Derived: 3025 x 11 x 3 x 6"),
    ("SAURIA", 1_330_000, 128, "One tile of its RTL on ideal memories, scaled"),
    ("Channel-parallel, as VTA", 3025 * 121 * 6, 256, "Derived: 3025 x 121 x 6"),
)


def measure_section(context):
    results = {name: measure_on_both_memories(context, name) for name in PRESETS}
    rows = [
        (f"`{name}`", *format_cycles_and_rate(fast), f"{slow['cycles']:,}")
        for name, (fast, slow) in results.items()
    ]
    heading = "Preset | Cycles | MACs per multiplier per cycle | Cycles on a board's memory"
    yield Block(
        "cycles", f"{format_table(heading, rows)}\n\n{format_estimate_error(results.values())}"
    )
    yield Block(
        "cycles-shapes", format_table("Layer | Input | Cycles | Bottleneck", measure_shape_rows())
    )
    yield from compare_with_other_designs(results[CONV1][0], context.scalesim)


def measure_cores(context):
    (context.directory / "direct.toml").write_text("filtering = false")
    results = {
        core: context.measure_cycles(f"{CONV1} {options}") for core, options in OTHER_CORES.items()
    }
    rows = [(core, *format_cycles_and_rate(result)) for core, result in results.items()]
    yield Block(
        "cycles-cores", format_table("Core | conv1's cycles | MACs per multiplier per cycle", rows)
    )


def measure_on_both_memories(context, arguments):
    return context.measure_cycles(arguments), context.measure_cycles(f"{arguments} {BOARD_MEMORY}")


def format_cycles_and_rate(result):
    return f"{result['cycles']:,}", f"{result['macs_per_multiplier']:.2f}"


def format_estimate_error(pairs):
    largest = max(abs(result["error"]) for pair in pairs for result in pair)
    return f"`systolix estimate` is within {format_number(100 * largest)}% of these cycles."


def measure_shape_rows():
    with Bench(Design.generated(DEFAULT)) as bench:
        for name, (fixed, x) in zip(SHAPES, map(make_shape_model, SHAPES), strict=True):
            verdict = verify_on(bench, fixed, x, keep=False, batch=len(x))
            verdict.check()
            bench.unload_programs()
            bound = estimate_network(fixed, DEFAULT, batch=len(x)).layers[-1].bound
            yield name, "x".join(map(str, SHAPES[name][0])), f"{verdict.cycles:,}", bound


def compare_with_other_designs(result, scalesim):
    run = f"Run, version {get_peer_version('scalesim')}, without its prefetch"
    peers = (("SCALE-Sim's ideal array", scalesim.cycles, 256, run), *OTHER_DESIGNS)
    rates = {name: result["macs"] / cycles / multipliers for name, cycles, multipliers, _ in peers}
    rows = [(name, f"{cycles:,}", count, source) for name, cycles, count, source in peers]
    yield Block("cycles-peers", format_table("Design | Cycles | Multipliers | Source", rows))

    title, rate = (
        "MACs per multiplier per cycle, AlexNet conv1",
        result["macs_per_multiplier"],
    )
    bars = [
        ("Systolix", rate, SYSTOLIX_COLOR),
        *((name, peer_rate, PEER_COLOR) for name, peer_rate in rates.items()),
    ]
    yield Chart("conv1_peers", title, bars)
    yield Headline(title, f"**{rate:.2f}**", f"{rates['NVDLA nv_small']:.2f} for NVDLA, derived")
