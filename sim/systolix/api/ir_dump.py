"""The `dump_ir` option: writes the IR after each pass that runs during one command or API call."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any

from systolix_model.support.errors import SystolixError, format_option
from systolix_model.support.file_guard import protect_inputs
from systolix_model.support.ir_trace import dump_ir

_INPUT_KEYWORDS = ("input", "data", "labels", "bias", "core", "rtl")


def open_ir_dump(
    directory: str | PathLike[str] | None, arguments: Mapping[str, Any]
) -> AbstractContextManager[None]:
    """Dump to `directory`, unless it is None. `arguments` are the call's, by parameter name."""
    if directory is None:
        return nullcontext()
    if not directory:
        raise SystolixError(f"{format_option('dump_ir')} is an empty string")
    # The first passes run before these files are opened, which is what normally protects them.
    protect_inputs(arguments.get(keyword) for keyword in _INPUT_KEYWORDS)
    if isinstance(model := arguments.get("model"), str | PathLike) and Path(model).is_file():
        protect_inputs([model])
    return dump_ir(Path(directory))


def handle_dump_ir(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an API function, so that a `dump_ir` keyword applies to its whole call."""

    @wraps(function)
    def call_dumping(*positional: Any, **keywords: Any) -> Any:
        directory = keywords.pop("dump_ir", None)
        arguments = dict(zip(inspect.signature(function).parameters, positional, strict=False))
        with open_ir_dump(directory, arguments | keywords):
            return function(*positional, **keywords)

    return call_dumping
