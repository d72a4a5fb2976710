"""Generates seeded random layers and small branching networks that a given core can run.

`cases` extends a `PartialNetwork` with the `patterns`. Those draw shapes from `geometry` and
`data_movement`, and `layers` adds the quantized parameters: `weights`, an output stage from
`stages`, and formats and corner values from `values`. Only the quantized parameters are meaningful;
the float layers only carry the shapes.

A draw that the model or the core does not support raises `SystolixError`, and is retried.
"""

from .cases import RandomCase, make_random_case

__all__ = ["RandomCase", "make_random_case"]
