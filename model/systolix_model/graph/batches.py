"""Validates input samples and regroups them into batches of bounded memory use."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from ..formats import FloatArray
from ..ops.shapes import check_finite, format_shape
from ..support.errors import SystolixError
from .network import Network

Batches = FloatArray | Iterable[FloatArray]
"""One array `[batch, *input_shape]`, or a re-iterable collection of such arrays."""

_MAX_BATCH_ELEMENTS = 1 << 24
"""The limit on the total element count of all tensors of one batch."""


def to_float_batch(network: Network, x: ArrayLike) -> FloatArray:
    """Convert `x`, any array-like or an `Fxp`, to floats. Raises on a wrong shape or NaN."""
    batch = np.asarray(x)
    if batch.dtype.kind not in "biuf":
        raise SystolixError(f"the input must hold real numbers, not {batch.dtype}")
    if batch.shape[1:] != network.sole_input.shape or batch.ndim == 0:
        raise SystolixError(
            f"{network.name} takes a batch of shape Nx{format_shape(network.sole_input.shape)}, "
            f"not {format_shape(batch.shape)}"
        )
    batch = batch.astype(np.result_type(batch, np.float32), copy=False)
    check_finite("the input", batch)
    return batch


def bind_inputs(network: Network, x: ArrayLike) -> dict[str, FloatArray]:
    """Return the batch `x` as the input tensors by name. `network` must have exactly one input."""
    return {network.sole_input.name: to_float_batch(network, x)}


def iterate_batches(network: Network, data: Batches) -> Iterator[FloatArray]:
    """Yield batches whose size depends only on `network`, so results are the same for any
    source.
    """
    batch_size = max(1, _MAX_BATCH_ELEMENTS // sum(map(math.prod, network.shapes.values())))
    pending: list[FloatArray] = []
    free_count, is_empty = batch_size, True
    for source_batch in [data] if hasattr(data, "shape") else data:
        remaining = np.atleast_1d(np.asarray(source_batch))
        while len(remaining):
            pending.append(
                to_float_batch(
                    network, remaining if len(remaining) <= free_count else remaining[:free_count]
                )
            )
            remaining, free_count, is_empty = (
                remaining[free_count:],
                free_count - len(pending[-1]),
                False,
            )
            if not free_count:
                yield np.concatenate(pending)
                pending, free_count = [], batch_size
    if is_empty:
        raise SystolixError("the data hold no samples")
    if pending:
        yield np.concatenate(pending)
