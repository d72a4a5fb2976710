"""Resolves the image options into a `Preprocessing`. The pixel scaling is never guessed."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from math import isfinite
from typing import get_args

from ...formats import FloatArray
from ...graph.preprocessing import ChannelOrder, Preprocessing, Resize
from ...support.errors import SystolixError, format_option, suggest_names
from ..options import ModelOptions, parse_numbers

WHITE = 255
MAX_STD = 4
"""Pixels in [0, 1] have a standard deviation of at most 0.5. A far larger one is in 0..255
units.
"""


def apply_default_crop(preprocessing: Preprocessing) -> Preprocessing:
    """Add the centre crop that classifiers expect, unless `resize` is already set."""
    if preprocessing.resize:
        return preprocessing
    return replace(preprocessing, resize="crop", least_kept=0.5)


PREPROCESSING_PRESETS = {
    "raw": Preprocessing(mean=(0.0,), std=(1 / WHITE,)),
    "unit": Preprocessing(mean=(0.0,), std=(1.0,)),
    "imagenet": Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
}


def format_preprocessing_hint() -> str:
    return (
        f"{format_option('preprocess')} raw, unit or imagenet, "
        f"or {format_option('mean')} and {format_option('std')}"
    )


def resolve_preprocessing(
    options: ModelOptions,
    default: Preprocessing | None = None,
    pixel_preprocessing: Preprocessing | None = None,
) -> Preprocessing | None:
    """Combine `options` with `default`, the model's own preprocessing. The options take priority.

    `pixel_preprocessing` is the choice "codes", which uses pixels as the quantized values of an
    8-bit input. It is `None` for other models.
    """
    order = default.channel_order if default else "rgb"
    if options.channel_order is not None:
        order = _parse_choice("channel order", options.channel_order, get_args(ChannelOrder))
    preprocessing = _parse_scaling(options, order, pixel_preprocessing) or default
    if preprocessing is None:
        for name in ("channel_order", "resize", "background"):
            if getattr(options, name) is not None:
                raise SystolixError(
                    f"{format_option(name)} applies to images, "
                    f"which need {format_preprocessing_hint()}"
                )
        return None
    if order != preprocessing.channel_order:
        # Each colour keeps its own mean and deviation.
        preprocessing = replace(
            preprocessing,
            mean=preprocessing.mean[::-1],
            std=preprocessing.std[::-1],
            channel_order=order,
        )
    if options.resize is not None:
        resize = _parse_choice("way to resize", options.resize, get_args(Resize))
        preprocessing = replace(preprocessing, resize=resize, least_kept=0.0)
    elif default and default.resize:
        preprocessing = replace(preprocessing, resize=default.resize, least_kept=default.least_kept)
    if options.background is not None:
        return replace(preprocessing, background=_parse_color(options.background))
    return replace(preprocessing, background=default.background) if default else preprocessing


def has_same_scaling(first: Preprocessing, second: Preprocessing) -> bool:
    """Whether both map a pixel to the same value. Resizing is not compared."""
    return (first.mean, first.std, first.channel_order) == (
        second.mean,
        second.std,
        second.channel_order,
    )


def has_pixel_values(sample: FloatArray, preprocessing: Preprocessing) -> bool:
    """Whether `sample` is an image in [0, 1] or [0, 255] that `preprocessing` would not produce."""
    if sample.ndim != 3 or {1, 3}.isdisjoint(sample.shape[::2]) or sample.min() < 0:
        return False
    white = (1 - min(preprocessing.mean)) / min(preprocessing.std)
    is_centered = max(preprocessing.mean) > 0
    return bool(sample.max() > 2 * white or (is_centered and 0 < sample.max() <= 1))


def _parse_scaling(
    options: ModelOptions, order: ChannelOrder, pixel_preprocessing: Preprocessing | None
) -> Preprocessing | None:
    if options.mean is None and options.std is None:
        if options.preprocess is None:
            return None
        name = _parse_choice("preprocessing", options.preprocess, [*PREPROCESSING_PRESETS, "codes"])
        if name == "codes" and pixel_preprocessing is None:
            raise SystolixError(
                f"{format_option('preprocess', name)} is for a model with an 8-bit input"
            )
        return PREPROCESSING_PRESETS.get(name, pixel_preprocessing)
    if options.preprocess is not None:
        raise SystolixError(
            f"give either {format_option('preprocess')} or {format_option('mean')} "
            f"and {format_option('std')}, not both"
        )
    mean = _parse_channel_values("mean", 0.0 if options.mean is None else options.mean, maximum=1)
    std = _parse_channel_values("std", 1.0 if options.std is None else options.std, maximum=MAX_STD)
    if min(std) <= 0:
        raise SystolixError(f"std must be positive, not {options.std}")
    return Preprocessing(mean=mean, std=std, channel_order=order)


def _parse_channel_values(
    description: str, value: float | Sequence[float] | str, maximum: float
) -> tuple[float, ...]:
    numbers = parse_numbers(description, value, float)
    if len(numbers) not in (1, 3) or not all(map(isfinite, numbers)):
        raise SystolixError(f"{description} takes one number or three, not {value!r}")
    if max(map(abs, numbers)) > maximum:
        raise SystolixError(f"{description} {value} is for pixels in [0, 1]; divide it by 255")
    return numbers


def _parse_choice[Choice: str](
    description: str, value: object, choices: Collection[Choice]
) -> Choice:
    for choice in choices:
        if choice == str(value).lower():
            return choice
    raise SystolixError(f"unknown {description} {value!r}; {suggest_names(str(value), choices)}")


def _parse_color(value: int | Sequence[int] | str) -> tuple[int, ...]:
    from PIL import ImageColor

    with suppress(ValueError, SystolixError):
        is_name = isinstance(value, str) and (value[:1].isalpha() or value[:1] == "#")
        levels = ImageColor.getrgb(str(value)) if is_name else parse_numbers("", value, int)
        if len(levels) in (1, 3) and all(0 <= level <= WHITE for level in levels):
            return levels * (3 // len(levels))
    raise SystolixError(
        "the background is a colour such as white or #ff8000, or one or three integers "
        f"from 0 to 255, not {value!r}"
    )
