"""The user-facing exceptions, and helpers that format and prefix their messages."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MAX_LISTED_NAMES = 8

_uses_cli_flags = ContextVar("as_flags", default=False)


class SystolixError(Exception):
    """Invalid input or configuration. The one-line message gives the cause and, if known, a fix."""


class AccuracyError(SystolixError):
    """The quantization error is too large to deploy the model. A command exits with status 1."""

    def __init__(self, message: str, sqnr_db: float | None = None) -> None:
        super().__init__(message)
        self.sqnr_db = sqnr_db


def format_option(keyword: str, value: object = None) -> str:
    """Format an option for a message: `input_shape=` in the API, `--input-shape` in the CLI.

    With `value` it is `layers='..fc'` or `--layers ..fc`, and `install=False` or `--no-install`.
    Call it when the message is built: at import time, `use_cli_flags` is not active yet.
    """
    if not _uses_cli_flags.get():
        return f"{keyword}={'' if value is None else repr(value)}"
    flag = keyword.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    return f"--{flag} {value}"


@contextmanager
def use_cli_flags() -> Iterator[None]:
    """Make `format_option` produce command-line flags within the block."""
    token = _uses_cli_flags.set(True)
    try:
        yield
    finally:
        _uses_cli_flags.reset(token)


@contextmanager
def prefix_layer_errors(layer_name: str) -> Iterator[None]:
    """Prefix any `SystolixError` raised in the block with the layer's name."""
    try:
        yield
    except SystolixError as error:
        raise SystolixError(f"layer {layer_name!r}: {error}") from None


def format_names(names: Collection[str]) -> str:
    """Join the first `MAX_LISTED_NAMES` names with commas, and count the remainder."""
    text = ", ".join(list(names)[:MAX_LISTED_NAMES])
    return (
        text
        if len(names) <= MAX_LISTED_NAMES
        else f"{text} and {len(names) - MAX_LISTED_NAMES} more"
    )


def suggest_names(name: str, valid_names: Collection[str]) -> str:
    """Return a hint for an unknown `name`: the closest `valid_names`, or else a list of them."""
    if matches := difflib.get_close_matches(name, valid_names):
        return f"did you mean {' or '.join(map(repr, matches))}?"
    return f"choose from {format_names(valid_names)}"


def get_first_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def wrap_read_errors(source: object, file_format: str) -> Iterator[None]:
    """Convert any exception raised while parsing `source` into a one-line `SystolixError`."""
    try:
        yield
    except SystolixError:
        raise
    except Exception as error:
        raise SystolixError(
            f"cannot read {source} as {file_format}: {get_first_line(error)}"
        ) from error


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix any `SystolixError` raised in the block with `location`, unless it contains it."""
    try:
        yield
    except SystolixError as error:
        if str(location) in str(error):
            raise
        raise SystolixError(f"{location}: {error}") from error
