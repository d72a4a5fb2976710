"""The report's figures as PNG or SVG files."""

from collections.abc import Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from ..analysis.results import Comparison, LayerError, SweepPoint
from ..support.errors import SystolixError
from ..support.output_directory import Group, write_files
from ..support.progress import Progress, ignore_progress
from ..support.text import make_unique_identifiers
from . import FIGURE_FORMATS, FigureFormat, charts
from .drawing import FigureFactory, make_labels, render_figure
from .feature_maps import plot_feature_maps


def write_figures(
    folder: str | PathLike[str],
    comparison: Comparison | None,
    *,
    sweep: Sequence[SweepPoint] = (),
    format: FigureFormat = "png",
    force: bool = False,
    progress: Progress | None = None,
) -> tuple[Path, ...]:
    """Write `bits`, `layers`, and for each layer `NAME_channels`, `NAME_histogram`, `NAME_maps`.

    A file that the user wrote or edited is replaced only with `force`.
    """
    if format not in FIGURE_FORMATS:
        raise SystolixError(f"a figure is {' or '.join(FIGURE_FORMATS)}, not {format!r}")
    factories = {
        f"{name}.{format}": make_figure
        for name, make_figure in _list_figure_factories(comparison, sweep)
    }

    def render_files() -> Iterator[tuple[str, bytes]]:
        for index, (name, make_figure) in enumerate(factories.items()):
            (progress or ignore_progress)("drawing figures", index, len(factories))
            yield name, render_figure(make_figure, format)

    group: Group = "sweep" if comparison is None else "figures"
    write_files(Path(folder), {group: render_files()}, force=force)
    return tuple(Path(folder, name) for name in factories)


def get_compute_layers(comparison: Comparison) -> list[LayerError]:
    """Omit data movement layers, whose figures would repeat those of their inputs."""
    return [layer for layer in comparison.layers if not layer.only_moves]


def _list_figure_factories(
    comparison: Comparison | None, sweep: Sequence[SweepPoint]
) -> Iterator[tuple[str, FigureFactory]]:
    if sweep:
        yield "bits", partial(charts.plot_error_by_width, sweep)
    if comparison is None:
        return
    yield "layers", partial(charts.plot_error_by_layer, comparison.layers)
    layers = get_compute_layers(comparison)
    names = make_unique_identifiers(layer.name for layer in layers)
    titles = make_labels(layer.name for layer in comparison.layers)
    for layer in layers:
        name, title = names[layer.name], titles[layer.name]
        yield f"{name}_channels", partial(charts.plot_error_by_channel, layer, title)
        yield f"{name}_histogram", partial(charts.plot_histogram, layer, title)
        yield f"{name}_maps", partial(plot_feature_maps, layer, title)
