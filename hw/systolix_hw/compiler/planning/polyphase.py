"""Polyphase decomposition: groups a kernel's taps for depthwise and Winograd passes.

A phase is the taps of one axis whose input offsets are equal modulo the stride. Each phase acts as
a kernel of stride one on a subsampled input.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, product
from typing import NamedTuple

from ...spec import winograd
from ..arithmetic import ceil_div, split_range
from ..lowered_ir import AxisWindow

ABSENT = -1


class PolyphaseTaps(NamedTuple):
    """Taps that one pass applies together. They are a stride apart, from the input `offset` on."""

    offset: int
    taps: tuple[int, ...]
    """Indices into the kernel. `ABSENT` stands for a zero weight."""

    @property
    def element_count(self) -> int:
        """The number of Winograd's transformed elements that have nonzero weights."""
        return 1 + sum(tap != ABSENT for tap in self.taps)


@lru_cache(maxsize=4096)
def group_depthwise_taps(
    window: AxisWindow, taps: range, max_taps: int
) -> tuple[PolyphaseTaps, ...]:
    """Split `taps` into groups of one phase, each spanning at most `max_taps`.

    A column of the array applies one group to a row of inputs in one pass.
    """
    tap_groups = []
    for phase in _iter_tap_phases(window, taps):
        grouped_count = 0
        while candidates := phase[grouped_count : grouped_count + max_taps]:
            start = candidates[0] * window.dilation
            tap_by_index = {
                (tap * window.dilation - start) // window.stride: tap for tap in candidates
            }
            count = 1 + max(index for index in tap_by_index if index < max_taps)
            tap_groups.append(
                PolyphaseTaps(
                    start, tuple(tap_by_index.get(index, ABSENT) for index in range(count))
                )
            )
            grouped_count += sum(index < count for index in tap_by_index)
    return tuple(tap_groups)


class WinogradGroup(NamedTuple):
    """Pairs of row taps and column taps that share im2col tiles, and so transformed elements."""

    row_elements: int
    column_elements: int
    pairs: tuple[tuple[PolyphaseTaps, PolyphaseTaps], ...]


@lru_cache(maxsize=4096)
def decompose_winograd_kernel(
    row_window: AxisWindow,
    column_window: AxisWindow,
    rows: range,
    columns: range,
    word_count: int,
    tile_words: int,
) -> tuple[WinogradGroup, ...]:
    """Decompose a kernel of any size and stride into 3x3 kernels, which act as more channels.

    Those with fewer taps need fewer transformed elements, but only in im2col tiles of their own.
    Returns one group for all, or one for each element count, whichever takes fewer passes.
    """
    pairs = list(
        product(
            _group_winograd_taps(row_window, rows), _group_winograd_taps(column_window, columns)
        )
    )

    def count_elements(pair: tuple[PolyphaseTaps, PolyphaseTaps]) -> tuple[int, int]:
        return pair[0].element_count, pair[1].element_count

    def count_passes(groups: tuple[WinogradGroup, ...]) -> int:
        return sum(
            row_elements * column_elements * ceil_div(len(tap_pairs) * word_count, tile_words)
            for row_elements, column_elements, tap_pairs in groups
        )

    ordered = sorted(pairs, key=count_elements, reverse=True)
    separate = tuple(
        WinogradGroup(row_elements, column_elements, tuple(members))
        for (row_elements, column_elements), members in groupby(ordered, count_elements)
    )
    max_elements = (
        max(group.row_elements for group in separate),
        max(group.column_elements for group in separate),
    )
    merged = (WinogradGroup(*max_elements, tuple(pairs)),)
    return min(merged, separate, key=count_passes)


def _group_winograd_taps(window: AxisWindow, taps: range) -> list[PolyphaseTaps]:
    """Split each phase into groups of three. A single tap is centred, to need only two elements."""
    tap_groups = []
    for phase in _iter_tap_phases(window, taps):
        for part in split_range(range(len(phase)), winograd.KERNEL_SIZE):
            selected = [ABSENT] * (len(part) == 1) + [phase[index] for index in part]
            offset = phase[part[0]] - window.stride * (len(part) == 1)
            tap_groups.append(PolyphaseTaps(offset, (*selected, ABSENT)[: winograd.KERNEL_SIZE]))
    return sorted(tap_groups)


def _iter_tap_phases(window: AxisWindow, taps: range) -> Iterator[list[int]]:
    def get_phase(tap: int) -> int:
        return (tap - taps.start) * window.dilation % window.stride

    return (list(members) for _, members in groupby(sorted(taps, key=get_phase), get_phase))
