"""Construction and composition of `Clip` activations, and the clip that includes a rounding."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from ...formats.rounding import round_floats
from ...ops import Clip
from .operations import Round


@dataclass(frozen=True, kw_only=True)
class RoundedClip(Clip):
    """A clip followed by `round_op`, a rounding that the model was trained with.

    It exists only during import: `keep_trained_formats` replaces it by a `Clip` and a pinned output
    format that does the rounding.
    """

    round_op: Round

    def compose_after(self, first: Clip) -> RoundedClip:
        """Return the equivalent of `first` followed by this activation."""
        composed = compose_clips(first, self)
        return replace(self, low=composed.low, high=composed.high)

    def snap_bounds(self) -> Clip:
        """Return the clip with its bounds rounded to steps, which is equivalent after rounding."""
        steps = np.array(get_clip_bounds(self)) / self.round_op.step
        # Remove the float error of dividing by a step that is not a power of two.
        steps = np.where(np.isclose(steps, np.rint(steps), 1e-9, 0), np.rint(steps), steps)
        return Clip(*(round_floats(steps, self.round_op.rounding) * self.round_op.step).tolist())


def make_clip(low: float, high: float) -> Clip:
    """If `low > high`, both become `high`. A bound at or beyond float32's limit is dropped."""
    limit = float(np.finfo(np.float32).max)
    low = min(low, high)
    return Clip(low if low > -limit else None, high if high < limit else None)


def compose_clips(first: Clip, second: Clip) -> Clip:
    return make_clip(*np.clip(get_clip_bounds(first), *get_clip_bounds(second)).tolist())


def get_clip_bounds(clip: Clip) -> tuple[float, float]:
    return (-inf if clip.low is None else clip.low, inf if clip.high is None else clip.high)
