"""Notes are warnings about a result. Python prints them to stderr if logging is not configured."""

import logging
from collections.abc import Sequence

from systolix_model.graph.host_notes import format_kind_counts
from systolix_model.ops import Layer
from systolix_model.support.names import abbreviate_names

_log = logging.getLogger("systolix")
_MAX_HOST_NAMES = 2
_MAX_NAME_LENGTH = 24


def log_notes(*notes: str) -> None:
    for text in notes:
        _log.warning("%s", text)


def format_host_layers(layers: Sequence[Layer]) -> str:
    """Count the layers by kind and name the first ones, as in `2 Add, 1 Mul (a, b, ...)`."""
    names = abbreviate_names((layer.name for layer in layers[:_MAX_HOST_NAMES]), _MAX_NAME_LENGTH)
    ellipsis = ", ..." * (len(layers) > _MAX_HOST_NAMES)
    counts = format_kind_counts(layer.kind for layer in layers)
    return f"{counts} ({', '.join(names.values())}{ellipsis})"
