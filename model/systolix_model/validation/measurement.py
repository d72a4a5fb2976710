"""The error of a quantized model on a data set, or by cross-validation on its calibration data."""

from collections.abc import Iterable, Sequence

from .. import analysis
from ..analysis import Score
from ..graph.model import QuantizedModel
from ..graph.network import Network
from ..load import Dataset
from ..quantizer.cross_validation import quantize_fold
from ..support.progress import Progress
from .selection import (
    exclude_samples,
    find_large_samples,
    list_fingerprints,
    select_evenly,
    select_samples,
)

MAX_SAMPLE_COUNT = 256
_MIN_SAMPLE_COUNT = 64
_MAC_BUDGET = 2 * 10**10
_FOLD_COUNT = 4
"""Every group is held out once, since a model may do well on one and fail on the next."""


def get_sample_limit(network: Network) -> int:
    """Return the number of samples that fit in `_MAC_BUDGET`, clamped to 64 to 256."""
    mac_count = sum(map(network.count_macs, network.layers))
    return min(max(_MAC_BUDGET // (mac_count + 1), _MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT)


def get_worst_score(scores: Iterable[Score]) -> Score:
    return min(scores, key=lambda score: score.sqnr_db)


def measure_error(model: QuantizedModel, samples: Dataset) -> Score:
    """Score up to `get_sample_limit` samples.

    Large samples have nearly all of the power and would hide the error on the rest. So the rest
    are also scored alone, and the worse score is returned.
    """
    selected = select_evenly(samples, get_sample_limit(model.network))
    subsets = [selected]
    if large_indices := find_large_samples(selected):
        subsets.append(exclude_samples(selected, large_indices))
    return get_worst_score(analysis.compute_score(model, model.fixed, subset) for subset in subsets)


def cross_validate(
    model: QuantizedModel, data: Dataset, group_indices: Sequence[int], progress: Progress
) -> Score:
    """Score each quarter of the groups on a model quantized from the other three.

    `group_indices` has each sample's group, and at least two groups. Equal samples are scored
    once, and large ones count as in `measure_error`.
    """
    fold_count = min(_FOLD_COUNT, len(set(group_indices)))
    distinct_indices = {
        fingerprint: index for index, fingerprint in enumerate(list_fingerprints(data))
    }.values()
    runs = []
    for fold in range(fold_count):
        progress("Measuring the error on held-out samples", fold, fold_count)
        held_out = {i for i, group in enumerate(group_indices) if group % fold_count == fold}
        remaining = exclude_samples(data, held_out)
        fixed = quantize_fold(model.network, remaining, model.recipe, black_level=model.black_level)
        runs.append((fixed, held_out.intersection(distinct_indices)))

    def score_without(excluded: Sequence[int]) -> Score:
        subsets = ((fixed, sorted(indices.difference(excluded))) for fixed, indices in runs)
        return analysis.compute_joint_score(
            model, [(fixed, select_samples(data, indices)) for fixed, indices in subsets if indices]
        )

    scores = [score_without([])]
    if large_indices := find_large_samples(data):
        scores.append(score_without(large_indices))
    return get_worst_score(scores)
