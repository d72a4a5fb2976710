"""click parameter types. Output paths are validated here, before any long computation starts."""

import math
import os
from pathlib import Path
from typing import Any

import click

from systolix_model.support.paths import normalize_path, resolve_path

STDOUT = Path("-")


class OutputFile(click.ParamType[Path]):
    name = "file"

    def __init__(self, *suffixes: str, stdout: bool = False) -> None:
        self._suffixes, self._stdout = suffixes, stdout

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if self._stdout and value in ("-", "/dev/stdout"):
            return STDOUT
        path = normalize_path(value)
        if path.is_dir() or value.endswith(os.sep):
            self.fail(f"{value!r} is a directory; expected a file", param, ctx)
        if path.exists() and not path.is_file():
            self.fail(f"{value} is not a regular file", param, ctx)
        if self._suffixes and path.suffix.lower() not in self._suffixes:
            self.fail(f"{value} must end in {' or '.join(self._suffixes)}", param, ctx)
        if path.exists() and not os.access(path, os.W_OK):
            self.fail(f"{value} is read-only", param, ctx)
        if reason := _get_unwritable_reason(resolve_path(path).parent):
            self.fail(f"cannot write {value}: {reason}", param, ctx)
        return path


class OutputDirectory(click.ParamType[Path]):
    name = "dir"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if not value:
            self.fail("the directory name is empty", param, ctx)
        path = normalize_path(value)
        if reason := _get_unwritable_reason(path):
            self.fail(f"cannot write in {value}: {reason}", param, ctx)
        return path


def _get_unwritable_reason(directory: Path) -> str | None:
    """Return why `directory` cannot be created or written, or `None` if it can."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir():
        return f"{ancestor} is not a directory"
    return None if os.access(ancestor, os.W_OK | os.X_OK) else f"{ancestor} is not writable"


class FiniteFloat(click.ParamType[float]):
    """A finite float. With `is_fraction`, it is from 0 to 1, or a percentage such as `97%`."""

    name = "number"

    def __init__(self, *, is_fraction: bool = False) -> None:
        self._is_fraction = is_fraction

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        is_percentage = self._is_fraction and str(value).endswith("%")
        number = click.FLOAT.convert(
            value.removesuffix("%") if is_percentage else value, param, ctx
        )
        number = number / 100 if is_percentage else number
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number", param, ctx)
        if self._is_fraction and not 0 <= number <= 1:
            self.fail(f"{value} is not a fraction from 0 to 1, or 0% to 100%", param, ctx)
        return number


class ModelName(click.types.StringParamType):
    def get_missing_message(self, param: click.Parameter, ctx: click.Context | None) -> str:
        return "Give a preset such as alexnet-conv1, or an .onnx, .tflite, .sxq or weights file."


class PinAssignment(click.ParamType[tuple[str, str]]):
    name = "pin"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        target, equals, setting = value.rpartition("=")
        if not equals:
            self.fail(
                f"{value!r} is not LAYER.SETTING=VALUE, such as conv1.weights=Q1.7", param, ctx
            )
        return target, setting


class WidthList(click.ParamType[tuple[int, ...]]):
    """Bit widths: a range `4..16`, a list `4,8,16`, or a mix. A range may omit either bound."""

    name = "widths"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, ...]:
        from systolix_model.formats import MAX_BITS, MIN_BITS

        width_type = click.IntRange(MIN_BITS, MAX_BITS)
        widths: set[int] = set()
        for part in value.split(","):
            first, dots, last = part.replace("-", "..").partition("..")
            bound_texts = (first or MIN_BITS, last or MAX_BITS) if dots else (first,)
            bounds = [width_type(bound, param, ctx) for bound in bound_texts]
            widths.update(range(min(bounds), max(bounds) + 1))
        return tuple(sorted(widths))
