"""Sliding-window geometry of convolutions and pools: kernel, stride, dilation and padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from ..support.errors import SystolixError

Shape = tuple[int, ...]
PerAxis = int | Sequence[int]

PER_AXIS_FIELDS = ("kernel", "stride", "dilation", "pad_before", "pad_after")


@dataclass(frozen=True, kw_only=True)
class Window:
    """Each tuple has one entry per spatial axis, outermost first.

    Output index `y` reads input indices `y * stride + i * dilation - pad_before`, for `i < kernel`.
    """

    kernel: Shape
    stride: Shape
    dilation: Shape
    pad_before: Shape
    pad_after: Shape
    ceil_mode: bool = False

    @classmethod
    def from_options(
        cls,
        kernel: Sequence[int],
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        pad: PerAxis | str = 0,
        *,
        spatial: Shape | None = None,
        ceil_mode: bool = False,
    ) -> Window:
        """A single number applies to every axis, and `pad` may list all starts, then all ends.

        `pad` may also be "valid" or, if the input's `spatial` shape is given, "same", "same_upper"
        or "same_lower".
        """
        rank = len(kernel)
        window = replace(
            cls.from_kernel(tuple(int(size) for size in kernel)),
            stride=_expand_per_axis("stride", stride, rank),
            dilation=_expand_per_axis("dilation", dilation, rank),
            ceil_mode=ceil_mode,
        )
        window.check_fields()
        if isinstance(pad, str):
            return window._apply_padding_mode(pad.lower(), spatial)
        pads = _expand_per_axis("pad", pad, rank, 2 * rank)
        return replace(window, pad_before=pads[:rank], pad_after=pads[len(pads) - rank :])

    @classmethod
    def from_kernel(cls, kernel: Shape) -> Window:
        """Stride one, no dilation and no padding."""
        ones, zeros = (1,) * len(kernel), (0,) * len(kernel)
        return cls(kernel=kernel, stride=ones, dilation=ones, pad_before=zeros, pad_after=zeros)

    @property
    def extent(self) -> Shape:
        """The dilated kernel size: the input distance from the first tap to the last, inclusive."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @property
    def is_padded(self) -> bool:
        """Whether a window may reach beyond the input."""
        return self.ceil_mode or any(self.pad_before + self.pad_after)

    def check_fields(self) -> None:
        for name in PER_AXIS_FIELDS:
            values, minimum = getattr(self, name), 0 if name.startswith("pad") else 1
            if len(values) != len(self.kernel):
                raise SystolixError(
                    f"{name} {values} must have one value per axis of the kernel {self.kernel}"
                )
            if min(values, default=minimum) < minimum:
                raise SystolixError(f"{name} must be at least {minimum}, not {min(values)}")

    def get_padded_shape(self, spatial: Shape) -> Shape:
        return tuple(map(sum, zip(self.pad_before, spatial, self.pad_after, strict=True)))

    def get_output_shape(self, spatial: Shape) -> Shape:
        return tuple(self._get_output_size(axis, size) for axis, size in enumerate(spatial))

    def count_valid_taps(self, spatial: Shape, *, count_pad: bool) -> list[NDArray[np.int64]]:
        """Per axis, count each window's taps inside the input, or the padded input if
        `count_pad`.
        """
        counts = []
        for axis, size in enumerate(spatial):
            before, after = self.pad_before[axis], self.pad_after[axis]
            starts = np.arange(self._get_output_size(axis, size)) * self.stride[axis] - before
            low, high = (-before, size + after) if count_pad else (0, size)
            taps_before = -((starts - np.array([[low], [high]])) // self.dilation[axis])
            first, end = np.clip(taps_before, 0, self.kernel[axis])
            counts.append(end - first)
        return counts

    def compute_divisors(self, spatial: Shape, *, count_pad: bool) -> NDArray[np.int64]:
        """Return the number of elements that each window averages, in the output's spatial
        shape.
        """
        counts = self.count_valid_taps(spatial, count_pad=count_pad)
        return reduce(np.multiply.outer, counts, np.ones((), np.int64))

    def _apply_padding_mode(self, name: str, spatial: Shape | None) -> Window:
        """SAME gives `ceil(size / stride)` outputs. Odd padding goes last, or first for
        SAME_LOWER.
        """
        if name == "valid":
            return self
        if name not in ("same", "same_upper", "same_lower"):
            raise SystolixError(f"pad is numbers, 'valid', 'same' or 'same_lower', not {name!r}")
        if spatial is None or len(spatial) != len(self.kernel):
            raise SystolixError(f"pad {name!r} needs an input with {len(self.kernel)} spatial axes")
        totals = [
            max(0, (size - 1) // stride * stride + extent - size)
            for size, stride, extent in zip(spatial, self.stride, self.extent, strict=True)
        ]
        smaller_half = tuple(total // 2 for total in totals)
        larger_half = tuple(total - total // 2 for total in totals)
        before, after = (
            (larger_half, smaller_half) if name == "same_lower" else (smaller_half, larger_half)
        )
        return replace(self, pad_before=before, pad_after=after)

    def _get_output_size(self, axis: int, size: int) -> int:
        before, stride = self.pad_before[axis], self.stride[axis]
        slack = before + size + self.pad_after[axis] - self.extent[axis]
        if not self.ceil_mode:
            return slack // stride + 1
        steps = -(-slack // stride)
        starts_in_end_padding = steps * stride >= before + size
        return steps if starts_in_end_padding else steps + 1


def _expand_per_axis(name: str, value_or_values: PerAxis, rank: int, *other_lengths: int) -> Shape:
    values = tuple(int(value) for value in np.atleast_1d(value_or_values))
    if len(values) == 1:
        return values * rank
    if len(values) not in (rank, *other_lengths):
        lengths = " or ".join(map(str, sorted({1, rank, *other_lengths})))
        raise SystolixError(f"{name} takes {lengths} numbers for this kernel, not {len(values)}")
    return values
