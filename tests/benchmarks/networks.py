"""Trained networks' cycles on the simulated RTL, beside Ethos-U's."""

from benchmarks import ethos
from benchmarks.chart import SYSTOLIX_COLOR, Chart
from benchmarks.cycles import format_estimate_error, measure_on_both_memories
from benchmarks.page import Block, Headline, format_megabytes, format_table


def measure_section(context):
    results = {
        trained: measure_on_both_memories(context, context.get_single_run_arguments(trained))
        for trained in context.select_networks()
    }
    rows = [
        (
            f"`{network.name}`",
            f"{fast['cycles']:,}",
            *format_cycles_and_traffic(slow["cycles"], get_traffic_bytes(slow)),
        )
        for network, (fast, slow) in results.items()
    ]
    heading = "Network | Cycles | Cycles on a board's memory | Traffic on it"
    yield Block(
        "networks", f"{format_table(heading, rows)}\n\n{format_estimate_error(results.values())}"
    )
    cycles = {network: fast["cycles"] for network, (fast, _) in results.items()}
    yield from compare_with_ethos(
        context, {trained: cycles[trained] for trained in cycles if trained.is_tflite}
    )


def compare_with_ethos(context, systolix_cycles):
    if not systolix_cycles:
        return
    rows, speeds = [], {}
    for network, cycles in systolix_cycles.items():
        in_sram = [
            ethos.compile_with_vela(context, network, options).cycles
            for options in ethos.IN_SRAM.values()
        ]
        slow = ethos.compile_with_vela(context, network, ethos.ON_DRAM)
        counts = (f"{count:,}" for count in in_sram)
        rows.append(
            (f"`{network.name}`", *counts, *format_cycles_and_traffic(slow.cycles, slow.dram_bytes))
        )
        speeds[network.name] = min(in_sram) / cycles
    heading = " | ".join(["Network", *ethos.IN_SRAM, "U65 on DRAM", "DRAM traffic"])
    yield Block("ethos", format_table(heading, rows))

    title = "Speed per cycle, relative to Arm's Ethos-U"
    bars = [(name, speed, SYSTOLIX_COLOR) for name, speed in speeds.items()]
    yield Chart("ethos", title, bars, mark="the fastest Ethos-U with 256 multipliers")
    span = f"**{min(speeds.values()):.1f} to {max(speeds.values()):.1f} times**"
    yield Headline(
        title, f"{span}, on {len(speeds)} networks", "Arm's estimates for 256 multipliers"
    )


def get_traffic_bytes(result):
    return result["read_bytes"] + result["written_bytes"]


def format_cycles_and_traffic(cycles, byte_count):
    return f"{cycles:,}", format_megabytes(byte_count)
