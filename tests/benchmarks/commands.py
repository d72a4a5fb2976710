"""The time and memory of whole commands, beside SCALE-Sim's and Vela's."""

import click

from benchmarks import ethos
from benchmarks.cycles import CONV1
from benchmarks.page import (
    Block,
    format_duration,
    format_megabytes,
    format_table,
    make_machine_block,
)
from benchmarks.peers.environments import get_peer_version
from systolix_model.support.cache import get_cache_directory
from systolix_sim.simulators.tools import find_icarus

VERIFY_CONV1 = f"verify {CONV1}"


def measure_section(context):
    yield make_machine_block()
    quick = ("--help", VERIFY_CONV1, f"sweep {CONV1}", f"estimate {CONV1}")
    usages = {f"`{line}`": context.time_best_of(line) for line in quick}
    usages[f"SCALE-Sim {get_peer_version('scalesim')}, counting the same cycles"] = (
        context.scalesim.usage
    )
    usages[f"`{VERIFY_CONV1}`, cold"] = time_with_cold_cache(context, VERIFY_CONV1)
    yield make_usage_block(usages)

    for network in context.select_networks("mobilenet_v2_int8"):
        original, data = (
            context.ensure_original(network),
            context.get_sample_arguments(network, "calibrate"),
        )
        lines = (
            f"quantize {original} --data {data} -o timed.sxq",
            "estimate timed.sxq",
            "estimate timed.sxq --device ecp5-85f",
            f"verify timed.sxq --input {context.get_sample_arguments(network, 'evaluate')} "
            "--samples 1",
            "compile timed.sxq -o timed",
        )
        for line in lines:
            command = line.split()[0] + " --device" * ("--device" in line)
            usages[f"`{command}`, MobileNetV2"] = context.run_command(line)
        vela = ethos.compile_with_vela(context, network, ethos.IN_SRAM["U65"])
        usages[f"Vela {get_peer_version('vela')}, compiling the same"] = vela.usage
        yield make_usage_block(usages)


def measure_icarus(context):
    find_icarus()
    icarus, verilator = (
        context.run_once(f"{VERIFY_CONV1} --sim icarus"),
        context.run_once(VERIFY_CONV1),
    )
    if icarus.result["cycles"] != verilator.result["cycles"]:
        raise click.ClickException("Icarus and Verilator count different cycles")
    yield Block(
        "icarus",
        f"Icarus gives conv1 the same cycle count in {format_duration(icarus.usage.seconds)}.",
    )


def time_with_cold_cache(context, line):
    """Run with only the simulator installations cached, so that no download is timed."""
    cache = context.directory / "cold"
    cache.mkdir()
    (cache / "tools").symlink_to(get_cache_directory().resolve() / "tools")
    return context.run_command(line, SYSTOLIX_CACHE=str(cache))


def make_usage_block(usages):
    rows = [
        (label, format_duration(usage.seconds), format_megabytes(usage.peak_bytes))
        for label, usage in usages.items()
    ]
    return Block("commands", format_table("Command | Time | Peak memory", rows))
