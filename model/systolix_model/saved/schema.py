"""Version 2 of the saved model's format: the tag and the keys of every record type.

An operator declares its own in its attribute `stored`. A tag or key may be added but never changed.
A new key needs a field whose default preserves the meaning of files without it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..formats import Format
from ..formats.affine import AffineQuantParams
from ..graph.preprocessing import Preprocessing
from ..ops import (
    ActivationTable,
    ChannelMultipliers,
    ChannelQuantParams,
    Clip,
    FixedLayer,
    Formula,
    IntermediateFormat,
    Leaky,
    OutputStage,
)
from ..ops.common.stored import Stored
from ..ops.window import Shape, Window
from ..recipe import LayerRecipe, Recipe

VERSION = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelRecord:
    """The outermost record. Each of `layers` holds its float layer too."""

    name: str
    input: str
    input_shape: Shape
    outputs: tuple[str, ...]
    formats: Mapping[str, Format]
    scalings: Mapping[str, ChannelQuantParams] = field(default_factory=dict)
    layers: tuple[FixedLayer, ...]
    preprocessing: Preprocessing | None
    input_range: tuple[int, int] | None = None
    input_codes: AffineQuantParams | None = None
    recipe: Recipe
    notes: tuple[str, ...]
    calibrated_on: tuple[str, ...]
    sqnr_db: float | None = None
    original: bytes | None
    tflite: bytes | None = None


_SCHEMAS: Mapping[type, Stored] = {
    ModelRecord: Stored(
        name="name",
        input="input",
        input_shape="input_shape",
        outputs="outputs",
        formats="formats",
        scalings="scalings",
        layers="layers",
        preprocessing="preprocessing",
        input_range="input_range",
        input_codes="input_codes",
        recipe="recipe",
        notes="notes",
        calibrated_on="calibrated_on",
        sqnr_db="sqnr_db",
        original="original",
        tflite="tflite",
    ),
    AffineQuantParams: Stored(dtype="dtype", scale="step", zero_point="zero"),
    Window: Stored(
        kernel="kernel",
        stride="stride",
        dilation="dilation",
        pad_before="pad_before",
        pad_after="pad_after",
        ceil_mode="ceil_mode",
    ),
    Clip: Stored("clip", low="low", high="high"),
    Leaky: Stored("leaky", slopes="slopes"),
    Formula: Stored("formula", operator="operator", operands="operands"),
    ChannelQuantParams: Stored(inverse_scales="gains", zero_points="zeros"),
    OutputStage: Stored(
        format="format",
        rounding="rounding",
        overflow="overflow",
        low="low",
        high="high",
        intermediate_format="inner",
        table="table",
        multipliers="gains",
    ),
    IntermediateFormat: Stored(bits="bits", frac="frac"),
    ActivationTable: Stored(
        entries="entries", interpolation_bits="interpolation_bits", has_linear_term="rising"
    ),
    ChannelMultipliers: Stored(
        mantissas="mantissas", shifts="shifts", negative_only="negative_only"
    ),
    Preprocessing: Stored(
        mean="mean",
        std="std",
        channel_order="channel_order",
        resize="resize",
        least_kept="least_kept",
        background="background",
    ),
    Recipe: Stored(
        bits="bits",
        weight_bits="weight_bits",
        activation_bits="activation_bits",
        input_bits="input_bits",
        input_inverse_scales="input_gains",
        input_zero_points="input_zeros",
        input="input",
        weights="weights",
        output="output",
        layers="layers",
        trained_tensors="trained",
        rounding="rounding",
        overflow="overflow",
        accumulator_bits="accumulator_bits",
        plain="plain",
        wide_output="wide_output",
    ),
    LayerRecipe: Stored(
        input="input",
        weights="weights",
        output="output",
        weight_bits="weight_bits",
        output_bits="output_bits",
        inverse_scale="gain",
        rounding="rounding",
        overflow="overflow",
    ),
}


def get_tag(record_type: type) -> str | None:
    return _get_declared_schema(record_type).tag


def get_stored_keys(record_type: type) -> dict[str, str]:
    """Map each field name, including inherited ones, to its stored key."""
    return {
        name: key
        for base in record_type.__mro__
        for name, key in _get_declared_schema(base).keys.items()
    }


def _get_declared_schema(record_type: type) -> Stored:
    return _SCHEMAS.get(record_type) or vars(record_type).get("stored") or Stored()
