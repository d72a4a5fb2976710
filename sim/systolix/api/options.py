"""The keyword options that the API functions share. Each matches the CLI option of that name."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict

from systolix_hw.sizing.cores import CoreSource
from systolix_model.formats import Format
from systolix_model.load.options import Sizes, Source
from systolix_model.support.errors import SystolixError, suggest_names
from systolix_model.support.progress import Progress

PathArgument = str | PathLike[str]


class LoadOptions(TypedDict, total=False):
    key: str | None
    bias: Source | None
    stride: Sizes | None
    pad: Sizes | None
    dilation: Sizes | None
    groups: int | None
    activation: str | None
    """`None` means no activation; omitting the keyword gives a convolution a ReLU."""
    layout: str | None
    input_shape: Sizes | None
    layers: str | None
    host: str | Sequence[str] | None
    preprocess: str | None
    mean: float | Sequence[float] | str | None
    std: float | Sequence[float] | str | None
    channel_order: str | None
    resize: str | None
    background: int | Sequence[int] | str | None
    raw_pixels: bool | None


class WidthOptions(TypedDict, total=False):
    bits: int | None
    weight_bits: int | None
    activation_bits: int | None
    accumulator_bits: int | None


class FormatOptions(WidthOptions, total=False):
    input_format: Format | str | None
    weight_format: Format | str | None
    output_format: Format | str | None
    rounding: str | None
    overflow: str | None
    plain: bool | None
    wide_output: bool | None
    pin: Mapping[str, Format | str | int] | None
    """Per-layer overrides, such as `{"conv1.weights": "Q1.7"}`."""


class CommonOptions(LoadOptions, FormatOptions, total=False):
    core: CoreSource | None
    rtl: PathArgument | None
    progress: Progress | None
    dump_ir: PathArgument | None
    """A directory for the IR after each pass of this call. `handle_dump_ir` consumes it."""


class Options(CommonOptions, total=False):
    """`None` is equivalent to omitting a keyword, except for `activation`."""

    data: Source | None
    labels: Source | None
    samples: int | None


def get_set_options(options: Mapping[str, Any], group: type) -> dict[str, Any]:
    """Return the options that are set. Raise `SystolixError` for a key not in the TypedDict
    `group`.
    """
    valid_names = group.__annotations__
    if unknown := min(options.keys() - valid_names.keys(), default=None):
        raise SystolixError(f"unknown option {unknown!r}; {suggest_names(unknown, valid_names)}")
    return {
        name: value for name, value in options.items() if value is not None or name == "activation"
    }
