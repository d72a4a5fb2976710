"""Bar charts of Systolix beside its peers."""

from dataclasses import dataclass

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.page import ROOT
from systolix_model.support.files import replace_atomically

SYSTOLIX_COLOR, PEER_COLOR = "#0b62a4", "#a9b1b8"
_REPRODUCIBLE_SVG_SETTINGS = {"svg.hashsalt": "systolix", "svg.fonttype": "none"}


@dataclass(frozen=True)
class Chart:
    """`bars` holds (label, length, colour) tuples. `mark` labels a vertical line at 1."""

    name: str
    title: str
    bars: list[tuple[str, float, str]]
    mark: str = ""

    @property
    def text(self):
        return f"Chart: {self.title}"

    def draw_figure(self):
        figure = Figure(figsize=(7, 0.7 + 0.3 * len(self.bars)), layout="constrained")
        axes = figure.subplots()
        labels, lengths, colors = zip(*self.bars, strict=True)
        axes.bar_label(axes.barh(labels, lengths, color=colors), fmt="%.2f", padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0)
        axes.set_xticks(*(([1], [self.mark]) if self.mark else ([],)))
        if self.mark:
            axes.axvline(1, color="black", linewidth=1)
        figure.suptitle(self.title, fontsize=11)
        return figure

    def write(self):
        path = ROOT / "docs" / "images" / f"{self.name}.svg"
        with mpl.rc_context(_REPRODUCIBLE_SVG_SETTINGS), replace_atomically(path) as temporary_path:
            self.draw_figure().savefig(
                temporary_path, format="svg", metadata={"Date": None, "Creator": None}
            )
