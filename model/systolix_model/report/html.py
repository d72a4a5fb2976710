"""The report as one self-contained HTML file, with no scripts and no external resources."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import matplotlib
import numpy as np

from ..analysis.agreement import AGREEMENT_LEGEND, describe_agreement, format_agreement
from ..analysis.results import Comparison, LayerError, SweepPoint
from ..graph.fixed import describe_format_range
from ..ops.shapes import format_shape
from ..support.errors import format_option
from ..support.files import replace_atomically
from ..support.paths import redact_paths
from ..support.progress import Progress, ignore_progress
from ..support.templates import render_template
from ..support.text import escape_unprintable, format_decibels
from . import charts, feature_maps
from .drawing import FigureFactory, make_labels, render_figure
from .figures import get_compute_layers

_GRADIENT_STOPS = 9


@dataclass(frozen=True)
class _Section:
    """One layer's figures. `channels` and `histogram` are `data:` URIs."""

    layer: LayerError
    channels: str
    histogram: str
    maps: list[feature_maps.PanelRow]


def write_report(
    path: str | PathLike[str],
    comparison: Comparison,
    *,
    sweep: Sequence[SweepPoint] = (),
    notes: Iterable[str] = (),
    progress: Progress | None = None,
) -> None:
    """Write the report to `path`. `sweep` adds the chart of SQNR by word length.

    `notes` are warnings shown at the top. The directories of any absolute path in them are removed.
    """
    titles = make_labels(layer.name for layer in comparison.layers)
    page = render_template(
        __package__,
        "report.html",
        comparison=comparison,
        model_name=redact_paths(comparison.name),
        notes=tuple(map(redact_paths, notes)),
        sweep=sweep,
        bits_chart=_render_svg_uri(partial(charts.plot_error_by_width, sweep)) if sweep else None,
        layers_chart=_render_svg_uri(partial(charts.plot_error_by_layer, comparison.layers)),
        sections=list(
            _render_sections(get_compute_layers(comparison), titles, progress or ignore_progress)
        ),
        titles=titles,
        make_image_uri=lambda panel: _make_data_uri("image/png", panel.to_png()),
        gradients={name: _format_gradient(name) for name in feature_maps.COLORMAPS},
        format_decibels=format_decibels,
        agreement_legend=AGREEMENT_LEGEND,
        describe_agreement=describe_agreement,
        format_agreement=format_agreement,
        format_percentage=_format_percentage,
        escape_unprintable=escape_unprintable,
        format_option=format_option,
        format_span=describe_format_range,
        shape_text=format_shape,
    )
    with replace_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _render_sections(
    layers: Sequence[LayerError], titles: Mapping[str, str], progress: Progress
) -> Iterator[_Section]:
    for index, layer in enumerate(layers):
        progress("drawing the report", index, len(layers))
        yield _Section(
            layer,
            channels=_render_svg_uri(
                partial(charts.plot_error_by_channel, layer, titles[layer.name])
            ),
            histogram=_render_svg_uri(partial(charts.plot_histogram, layer, titles[layer.name])),
            maps=feature_maps.make_panel_rows(layer),
        )


def _render_svg_uri(make_figure: FigureFactory) -> str:
    return _make_data_uri("image/svg+xml", render_figure(make_figure, "svg"))


def _make_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _format_gradient(colormap: str) -> str:
    stops = matplotlib.colormaps[colormap](np.linspace(0, 1, _GRADIENT_STOPS))
    return ", ".join(map(matplotlib.colors.to_hex, stops))


def _format_percentage(fraction: float) -> str:
    """Format as a percentage, which is 0% or 100% only if `fraction` is exactly 0 or 1."""
    if 0 < fraction < 0.0001:
        return "<0.01%"
    return ">99.99%" if 0.9999 < fraction < 1 else f"{round(100 * fraction, 2):g}%"
