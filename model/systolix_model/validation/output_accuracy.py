"""The check of the outputs of a model that is quantized only to be run, and is not deployed."""

from dataclasses import replace

from ..analysis import Score
from ..analysis.output_kinds import OutputKind, get_output_kind
from ..graph.model import QuantizedModel
from ..graph.network import Network
from ..load import Dataset
from ..recipe import Recipe
from ..support.errors import AccuracyError, format_option
from .advice import LOW_SQNR_DB, diagnose_error
from .deployment import MIN_SQNR_DB, format_score
from .measurement import measure_error
from .selection import concatenate_samples, drop_outliers, select_evenly

_MAX_SAMPLE_COUNT = 32
_MIN_AGREEMENT = 0.5
_MIN_SAMPLE_COUNT = 8
_PROBABILITY_TOLERANCE = 0.02
"""With nothing to detect, all probabilities are near zero, and their SQNR is meaningless."""


def require_output_accuracy(model: QuantizedModel, samples: Dataset, data: Dataset | None) -> None:
    """Raise `AccuracyError` if the output on `samples` is mostly error.

    Narrow or pinned formats are checked only if calibration `data` would change their error.
    """
    if not _has_default_formats(model.recipe) and (data or len(model.network.core_layers) < 2):
        return
    samples = select_evenly(samples, _MAX_SAMPLE_COUNT)
    score = measure_error(model, samples)
    if not (finding := _describe_failure(model.network, score)):
        return
    if data:
        # An output near zero has a low SQNR, though its error is small beside a typical output.
        count = max(samples.sample_count, _MIN_SAMPLE_COUNT)
        typical = select_evenly(drop_outliers(data), count)
        if measure_error(model, concatenate_samples(samples, typical)).sqnr_db >= LOW_SQNR_DB:
            return
        hint = f". {diagnose_error(model, samples).removesuffix('.')}"
    else:
        hint = (
            f", with ranges taken from its input. Give typical samples as {format_option('data')} "
            "(the input will do, if it has dozens), so that each channel gets its own range; or "
            f"widen the words with {format_option('bits', 16)}"
        )
    raise AccuracyError(
        f"{model.network.name} has {finding}{hint}, or accept the error with "
        f"{format_option('allow_lossy_input', True)}.",
        score.sqnr_db,
    )


def _has_default_formats(recipe: Recipe) -> bool:
    """Return whether `recipe` is the default, except perhaps for wider words."""
    default = Recipe()
    width = min(recipe.weight_bits or recipe.bits, recipe.activation_bits or recipe.bits)
    reset = replace(
        recipe, bits=default.bits, weight_bits=None, activation_bits=None, accumulator_bits=None
    )
    return width >= default.bits and reset == default


def _describe_failure(network: Network, score: Score) -> str:
    """Return the figure that is too low, or an empty string."""
    if not _is_within_tolerance(network, score):
        return format_score(score)
    if score.sqnr_db >= LOW_SQNR_DB:  # Similar regression outputs change order without harm.
        return ""
    agreement = score.classification.agreement if score.classification else 1
    if score.samples >= _MIN_SAMPLE_COUNT and agreement < _MIN_AGREEMENT:
        return f"float's top class on only {agreement:.0%} of the samples"
    return ""


def _is_within_tolerance(network: Network, score: Score) -> bool:
    errors = [*score.outputs.items(), *(i for parts in score.parts.values() for i in parts.items())]
    return score.sqnr_db >= MIN_SQNR_DB or all(
        error.sqnr_db >= MIN_SQNR_DB
        or (
            error.max_error <= _PROBABILITY_TOLERANCE
            and get_output_kind(network, name) is OutputKind.SCORES
        )
        for name, error in errors
    )
