"""Checks a network against the core's limits: word widths, memory size and instruction count."""

from collections.abc import Iterable
from math import inf, prod

from systolix_model.bounds import accumulator_bits
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.ops import FixedCoreLayer, FixedLayer, Gate, MaxPool
from systolix_model.support.errors import SystolixError, format_option

from ..spec import isa
from ..spec.config import CoreConfig
from .lowered_ir import LoweredLayer

MAX_MEMORY_BYTES = 1 << isa.OFFSET_BITS
MAX_INSTRUCTIONS = isa.HEADER["instructions"].maximum
MAX_BATCH_INSTRUCTIONS = 5_000_000
"""For a batch of several samples. Generating this many takes minutes, and gigabytes of memory."""
MIN_BANDWIDTH = 0.01

_FULL_WORD_LAYERS = (MaxPool, Gate)
"""Other layers can process wide inputs a byte at a time, and wide weights a digit at a time."""


def check_layer(fixed: FixedNetwork, layer: FixedLayer, core: CoreConfig) -> None:
    """Refuse `layer` if its inputs, sums or output stage are too wide for `core`."""

    def require_bits(subject: str, bits: int, parameter: str) -> None:
        if bits > (limit := getattr(core, parameter)):
            raise SystolixError(
                f"{subject} {bits} bits, but the core's limit is {limit}; "
                f"raise the core's {parameter} or use narrower formats"
            )

    float_layer = layer.float_layer
    is_byte_serial = core.activation_bits == 8 and not isinstance(float_layer, _FULL_WORD_LAYERS)
    for name in float_layer.input_names:
        bits = fixed.formats[name].bits
        if not is_byte_serial:
            require_bits(f"its input {name!r} has", bits, "activation_bits")
        require_bits(f"its input {name!r}, with a sign, has", bits + 1, "accumulator_bits")
    if isinstance(float_layer, Gate):
        require_bits(
            f"its gate {float_layer.gate!r} has",
            fixed.formats[float_layer.gate].bits,
            "weight_bits",
        )
    if isinstance(layer, FixedCoreLayer):
        require_bits("its sums need", accumulator_bits(fixed, layer), "accumulator_bits")
        _check_precision(fixed, layer, core)


def _check_precision(fixed: FixedNetwork, layer: FixedCoreLayer, core: CoreConfig) -> None:
    name, precision = layer.layer.name, core.lane.precision
    try:
        layer.stage.check_limits(fixed.types.get_channel_count(name), precision)
        if scaling := fixed.channel_params.get(name):
            scaling.check_limits(fixed.types.get_channel_count(name), precision)
    except SystolixError as error:
        raise SystolixError(f"{error} on this core; raise its activation_bits above 8") from None


def check_memory_size(size_bytes: int, batch: int) -> None:
    if size_bytes > MAX_MEMORY_BYTES:
        hint = "use a smaller batch" if batch > 1 else "run fewer layers at once or a smaller input"
        raise SystolixError(
            f"the program needs {size_bytes:,} bytes of memory, and the limit is "
            f"{MAX_MEMORY_BYTES:,}; {hint}"
        )


def check_bandwidth(bandwidth: float | None, keyword: str = "bandwidth") -> None:
    if bandwidth is not None and not MIN_BANDWIDTH <= bandwidth < inf:
        raise SystolixError(
            f"{format_option(keyword)} is at least {MIN_BANDWIDTH} bytes a cycle, and finite, "
            f"not {bandwidth:g}"
        )


def count_min_instructions(lowered_layers: Iterable[LoweredLayer], core: CoreConfig) -> int:
    """A lower bound for any tiling: each bank of sums takes an im2col, a wait and a store."""
    sum_count = sum(
        lowered.repeat_count * prod(op.extent) * op.kernel_count
        for lowered in lowered_layers
        for op in lowered.ops
    )
    return 3 * sum_count // (core.columns * core.accumulator_depth)


def check_batch_instructions(instruction_count: int, batch: int) -> None:
    """Refuse a batch whose code is too long to generate. `instruction_count` is approximate."""
    if batch > 1 and instruction_count > MAX_BATCH_INSTRUCTIONS:
        batch_limit = max(batch * MAX_BATCH_INSTRUCTIONS // instruction_count, 2)
        raise SystolixError(
            f"a batch of {batch:,} needs about {instruction_count:,} instructions, and the limit "
            f"is {MAX_BATCH_INSTRUCTIONS:,}; set {format_option('batch')} below {batch_limit:,} "
            "and run the program once for each batch"
        )


def check_instruction_count(instruction_count: int) -> None:
    if instruction_count > MAX_INSTRUCTIONS:
        raise SystolixError(
            f"the program needs at least {instruction_count:,} instructions, and the limit is "
            f"{MAX_INSTRUCTIONS:,}; raise the core's rows, patch_pixels or accumulator_depth"
        )
