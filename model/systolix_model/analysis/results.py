"""Result classes of `compare`, `sweep` and `search`.

Their field names are public: the command line writes them as JSON keys. SQNR is the power of the
float values over the power of the error, in dB. Agreement is the fraction of classification
decisions that match the float model's.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from ..formats import FloatArray, Format, Rounding
from ..graph.fixed import FixedNetwork
from ..ops.window import Shape
from ..recipe import Recipe
from ..support.arguments import validate_fields

CHUNK_SIZE = 1 << 15
"""The number of values processed at a time, so that temporaries stay in the CPU cache."""
_IMBALANCED_FRACTION = 0.9
_MIN_IMBALANCED_DECISIONS = 5


def compute_sqnr_db(signal: float, noise: float) -> float:
    """Return the power ratio in dB: +inf if `noise` is 0, or else -inf if `signal` is 0."""
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal else -math.inf


class SampleKind(StrEnum):
    """The relation of the scored samples to the model's calibration data."""

    CALIBRATION = "calibration"
    HELD_OUT = "held-out"
    PERTURBED = "perturbed"
    OTHER = "other"


@dataclass(frozen=True, kw_only=True)
class Error:
    """The difference between fixed point and float, in real units."""

    sqnr_db: float
    max_error: float
    mean_error: float
    """The mean magnitude."""
    rms_error: float


@dataclass(frozen=True, kw_only=True)
class OwnError:
    """A layer's error when it reads the float network's input, so without upstream error."""

    total: Error
    input: Error
    """With only the input (and residual) rounded."""
    weights: Error
    """With only the weights and bias (or an average's reciprocal) rounded."""
    output: Error
    """With only the output rounded and saturated, or read from the activation table."""

    @property
    def largest_source(self) -> str:
        return max(("input", "weights", "output"), key=lambda name: getattr(self, name).rms_error)


@dataclass(frozen=True, kw_only=True, eq=False)
class Histogram:
    """Counts of float values in equal-width bins. The outer bins include out-of-range values."""

    edges: FloatArray
    counts: NDArray[np.int64]

    def add_values(self, values: FloatArray) -> None:
        """Count `values`, three times as fast as `np.histogram`, which checks bin edges."""
        flat_values, bin_count, (low, high) = (
            values.ravel("K"),
            len(self.counts),
            self.edges[[0, -1]],
        )
        for start in range(0, len(flat_values), CHUNK_SIZE):
            bin_positions = (flat_values[start : start + CHUNK_SIZE] - low) * (
                bin_count / (high - low)
            )
            self.counts[:] += np.bincount(
                bin_positions.clip(0, bin_count - 1).astype(np.intp), minlength=bin_count
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerError:
    """One layer's error. Fields that apply only to core layers are `None` or empty on the host."""

    name: str
    kind: str
    """Such as conv or max pool, or a host node's ONNX operator."""
    on_core: bool
    """Whether the core computes sums for this layer."""
    only_moves: bool
    """Whether it is a data movement layer, which does no arithmetic."""
    shape: Shape
    input_format: Format | None
    weight_formats: tuple[Format, ...]
    """One for each output channel."""
    format: Format | None
    is_scaled: bool
    """Whether it has per-channel scales and zero points. All values here are dequantized."""
    held_range: tuple[float, float] | None
    """The minimum and maximum representable value, over all channels."""
    error: Error
    """At this layer's output in the whole network, including upstream error."""
    own: OwnError | None
    saturated: float
    """The fraction of outputs outside the format's range, whether they saturate or wrap."""
    accumulator_bits_proven: int | None
    accumulator_bits_seen: int | None
    channel_sqnr_db: FloatArray
    histogram: Histogram
    float_sample: FloatArray
    fixed_sample: FloatArray
    """The first sample's tensor in float and in fixed point, as real values."""


@dataclass(frozen=True, kw_only=True)
class Classification:
    """Fractions of the samples or, for a class map, of its elements. Accuracies need labels."""

    agreement: float
    """The fraction with the same top class as the float model."""
    float_accuracy: float | None = None
    fixed_accuracy: float | None = None
    decisions: int
    """The number of samples, or of elements of a class map."""
    majority_class: int
    """The class that float gives most often."""
    majority_share: float
    minority_agreement: float | None
    """The agreement where float gives any other class, if it ever does."""

    @property
    def minority_count(self) -> int:
        return round(self.decisions * (1 - self.majority_share))

    @property
    def is_imbalanced(self) -> bool:
        """Whether a constant output would reach an `agreement` of 90% or more."""
        is_dominant = self.majority_share >= _IMBALANCED_FRACTION
        return is_dominant and self.decisions >= _MIN_IMBALANCED_DECISIONS

    @property
    def effective_agreement(self) -> float:
        """The value compared with a target: if imbalanced, at most `minority_agreement`."""
        if self.is_imbalanced and self.minority_agreement is not None:
            return min(self.agreement, self.minority_agreement)
        return self.agreement


@dataclass(frozen=True, kw_only=True, eq=False)
class Score:
    """The end-to-end error. `error` is that of the output or output part with the lowest SQNR."""

    samples: int
    error: Error
    outputs: Mapping[str, Error]
    parts: Mapping[str, Mapping[str, Error]]
    """By output: each tensor that it joins, and each slice that is much worse than the whole."""
    classification: Classification | None
    class_maps: tuple[str, ...] = ()
    """The outputs and parts that hold class indices. Their `sqnr_db` is agreement in dB."""
    is_class_map: bool = False
    """Whether `error` is that of class indices, whose SQNR is derived from their agreement."""

    @property
    def sqnr_db(self) -> float:
        return self.error.sqnr_db


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison(Score):
    name: str
    layers: tuple[LayerError, ...]
    own_samples: int
    """The number of leading samples used for each layer's `own` error and `histogram`."""
    on_calibration_data: bool

    @property
    def noisiest(self) -> LayerError | None:
        """The layer whose own SQNR is lowest, unless all are exact."""
        own_sqnr_db = {layer: layer.own.total.sqnr_db for layer in self.layers if layer.own}
        return min(
            (layer for layer in own_sqnr_db if own_sqnr_db[layer] < math.inf),
            key=own_sqnr_db.__getitem__,
            default=None,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class SweepPoint:
    bits: int
    rounding: Rounding
    score: Score


@dataclass(frozen=True, kw_only=True)
class Target:
    """The minimum acceptable end-to-end accuracy. `agreement` is a fraction from 0 to 1."""

    sqnr_db: float | None = None
    agreement: float | None = None

    def __post_init__(self) -> None:
        validate_fields(self)

    def is_met_by(self, score: Score) -> bool:
        classification = score.classification
        if self.agreement and (
            classification is None or classification.effective_agreement < self.agreement
        ):
            return False
        return self.sqnr_db is None or score.sqnr_db >= self.sqnr_db


@dataclass(frozen=True, kw_only=True, eq=False)
class Search:
    """The narrowest formats found. If none meets the target, the widest, with `met` false."""

    target: Target
    met: bool
    recipe: Recipe
    fixed: FixedNetwork
    score: Score
    """On the validation samples, if there were any, and otherwise on those searched."""
    trials: int
    sample_kind: SampleKind = SampleKind.OTHER
    """Of the samples in `score`."""

    def __bool__(self) -> bool:
        return self.met
