"""Validates the arguments of public functions and dataclasses against their type annotations.

Numpy scalars become Python scalars, iterables become tuples, and paths are normalized. A mismatch
raises a one-line `SystolixError` that names the parameter. `pydantic.validate_call` would add its
import to every run, and would still need these conversions and messages.
"""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cache, wraps
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, Unpack, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import ArrayLike

from .errors import SystolixError, format_option, suggest_names
from .paths import normalize_path

_SEQUENCE_TYPES = (Iterable, Sequence, tuple)
_TYPE_DESCRIPTIONS = {
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "text",
    np.ndarray: "an array",
    Path: "a path",
    PathLike: "a path",
    Callable: "a function",
}

_get_cached_hints = cache(get_type_hints)


def validate_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that it rejects unknown keywords and arguments of the wrong type."""
    signature = inspect.signature(function)

    @wraps(function)
    def call_validated(*positional: Any, **keywords: Any) -> Any:
        hints = _get_parameter_types(function)
        for name, value in keywords.items():
            if name not in hints:
                raise SystolixError(f"there is no option {name!r}; {suggest_names(name, hints)}")
            keywords[name] = _validate_value(name, value, hints[name])
        try:
            bound = signature.bind(*positional, **keywords)
        except TypeError as error:
            raise SystolixError(f"{call_validated.__name__}(): {error}") from None
        for name in bound.arguments.keys() & hints.keys() - keywords.keys():
            value = bound.arguments[name]
            if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                bound.arguments[name] = [_validate_value(name, item, hints[name]) for item in value]
            else:
                bound.arguments[name] = _validate_value(name, value, hints[name])
        return function(*bound.args, **bound.kwargs)

    return call_validated


def validate_fields(instance: Any) -> None:
    """Validate and convert the fields of a frozen dataclass. Call it from `__post_init__`."""
    for name, hint in _get_cached_hints(instance.__class__).items():
        if type(value := getattr(instance, name)) is not hint:
            object.__setattr__(instance, name, _validate_value(name, value, hint))


def _to_python_scalar(value: Any) -> Any:
    """Convert a numpy scalar to Python's type, which cannot overflow and serializes as JSON."""
    is_number = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
    return value.item() if is_number else value


@cache
def _get_parameter_types(function: Callable[..., Any]) -> dict[str, Any]:
    """Return each parameter's annotation, expanding `**options: Unpack[...]` to its keys."""
    hints: dict[str, Any] = {}
    for name in inspect.signature(function).parameters:
        hint = _get_cached_hints(function)[name]
        hints |= _get_cached_hints(*get_args(hint)) if get_origin(hint) is Unpack else {name: hint}
    return hints


def _validate_value(name: str, value: Any, hint: Any) -> Any:
    """Return `value` after conversion, or raise if it does not match `hint`."""
    members = _get_union_members(hint)
    if set(_get_union_members(ArrayLike)) <= set(members):
        return value  # The code that reads the array gives a more specific error.
    origins = [get_origin(member) or member for member in members]
    converted = _to_python_scalar(value)
    if isinstance(converted, Mapping):
        converted = {key: _to_python_scalar(item) for key, item in converted.items()}
    elif isinstance(converted, str | PathLike):
        if Path in origins or PathLike in origins:
            converted = _normalize_path_argument(converted, allows_text=str in origins)
    elif _is_sequence_argument(converted, origins):
        converted = tuple(map(_to_python_scalar, converted))
    if any(_has_type(converted, member) for member in members):
        return converted
    expected = _describe_type(hint)
    raise SystolixError(f"{format_option(name)} takes {expected}, not {reprlib.repr(value)}")


def _normalize_path_argument(value: str | PathLike[str], *, allows_text: bool) -> str | Path:
    """Text that needs no normalization stays text, since it may be the name of a preset."""
    path = normalize_path(value)
    return value if allows_text and isinstance(value, str) and path == Path(value) else path


def _is_sequence_argument(value: object, origins: Sequence[object]) -> bool:
    """Excludes `bytes`, and accepts a set only as an `Iterable`, because it is unordered."""
    accepted_origins = (Iterable,) if isinstance(value, Set) else _SEQUENCE_TYPES
    is_list = isinstance(value, Iterable) and not isinstance(value, bytes)
    return is_list and any(origin in accepted_origins for origin in origins)


def _get_union_members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _has_type(value: object, member: Any) -> bool:
    origin = get_origin(member) or member
    if origin is Literal:
        return isinstance(value, str | int) and value in get_args(member)
    if origin in (int, float):
        return isinstance(value, int | origin) and not isinstance(value, bool) and value == value
    if not isinstance(origin, type):
        return True  # A type alias, such as numpy's in later Python versions.
    if origin is Mapping and isinstance(value, Mapping):
        keys, values = get_args(member)
        return _has_element_type(value.keys(), keys) and _has_element_type(value.values(), values)
    if origin in _SEQUENCE_TYPES:
        return isinstance(value, tuple) and _has_element_type(value, get_args(member)[0])
    return isinstance(value, origin)


def _has_element_type(values: Iterable[object], hint: Any) -> bool:
    return all(
        any(_has_type(value, member) for member in _get_union_members(hint)) for value in values
    )


def _describe_type(hint: Any) -> str:
    def describe_member(member: Any) -> str:
        origin, type_arguments = get_origin(member) or member, get_args(member)
        if origin is Literal:
            return " or ".join(map(repr, type_arguments))
        if origin is Mapping:
            return (
                f"a dictionary from {_describe_type(type_arguments[0])} "
                f"to {_describe_type(type_arguments[1])}"
            )
        if origin in _SEQUENCE_TYPES:
            return f"a list (each {_describe_type(type_arguments[0])})"
        return _TYPE_DESCRIPTIONS.get(origin, f"a {origin.__name__}")

    return " or ".join(
        dict.fromkeys(
            describe_member(alternative)
            for alternative in _get_union_members(hint)
            if alternative is not NoneType
        )
    )
