"""`systolix estimate`: estimated cycles, traffic and resources, and the cores that fit an FPGA."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import systolix

from .. import options
from ..formatting import (
    format_count,
    format_macs_per_cycle,
    format_number,
    format_speed,
    format_throughput,
    format_traffic,
)
from ..parameter_types import FiniteFloat, OutputFile
from ..session import Session, command

if TYPE_CHECKING:
    from collections.abc import Mapping

    from ..terminal import Terminal


@command("estimate")
@options.model_argument
@options.board(help="Estimate for this board, with the core that `systolix soc` builds for it.")
@options.device(help="Estimate for this FPGA, with the fastest core that fits.")
@click.option(
    "--dsp",
    metavar="N",
    type=click.IntRange(min=0),
    help="Choose a core with at most this many DSPs.",
)
@click.option(
    "--bram",
    metavar="N",
    type=click.IntRange(min=0),
    help="Choose a core with at most this many 18-kbit block RAMs.",
)
@click.option(
    "--mhz", type=FiniteFloat(), help="The core's clock in MHz.  [default: the board's, or 100]"
)
@click.option("--save-core", type=OutputFile(".toml"), help="Write the chosen core, for --core.")
@options.job
@options.latency
@options.bandwidth
@options.batch
def estimate(
    session: Session, model: str, save_core: Path | None, batch: int, **keywords: Any
) -> None:
    """Estimate cycles, traffic and memory without simulating.

    It needs no input. Given a board, a device or a budget, it also selects a core, and prints
    its samples per second and the unused FPGA resources.
    """
    from ...api.estimates import get_sample_count
    from ...api.notes import format_host_layers
    from ..outputs import get_fields

    def pop_options(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := keywords.pop(name)) is not None}

    platform_options, clock_options = (
        pop_options("board", "device", "dsp", "bram"),
        pop_options("mhz"),
    )
    run_options = {"batch": batch, **pop_options("latency", "bandwidth")}
    if not platform_options and (flags := session.get_passed_flags("save_core", "mhz")):
        raise click.UsageError(f"{min(flags.values())} needs --board, --device, --dsp or --bram")
    with session.open_job(model, **keywords) as job:
        forecast = (
            systolix.forecast(job, **platform_options, **clock_options, **run_options)
            if platform_options
            else None
        )
        result = forecast.estimate if forecast else systolix.estimate(job, **run_options)

    terminal, name, core = session.terminal, job.model.network.name, result.core
    sample_count, resources = get_sample_count(job, batch), systolix.estimate_resources(core)
    _print_layers(terminal, result)
    terminal.print_line(
        f"{name}: an estimated {result.cycles:,} cycles "
        f"for {format_count(sample_count, 'sample')}, "
        f"{format_speed(result.macs, result.cycles, core)}"
    )
    if forecast:
        _print_speed(terminal, forecast)
    session.print_activations()
    terminal.print_core(core)
    terminal.print_field("size", f"about {_format_resources(resources.needs)}")
    if forecast and forecast.left:
        _print_unused_resources(terminal, forecast)
    terminal.print_field("programs", f"{result.programs:,}")
    terminal.print_field("traffic", format_traffic(result.read_bytes, result.written_bytes))
    terminal.print_field("memory", f"{result.memory_bytes:,} bytes of program, weights and tensors")
    if result.host_layers:
        layers = {layer.name: layer for layer in job.model.network.layers}
        host_layers = format_host_layers([layers[layer] for layer in result.host_layers])
        terminal.print_field("not counted", f"host time of {host_layers}")
    if forecast and forecast.cores:
        _print_cores(terminal, forecast, batch)
    if save_core:
        systolix.save_core(
            forecast.cores[0].core if forecast and forecast.cores else core, save_core
        )
        terminal.print_written_paths(save_core)
    session.write_result(
        {
            **result.summary(),
            "samples": sample_count,
            **get_fields(resources),
            "core": core,
            **(_summarize_forecast(forecast, batch) if forecast else {"cores": []}),
        }
    )


def _summarize_forecast(forecast: systolix.Forecast, batch: int) -> dict[str, object]:
    return {
        "core_mhz": forecast.platform.core_mhz,
        "milliseconds": 1000 / forecast.per_second,
        "per_second": forecast.per_second,
        "left": forecast.left,
        "cores": [
            {
                **{name: getattr(candidate, name) for name in ("core", "resources", "cycles")},
                "per_second": _compute_throughput(forecast, candidate, batch),
            }
            for candidate in forecast.cores
        ],
    }


def _compute_throughput(
    forecast: systolix.Forecast, candidate: systolix.Candidate, batch: int
) -> float:
    return forecast.platform.core_mhz * 1e6 * batch / candidate.cycles


def _format_resources(resources: Mapping[str, int]) -> str:
    nouns = {"dsp": "DSP", "bram": "block RAM", "lut": "LUT"}
    return ", ".join(format_count(number, nouns[name]) for name, number in resources.items())


def _print_speed(terminal: Terminal, forecast: systolix.Forecast) -> None:
    mhz, bandwidth = forecast.platform.core_mhz, forecast.platform.bandwidth
    memory = f"of {bandwidth * mhz:,.0f} MB/s" if bandwidth else "as fast as the bus"
    terminal.print_field(
        "speed",
        f"{format_throughput(forecast.per_second)}, at {mhz:g} MHz on a memory {memory}",
    )


def _print_unused_resources(terminal: Terminal, forecast: systolix.Forecast) -> None:
    system, unused = forecast.platform.system, _format_resources(forecast.left)
    system_usage = (
        f"; of these, a CPU and a DRAM controller use {_format_resources(system)}" if system else ""
    )
    terminal.print_field("unused", f"{unused} of the {forecast.platform.device.name}{system_usage}")


def _print_layers(terminal: Terminal, result: systolix.Estimate) -> None:
    terminal.print_layer_table(
        ["layer", "bound by", "cycles", "MACs", "MACs/cycle", "bytes read", "written"],
        (
            [
                *(layer.name, layer.bound, f"{layer.cycles:,}", f"{layer.macs:,}"),
                format_macs_per_cycle(layer.macs, layer.cycles),
                *(f"{layer.read_bytes:,}", f"{layer.written_bytes:,}"),
            ]
            for layer in result.layers
        ),
        text_columns=2,
    )
    terminal.print_legend(
        "bound by is the layer's bottleneck: the busiest unit of the core, or memory."
    )


def _print_cores(terminal: Terminal, forecast: systolix.Forecast, batch: int) -> None:
    terminal.print_line("")
    terminal.print_line("Cores that fit, fastest first:")
    terminal.print_table(
        ["array", "Winograd", "samples/s", "lanes", "bus bits", "buffer", "DSPs", "RAMs", "LUTs"],
        (
            [
                *(
                    f"{candidate.core.rows}x{candidate.core.columns}",
                    "yes" if candidate.core.has_winograd else "no",
                ),
                format_number(_compute_throughput(forecast, candidate, batch)),
                *(str(candidate.core.lanes), str(candidate.core.bus_bits)),
                f"{(candidate.core.input_words + candidate.core.scratch_words) // 1024}k",
                *(f"{amount:,}" for amount in candidate.resources.needs.values()),
            ]
            for candidate in forecast.cores
        ),
        text_columns=2,
    )
    core = forecast.cores[0].core
    terminal.print_legend(
        f"They have {core.activation_bits}-bit activations, {core.weight_bits}-bit weights and "
        f"{core.accumulator_bits}-bit accumulators. The buffer is in words. "
        "`systolix synth` measures a core's size and clock."
    )
