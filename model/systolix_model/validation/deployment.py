"""The accuracy check before deployment: selects samples, measures the SQNR, enforces a minimum.

Per-channel ranges overfit a small calibration set, so such a model is measured by cross-validation
or on perturbed copies, not on its calibration data.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np

from ..analysis.agreement import convert_decibels_to_agreement
from ..analysis.output_kinds import has_only_class_outputs
from ..analysis.results import SampleKind, Score, compute_sqnr_db
from ..graph.fixed import get_layer_name
from ..graph.model import QuantizedModel
from ..load import Dataset
from ..ops import FixedLinear, TensorTypes
from ..quantizer.cross_validation import is_equalized
from ..support.errors import AccuracyError, SystolixError, format_option
from ..support.progress import Progress
from . import advice
from .duplicates import group_duplicates
from .measurement import MAX_SAMPLE_COUNT, cross_validate, get_sample_limit, measure_error
from .perturbations import find_image_axes, perturb_samples
from .selection import drop_outliers, exclude_samples, list_fingerprints, select_evenly

MIN_SQNR_DB = 6.0
"""Below this, the error is over half the size of the output, or half of a class map is wrong."""
SUFFICIENT_SAMPLE_COUNT = 50
"""With fewer samples, per-channel ranges overfit: a new input may exceed them many times over."""
PERTURBED_SAMPLE_COUNT = 20

_MIN_ONE_SCENE_SQNR_DB = 10.0
"""The default if only perturbed copies are scored, since other inputs are up to 4 dB worse."""
_SUFFICIENT_GROUP_COUNT = SUFFICIENT_SAMPLE_COUNT // 2
"""Lower, since some unrelated samples resemble each other."""
_MIN_CROSS_VALIDATION_GROUPS = 8
"""Fewer images are too few to represent other inputs, so perturbed copies are scored as well."""
_EXACT_DB = 300.0
"""Stands for infinity, which a saved model's JSON cannot hold."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False)
class Validation:
    """The error by which a model is accepted for deployment."""

    model: QuantizedModel
    samples: Dataset | None
    score: Score | None
    """If `None`, the SQNR that was saved with the model applies."""
    sample_kind: SampleKind
    group_count: int | None = None
    """The number of near-duplicate groups in the calibration data, if that is too low."""

    def require_sqnr(self, min_sqnr: float | None = None) -> None:
        """Raise `AccuracyError` below `min_sqnr`, by default 6 dB, or 10 dB for one scene."""
        if min_sqnr is None:
            min_sqnr = _MIN_ONE_SCENE_SQNR_DB if self.group_count == 1 else MIN_SQNR_DB
        model, network = self.model, self.model.network
        sqnr_db = self.score.sqnr_db if self.score else model.sqnr_db
        if sqnr_db is None:
            _require_weight_sqnr(model, min_sqnr)
            _log.warning(
                f"The error against float is not measured; {format_option('input')} would do that."
            )
            return
        if sqnr_db >= min_sqnr:
            return
        if not (self.score and self.samples):
            sqnr_text = format_sqnr(sqnr_db, is_class_map=has_only_class_outputs(network))
            finding = f"{network.name} had {sqnr_text} when quantized"
            hint = (
                self._format_data_hint()
                or f"With {format_option('input')}, the worst layer is named."
            )
            raise _make_error(finding, min_sqnr, hint, sqnr_db)
        finding = f"{network.name} has {format_score(self.score)}"
        if hint := self._format_data_hint():
            finding += " on samples that set none of its ranges"
            if not measure_error(model, drop_outliers(self.samples)).sqnr_db >= min_sqnr:
                hint += f" {advice.diagnose_error(model, self.samples)}"
        raise _make_error(
            finding, min_sqnr, hint or advice.diagnose_error(model, self.samples), sqnr_db
        )

    def _format_data_hint(self) -> str:
        if self.group_count is None:
            return ""
        sample_count = len(self.model.calibrated_on)
        origin = f"only {sample_count} samples"
        if 2 * self.group_count <= sample_count:
            origin = f"{sample_count} samples that are near-duplicates of only {self.group_count}"
        return (
            f"Each channel's range was fitted to {origin}, so other inputs may exceed it: "
            f"quantize with {SUFFICIENT_SAMPLE_COUNT} or more as {format_option('data')}, "
            "all different, "
            f"or lower {format_option('min_sqnr')} to accept the error."
        )


def validate_model(
    model: QuantizedModel,
    samples: Dataset | None,
    *,
    is_saved: bool,
    may_overfit: bool = False,
    progress: Progress,
) -> Validation:
    """Measure the error on `samples`, which are the calibration data unless the model `is_saved`.

    A model with per-channel ranges from few different samples is scored only on other samples.
    `may_overfit` treats any model with several calibration samples in the same way.
    """
    sample_count = len(model.calibrated_on)
    may_overfit &= sample_count > 1
    may_overfit |= sample_count > 0 and is_equalized(model.fixed, model.recipe)
    has_few_samples = may_overfit and sample_count < SUFFICIENT_SAMPLE_COUNT
    result = Validation(
        model=model,
        samples=samples,
        score=None,
        sample_kind=SampleKind.HELD_OUT if has_few_samples else SampleKind.CALIBRATION,
        group_count=sample_count if has_few_samples else None,
    )
    if samples is None:
        return result if sample_count else replace(result, sample_kind=SampleKind.OTHER)

    progress("Measuring the error", 0, None)
    if is_saved or not sample_count:
        fingerprints = list_fingerprints(samples) if sample_count else []
        calibration_indices = [
            index
            for index, fingerprint in enumerate(fingerprints)
            if fingerprint in model.calibrated_on
        ]
        if has_few_samples:
            if len(calibration_indices) == samples.sample_count:
                return result
            samples, calibration_indices = exclude_samples(samples, calibration_indices), []
        kind = SampleKind.CALIBRATION if calibration_indices else SampleKind.OTHER
        return replace(result, score=measure_error(model, drop_outliers(samples)), sample_kind=kind)

    samples = drop_outliers(samples)
    if has_few_samples or (may_overfit and find_image_axes(model.network.sole_input.shape)):
        samples = select_evenly(samples, MAX_SAMPLE_COUNT)
        group_count = len(set(group_duplicates(samples)))
        if has_few_samples or group_count < _SUFFICIENT_GROUP_COUNT:
            score, kind = _measure_generalization(model, samples, progress)
            return replace(result, score=score, sample_kind=kind, group_count=group_count)
    return replace(result, score=measure_error(model, samples))


def record_sqnr(model: QuantizedModel, score: Score) -> QuantizedModel:
    """Store the SQNR in the model, so that it can be checked later without samples."""
    return replace(model, sqnr_db=round(min(max(score.sqnr_db, -_EXACT_DB), _EXACT_DB), 2))


def format_sqnr(sqnr_db: float, *, is_class_map: bool) -> str:
    if is_class_map:
        return (
            f"a class agreement of {convert_decibels_to_agreement(sqnr_db):.1%} ({sqnr_db:.1f} dB)"
        )
    return f"an SQNR of {sqnr_db:.1f} dB"


def format_score(score: Score) -> str:
    """Format the end-to-end SQNR, with the name of the output part that it belongs to."""
    parts = {name: error for errors in score.parts.values() for name, error in errors.items()}
    location = "".join(f" in {name}" for name, error in parts.items() if error is score.error)
    return f"{format_sqnr(score.sqnr_db, is_class_map=score.is_class_map)} against float{location}"


def _measure_generalization(
    model: QuantizedModel, data: Dataset, progress: Progress
) -> tuple[Score, SampleKind]:
    """Return the worse of the scores by cross-validation and on perturbed copies."""
    if len(model.calibrated_on) == 1:
        raise SystolixError(
            f"{format_option('data')} holds only copies of one sample, "
            "and the per-channel ranges would overfit it; "
            "give dozens of different samples, or that sample only once"
        )
    data = select_evenly(data, get_sample_limit(model.network))
    group_indices = group_duplicates(data)
    group_count, results = len(set(group_indices)), []
    if group_count > 1:
        results.append((cross_validate(model, data, group_indices, progress), SampleKind.HELD_OUT))
    is_image = bool(find_image_axes(model.network.sole_input.shape))
    if group_count == 1 or (is_image and group_count < _MIN_CROSS_VALIDATION_GROUPS):
        copies = perturb_samples(data, PERTURBED_SAMPLE_COUNT)
        results.append((measure_error(model, copies), SampleKind.PERTURBED))
    return min(results, key=lambda result: result[0].sqnr_db)


def _require_weight_sqnr(model: QuantizedModel, min_sqnr: float) -> None:
    if min_sqnr > MIN_SQNR_DB:
        raise SystolixError(
            f"{format_option('min_sqnr')} needs samples: give {format_option('input')}"
        )
    for layer in model.fixed.layers:
        if not isinstance(layer, FixedLinear):
            continue
        if not (sqnr_db := _compute_weight_sqnr(layer, model.fixed.types)) >= min_sqnr:
            finding = f"the weights of {get_layer_name(layer)!r} have an SQNR of {sqnr_db:.1f} dB"
            hint = f"{advice.format_hint(model, get_layer_name(layer), 'weights')}."
            raise _make_error(finding, min_sqnr, hint, sqnr_db)


def _compute_weight_sqnr(layer: FixedLinear, types: TensorTypes) -> float:
    exact, rounded = layer.layer.weights, layer.dequantize_weights(types).astype(float)
    return compute_sqnr_db(
        float(np.square(exact, dtype=float).sum()), float(np.square(rounded - exact).sum())
    )


def _make_error(finding: str, min_sqnr: float, hint: str, sqnr_db: float) -> AccuracyError:
    threshold = f"below the {min_sqnr:g} dB that {format_option('min_sqnr')} sets"
    return AccuracyError(f"{finding}, {threshold}. {hint}", sqnr_db)
