"""`systolix search`: the narrowest per-layer formats that meet an accuracy target."""

from pathlib import Path
from typing import Any

import click

import systolix

from .. import options, scores
from ..exit_status import exit_if_failed
from ..formatting import format_count
from ..parameter_types import OutputFile
from ..session import Session, command
from .quantize import print_formats


@command("search")
@options.model_argument
@options.target
@click.option("-o", "--output", type=OutputFile(), help="Save the model found; needs --data.")
@options.samples
@options.labels
@options.model
@options.formats
def search(
    session: Session,
    model: str,
    min_sqnr: float | None,
    min_agreement: float | None,
    output: Path | None,
    **keywords: Any,
) -> None:
    """Find the narrowest formats that meet a target.

    It starts from --bits, and narrows one layer at a time. The SQNR must reach --min-sqnr (default
    6 dB) on a held-out third of the samples. If no formats meet the target, it exits with 1.
    """
    from systolix_model.validation.advice import diagnose_error

    with session.open_job(model, **keywords) as job:
        if output:
            job.require_calibration()
        result, quantized = systolix.search(job, min_sqnr=min_sqnr, min_agreement=min_agreement)
        hint = None if result else diagnose_error(quantized, job.samples.evaluation_dataset)

    terminal, name = session.terminal, job.model.network.name
    formats = print_formats(terminal, result.fixed)
    samples = scores.describe_samples(result.score.samples, result.sample_kind)
    scores.print_score(terminal, name, result.score, samples)
    outcome = "these formats reach" if result.met else "the widest formats do not reach"
    trials = format_count(result.trials, "trial")
    terminal.print_verdict(
        result.met, f"{outcome} {scores.format_target(result.target, result.score)} ({trials})"
    )
    if hint:
        terminal.print_line(hint)
    if output and result.met:
        systolix.save(quantized, output)
        terminal.print_written_paths(output)
    session.write_result(
        {
            "passed": result.met,
            **scores.summarize_score(result.score),
            "sample_kind": result.sample_kind,
            "trials": result.trials,
            "formats": formats,
        }
    )
    exit_if_failed(result.met)
