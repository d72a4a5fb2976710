"""`compare`, `sweep` and `search`: quantization error against the float model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Unpack

from systolix_model import analysis
from systolix_model.analysis import Comparison, Search, SweepPoint, Target
from systolix_model.formats import MAX_BITS, Rounding
from systolix_model.graph.model import QuantizedModel
from systolix_model.load import Source
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError, format_option
from systolix_model.validation import MIN_SQNR_DB, advice, search_with_validation
from systolix_model.validation.duplicates import are_near_duplicates
from systolix_model.validation.selection import drop_outliers

from .job import Job, ModelSource, prepare
from .notes import log_notes
from .options import Options

__all__ = ["Comparison", "Search", "SweepPoint", "Target"]

DEFAULT_SWEEP_WIDTHS = range(4, MAX_BITS + 1)
_CALIBRATION_DATA_NOTE = (
    "The error is measured on the calibration data; expect more on other inputs."
)
_NEAR_DUPLICATES_NOTE = (
    "The input consists of near-duplicates of the calibration data; "
    "expect more error on other inputs."
)


class SearchOutcome(NamedTuple):
    """The result of `search`. Unlike a plain tuple, it is falsy if the target was missed."""

    search: Search
    model: QuantizedModel

    def __bool__(self) -> bool:
        return bool(self.search)


def compare(
    model: ModelSource, input: Source | None = None, **options: Unpack[Options]
) -> Comparison:
    """Measure the golden model's error against float, per layer and end to end."""
    job = prepare(model, input, **options)
    data = job.samples.evaluation_dataset
    comparison = analysis.compare_with_float(
        job.quantized,
        job.fixed,
        job.check_batches(data, allow_loss=True, check_hidden=False),
        labels=data.labels,
        progress=job.progress,
    )
    if comparison.on_calibration_data:
        log_notes(_CALIBRATION_DATA_NOTE)
    elif job.needs_calibration and job.samples.data and are_near_duplicates(data, job.samples.data):
        comparison = replace(comparison, on_calibration_data=True)
        log_notes(_NEAR_DUPLICATES_NOTE)
    if advice.has_low_sqnr(comparison):
        lacks_data = job.needs_calibration and job.samples.data is None
        log_notes(advice.describe_worst_layer(job.quantized, comparison, lacks_data=lacks_data))
    return comparison


def sweep(
    model: ModelSource,
    input: Source | None = None,
    *,
    widths: Iterable[int] = DEFAULT_SWEEP_WIDTHS,
    roundings: Iterable[str] | str | None = None,
    **options: Unpack[Options],
) -> tuple[SweepPoint, ...]:
    """Measure the end-to-end error for each bit width in `widths` and each mode in `roundings`.

    A width applies to both weights and activations. `roundings` may also be one string: `"all"`, or
    comma-separated names.
    """
    if any(map(options.get, ("bits", "weight_bits", "activation_bits"))):
        raise SystolixError("sweep takes its bit widths as `widths`, such as widths=[4, 8]")
    if isinstance(roundings, str):
        roundings = Rounding if roundings == "all" else roundings.split(",")
    job = _require_unquantized(prepare(model, input, **options))
    if not (job.samples.input and job.samples.data):
        log_notes(_CALIBRATION_DATA_NOTE)
    return analysis.sweep_widths(
        job.model,
        job.samples.calibration_dataset,
        job.samples.evaluation_dataset,
        _make_sweep_recipe(job),
        bits=tuple(widths),
        roundings=None if roundings is None else tuple(map(Rounding.parse, roundings)),
        adjust=job.samples.data is not None,
        labels=job.samples.evaluation_dataset.labels,
        progress=job.progress,
    )


def search(
    model: ModelSource,
    input: Source | None = None,
    *,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    **options: Unpack[Options],
) -> SearchOutcome:
    """Find the narrowest per-layer formats that meet the target, and quantize the model to them.

    `min_sqnr` is in dB (default 6). `min_agreement` is the fraction of samples whose top class
    equals the float model's. The score is measured on a held-out third of the samples.
    """
    if min_sqnr is None and min_agreement is None:
        raise SystolixError(
            "a search needs a target: "
            f"give {format_option('min_sqnr')} or {format_option('min_agreement')}"
        )
    job = _require_unquantized(prepare(model, input, **options))
    samples = job.samples.evaluation_dataset
    result, quantized = search_with_validation(
        job.model,
        _merge_equal_widths(job.recipe),
        Target(sqnr_db=MIN_SQNR_DB if min_sqnr is None else min_sqnr, agreement=min_agreement),
        samples=samples if job.samples.input else drop_outliers(samples),
        data=job.samples.data,
        progress=job.progress,
    )
    if job.samples.data is None:
        log_notes(_CALIBRATION_DATA_NOTE)
    return SearchOutcome(result, quantized)


def _make_sweep_recipe(job: Job) -> Recipe:
    """Return the job's recipe without the widths that would override the swept ones."""
    accumulator_bits = None if job.core_selection.config else job.recipe.accumulator_bits
    return replace(
        job.recipe, weight_bits=None, activation_bits=None, accumulator_bits=accumulator_bits
    )


def _merge_equal_widths(recipe: Recipe) -> Recipe:
    """Replace equal weight and activation widths by `bits`, the field that the search varies."""
    if recipe.weight_bits is None or recipe.weight_bits != recipe.activation_bits:
        return recipe
    return replace(recipe, bits=recipe.weight_bits, weight_bits=None, activation_bits=None)


def _require_unquantized(job: Job) -> Job:
    if job.model.fixed:
        raise SystolixError("a saved model's formats are fixed; give the original model instead")
    return job
