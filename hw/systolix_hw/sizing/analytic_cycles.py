"""A closed-form cycle estimate, fast enough to sort thousands of candidate cores.

Each layer is treated as a matrix multiplication, limited by the array, the output unit or the bus.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

from systolix_model.graph.fixed import FixedNetwork

from ..spec import isa, winograd
from ..spec.config import CoreConfig


@dataclass(frozen=True)
class CoreShape:
    """The `CoreConfig` parameters that determine speed when the buffers are large enough."""

    rows: int
    columns: int
    lanes: int
    bus_bits: int
    filtering: bool


class MatmulShape(NamedTuple):
    """One layer as `groups` matrix multiplications.

    Each is `pixels` by `taps * input_channels`, times `taps * input_channels` by `output_channels`.
    The channel counts are per group, and `taps` is the number of kernel positions.
    """

    groups: int
    pixels: int
    taps: int
    input_channels: int
    output_channels: int
    phases: int
    """The number of polyphase components into which the stride splits the kernel."""
    transferred_words: int


def iter_matmul_shapes(fixed: FixedNetwork, batch: int) -> Iterator[tuple[MatmulShape, int]]:
    """Yield each distinct shape among the core's layers, and its number of layers."""
    network, layer_counts = fixed.network, Counter[MatmulShape]()
    for layer in network.core_layers:
        (output_channels, *spatial), (window, groups) = (
            network.shapes[layer.name],
            layer.window_and_groups,
        )
        pixels, taps = batch * prod(spatial), prod(window.kernel if window else ())
        weight_count = batch * network.count_macs(layer) // pixels
        groups = groups if weight_count else output_channels
        word_count = (
            batch * prod(network.shapes[layer.input]) + pixels * output_channels + weight_count
        )
        input_channels, phases = (
            ceil(weight_count / output_channels / taps) or 1,
            prod(window.stride if window else ()),
        )
        layer_counts[
            MatmulShape(
                groups, pixels, taps, input_channels, output_channels // groups, phases, word_count
            )
        ] += 1
    yield from layer_counts.items()


def estimate_analytic_cycles(
    core_shape: CoreShape,
    workload: list[tuple[MatmulShape, int]],
    base_core: CoreConfig,
    bandwidth: float | None,
) -> tuple[float, float]:
    """Return the cycles with the array, output unit and bus fully overlapped, and in series.

    The second value breaks ties. `bandwidth` is in bytes per cycle, and None is no limit.
    """
    overlapped_cycles = serial_cycles = 0.0
    words_per_cycle = (
        min(core_shape.bus_bits / 8, bandwidth or core_shape.bus_bits) / base_core.weight_bytes
    )
    for matmul, count in workload:
        array_cycles = _estimate_array_cycles(core_shape, matmul)
        output_cycles = matmul.pixels * matmul.groups * matmul.output_channels / core_shape.lanes
        bus_cycles = matmul.transferred_words / words_per_cycle
        overlapped_cycles += count * max(array_cycles, output_cycles, bus_cycles)
        serial_cycles += count * (array_cycles + output_cycles + bus_cycles)
    return overlapped_cycles, serial_cycles


def _estimate_array_cycles(core_shape: CoreShape, matmul: MatmulShape) -> float:
    rows, columns = core_shape.rows, core_shape.columns
    if matmul.input_channels == matmul.output_channels == 1 < matmul.groups:
        # Depthwise: each column computes one channel, one kernel row per pass.
        passes = ceil(
            matmul.taps / min(ceil(rows / 2), isa.MAX_DEPTHWISE_TAPS, ceil(matmul.taps**0.5))
        )
        channels = max(min(rows, columns) // core_shape.lanes, 1) * core_shape.lanes
        return ceil(matmul.groups / channels) * passes * matmul.pixels
    column_tiles = matmul.groups * ceil(matmul.output_channels / columns)
    # Loading the next weight tile takes one cycle per row.
    direct_cycles = ceil(matmul.taps * matmul.input_channels / rows) * max(matmul.pixels, rows)
    if not core_shape.filtering:
        return column_tiles * direct_cycles
    subkernels = ceil(matmul.taps / matmul.phases / winograd.KERNEL_SIZE**2) * matmul.phases
    positions = max(matmul.pixels / winograd.OUTPUT_COUNT, rows)
    return column_tiles * min(
        direct_cycles,
        ceil(subkernels * matmul.input_channels / rows) * winograd.TRANSFORM_SIZE**2 * positions,
    )
