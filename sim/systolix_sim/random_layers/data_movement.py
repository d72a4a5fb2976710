"""Draws random data-movement layers, which copy or reorder one tensor's values."""

import math
from collections.abc import Callable
from random import Random
from typing import get_args

from systolix_model.ops import (
    DataMovementOp,
    DepthToSpace,
    NearestResize,
    Select,
    SpaceToDepth,
    StridedSlice,
)
from systolix_model.ops.common.space_depth import BlockOrder
from systolix_model.ops.window import Shape
from systolix_model.support.errors import SystolixError

_FACTORS = (1, 2, 2, 2, 3, 4, 5)


def draw_data_movement(
    random: Random, make_name: Callable[[str], str], source: str, shape: Shape
) -> DataMovementOp:
    """`make_name` maps a kind to a layer name. "deep" is SpaceToDepth, "shallow" DepthToSpace."""
    kind = random.choice(("select", "select", "select", "slice", "nearest", "deep", "shallow"))
    name, order = make_name(kind), random.choice(get_args(BlockOrder))
    if kind == "select":
        return Select(name=name, input=source, channels=_draw_channels(random, shape[0]))
    steps = draw_factors(random, shape)
    if kind == "nearest":
        return NearestResize(name=name, input=source, factors=steps)
    if kind == "slice":
        starts = tuple(random.randint(0, min(size - 1, 3)) for size in shape[1:])
        stops = tuple(
            max(start + 1, size - random.randint(0, 2))
            for start, size in zip(starts, shape[1:], strict=True)
        )
        return StridedSlice(name=name, input=source, starts=starts, stops=stops, steps=steps)
    if kind == "deep":
        block_shape = tuple(_draw_divisor(random, size) for size in shape[1:])
        return SpaceToDepth(
            name=name, input=source, factors=_require_nontrivial(block_shape), order=order
        )
    block_shape = ()
    for _ in shape[1:]:
        block_shape += (_draw_divisor(random, shape[0] // math.prod(block_shape)),)
    return DepthToSpace(
        name=name, input=source, factors=_require_nontrivial(block_shape), order=order
    )


def draw_factors(random: Random, shape: Shape) -> Shape:
    """Draw one scale factor per spatial axis. Often they are all equal."""
    if len(shape) == 1:
        raise SystolixError("the tensor has no spatial axes")
    first, all_equal = random.choice(_FACTORS[1:]), random.random() < 0.5
    return tuple(first if all_equal else random.choice(_FACTORS) for _ in shape[1:])


def _draw_channels(random: Random, count: int) -> tuple[int, ...]:
    """Draw channel indices: a slice, a strided slice, a shuffle, or any list with repeats."""
    first = random.randrange(count)
    stop, groups = random.randint(first + 1, count), _draw_divisor(random, count)
    return tuple(
        random.choice(
            (
                range(first, stop),
                range(first, stop),
                range(first % 3, count, random.randint(2, 3)),
                sorted(range(count), key=lambda channel: channel % (count // groups)),
                random.choices(range(count), k=stop),
            )
        )
    )


def _draw_divisor(random: Random, size: int) -> int:
    return random.choice([divisor for divisor in range(2, 6) if size % divisor == 0] or [1])


def _require_nontrivial(block_shape: Shape) -> Shape:
    if math.prod(block_shape) == 1:
        raise SystolixError("no block size above 1 divides the tensor")
    return block_shape
