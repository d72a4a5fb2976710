"""`systolix compare`: the quantization error against float, as a per-layer table and a report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import systolix
from systolix_model.report import FigureFormat

from .. import options, scores
from ..exit_status import exit_if_failed
from ..formatting import ABSENT, describe_formats, format_optional_decibels, format_percentage
from ..parameter_types import OutputFile
from ..session import Session, command

if TYPE_CHECKING:
    from systolix_model.analysis.results import LayerError

    from ..terminal import Terminal

_MAX_DEFAULT_SWEEP_MACS = 2 * 10**9
_PLOT_ONLY_FIELDS = ("histogram", "float_sample", "fixed_sample")
_LEGEND = (
    "u8/4 is an unsigned 8-bit word with 4 fraction bits. s is signed, and 2..9 varies by channel.",
    "SQNR is the signal-to-quantization-noise ratio in dB. Higher is better; one bit adds about 6.",
    "own is the SQNR without the error of earlier layers.",
    "in, wt and out are the SQNR if only the layer's input, weights or output were rounded.",
    "max and RMS are the maximum and RMS error; sat is the percentage of outputs that saturated.",
    "acc is the accumulator width in bits: needed by these samples / worst case for any input.",
)


@command("compare")
@options.model_argument
@options.target
@click.option("--html", type=OutputFile(), help="Write a self-contained HTML report.")
@options.figures
@click.option(
    "--sweep/--no-sweep",
    default=None,
    help="Also measure 4 to 16 bits.  [default: in reports, up to 2e9 MACs]",
)
@options.job
@options.labels
def compare(
    session: Session,
    model: str,
    min_sqnr: float | None,
    min_agreement: float | None,
    sweep: bool | None,
    html: Path | None,
    figures: Path | None,
    figure_format: FigureFormat,
    force: bool,
    **keywords: Any,
) -> None:
    """Measure the error of fixed point against float.

    With --min-sqnr or --min-agreement, exit with 1 if the result is below that target.
    """
    from systolix_model.analysis.output_kinds import has_classes

    from ...api.samples import require_classifier
    from ..outputs import get_fields

    if not figures:
        session.warn_unused_options("figure_format", without="--figures")
    reports = [path for path in (html, figures) if path]
    with session.open_job(model, **keywords) as job:
        if min_agreement is not None and not has_classes(job.model.network):
            require_classifier(job.model, "min_agreement")
        comparison = systolix.compare(job)
        run_sweep = bool(reports) and _should_sweep(job) if sweep is None else sweep
        points = systolix.sweep(job) if run_sweep else ()
        report_options: dict[str, Any] = {"sweep": points, "progress": job.progress}
        if figures:
            systolix.write_figures(
                figures, comparison, format=figure_format, force=force, **report_options
            )
        if html:
            systolix.write_report(html, comparison, notes=session.terminal.notes, **report_options)

    target = systolix.Target(sqnr_db=min_sqnr, agreement=min_agreement)
    _print_layers(session.terminal, comparison)
    if sweep:
        scores.print_sweep(session.terminal, points)
    scores.print_score(session.terminal, comparison.name, comparison)
    session.print_activations()
    passed = target.is_met_by(comparison)
    if target != systolix.Target():
        target_text = scores.format_target(target, comparison)
        session.terminal.print_verdict(passed, f"the target is {target_text}")
    session.terminal.print_written_paths(*reports)
    layers = [
        {**get_fields(layer.error), **get_fields(layer, "error", *_PLOT_ONLY_FIELDS)}
        for layer in comparison.layers
    ]
    session.write_result(
        {
            "passed": passed,
            **scores.summarize_score(comparison),
            "on_calibration_data": comparison.on_calibration_data,
            "layers": layers,
            "sweep": scores.summarize_sweep(points),
        }
    )
    exit_if_failed(passed)


def _should_sweep(job: systolix.Job) -> bool:
    """Whether a report includes a sweep by default: formats are calibrated, and it is cheap."""
    if not job.needs_calibration:
        return False
    network = job.model.network
    sample_count = (
        job.samples.evaluation_dataset.sample_count + job.samples.calibration_dataset.sample_count
    )
    return sample_count * sum(map(network.count_macs, network.layers)) <= _MAX_DEFAULT_SWEEP_MACS


def _print_layers(terminal: Terminal, comparison: systolix.Comparison) -> None:
    from systolix_model.analysis.agreement import AGREEMENT_LEGEND

    headings = ["layer", "output", "weights", "SQNR", "own", "in", "wt", "out"]
    headings += ["max", "RMS", "sat", "acc"]
    terminal.print_layer_table(headings, map(_format_layer_row, comparison.layers), text_columns=3)
    for line in _LEGEND:
        terminal.print_legend(line)
    if comparison.class_maps:
        terminal.print_legend(AGREEMENT_LEGEND)
    if any(layer.is_scaled for layer in comparison.layers):
        terminal.print_legend("* marks an output with a per-channel scale and zero point.")


def _format_layer_row(layer: LayerError) -> list[str]:
    isolated_error = layer.own
    parts = (
        (isolated_error.total, isolated_error.input, isolated_error.weights, isolated_error.output)
        if isolated_error
        else (None,) * 4
    )
    observed_bits, worst_case_bits = layer.accumulator_bits_seen, layer.accumulator_bits_proven
    return [
        layer.name,
        str(layer.format or "float").removeprefix("fxp-") + "*" * layer.is_scaled,
        describe_formats(layer.weight_formats).removeprefix("fxp-"),
        *(
            format_optional_decibels(part.sqnr_db if part else None)
            for part in (layer.error, *parts)
        ),
        f"{layer.error.max_error:.3g}",
        f"{layer.error.rms_error:.3g}",
        format_percentage(layer.saturated) if layer.format else ABSENT,
        f"{observed_bits}/{worst_case_bits}" if worst_case_bits else ABSENT,
    ]
