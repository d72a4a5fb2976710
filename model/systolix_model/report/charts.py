"""Matplotlib charts of the report: SQNR by word length, layer and channel, and histograms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from ..analysis.results import LayerError, SweepPoint
from ..formats import FloatArray
from .drawing import BLUE, GRAY, GREEN, ORANGE, PURPLE, compute_axis_limits, make_labels

DECIBELS_PER_BIT = 6.02
"""Each bit halves the step, and so quarters the power of rounding noise."""

_Style = dict[str, Any]

_SQNR_LABEL = "SQNR (dB)"
_ARROWHEADS = {np.inf: "▲ exact", -np.inf: "▼ no signal"}
_MARKER_STYLE: _Style = {"markersize": 4.5, "linewidth": 1}
_FIGURE_WIDTH = 5.2
_MAX_VECTOR_MARKERS = 256
_NEGLIGIBLE_DB = 15
"""An error source whose SQNR is this far above the best layer's does not extend the axis."""


def plot_error_by_width(sweep: Sequence[SweepPoint]) -> Figure:
    figure = Figure((_FIGURE_WIDTH, 3.6), layout="constrained")
    axes = figure.subplots()
    all_sqnr = np.array([point.score.sqnr_db for point in sweep])
    limits = compute_axis_limits(all_sqnr)
    colors = [BLUE, ORANGE, GREEN, PURPLE]
    ordered = sorted(sweep, key=lambda point: point.bits)
    for index, rounding in enumerate(dict.fromkeys(point.rounding for point in sweep)):
        bits, sqnr = np.array(
            [(point.bits, point.score.sqnr_db) for point in ordered if point.rounding == rounding]
        ).T
        style: _Style = {"color": colors[index % 4], "marker": "os"[index // 4], "linestyle": "-"}
        _plot_decibels(axes, bits, sqnr, limits, label=str(rounding), **style)
    if finite := [point for point in ordered if np.isfinite(point.score.sqnr_db)]:
        middle = finite[len(finite) // 2]
        anchor = (middle.bits, middle.score.sqnr_db)
        axes.axline(anchor, slope=DECIBELS_PER_BIT, color=GRAY, ls=":", label="6 dB a bit")
    _label_axes(axes, "bits of weights and activations", all_sqnr, limits)
    axes.xaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1))
    axes.grid()
    axes.legend(loc="lower right", title="rounding", alignment="left")
    return figure


def plot_error_by_layer(layers: Sequence[LayerError]) -> Figure:
    """Plot one row per layer: its SQNR in the network, by itself, and by error source."""
    figure = Figure((_FIGURE_WIDTH, 1.3 + 0.21 * len(layers)), layout="constrained")
    axes = figure.subplots()

    def get_own_sqnr(source: str) -> list[float]:
        return [getattr(layer.own, source).sqnr_db if layer.own else np.nan for layer in layers]

    series = [
        ("in the network", [layer.error.sqnr_db for layer in layers], "black", "o", "-"),
        ("own", get_own_sqnr("total"), BLUE, "D", ""),
        ("own: input", get_own_sqnr("input"), GREEN, "|", ""),
        ("own: weights", get_own_sqnr("weights"), ORANGE, "x", ""),
        ("own: output", get_own_sqnr("output"), PURPLE, "+", ""),
    ]
    sqnr = np.array([values for _, values, *_ in series])
    ceiling = compute_axis_limits(sqnr[:2].ravel())[1] + _NEGLIGIBLE_DB
    limits = compute_axis_limits(sqnr[sqnr <= ceiling])
    rows = np.arange(len(layers), dtype=float)
    for name, values, color, marker, linestyle in series:
        style = {"label": name, "color": color, "marker": marker, "linestyle": linestyle}
        hollow = {"fillstyle": "none", "markersize": 6} if name.startswith("own") else {}
        _plot_decibels(axes, rows, np.array(values), limits, horizontal=True, **style | hollow)
    axes.set_yticks(rows, make_labels(layer.name for layer in layers).values(), color="black")
    axes.set(xlabel=f"{_SQNR_LABEL}; arrowheads are off the scale", xlim=limits)
    if not np.isfinite(sqnr).any():
        axes.set_xticks([])
    axes.set_ylim(len(layers) - 0.5, -0.5)
    axes.grid()
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def plot_error_by_channel(layer: LayerError, label: str) -> Figure:
    figure, axes = _make_small_chart(f"{label}: SQNR by channel")
    sqnr = layer.channel_sqnr_db
    limits, channels = compute_axis_limits(sqnr), np.arange(len(sqnr), dtype=float)
    has_many_channels = len(sqnr) > _MAX_VECTOR_MARKERS
    style: _Style = {"color": BLUE, "marker": "o", "linestyle": "", "rasterized": has_many_channels}
    _plot_decibels(
        axes, channels, sqnr, limits, markersize=1.5 if has_many_channels else 3, **style
    )
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    x_label = "channel"
    if np.isfinite(layer.error.sqnr_db):
        axes.axhline(layer.error.sqnr_db, color=ORANGE, linewidth=1)
        x_label += "; line: whole layer"
    _label_axes(axes, x_label, sqnr, limits)
    return figure


def plot_histogram(layer: LayerError, label: str) -> Figure:
    """Plot the layer's float values, and mark the representable range of its format."""
    figure, axes = _make_small_chart(f"{label}: float values")
    edges, counts = layer.histogram.edges, layer.histogram.counts
    axes.stairs(counts, edges, fill=True, color=BLUE)
    axes.set_ylim(0.5, 2 * int(counts.max(initial=5)))
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlabel="value (kept in float)", ylabel="count")
    if layer.held_range is not None:
        low, high = layer.held_range
        left, right = axes.set_xlim(axes.get_xlim())
        for limit, edge in ((low, left), (high, right)):
            axes.axvspan(limit, edge, color=ORANGE, alpha=0.15, linewidth=0)
            axes.axvline(limit, color=ORANGE, linewidth=1, linestyle="--")
        range_name = "widest clip" if layer.is_scaled else "clip range"
        axes.set_xlabel(f"value (dashed: {range_name}, {low:.4g} to {high:.4g})")
    return figure


def _make_small_chart(title: str) -> tuple[Figure, Axes]:
    """Use a manual layout, which halves the rendering time. Every layer has two such charts."""
    figure = Figure((4.4, 2.2))
    figure.text(0.14, 0.91, title, size=10)
    return figure, figure.add_axes((0.14, 0.22, 0.83, 0.63))


def _label_axes(axes: Axes, x_label: str, sqnr: FloatArray, limits: tuple[float, float]) -> None:
    key = [text for value, text in _ARROWHEADS.items() if value in sqnr]
    axes.set(xlabel=", ".join([x_label, *key]), ylabel=_SQNR_LABEL, ylim=limits)
    if not np.isfinite(sqnr).any():
        axes.set_yticks([])


def _plot_decibels(
    axes: Axes,
    positions: FloatArray,
    decibels: FloatArray,
    limits: tuple[float, float],
    *,
    horizontal: bool = False,
    **style: Any,
) -> None:
    """Plot the values within `limits` in `style`, and the others as arrowheads at the limits."""

    def plot_points(coordinates: FloatArray, values: FloatArray, **overrides: Any) -> None:
        points = (values, coordinates) if horizontal else (coordinates, values)
        axes.plot(*points, **_MARKER_STYLE | style | overrides)

    out_of_range = (decibels < limits[0], decibels > limits[1])
    plot_points(positions, np.where(out_of_range[0] | out_of_range[1], np.nan, decibels))
    for mask, limit, arrow in zip(out_of_range, limits, "<>" if horizontal else "v^", strict=True):
        if mask.any():
            arrowheads = {"marker": arrow, "linestyle": "", "label": None, "clip_on": False}
            plot_points(positions[mask], np.full(mask.sum(), limit), **arrowheads)
