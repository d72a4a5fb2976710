"""Selects a core's word and accumulator widths for a model, when the user names no core."""

from itertools import product
from math import prod

from systolix_model.bounds import accumulator_bits
from systolix_model.formats import MAX_BITS, MIN_BITS
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.recipe import NARROW_ACCUMULATOR_BITS, NARROW_WORD_BITS, WIDE_ACCUMULATOR_BITS

from ..compiler.network import can_run_on_core
from ..spec import winograd
from ..spec.config import MAX_ACCUMULATOR_BITS, CoreConfig
from .cores import make_core_config

_MAX_SLOWDOWN = 0.5
"""The extra work, as a fraction, that wide layers may cause before a 16-bit core is selected."""


def select_default_core(fixed: FixedNetwork) -> CoreConfig:
    """Return the default core, with 16-bit words if the model needs or mostly uses them.

    Widths come from a small set, so that models share cached simulator builds.
    """
    sum_bits = _get_required_accumulator_bits(fixed)
    widths = (NARROW_ACCUMULATOR_BITS, WIDE_ACCUMULATOR_BITS)
    selected_bits = next((bits for bits in widths if sum_bits <= bits), MAX_ACCUMULATOR_BITS)
    overrides = (
        {} if selected_bits == NARROW_ACCUMULATOR_BITS else {"accumulator_bits": selected_bits}
    )
    narrow_core = make_core_config(**overrides)
    if _is_narrow_core_efficient(fixed) and can_run_on_core(fixed, narrow_core):
        return narrow_core
    return make_core_config(activation_bits=MAX_BITS, weight_bits=MAX_BITS, **overrides)


def select_narrowest_core(fixed: FixedNetwork) -> CoreConfig:
    """Return the default array with the narrowest words and accumulators that run `fixed`."""
    default_core, layers = select_default_core(fixed), fixed.core_layers
    activation_widths = [
        fixed.formats[name].bits for fixed_layer in layers for name in fixed_layer.layer.input_names
    ]
    weight_widths = [
        kernel_format.bits for fixed_layer in layers for kernel_format in fixed_layer.kernel_formats
    ]
    activation_bits = min(max(activation_widths, default=MIN_BITS), default_core.activation_bits)
    weight_bits = min(max(weight_widths, default=MIN_BITS), default_core.weight_bits)
    # These are lower bounds: a gate is loaded as weights, and some output stages need the precision
    # of a wider core.
    widths = product(range(activation_bits, MAX_BITS + 1), range(weight_bits, MAX_BITS + 1))
    sum_bits = _get_required_accumulator_bits(fixed) + winograd.EXTRA_SUM_BITS
    cores = (
        make_core_config(
            activation_bits=activation_width,
            weight_bits=weight_width,
            accumulator_bits=min(
                max(sum_bits, activation_width + weight_width), MAX_ACCUMULATOR_BITS
            ),
        )
        for activation_width, weight_width in widths
    )
    return next((core for core in cores if can_run_on_core(fixed, core)), default_core)


def _get_required_accumulator_bits(fixed: FixedNetwork) -> int:
    return max(
        (accumulator_bits(fixed, fixed_layer) for fixed_layer in fixed.core_layers), default=0
    )


def _is_narrow_core_efficient(fixed: FixedNetwork) -> bool:
    """Return whether an 8-bit core's slowdown on the wide layers is acceptable.

    It takes four times as long on wide activations, and twice as long on wide weights.
    """
    base_work = extra_work = 0
    for fixed_layer in fixed.core_layers:
        work = fixed.network.count_macs(fixed_layer.layer) or prod(
            fixed.network.shapes[fixed_layer.layer.input]
        )
        activation_factor = (
            4 if fixed.formats[fixed_layer.layer.input].bits > NARROW_WORD_BITS else 1
        )
        weight_factor = (
            2
            if any(
                kernel_format.bits > NARROW_WORD_BITS
                for kernel_format in fixed_layer.kernel_formats
            )
            else 1
        )
        base_work, extra_work = (
            base_work + work,
            extra_work + work * (activation_factor * weight_factor - 1),
        )
    return extra_work <= _MAX_SLOWDOWN * base_work
