"""Saves and loads quantized models (`.sxq` files).

`file` reads and writes the container, `records` converts dataclasses to and from JSON, `schema`
fixes the stored keys, and `version1` migrates the previous format.
"""

from .file import is_saved_model, load, save, to_bytes
from .schema import VERSION

__all__ = ["VERSION", "is_saved_model", "load", "save", "to_bytes"]
