"""Wraps each API function so that no call overwrites an input file.

A call runs under a file guard, which records the files that it reads. Those paths are attached to
its result, and protected again in any call that takes the result as an argument. So
`save(quantize("net.onnx", "x.npy"), "x.npy")` raises an error, like the equivalent command.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any

from systolix_model.graph.model import Model
from systolix_model.support.file_guard import guard_files, protect_inputs
from systolix_model.support.paths import FileIdentity

_inputs_by_result_id: dict[int, dict[FileIdentity, Path]] = {}
"""Keyed by `id`, since results compare by value or are unhashable. Entries die with the result."""


def track_inputs(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call_guarded(*positional: Any, **keywords: Any) -> Any:
        with guard_files() as guard:
            arguments = {
                id(argument): argument
                for argument in _iterate_objects((*positional, *keywords.values()))
            }
            for argument in arguments.values():
                # No system call per file: a model may have been calibrated on thousands.
                guard.inputs.update(_inputs_by_result_id.get(id(argument), {}))
                if isinstance(argument, Model):
                    protect_inputs(argument.files)
            result = function(*positional, **keywords)
            inputs = guard.inputs.copy()
        for item in _iterate_objects([result]):
            if id(item) not in _inputs_by_result_id and id(item) not in arguments:
                _inputs_by_result_id[id(item)] = inputs
                weakref.finalize(item, _inputs_by_result_id.pop, id(item))
        return result

    return call_guarded


def _iterate_objects(values: Iterable[object]) -> Iterator[object]:
    """Yield the values that are class instances, including those in lists and tuples."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from _iterate_objects(value)
        elif hasattr(type(value), "__weakref__"):
            yield value
