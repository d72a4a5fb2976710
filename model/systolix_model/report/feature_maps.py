"""Images of a layer's output for the first sample: float, fixed point and their difference."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from ..analysis.results import LayerError
from ..formats import FloatArray

COLORMAPS = _SIGNED, _UNSIGNED = "RdBu_r", "viridis"

_MAX_IMAGE_SIZE = 128
_MAX_ASPECT_RATIO = 3
_COLOR_LEVEL_COUNT = 63
"""Odd, so that zero maps to the middle level. More levels only make the files larger."""


@dataclass(frozen=True, eq=False)
class Panel:
    """One image and its color scale, from `low` to `high`. NaN marks a pixel without a value."""

    title: str
    values: FloatArray
    colormap: str
    low: float
    high: float

    @property
    def aspect(self) -> float:
        """Displayed width over height. Pixels are square unless that ratio would be extreme."""
        row_count, column_count = self.values.shape
        return float(np.clip(column_count / row_count, 1 / 1.5, _MAX_ASPECT_RATIO))

    def to_png(self) -> bytes:
        """Encode with one pixel per value. The browser scales the image up."""
        levels = np.rint(
            (self.values - self.low) / (self.high - self.low) * (_COLOR_LEVEL_COUNT - 1)
        )
        image = Image.fromarray(np.nan_to_num(levels, nan=_COLOR_LEVEL_COUNT).astype(np.uint8))
        palette = matplotlib.colormaps[self.colormap](
            np.linspace(0, 1, _COLOR_LEVEL_COUNT), bytes=True
        )
        image.putpalette(palette.tobytes() + bytes(4), "RGBA")
        file = io.BytesIO()
        image.save(file, "png")
        return file.getvalue()


@dataclass(frozen=True, eq=False)
class PanelRow:
    caption: str
    panels: tuple[Panel, Panel, Panel]


def make_panel_rows(layer: LayerError) -> list[PanelRow]:
    pair = np.stack([layer.float_sample, layer.fixed_sample]).astype(np.float64)
    pair[~np.isfinite(pair)] = np.nan
    signed = bool((pair < 0).any())
    return [
        _make_panel_row(caption, planes, signed=signed) for caption, planes in _select_planes(pair)
    ]


def plot_feature_maps(layer: LayerError, label: str) -> Figure:
    panel_rows = make_panel_rows(layer)
    height = 0.7 + 1.7 / panel_rows[0].panels[0].aspect
    figure = Figure((7.5, height * len(panel_rows)), layout="constrained")
    for row, subfigure in zip(
        panel_rows, figure.subfigures(len(panel_rows), squeeze=False).flat, strict=True
    ):
        subfigure.suptitle(f"{label}: {row.caption}", size=10)
        for panel, axes in zip(row.panels, subfigure.subplots(1, 3), strict=True):
            scale = {"cmap": panel.colormap, "vmin": panel.low, "vmax": panel.high}
            image = axes.imshow(panel.values, aspect="auto", interpolation="none", **scale)
            axes.set(xticks=[], yticks=[], xlabel=panel.title, box_aspect=1 / panel.aspect)
            axes.spines[:].set_visible(True)
            subfigure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.05, 1)), ticks=MaxNLocator(4))
    return figure


def _select_planes(pair: FloatArray) -> Iterator[tuple[str, FloatArray]]:
    """Yield captioned 2-D views of `pair`: a float and a fixed-point tensor, stacked."""
    channel_count = pair.shape[1] if pair.ndim > 1 else 1
    pair = pair.reshape(2, channel_count, *(size for size in pair.shape[2:] if size > 1))
    if pair.ndim == 2:
        column_count = (
            channel_count
            if channel_count <= 16
            else math.ceil(math.sqrt(_MAX_ASPECT_RATIO * channel_count))
        )
        padded = np.pad(pair, [(0, 0), (0, -channel_count % column_count)], constant_values=np.nan)
        yield (
            f"all {channel_count} values, {column_count} a row",
            padded.reshape(2, -1, column_count),
        )
    elif pair.ndim == 3:
        yield "channels down, positions across", pair
    else:
        slices = pair.reshape(2, -1, *pair.shape[-2:])
        depth = slices.shape[1] // channel_count
        strongest = int(np.nansum(slices[0] ** 2, axis=(1, 2)).argmax())
        worst = int(np.nansum((slices[1] - slices[0]) ** 2, axis=(1, 2)).argmax())
        reasons = {strongest: "the strongest", worst: "with the most error"}
        if strongest == worst:
            reasons[worst] = "the strongest, and with the most error"
        for index, reason in reasons.items():
            depth_text = f", depth {index % depth}" if depth > 1 else ""
            yield f"channel {index // depth}{depth_text}, {reason}", slices[:, index]


def _make_panel_row(caption: str, planes: FloatArray, *, signed: bool) -> PanelRow:
    block_height, block_width = (math.ceil(size / _MAX_IMAGE_SIZE) for size in planes.shape[1:])
    if 1 / _MAX_ASPECT_RATIO <= planes.shape[1] / planes.shape[2] <= _MAX_ASPECT_RATIO:
        block_height = block_width = max(block_height, block_width)
    if block_height * block_width > 1:
        caption += f" (of every {block_height * block_width} cells, the one with the most error)"
        planes = _downsample_by_error(planes, block_height, block_width)
    peak = _compute_peak(planes)
    scale = (_SIGNED, -peak, peak) if signed else (_UNSIGNED, 0.0, peak)
    error = _compute_peak(planes[1] - planes[0])
    float_plane, fixed_plane = planes
    return PanelRow(
        caption,
        (
            Panel("float", float_plane, *scale),
            Panel("fixed point", fixed_plane, *scale),
            Panel("difference", fixed_plane - float_plane, _SIGNED, -error, error),
        ),
    )


def _downsample_by_error(planes: FloatArray, block_height: int, block_width: int) -> FloatArray:
    """Downsample to each block's value with the largest error.

    A mean or a stride would lose an isolated clipped value.
    """
    _, height, width = planes.shape
    padded = np.pad(
        planes, [(0, 0), (0, -height % block_height), (0, -width % block_width)], mode="edge"
    )
    blocks = padded.reshape(
        2, -1, block_height, padded.shape[2] // block_width, block_width
    ).swapaxes(2, 3)
    blocks = blocks.reshape(*blocks.shape[:3], -1)
    worst = np.nan_to_num(abs(blocks[1:] - blocks[:1])).argmax(axis=-1, keepdims=True)
    return np.take_along_axis(blocks, worst, axis=-1)[..., 0]


def _compute_peak(values: FloatArray) -> float:
    return float(np.nanmax(abs(values), initial=0)) or 1.0
