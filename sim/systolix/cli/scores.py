"""Prints a `Score`, the end-to-end quantization error against float, and converts it for JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import systolix

from .formatting import format_count, format_optional_decibels, format_percentage

if TYPE_CHECKING:
    from systolix_model.analysis.results import Error, SampleKind, Score

    from .terminal import Terminal

_LEGENDS = {
    "calibration": (
        "The model was fitted to these samples; the error on others may be several dB higher.",
        "To measure it, run `systolix compare` with other samples as --input.",
    ),
    "held-out": (
        "Cross-validated: there are few samples, so each ran on a model quantized without it.",
    ),
    "perturbed": (
        "There are too few distinct samples, so shifted, rescaled and recoloured copies were run.",
        "The error on other inputs may be higher; measure it with `systolix compare --input`.",
    ),
}
"""The caveat printed under a score, by `SampleKind`."""


def describe_samples(count: int, kind: SampleKind, total: int = 0) -> str:
    """Return `count` with its noun, and as a part of `total` if that is greater."""
    noun = "sample" if kind == "other" else f"{kind} sample"
    if count < total and kind != "perturbed":
        return f"{count:,} of {format_count(total, noun)}"
    return format_count(count, noun)


def print_score(terminal: Terminal, name: str, score: Score, samples: str | None = None) -> None:
    """Print `score` for the model `name`. `samples` describes the samples that were scored."""
    from systolix_model.analysis.agreement import describe_agreement

    error = score.error
    error_text = (
        f"SQNR {format_optional_decibels(error.sqnr_db, ' dB')}, "
        f"max error {error.max_error:.3g}, "
        f"mean {error.mean_error:.3g}, RMS {error.rms_error:.3g}"
    )
    if score.is_class_map:
        percentage = format_percentage(error.mean_error, 2)
        error_text = f"{percentage} of the class indices differ from float's"
    terminal.print_line(
        f"{name} on {samples or format_count(score.samples, 'sample')}: {error_text}"
    )
    if len(score.outputs) > 1:
        for output, output_error in score.outputs.items():
            error_text = _format_error(score, output, output_error)
            terminal.print_field("output", f"{output}: {error_text}")
    for output, parts in score.parts.items():
        for source, output_error in parts.items():
            worst_suffix = ", the worst" if output_error is error else ""
            error_text = _format_error(score, source, output_error)
            location = source if source.startswith(f"{output}[") else f"{source} in {output}"
            terminal.print_field("part", f"{location}: {error_text}{worst_suffix}")
    if classification := score.classification:
        terminal.print_field("agreement", describe_agreement(classification))
        if classification.fixed_accuracy is not None:
            fixed_accuracy, float_accuracy = (
                format_percentage(accuracy, 2)
                for accuracy in (classification.fixed_accuracy, classification.float_accuracy)
            )
            terminal.print_field("accuracy", f"{fixed_accuracy}, against {float_accuracy} in float")


def _format_error(score: Score, name: str, error: Error) -> str:
    if name in score.class_maps:
        return f"{format_percentage(error.mean_error, 2)} of the class indices differ"
    return f"SQNR {format_optional_decibels(error.sqnr_db, ' dB')}"


def print_sweep(terminal: Terminal, points: Sequence[systolix.SweepPoint]) -> None:
    from systolix_model.analysis.agreement import AGREEMENT_LEGEND

    rows = [_format_sweep_row(point) for point in points]
    terminal.print_table(list(rows[0]), [list(row.values()) for row in rows])
    if points[0].score.class_maps:
        terminal.print_legend(AGREEMENT_LEGEND)


def _format_sweep_row(point: systolix.SweepPoint) -> dict[str, str]:
    from systolix_model.analysis.agreement import format_agreement

    error, classification = point.score.error, point.score.classification
    columns = {
        "rounding": str(point.rounding),
        "bits": str(point.bits),
        "dB" if point.score.class_maps else "SQNR dB": format_optional_decibels(error.sqnr_db),
        "max error": f"{error.max_error:.3g}",
        "RMS error": f"{error.rms_error:.3g}",
    }
    if classification:
        columns["agreement"] = format_agreement(classification)
    if classification and classification.fixed_accuracy is not None:
        columns["accuracy"] = format_percentage(classification.fixed_accuracy, 2)
    return columns


def summarize_score(score: Score) -> dict[str, Any]:
    classification = asdict(score.classification) if score.classification else {}
    by_output = {"outputs": score.outputs, "parts": score.parts, "class_maps": score.class_maps}
    return {**asdict(score.error), **classification, "samples": score.samples, **by_output}


def summarize_sweep(points: Sequence[systolix.SweepPoint]) -> list[dict[str, Any]]:
    return [
        {"bits": point.bits, "rounding": point.rounding, **summarize_score(point.score)}
        for point in points
    ]


def format_target(target: systolix.Target, score: Score) -> str:
    from systolix_model.validation.deployment import format_sqnr

    parts = [] if target.sqnr_db is None else [f"an SQNR of {target.sqnr_db:g} dB"]
    if target.sqnr_db is not None and score.is_class_map:
        parts = [format_sqnr(target.sqnr_db, is_class_map=True)]
    if target.agreement is not None:
        parts.append(f"{100 * target.agreement:g}% agreement")
    return " and ".join(parts)


def print_validation(terminal: Terminal, job: systolix.Job) -> dict[str, Any]:
    """Print the validation error of a model to be deployed, and return its JSON fields."""
    from systolix_model.analysis.output_kinds import has_only_class_outputs
    from systolix_model.validation.deployment import format_sqnr

    network, validation = job.model.network, job.validation
    score, kind, saved_db = validation.score, validation.sample_kind, job.quantized.sqnr_db
    available_count = validation.samples.sample_count if validation.samples else 0
    if score:
        print_score(
            terminal, network.name, score, describe_samples(score.samples, kind, available_count)
        )
    elif saved_db is not None:
        sqnr_text = f"SQNR {saved_db:.1f} dB"
        if has_only_class_outputs(network):
            sqnr_text = format_sqnr(saved_db, is_class_map=True)
        samples = "samples" if kind == "other" else f"{kind} samples"
        terminal.print_line(f"{network.name} on {samples}, when it was quantized: {sqnr_text}")
    for line in _LEGENDS.get(kind, ()):
        terminal.print_legend(line)
    return {
        "passed": True,
        **(summarize_score(score) if score else {"sqnr_db": saved_db, "samples": 0}),
        "given_samples": available_count,
        "sample_kind": kind,
        "on_calibration_data": kind == "calibration",
    }
