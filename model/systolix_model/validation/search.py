"""A word length search whose result is validated on held-out samples."""

from dataclasses import replace

from .. import analysis
from ..analysis import SampleKind, Search, Target
from ..graph.model import Model, QuantizedModel, compute_fingerprints
from ..load import Dataset
from ..quantizer.outliers import compute_peaks, find_outliers
from ..recipe import Recipe
from ..support.progress import Progress
from .deployment import (
    MIN_SQNR_DB,
    PERTURBED_SAMPLE_COUNT,
    SUFFICIENT_SAMPLE_COUNT,
    record_sqnr,
    validate_model,
)
from .duplicates import group_duplicates
from .measurement import MAX_SAMPLE_COUNT
from .perturbations import find_image_axes, perturb_samples
from .selection import (
    concatenate_samples,
    exclude_samples,
    list_fingerprints,
    select_samples,
)

_HOLD_OUT_INTERVAL = 3
_MIN_GROUP_COUNT = 6
_MAX_GROUPED_SAMPLE_COUNT = 4 * MAX_SAMPLE_COUNT
"""Grouping takes quadratic time, so a longer set is split into runs of consecutive samples."""
_RUN_COUNT = 48


def search_with_validation(
    model: Model,
    recipe: Recipe,
    target: Target,
    *,
    samples: Dataset,
    data: Dataset | None,
    progress: Progress,
) -> tuple[Search, QuantizedModel]:
    """Search on two thirds of `samples`, and validate on the remaining third.

    That third is also removed from the calibration `data`. Without `data`, ranges come from all
    that is run. If `samples` are too few to split, a third of `data` is held out instead. Failing
    that, perturbed copies are used, and cross-validation on `data` must also reach the target SQNR.
    """
    searched, kind = samples, SampleKind.HELD_OUT
    if indices := _choose_held_out_indices(samples):
        searched, held_out = exclude_samples(samples, indices), select_samples(samples, indices)
    elif data and (indices := _choose_held_out_indices(data)):
        held_out = select_samples(data, indices)
        held_out = select_samples(held_out, _find_unshared_indices(held_out, samples))
    else:
        held_out, kind = perturb_samples(samples, PERTURBED_SAMPLE_COUNT), SampleKind.PERTURBED
    source_indices = None
    if data:
        source_indices = _find_unshared_indices(data, held_out)
        calibration = select_samples(data, source_indices)
    else:
        calibration = samples if indices else concatenate_samples(samples, held_out)
    result = analysis.search_widths(
        model,
        calibration,
        searched,
        recipe,
        target,
        adjust=data is not None,
        source_indices=source_indices,
        labels=searched.labels,
        validation=held_out,
        validation_labels=held_out.labels,
        progress=progress,
    )
    if result.sample_kind is SampleKind.HELD_OUT:
        result = replace(result, sample_kind=kind)
    quantized = model.to_quantized(result.fixed, result.recipe, compute_fingerprints(calibration))
    if result and data:  # The calibration data may hold kinds of sample that were not searched.
        is_unsplit, min_sqnr = kind is SampleKind.PERTURBED, target.sqnr_db
        if min_sqnr is not None and not is_unsplit:
            min_sqnr = min(min_sqnr, MIN_SQNR_DB)
        validation = validate_model(
            quantized, calibration, is_saved=False, may_overfit=is_unsplit, progress=progress
        )
        replace(validation, samples=data).require_sqnr(min_sqnr)  # Advice has indices into `data`.
    return result, replace(record_sqnr(quantized, result.score), missed_target=not result)


def _choose_held_out_indices(samples: Dataset) -> list[int]:
    """Return every third group of near-duplicates, or nothing if the groups are too few.

    Outliers are never held out: calibration must cover a rare event, and ignores a corrupt sample.
    """
    group_indices = (
        group_duplicates(samples) if samples.sample_count <= _MAX_GROUPED_SAMPLE_COUNT else []
    )
    # Many similar arrays, such as readings with a large offset, are the data's real distribution.
    is_image = bool(find_image_axes(samples.read(0, 1).shape[1:]))
    is_narrow = not is_image and len(set(group_indices)) < _MIN_GROUP_COUNT
    if not group_indices or (is_narrow and samples.sample_count >= SUFFICIENT_SAMPLE_COUNT):
        group_indices = [
            index * _RUN_COUNT // samples.sample_count for index in range(samples.sample_count)
        ]
    if len(set(group_indices)) < _MIN_GROUP_COUNT:
        return []
    indices = [i for i, group in enumerate(group_indices) if group % _HOLD_OUT_INTERVAL == 1]
    return sorted(set(indices).difference(find_outliers(compute_peaks(samples)).tolist()))


def _find_unshared_indices(samples: Dataset, others: Dataset) -> list[int]:
    """Return the indices of the `samples` that are not among `others`, or all if there are none."""
    other_fingerprints = compute_fingerprints(others)
    indices = [
        i
        for i, fingerprint in enumerate(list_fingerprints(samples))
        if fingerprint not in other_fingerprints
    ]
    return indices or list(range(samples.sample_count))
