"""Formats numbers, fixed-point formats, cores and activations for the commands' printed results."""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from systolix_model.support.errors import format_names
from systolix_model.support.text import format_decibels

if TYPE_CHECKING:
    from systolix import CoreConfig, Format, Synthesis
    from systolix_hw.soc.bitstream import Bitstream
    from systolix_model.ops import Activation

ABSENT = "-"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_optional_decibels(value: float | None, unit: str = "") -> str:
    return ABSENT if value is None else format_decibels(value, unit)


def format_percentage(value: float | None, digits: int = 1) -> str:
    if value is None:
        return ABSENT
    resolution = 10 ** -(digits + 2)
    return f"<{resolution:.{digits}%}" if 0 < value < resolution else f"{value:.{digits}%}"


def format_shape(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def describe_formats(channel_formats: Sequence[Format | None]) -> str:
    """Return one format, or the range of per-channel fraction bits, such as `fxp-s8/6..9`."""
    sorted_formats = sorted(filter(None, channel_formats), key=attrgetter("frac"))
    if not sorted_formats:
        return ABSENT
    return (
        str(sorted_formats[0])
        if sorted_formats[0] == sorted_formats[-1]
        else f"{sorted_formats[0]}..{sorted_formats[-1].frac}"
    )


def format_core(config: CoreConfig) -> str:
    return (
        f"{config.rows}x{config.columns} {config.cell} cells, "
        f"{format_count(config.multipliers, 'multiplier')}, "
        f"{config.activation_bits}-bit activations, {config.weight_bits}-bit weights, "
        f"{config.bus_bits}-bit bus"
    )


def format_on_chip_features(config: CoreConfig) -> str:
    tensor_bytes = config.scratch_words * config.activation_bytes
    weight_bytes = config.weights.rows * config.weights.row_bytes
    return (
        f"{'Winograd' if config.has_winograd else 'direct'} convolution, "
        f"{_format_kilobytes(weight_bytes)} for weights, "
        f"{_format_kilobytes(tensor_bytes) if tensor_bytes else 'no scratchpad'} "
        "for intermediate tensors"
    )


def _format_kilobytes(size: int) -> str:
    return f"{size / 1024:,.4g} KB"


def format_macs_per_cycle(macs: int, cycles: int) -> str:
    """Return the MACs per cycle, or `ABSENT` if either count is 0."""
    if not (macs and cycles):
        return ABSENT
    return f"{macs / cycles:,.0f}" if macs >= 100 * cycles else f"{macs / cycles:.3g}"


def format_speed(macs: int, cycles: int, config: CoreConfig) -> str:
    """Return the MACs per cycle beside the array size, which Winograd convolution can exceed."""
    if not macs:
        return "no MACs"
    rate = format_macs_per_cycle(macs, cycles)
    return f"{rate} MACs per cycle on an array of {config.macs_per_cycle:,}"


def get_activation_name(function: Activation) -> str:
    """Return the activation's `--activation` name, or else its kind."""
    from systolix_model.load.builders import ACTIVATIONS
    from systolix_model.ops import Formula, Leaky

    if isinstance(function, Leaky):
        return f"leaky_relu:{function.slopes[0]:.3g}" if len(function.slopes) == 1 else "prelu"
    if isinstance(function, Formula):
        return "curve"
    return next((name for name, candidate in ACTIVATIONS.items() if candidate == function), "clip")


def format_activation_counts(names: Iterable[str]) -> str:
    """Count the activations, as in `relu in 2 layers, none in 1 layer`."""
    return format_names(
        [
            f"{name} in {format_count(layer_count, 'layer')}"
            for name, layer_count in Counter(names).most_common()
        ]
    )


def format_traffic(read_bytes: int, written_bytes: int) -> str:
    return f"{read_bytes:,} bytes read, {written_bytes:,} written"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_throughput(per_second: float) -> str:
    return f"{format_number(1000 / per_second)} ms, {format_number(per_second)} samples/s"


def format_resource_usage(usage: Synthesis | Bitstream) -> str:
    counts = {"DSP": usage.dsp, "LUT": usage.lut, "flip-flop": usage.ff, "block RAM": usage.bram}
    return ", ".join(format_count(number, noun) for noun, number in counts.items())
