"""Agreement: the fraction of classification decisions on which fixed point matches float.

A class map is an output of class indices, such as a segmentation mask. Its agreement is also
expressed in dB, so that one SQNR threshold applies to every kind of output.
"""

import math
from collections import Counter

import numpy as np

from ..formats import Array
from .results import Classification, Error

AGREEMENT_LEGEND = (
    "Class indices have no SQNR. Their figure in dB is -20 log10(1 - agreement): 20 dB is 90%."
)
_MIN_MINORITY_COUNT = 16
"""The minority agreement of a class map counts only with at least this many elements."""


def agreement_to_decibels(agreement: float) -> float:
    """Return the equivalent SQNR of class indices: 6 dB at 50% agreement, 20 dB at 90%.

    The mismatch rate is proportional to the error's amplitude, so this too gains 6 dB per bit.
    """
    return 20 * math.log10(1 / (1 - agreement)) if agreement < 1 else math.inf


def convert_decibels_to_agreement(sqnr_db: float) -> float:
    return 1 - math.pow(10, -max(sqnr_db, 0) / 20)


def format_agreement(classification: Classification) -> str:
    """Return the figure that a target is compared with, or "n/a" if float gives only one class."""
    if classification.is_imbalanced and classification.minority_agreement is None:
        return "n/a"
    return _format_percentage(classification.effective_agreement)


def describe_agreement(classification: Classification) -> str:
    """Describe the agreement, with counts in place of a percentage if classes are imbalanced."""
    if not classification.is_imbalanced:
        return f"{_format_percentage(classification.agreement)} have float's top class"
    total, minority_count = classification.decisions, classification.minority_count
    changes = f"{round(total * (1 - classification.agreement)):,} of {total:,} change class"
    majority = f"float gives class {classification.majority_class} to all"
    if classification.minority_agreement is None:
        return f"not informative, since {majority}; {changes}"
    return (
        f"{changes}, but {majority} except {minority_count:,}; "
        f"{round(minority_count * classification.minority_agreement):,} of those keep their class"
    )


def _format_percentage(fraction: float) -> str:
    return ">99.99%" if 0.9999 < fraction < 1 else f"{fraction:.2%}"


class AgreementStatistics:
    def __init__(self) -> None:
        self._totals: Counter[int] = Counter()
        self._matches: Counter[int] = Counter()

    def add_batch(self, exact: Array, approximate: Array) -> None:
        """Count two arrays of class indices, of one shape."""
        expected, actual = (np.rint(values).astype(np.int64) for values in (exact, approximate))
        matching = expected[expected == actual]
        for counter, classes in ((self._totals, expected), (self._matches, matching)):
            indices, counts = np.unique(classes, return_counts=True)
            counter.update(dict(zip(indices.tolist(), counts.tolist(), strict=True)))

    def get_classification(self) -> Classification:
        total, match_count = self._totals.total(), self._matches.total()
        ((majority_class, majority_count),) = self._totals.most_common(1)
        minority_count = total - majority_count
        minority_matches = match_count - self._matches[majority_class]
        return Classification(
            agreement=match_count / total,
            decisions=total,
            majority_class=majority_class,
            majority_share=majority_count / total,
            minority_agreement=minority_matches / minority_count if minority_count else None,
        )

    def compute_error(self) -> Error:
        """Count each mismatch as an error of 1.

        If one class covers over half, the SQNR is at most that of the other classes alone.
        """
        classification = self.get_classification()
        mismatch_rate, agreement = 1 - classification.agreement, classification.agreement
        if (
            classification.majority_share > 0.5
            and classification.minority_count >= _MIN_MINORITY_COUNT
        ):
            agreement = min(agreement, classification.minority_agreement or 0)
        return Error(
            sqnr_db=agreement_to_decibels(agreement),
            max_error=float(mismatch_rate > 0),
            mean_error=mismatch_rate,
            rms_error=math.sqrt(mismatch_rate),
        )
