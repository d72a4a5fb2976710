"""Generates the random test case of one seed: a quantized network and an input batch."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import get_args

from systolix_hw.spec.config import CoreConfig
from systolix_model.formats import FloatArray
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.support.errors import SystolixError

from .geometry import OversizeKind
from .partial_network import INPUT, PartialNetwork
from .patterns import PatternGenerator

_OVERSIZE_CHOICES: tuple[OversizeKind, ...] = (
    *get_args(OversizeKind),
    "input",
    "input",
    "sums",
    "sums",
)
_MAX_RETRIES = 1000


@dataclass(frozen=True, kw_only=True, eq=False)
class RandomCase:
    fixed: FixedNetwork
    x: FloatArray
    """The float input batch, for one run."""
    keep: bool
    """Whether to compare every layer's output, or only the tensors that the host reads."""
    oversize: OversizeKind | None
    """The buffer limit that the first layer exceeds. Set for every third seed."""


def make_random_case(core: CoreConfig, seed: int) -> RandomCase:
    random = Random(f"layers {seed}")
    oversize = random.choice(_OVERSIZE_CHOICES) if seed % 3 == 2 else None
    pattern_count = random.choice((0, 0, 1) if oversize else (0, 0, 1, 1, 2, 3, 4, 6))
    batch = 1 if oversize and random.random() < 0.9 else random.choice((1, 1, 1, 2, 3))
    generator = PatternGenerator(random, core)
    network = _retry_draw(
        partial(generator.start_network, oversize, batch, is_last=not pattern_count)
    )
    for remaining_count in reversed(range(pattern_count)):
        network = _retry_draw(partial(generator.add_pattern, network, is_last=not remaining_count))
    # The host cannot read a tensor that has per-channel scales or zero points.
    for name in filter(network.types.channel_params.__contains__, network.unconsumed_tensors):
        network = _retry_draw(partial(generator.add_layer, network, name, is_last=True))

    host_readable = [
        name for name in network.tensors if name not in (INPUT, *network.types.channel_params)
    ]
    outputs = [
        name
        for name in host_readable
        if name in network.unconsumed_tensors or random.random() < 0.1
    ]
    return RandomCase(
        fixed=network.to_fixed_network(f"random-{seed}", outputs),
        x=network.types.dequantize_tensor(INPUT, network.tensors[INPUT]),
        keep=random.random() < 0.7,
        oversize=oversize,
    )


def _retry_draw(draw: Callable[[], PartialNetwork]) -> PartialNetwork:
    """Call `draw` until it does not raise `SystolixError`. The last attempt's error propagates."""
    for _ in range(_MAX_RETRIES):
        with suppress(SystolixError):
            return draw()
    return draw()
