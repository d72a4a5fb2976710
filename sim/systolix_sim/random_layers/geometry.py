"""Draws random layer shapes that the core supports, within a budget of simulated cycles."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Literal

import numpy as np

from systolix_hw.compiler.planning.buffer_budget import get_max_column_tiles
from systolix_hw.spec.config import CoreConfig
from systolix_model.ops import AveragePool, Conv, ConvTranspose, CoreLayer, Dense, MaxPool
from systolix_model.ops.window import Shape, Window
from systolix_model.support.errors import SystolixError

LayerKind = Literal["conv", "transpose", "dense", "max", "average"]
OversizeKind = Literal["input", "sums", "kernels", "window"]
"""The limit that a layer exceeds, which forces the compiler to tile it.

"input" and "window": the input, or even one window of it, exceeds the input buffer. "sums" and
"kernels": the sums or the output channels exceed one output tile of the accumulators.
"""

_KIND_WEIGHTS: dict[LayerKind, int] = {
    "conv": 12,
    "transpose": 2,
    "dense": 2,
    "max": 3,
    "average": 3,
}
_KERNEL_SIZES = (1, 1, 2, 3, 3, 3, 4, 5, 7, 11)
_STRIDES = (1, 1, 1, 2, 2, 3, 4, 6)
_DILATIONS = (1, 1, 1, 1, 2, 3)
_BASE_CYCLE_BUDGET = 3_000
_MAX_CYCLE_BUDGET = 30_000
_PHASE_CYCLES = 100


@dataclass(frozen=True, kw_only=True)
class LayerGeometry:
    """One layer's shapes. A dense layer's window, and a global pool's, covers its input."""

    kind: LayerKind
    input: Shape
    window: Window
    kernels: int
    groups: int = 1
    output_padding: Shape = ()

    @property
    def output_size(self) -> Shape:
        """The output's spatial shape."""
        window, spatial = self.window, self.input[1:]
        if self.kind != "transpose":
            return window.get_output_shape(spatial)
        spread = np.multiply(np.subtract(spatial, 1), window.stride) + window.extent
        return tuple((spread + self.output_padding - window.pad_before - window.pad_after).tolist())

    def make_layer(self, random: Random, name: str, source: str, residual: str | None) -> CoreLayer:
        """Make the float layer, with all-zero weights and bias."""
        names: dict[str, Any] = {"name": name, "input": source}
        if self.kind == "max":
            return MaxPool(**names, window=self.window)
        if self.kind == "average":
            return AveragePool(**names, window=self.window, count_pad=random.random() < 0.5)
        kernel = (self.input[0] // self.groups, *self.window.kernel)
        weights = np.zeros((self.kernels, *kernel), np.float32)
        names |= {"bias": np.zeros(self.kernels, np.float32), "residual": residual}
        if self.kind == "dense":
            return Dense(**names, weights=weights.reshape(self.kernels, -1))
        names |= {"weights": weights, "window": self.window, "groups": self.groups}
        if self.kind == "conv":
            return Conv(**names)
        return ConvTranspose(**names, output_padding=self.output_padding)

    def find_exceeded_limits(self, core: CoreConfig) -> set[OversizeKind]:
        tiles = -(-self.kernels // core.columns)
        sizes: dict[OversizeKind, tuple[int, int]] = {
            "input": (math.prod(self.input), core.input_words),
            "sums": (math.prod(self.output_size) * tiles, core.accumulator_depth),
            "kernels": (tiles, get_max_column_tiles(core, is_winograd=False)),
            "window": (self.input[0] * math.prod(self.window.kernel), core.input_words),
        }
        return {oversize for oversize, (size, limit) in sizes.items() if size > limit}

    def estimate_cycles(self, core: CoreConfig) -> float:
        """A coarse estimate, used only to bound a test's run time."""
        taps, pixels = math.prod(self.window.kernel), math.prod(self.output_size)
        tiles = -(-self.kernels // core.columns)
        channels = min(self.input[0], self.input[0] / self.groups * core.columns)
        phases = math.prod(self.window.stride) if self.kind == "transpose" else 1
        passes = math.ceil(taps / phases) * (channels / core.rows + 0.5) * tiles
        traffic = math.prod(self.input) / core.bus_bytes + pixels * self.kernels / core.lanes
        return (
            passes * max(pixels, phases * core.rows * core.weight_row_bytes // core.bus_bytes)
            + traffic
            + phases * _PHASE_CYCLES
        )


def draw_first_layer(
    random: Random, core: CoreConfig, oversize: OversizeKind | None
) -> LayerGeometry:
    """Draw a layer together with its input shape. It exceeds the limit `oversize`, if set."""
    oversize_cycles = (
        core.input_words * (core.weight_row_bytes // core.bus_bytes) * max(1, 12 / core.rows)
    )
    budget: float = _BASE_CYCLE_BUDGET + (oversize_cycles if oversize else 0)
    kind = _draw_kind(random)
    while True:
        # Raise the budget slowly, so that every kind of layer can occur on any core.
        for _ in range(50):
            with suppress(SystolixError):
                layer = _draw_candidate(random, core, kind, oversize)
                if (
                    oversize in (None, *layer.find_exceeded_limits(core))
                    and layer.estimate_cycles(core) <= budget
                ):
                    return layer
        budget, kind = budget * 1.1, _draw_kind(random)


def draw_winograd_layer(random: Random, core: CoreConfig) -> LayerGeometry:
    """Draw a layer with enough channels and pixels for Winograd convolution, which is rare."""
    if random.random() < 0.25:  # As in a residual block.
        shape = (
            core.rows + draw_size(random, 2 * core.rows),
            random.randint(5, 9),
            random.randint(5, 9),
        )
        return LayerGeometry(
            kind="conv", input=shape, window=Window.from_options((3, 3), pad=1), kernels=shape[0]
        )
    groups = random.choice((1, 1, 2, 3))
    stride = random.choice(((1, 1), (1, 1), (1, 1), (2, 2), (1, 2), (3, 1)))
    kernel = tuple(random.choice((3, 3, 3, 2, 5)) + 2 * (step - 1) for step in stride)
    pixels = (random.randint(4, 9) for _ in stride)
    spatial = tuple(
        count * step + taps // 2 for count, step, taps in zip(pixels, stride, kernel, strict=True)
    )
    pad = random.choice(("same_upper", tuple(random.randrange(taps) for taps in kernel * 2)))
    return LayerGeometry(
        kind="conv",
        input=(groups * (core.rows - 1 + draw_size(random, 2 * core.rows)), *spatial),
        window=Window.from_options(kernel, stride=stride, pad=pad, spatial=spatial),
        kernels=groups
        * (core.columns + random.choice((core.columns, draw_size(random, core.columns)))),
        groups=groups,
    )


def draw_next_layer(
    random: Random, core: CoreConfig, shape: Shape, output_shape: Shape | None
) -> LayerGeometry:
    """Draw a layer for an input of `shape`, with `output_shape` if that is set."""
    budget: float = _BASE_CYCLE_BUDGET
    while True:
        budget *= 1.05
        if output_shape and budget > _MAX_CYCLE_BUDGET:
            raise SystolixError(
                f"no layer with output shape {output_shape} fits {_MAX_CYCLE_BUDGET:,} cycles"
            )
        with suppress(SystolixError):
            if len(shape if output_shape is None else output_shape) == 1:
                layer = _draw_kernels(random, core, "dense", shape, Window.from_kernel(shape[1:]))
            elif output_shape:
                window = _draw_window(random, shape[1:], keep_size=True)
                layer = _draw_kernels(random, core, "conv", shape, window)
            else:
                kind = _draw_kind(random)
                layer = _draw_kernels(
                    random, core, kind, shape, _draw_window_for_kind(random, kind, shape[1:])
                )
            if output_shape:
                layer = replace(
                    layer, kernels=output_shape[0], groups=math.gcd(layer.groups, output_shape[0])
                )
            if layer.estimate_cycles(core) <= budget:
                return layer


def draw_upsampling_layer(
    random: Random, core: CoreConfig, shape: Shape, factors: Shape
) -> LayerGeometry:
    """Draw a transposed convolution that keeps the channels and upsamples by `factors`."""
    kernel = tuple(random.choice((1, 3, factor, factor, 2 * factor)) for factor in factors)
    padding = np.maximum(np.subtract(kernel, factors), 0)
    layer = LayerGeometry(
        kind="transpose",
        input=shape,
        window=Window.from_options(
            kernel, factors, pad=[*(padding // 2), *(padding - padding // 2)]
        ),
        kernels=shape[0],
        groups=random.choice((1, 1, shape[0])),
        output_padding=tuple(np.maximum(np.subtract(factors, kernel), 0).tolist()),
    )
    if layer.estimate_cycles(core) > 2 * _BASE_CYCLE_BUDGET:
        raise SystolixError(f"the estimated cycle count exceeds {2 * _BASE_CYCLE_BUDGET:,}")
    return layer


def _draw_candidate(
    random: Random, core: CoreConfig, kind: LayerKind, oversize: OversizeKind | None
) -> LayerGeometry:
    axes = random.choice((0, 0, 1, 2, 3) if kind == "dense" else (1, 2, 2, 2, 2, 3))
    channels = draw_size(random, 4 * core.rows)
    pixel_count = draw_size(random, 400)
    oversize_ratio = random.uniform(1.01, 1.5)
    if oversize == "input":
        pixel_count = math.ceil(core.input_words * oversize_ratio / channels)
    elif oversize == "sums":
        pixel_count = draw_size(random, 8 * core.accumulator_depth)
    elif oversize == "window":
        channels = math.ceil(
            core.input_words * oversize_ratio / random.randint(1, min(pixel_count, 30))
        )
    elif oversize == "kernels" and kind in ("max", "average"):
        channels = math.ceil(
            get_max_column_tiles(core, is_winograd=False) * core.columns * oversize_ratio
        )
    shares = [random.uniform(0.3, 1) for _ in range(axes)]
    spatial = tuple(max(1, round(pixel_count ** (share / sum(shares)))) for share in shares)
    layer = _draw_kernels(
        random, core, kind, (channels, *spatial), _draw_window_for_kind(random, kind, spatial)
    )
    if oversize == "kernels" and kind not in ("max", "average"):
        kernels_per_group = math.ceil(
            get_max_column_tiles(core, is_winograd=False)
            * core.columns
            * oversize_ratio
            / layer.groups
        )
        return replace(layer, kernels=kernels_per_group * layer.groups)
    return layer


def _draw_kernels(
    random: Random, core: CoreConfig, kind: LayerKind, shape: Shape, window: Window
) -> LayerGeometry:
    channels = shape[0]
    kernels, groups = draw_size(random, 4 * core.columns), 1
    if kind in ("max", "average"):
        kernels = groups = channels
    elif kind != "dense" and random.random() < 0.4:
        groups = random.choice(
            [channels, channels, *(divisor for divisor in range(2, 9) if channels % divisor == 0)]
        )
        max_per_group = random.choice((1, 3)) if groups == channels else 2 * core.columns
        kernels = groups * draw_size(random, max_per_group)
    layer = LayerGeometry(kind=kind, input=shape, window=window, kernels=kernels, groups=groups)
    if kind == "transpose":
        layer = replace(layer, output_padding=tuple(map(random.randrange, window.stride)))
    if min(layer.output_size, default=1) < 1:
        raise SystolixError("the window does not fit")
    if kind in ("max", "average") and not window.compute_divisors(shape[1:], count_pad=False).all():
        raise SystolixError("a window holds only padding")
    return layer


def _draw_window_for_kind(random: Random, kind: LayerKind, spatial: Shape) -> Window:
    is_pool = kind in ("max", "average")
    if kind == "dense" or (is_pool and random.random() < 0.15):
        return Window.from_kernel(spatial)
    return replace(_draw_window(random, spatial), ceil_mode=is_pool and random.random() < 0.4)


def _draw_window(random: Random, spatial: Shape, *, keep_size: bool = False) -> Window:
    def draw_per_axis(choices: Shape) -> Shape:
        all_equal = random.random() < 0.5
        first = random.choice(choices)
        return tuple(first if all_equal else random.choice(choices) for _ in spatial)

    if random.random() < 0.3:  # Common square kernels, for which the core has its fastest paths.
        square = (random.choice((1, 3, 3, 3, 5)),) * len(spatial)
        step = 1 if keep_size else random.choice((1, 1, 2))
        return Window.from_options(square, stride=step, pad=square[0] // 2)
    kernel, dilation = draw_per_axis(_KERNEL_SIZES), draw_per_axis(_DILATIONS)
    stride = (1,) * len(spatial) if keep_size else draw_per_axis(_STRIDES)
    same = random.choice(("same_upper", "same_lower"))
    explicit_pad = tuple(random.randint(0, taps) for taps in kernel * 2)
    pad = same if keep_size else random.choice((same, "valid", explicit_pad, explicit_pad))
    return Window.from_options(kernel, stride=stride, dilation=dilation, pad=pad, spatial=spatial)


def _draw_kind(random: Random) -> LayerKind:
    return random.choices(list(_KIND_WEIGHTS), list(_KIND_WEIGHTS.values()))[0]


def draw_size(random: Random, maximum: int) -> int:
    """Draw from 1 to `maximum`, favouring small values, but less than a log-uniform draw would."""
    return 1 + int(maximum * random.random() ** 2)
