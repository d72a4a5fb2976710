"""The pydantic schema of a TOML description: the keys of each table, and their types."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..formats import Format, Overflow, Rounding

Integers = int | list[int] | str
Numbers = float | list[float] | str


class TomlTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class QuantizationTable(TomlTable):
    """The quantization settings that both a layer and the whole network accept."""

    input_format: str | None = None
    weight_format: str | None = None
    output_format: str | None = None
    weight_bits: int | None = None
    rounding: str | None = None
    overflow: str | None = None

    def get_recipe_arguments(self) -> dict[str, Any]:
        parsed = {
            "input": self.input_format and Format.parse(self.input_format),
            "weights": self.weight_format and Format.parse(self.weight_format),
            "output": self.output_format and Format.parse(self.output_format),
            "weight_bits": self.weight_bits,
            "rounding": self.rounding and Rounding.parse(self.rounding),
            "overflow": self.overflow and Overflow.parse(self.overflow),
        }
        return {name: value for name, value in parsed.items() if value not in (None, "")}


class LayerTable(QuantizationTable):
    name: str | None = None
    output_bits: int | None = None


class ConcatTable(LayerTable):
    inputs: list[str]


class OneInputTable(LayerTable):
    input: str | None = None


class SelectTable(OneInputTable):
    channels: Integers


class ShuffleTable(OneInputTable):
    groups: int


class SliceTable(OneInputTable):
    cells: str


class SpaceDepthTable(OneInputTable):
    factor: Integers
    order: str | None = None


class ResizeTable(OneInputTable):
    factor: Integers
    mode: str | None = None


class ActivatedTable(OneInputTable):
    activation: str | None = None
    slopes: Numbers | None = None


class GateTable(ActivatedTable):
    gate: str


class DenseTable(ActivatedTable):
    weights: str | list[Any]
    bias: Numbers | None = None
    layout: str | None = None
    residual: str | None = None


class ConvTable(DenseTable):
    stride: Integers | None = None
    pad: Integers | None = None
    dilation: Integers | None = None
    groups: int | None = None


class ConvTransposeTable(ConvTable):
    output_padding: Integers | None = None


class MaxPoolTable(ActivatedTable):
    kernel: Integers
    stride: Integers | None = None
    pad: Integers | None = None
    dilation: Integers | None = None
    ceil_mode: bool | None = None


class AveragePoolTable(MaxPoolTable):
    count_pad: bool | None = None


class NetworkTable(QuantizationTable):
    version: Literal[1] = 1
    name: str | None = None
    input_shape: Integers | None = None
    outputs: list[str] | None = None
    preprocess: str | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    channel_order: str | None = None
    resize: str | None = None
    background: Integers | None = None
    bits: int | None = None
    activation_bits: int | None = None
    accumulator_bits: int | None = None
    layer: Annotated[list[dict[str, Any]], Field(min_length=1)]


LAYER_TABLES: dict[str, type[LayerTable]] = {
    "conv": ConvTable,
    "conv_transpose": ConvTransposeTable,
    "dense": DenseTable,
    "max_pool": MaxPoolTable,
    "average_pool": AveragePoolTable,
    "global_average_pool": ActivatedTable,
    "gate": GateTable,
    "resize": ResizeTable,
    "concat": ConcatTable,
    "select": SelectTable,
    "shuffle": ShuffleTable,
    "strided_slice": SliceTable,
    "space_to_depth": SpaceDepthTable,
    "depth_to_space": SpaceDepthTable,
}
"""Keyed by a layer's `type`, which is also the name of its builder."""
