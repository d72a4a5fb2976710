"""Detection of output slices, along any axis, with a much lower SQNR than the whole output.

Regression outputs in different units can share a tensor. The largest then has nearly all of the
power, so the SQNR of the whole tensor hides the error of the others.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ..formats import FloatArray
from ..graph.output_parts import OutputPart
from .output_kinds import OutputKind
from .results import CHUNK_SIZE, Error, compute_sqnr_db

_MARGIN_DB = {OutputKind.LINEAR: 5.0, OutputKind.ACTIVATIONS: 12.0}
"""A slice is reported if its SQNR is this far below that of the whole."""
_FLOAT_NOISE_DB = 100.0
"""A better slice may differ only by the rounding of the float side."""
_MAX_AXIS_LENGTH = {OutputKind.LINEAR: 16, OutputKind.ACTIVATIONS: 8}
_MAX_VECTOR_LENGTH = 64
"""Longer axes index pixels, classes or features, of which some are always small."""
_UNIT_GAP = 16
"""On a longer axis of a linear output, a gap of this ratio between RMS values separates units."""
_CHANCE_PROBABILITY = 1e-4
"""The RMS of n values is below a fraction r of its expected value with a probability near r**n."""
_MIN_NONZERO_FRACTION = 0.25
"""A sparser slice is a mostly inactive channel."""
_MAX_LISTED_INDICES = 4


class SliceStatistics:
    """Running error statistics for each element of one part of an output."""

    def __init__(self, part: OutputPart, kind: OutputKind) -> None:
        self.part, self._kind, self._sample_count = part, kind, 0
        self._coordinates = np.nonzero(part.mask)
        shape = (5, len(self._coordinates[0]))
        self._signal, self._noise, self._magnitude, self._peak, self._nonzero = np.zeros(shape)

    @staticmethod
    def is_applicable(part: OutputPart, kind: OutputKind) -> bool:
        if kind is OutputKind.ACTIVATIONS:
            return any(1 < length <= _MAX_AXIS_LENGTH[kind] for length in part.mask.shape)
        return kind is OutputKind.LINEAR and part.mask.size > 1

    def add_batch(
        self, exact: Mapping[str, FloatArray], approximate: Mapping[str, FloatArray]
    ) -> None:
        expected, actual = self.part.select_values(exact), self.part.select_values(approximate)
        chunk_size = max(1, CHUNK_SIZE // expected.shape[1])
        for start in range(0, len(expected), chunk_size):
            signal = expected[start : start + chunk_size].astype(np.float64)
            noise = np.abs(actual[start : start + chunk_size] - signal)
            self._signal += np.square(signal).sum(axis=0)
            self._noise += np.square(noise).sum(axis=0)
            self._magnitude += noise.sum(axis=0)
            self._nonzero += np.count_nonzero(signal, axis=0)
            np.maximum(self._peak, noise.max(axis=0), out=self._peak)
        self._sample_count += len(expected)

    def find_hidden_errors(self) -> dict[str, Error]:
        """Return each slice that is significantly worse than the part, by a name like `y[:, 2]`."""
        limit_db = compute_sqnr_db(self._signal.sum(), self._noise.sum()) - _MARGIN_DB[self._kind]
        limit_db, errors = min(limit_db, _FLOAT_NOISE_DB), {}
        for axis, coordinates in enumerate(self._coordinates):
            for indices in self._group_indices(coordinates):
                mask = np.isin(coordinates, indices)
                value_count = self._sample_count * int(mask.sum())
                if self._nonzero[mask].sum() < _MIN_NONZERO_FRACTION * value_count:
                    continue
                error = self._compute_error(mask, value_count)
                if error.sqnr_db < limit_db + 20 * math.log10(_CHANCE_PROBABILITY) / value_count:
                    errors[self._format_slice(axis, indices)] = error
        return errors

    def _group_indices(self, coordinates: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
        """Yield the sets of indices along one axis that are each measured as one slice."""
        counts = np.bincount(coordinates)
        indices = np.flatnonzero(counts)
        is_linear, is_vector = self._kind is OutputKind.LINEAR, counts.max() == 1
        max_length = _MAX_VECTOR_LENGTH if is_linear and is_vector else _MAX_AXIS_LENGTH[self._kind]
        if len(indices) <= max_length:
            yield from indices[:, None]
        elif is_linear:
            powers = np.bincount(coordinates, self._signal)[indices] / counts[indices]
            order = np.argsort(powers)
            gaps = np.flatnonzero(powers[order[1:]] > _UNIT_GAP**2 * powers[order[:-1]])
            yield from map(np.sort, np.split(indices[order], gaps + 1))

    def _compute_error(self, mask: NDArray[np.bool], value_count: int) -> Error:
        noise = float(self._noise[mask].sum())
        return Error(
            sqnr_db=compute_sqnr_db(float(self._signal[mask].sum()), noise),
            max_error=float(self._peak[mask].max()),
            mean_error=float(self._magnitude[mask].sum()) / value_count,
            rms_error=math.sqrt(noise / value_count),
        )

    def _format_slice(self, axis: int, indices: NDArray[np.intp]) -> str:
        """Return numpy's notation for the output's slice, with the batch axis first."""
        listed = ", ".join(map(str, indices[:_MAX_LISTED_INDICES]))
        if len(indices) > 1:
            listed = f"[{listed}{', ...' * (len(indices) > _MAX_LISTED_INDICES)}]"
        output, source = self.part.output, self.part.source
        return f"{output}[{':, ' * (axis + 1)}{listed}]" + f" of {source}" * (source != output)
