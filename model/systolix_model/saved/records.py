"""Converts dataclasses to and from JSON objects with the keys of `schema`.

Arrays are stored separately, and the JSON holds their names. Deserialization follows the fields'
type annotations, so a file can instantiate only the classes that they name.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import StrEnum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from ..formats import Array, Format
from ..ops import find_operator_classes
from .schema import get_stored_keys, get_tag

_TAG_KEY = "type"


class UnknownNameError(Exception):
    """A tag or a key that is not in the schema. Ignoring it could change the model's results."""


def serialize_value(value: Any, json_path: str, arrays: dict[str, Array]) -> Any:
    """Return `value` as JSON data. Arrays are added to `arrays`, named by their dotted
    `json_path`.
    """
    if isinstance(value, Format | StrEnum):
        return str(value)
    if is_dataclass(value):
        tag, keys = get_tag(type(value)), get_stored_keys(type(value))
        values_by_key = {keys[field.name]: getattr(value, field.name) for field in fields(value)}
        return ({_TAG_KEY: tag} if tag else {}) | serialize_value(values_by_key, json_path, arrays)
    if isinstance(value, bytes | np.ndarray):
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        arrays[json_path] = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        return json_path
    if isinstance(value, Mapping):
        return {
            str(key): serialize_value(value[key], f"{json_path}.{key}", arrays)
            for key in sorted(value)
        }
    if isinstance(value, tuple | list):
        return [
            serialize_value(item, f"{json_path}.{index}", arrays)
            for index, item in enumerate(value)
        ]
    return value.item() if isinstance(value, np.generic) else value


class Deserializer:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays, self._operators = arrays, find_operator_classes()

    def read_value(self, hint: Any, stored: Any) -> Any:
        """Convert the JSON value `stored` to the type `hint`."""
        origin, arguments = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            return self._read_union(arguments, stored)
        if origin is Literal:
            if stored not in arguments:
                raise UnknownNameError(stored)
            return stored
        if origin is tuple:
            return tuple(
                self.read_value(arguments[0], item) for item in _convert_losslessly(list, stored)
            )
        if origin is Mapping:
            key_type, item = arguments
            return {
                key_type(stored_key): self.read_value(item, stored_value)
                for stored_key, stored_value in _convert_losslessly(dict, stored).items()
            }
        if hint is bytes:
            return self._arrays[stored].tobytes()
        if hint in (str, int, float, bool):
            return _convert_losslessly(hint, stored)
        if origin is not None:  # An `NDArray` of some type.
            return self._arrays[stored]
        if issubclass(hint, Format | StrEnum):
            return hint.parse(_convert_losslessly(str, stored))
        return self._read_record((hint,), stored)

    def _read_union(self, hints: tuple[Any, ...], stored: Any) -> Any:
        """A union may have records (distinguished by tag), at most one other type, and `None`."""
        if stored is None and NoneType in hints:
            return None
        record_types: tuple[Any, ...] = tuple(
            member for member in hints if is_dataclass(member) and member is not Format
        )
        other_types = [member for member in hints if member not in (*record_types, NoneType)]
        if other_types and not (record_types and isinstance(stored, dict)):
            return self.read_value(other_types[0], stored)
        return self._read_record(record_types, stored)

    def _read_record(self, bases: tuple[type, ...], stored: Any) -> Any:
        """A missing key takes its field's default, so that a later release can add fields."""
        values_by_key = _convert_losslessly(dict, stored)
        candidate_types = (
            *bases,
            *(candidate for candidate in self._operators if issubclass(candidate, bases)),
        )
        tag = values_by_key.pop(_TAG_KEY, None)
        if (
            value_type := next(
                (candidate for candidate in candidate_types if get_tag(candidate) == tag), None
            )
        ) is None:
            raise UnknownNameError(tag)
        names, hints = (
            {key: name for name, key in get_stored_keys(value_type).items()},
            _get_field_types(value_type),
        )
        if unknown := values_by_key.keys() - names.keys():
            raise UnknownNameError(min(unknown))
        return value_type(
            **{
                names[stored_key]: self.read_value(hints[names[stored_key]], stored_value)
                for stored_key, stored_value in values_by_key.items()
            }
        )


@cache
def _get_field_types(value_type: type) -> dict[str, Any]:
    return get_type_hints(value_type)


def _convert_losslessly(value_type: type[Any], stored: Any) -> Any:
    if (value := value_type(stored)) != stored:
        raise ValueError(f"{stored!r} is not of type {value_type.__name__}")
    return value
