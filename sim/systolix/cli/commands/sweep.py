"""`systolix sweep`: the quantization error over a range of bit widths and rounding modes."""

from pathlib import Path
from typing import Any

import click

import systolix
from systolix_model.report import FigureFormat

from .. import options, scores
from ..parameter_types import WidthList
from ..session import Session, command


@command("sweep")
@options.model_argument
@click.option(
    "--bits",
    type=WidthList(),
    default="4..16",
    show_default=True,
    help="Bit widths, as a range or a list: 4,8,16.",
)
@click.option(
    "--rounding", metavar="MODE[,MODE]|all", help="The rounding modes to try at each width."
)
@options.figures
@options.samples
@options.labels
@options.model
@options.accumulator_bits
@options.format_overrides
def sweep(
    session: Session,
    model: str,
    bits: tuple[int, ...],
    rounding: str | None,
    figures: Path | None,
    figure_format: FigureFormat,
    force: bool,
    **keywords: Any,
) -> None:
    """Measure the error over bit widths and rounding modes."""
    if not figures:
        session.warn_unused_options("figure_format", without="--figures")
    with session.open_job(model, **keywords) as job:
        points = systolix.sweep(job, widths=bits, roundings=rounding)
        if figures:
            systolix.write_figures(figures, None, sweep=points, format=figure_format, force=force)

    scores.print_sweep(session.terminal, points)
    session.print_activations()
    session.terminal.print_written_paths(figures)
    session.write_result({"sweep": scores.summarize_sweep(points)})
