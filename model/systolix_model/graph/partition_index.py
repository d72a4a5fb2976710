"""Assigns layers to alternating host and core partitions, using as few as the graph allows."""

from collections.abc import Callable, Iterable

from ..ops import HostNode, Layer, Rearrange


def is_on_core(layer: Layer) -> bool:
    return not isinstance(layer, HostNode | Rearrange)


def compute_partition_indices(
    input_names: Iterable[str],
    layers: Iterable[Layer],
    runs_on_core: Callable[[Layer], bool] = is_on_core,
) -> dict[str, int]:
    """Map each tensor to the earliest partition that can compute it.

    Even partitions run on the host, and odd ones on the core. The inputs are in partition 0.
    """
    indices = dict.fromkeys(input_names, 0)
    for layer in layers:
        latest_input_index = max((indices[name] for name in layer.input_names), default=0)
        indices[layer.name] = latest_input_index + (latest_input_index % 2 != runs_on_core(layer))
    return indices
