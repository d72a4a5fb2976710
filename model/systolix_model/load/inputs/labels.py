"""Reads class indices for accuracy measurement, from an array or from a text table."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...ops.shapes import format_shape
from ...support.errors import SystolixError, prefix_errors
from ...support.paths import normalize_path
from ..arrays import StoredArray, read_float_array
from ..options import Source
from .label_table import LabelTable
from .sources import LABELS_KEY

Labels = NDArray[np.int64]


def read_labels(
    source: Source | StoredArray, sample_count: int, files: Sequence[Path] | None = None
) -> Labels:
    """Return one label per sample, matched by file name if both the table and the samples have
    names.
    """
    stored = StoredArray.from_text(source)
    if stored is None and isinstance(source, str | os.PathLike):
        with prefix_errors(source):
            table = LabelTable.from_file(normalize_path(source))
            class_indices = table.match_labels(files) if files else table.get_labels_of_array()
        labels = np.array(class_indices, np.int64)
    else:
        if stored and stored.key is None and LABELS_KEY in stored.list_keys():
            stored = stored.replace_key(LABELS_KEY)
        labels = _read_label_array(stored or source)
    if len(labels) != sample_count:
        raise SystolixError(f"there are {len(labels)} labels for {sample_count} samples")
    return labels


def _read_label_array(source: Source | StoredArray) -> Labels:
    values = read_float_array(source, "the labels")
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        return np.asarray(values.argmax(axis=1), np.int64)
    if values.ndim != 1 or (values < 0).any() or (values % 1).any():
        raise SystolixError(
            f"the labels, of shape {format_shape(values.shape)}, must be one class number "
            "or one one-hot row for each sample"
        )
    return values.astype(np.int64)
