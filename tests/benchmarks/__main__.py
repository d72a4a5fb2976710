"""`make bench`: measure, and rewrite the figures of docs/performance.md and the README."""

import logging
import tempfile
import time
from pathlib import Path

import click

from benchmarks import (
    accuracy,
    commands,
    cycles,
    golden_model,
    networks,
    routed,
    routing,
    scaling,
    shapes,
)
from benchmarks.context import BenchmarkContext, MissingDataError
from benchmarks.trained import PRETRAINED_NETWORKS
from systolix_model.support.telemetry import disable_telemetry

DEFAULT_SECTIONS = {
    "model": golden_model.measure_section,
    "commands": commands.measure_section,
    "accuracy": accuracy.measure_section,
    "cycles": cycles.measure_section,
    "networks": networks.measure_section,
    "cores": cycles.measure_cores,
    "routed": routed.measure_section,
}
OPTIONAL_SECTIONS = {
    "route": routing.measure_section,
    "boards": routed.measure_boards,
    "icarus": commands.measure_icarus,
    "shapes": shapes.measure_section,
    "scaling": scaling.measure_section,
}
SECTIONS = DEFAULT_SECTIONS | OPTIONAL_SECTIONS


@click.command(help=f"{__doc__} Without sections, all run but {', '.join(OPTIONAL_SECTIONS)}.")
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--write/--no-write", default=True, help="Rewrite the pages, or only print.")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(PRETRAINED_NETWORKS),
    help="Use only these trained networks.",
)
@click.option(
    "--quantized",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep quantized networks in this directory, and reuse any NAME.sxq that is there.",
)
def main(sections, write, only, quantized):
    disable_telemetry()  # The peers inherit it.
    logging.disable(logging.WARNING)  # Each call would repeat the presets' notes.
    with tempfile.TemporaryDirectory() as directory:
        context = BenchmarkContext(
            Path(directory), quantized or Path(directory, "quantized"), only or PRETRAINED_NETWORKS
        )
        for section in sections or DEFAULT_SECTIONS:
            start = time.perf_counter()
            try:
                for result in SECTIONS[section](context):
                    click.echo(f"\n{result.text}")
                    if write:
                        result.write()
            except MissingDataError as error:
                click.echo(
                    f"\n{section}: the remaining figures are unchanged, since {error}", err=True
                )
            click.echo(f"\n{section}: {time.perf_counter() - start:.0f} s", err=True)


if __name__ == "__main__":
    main()
