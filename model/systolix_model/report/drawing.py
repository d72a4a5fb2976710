"""The style, labels and axis limits that all figures share, and their rendering to PNG or SVG."""

import io
import warnings
from collections.abc import Callable, Iterable

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from ..formats import FloatArray
from ..support.names import abbreviate_names
from . import FigureFormat

BLUE, ORANGE, GREEN, PURPLE, GRAY = "#1f66b0", "#d9661f", "#1b8a6b", "#8659b5", "#5b6672"

FigureFactory = Callable[[], Figure]
"""Creates a figure. The call is deferred so that `_STYLE` applies, not the user's style."""

_MAX_LABEL_LENGTH = 30
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#aab2bb",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "systolix",  # or the same figure gets new element ids every time
    "text.parse_math": False,  # a layer may be named $x^$
    "xtick.color": GRAY,
    "ytick.color": GRAY,
}


def render_figure(make_figure: FigureFactory, format: FigureFormat) -> bytes:
    file = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # SVG text is drawn in the viewer's fonts; PNG shows a box for a letter that it lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        metadata = {"Date": None, "Creator": None} if format == "svg" else {}
        make_figure().savefig(file, format=format, metadata=metadata)
    return file.getvalue()


def make_labels(names: Iterable[str]) -> dict[str, str]:
    """Map each layer name to a label of at most `_MAX_LABEL_LENGTH` characters."""
    return abbreviate_names(names, _MAX_LABEL_LENGTH)


def compute_axis_limits(values: FloatArray) -> tuple[float, float]:
    """Return limits with a margin around the finite `values`, or else 0 to 100 dB."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0.0, 100.0
    margin = max(1.0, 0.1 * float(np.ptp(finite)))
    return float(finite.min()) - margin, float(finite.max()) + margin
