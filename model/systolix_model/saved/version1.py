"""Migrates the JSON description of a model saved by release 0.1.0 to format version 2.

Version 1 wrapped each non-JSON value as `{Python type name: contents}`. The names here are those
stored in such files, so they must not change.
"""

from typing import Any

from ..formats import Format

_TAGS = {
    "Conv": "conv",
    "Dense": "dense",
    "MaxPool": "max_pool",
    "AveragePool": "average_pool",
    "Rearrange": "rearrange",
    "HostNode": "host",
    "FixedLinear": "linear",
    "FixedMaxPool": "maximum",
    "FixedAveragePool": "average",
    "Clip": "clip",
}
_RENAMED_KEYS = {"layer": "float"}
_IMPLIED_FIELDS = {"Preprocessing": {"resize": "crop", "least_kept": 0.0}}
"""Fields that were constant in that release, and that version 2 stores."""


def migrate_description(description: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED_KEYS.get(key, key): _unwrap_value(value) for key, value in description.items()}


def _unwrap_value(stored: Any) -> Any:
    if isinstance(stored, list):
        return list(map(_unwrap_value, stored))
    if not isinstance(stored, dict):
        return stored
    ((type_name, contents),) = stored.items()
    if type_name == "map":
        return {str(key): _unwrap_value(value) for key, value in contents}
    if isinstance(contents, str):  # A format, a mode, or the name of an array.
        return contents
    tag = {"type": _TAGS[type_name]} if type_name in _TAGS else {}
    record: dict[str, Any] = (
        tag | migrate_description(contents) | _IMPLIED_FIELDS.get(type_name, {})
    )
    if type_name == "OutputStage" and record["table"]:
        index = Format.parse(record["table"].pop("index"))
        record["inner"] = {"bits": index.bits, "frac": index.frac}
    return record
