"""Rendering of a comparison with float: `html` writes one page, and `figures` image files."""

from typing import Literal, get_args

FigureFormat = Literal["png", "svg"]
FIGURE_FORMATS: tuple[FigureFormat, ...] = get_args(FigureFormat)
