"""Error analysis of a quantized network against its float model.

`comparison` measures the error of each layer, and `attribution` splits it by source. `scoring`
measures the end-to-end error. `exploration` sweeps and searches word lengths. `results` has the
result classes. SQNR is the signal-to-quantization-noise ratio, in dB.
"""

from .comparison import compare_with_float
from .exploration import search_widths, sweep_widths
from .results import (
    Classification,
    Comparison,
    Error,
    Histogram,
    LayerError,
    OwnError,
    SampleKind,
    Score,
    Search,
    SweepPoint,
    Target,
)
from .scoring import compute_joint_score, compute_score

__all__ = [
    "Classification",
    "Comparison",
    "Error",
    "Histogram",
    "LayerError",
    "OwnError",
    "SampleKind",
    "Score",
    "Search",
    "SweepPoint",
    "Target",
    "compare_with_float",
    "compute_joint_score",
    "compute_score",
    "search_widths",
    "sweep_widths",
]
