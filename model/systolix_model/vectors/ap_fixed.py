"""Maps a layer's fixed-point formats to the `ap_fixed` types of HLS tools, for `formats.hpp`."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..formats import Format, Overflow, Rounding
from ..ops import IntermediateFormat, OutputStage
from ..ops.common.vector import Vector

_ROUNDINGS = {
    Rounding.TRUNC: "AP_TRN_ZERO",
    Rounding.FLOOR: "AP_TRN",
    Rounding.AROUND: "AP_RND_CONV",
    Rounding.NEAREST_POSINF: "AP_RND",
    Rounding.NEAREST_AWAY: "AP_RND_INF",
    Rounding.NEAREST_ZERO: "AP_RND_ZERO",
    Rounding.NEAREST_NEGINF: "AP_RND_MIN_INF",
}
_OVERFLOWS = {Overflow.SATURATE: "AP_SAT", Overflow.WRAP: "AP_WRAP"}
_NEAREST_MODES = (Rounding.AROUND, Overflow.SATURATE)
"""The modes with which float inputs, weights and biases are quantized."""
_EXACT_MODES = (Rounding.FLOOR, Overflow.WRAP)
"""The cheapest modes, for values that need neither rounding nor saturation."""


@dataclass(frozen=True)
class Typedef:
    type: str
    comments: tuple[str, ...] = ()


def make_typedefs(vectors: Mapping[str, Vector], stage: OutputStage) -> dict[str, Typedef]:
    """Return a typedef per role. If `ap_fixed` lacks the rounding mode, the key is `ROLE_floor`."""
    types = {
        role: _make_exact_typedef(vector, *(_EXACT_MODES if role == "sums" else _NEAREST_MODES))
        for role, vector in vectors.items()
        if vector.is_operand and role != "output"
    }
    target: Format | IntermediateFormat
    if stage.intermediate_format is None:
        role, target, overflow = "output", stage.format, stage.overflow
        comments = _describe_clamp(stage)
    else:
        role, target, overflow = "index", stage.intermediate_format, Overflow.SATURATE
        next_step = (
            "look its raw bits up in the table"
            if stage.is_plain_lookup
            else "continue as layer.h describes"
        )
        comments = (f"Assign a sum to this, and {next_step}.", *_describe_clamp(stage))
        types["output"] = _make_exact_typedef(vectors["output"], *_EXACT_MODES)
    rounding = stage.rounding
    if rounding not in _ROUNDINGS:
        role, rounding = f"{role}_floor", Rounding.FLOOR
        comments += (
            "ap_fixed has no mode that rounds up (ceil), so this type rounds down.",
            "First add one step of this type less one step of sums_t, if that is positive.",
        )
    type_name = _format_type(target.signed, target.bits, target.frac, rounding, overflow)
    return types | {role: Typedef(type_name, comments)}


def _make_exact_typedef(vector: Vector, rounding: Rounding, overflow: Overflow) -> Typedef:
    """Return a type that represents every value of `vector` exactly."""
    min_frac, max_frac = int(vector.fracs.min()), int(vector.fracs.max())
    type_name = _format_type(
        vector.signed, vector.bits + max_frac - min_frac, max_frac, rounding, overflow
    )
    if min_frac == max_frac:
        return Typedef(type_name)
    return Typedef(
        type_name,
        (
            f"Words of {vector.bits} bits with {min_frac} to {max_frac} "
            "fraction bits. ap_fixed has one",
            "binary point, so this type is widened to hold them all exactly.",
        ),
    )


def _describe_clamp(stage: OutputStage) -> tuple[str, ...]:
    return tuple(
        f"The activation: first limit the sum to {side} "
        f"{limit * 2.0**-stage.rounding_format.frac!r}."
        for side, limit in (("at least", stage.low), ("at most", stage.high))
        if limit is not None
    )


def _format_type(signed: bool, bits: int, frac: int, rounding: Rounding, overflow: Overflow) -> str:
    template = "ap_fixed" if signed else "ap_ufixed"
    return f"{template}<{bits}, {bits - frac}, {_ROUNDINGS[rounding]}, {_OVERFLOWS[overflow]}>"
