"""The end-to-end score of a quantized network: its error and, for a classifier, its accuracy.

Each output is compared with the float model as a whole, by part (each tensor concatenated into it)
and by slice. The score reports the one with the lowest SQNR.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .. import golden, reference
from ..compute.litert import TfliteRunner
from ..compute.onnx_runtime import OnnxRunner
from ..formats import FloatArray
from ..graph.batches import Batches, iterate_batches
from ..graph.fixed import FixedNetwork
from ..graph.model import Model
from ..graph.network import Network
from ..graph.output_parts import find_output_parts
from ..ops.shapes import check_finite, format_shape
from ..support.errors import SystolixError
from .agreement import AgreementStatistics
from .error_statistics import ErrorStatistics
from .output_kinds import OutputKind, get_output_kind
from .results import Classification, Error, Score
from .slices import SliceStatistics

_DEFAULT_CACHE_CAPACITY = 1 << 24


def compute_score(
    model: Model, fixed: FixedNetwork, data: Batches, *, labels: ArrayLike | None = None
) -> Score:
    return Scorer(model, data, labels, cache_capacity=0).compute_score(fixed)


def compute_joint_score(model: Model, runs: Iterable[tuple[FixedNetwork, Batches]]) -> Score:
    """Return one score over several quantizations of `model`, each run on its own samples."""
    network, float_runner = model.network, FloatModelRunner(model)
    statistics = ScoreStatistics(network, None)
    for fixed, data in runs:
        for batch in iterate_batches(network, data):
            statistics.add_batch(
                float_runner.run(batch, network.outputs), golden.predict(fixed, batch)
            )
    return statistics.compute_score()


class FloatModelRunner:
    """Runs the original model file in its own runtime, so that an import bug shows as error."""

    def __init__(self, model: Model) -> None:
        self._network = model.network
        self._onnx_runner = OnnxRunner(model.original()) if model.original else None
        self._tflite_runner = TfliteRunner(model.tflite()) if model.tflite else None

    def run(self, batch: FloatArray, names: Collection[str]) -> dict[str, FloatArray]:
        """Return the tensors `names`. Any that the original lacks come from `reference`."""
        shapes = self._network.shapes
        tensors = {self._network.sole_input.name: batch}
        for name, values in self._run_original(batch, names).items():
            if name in names:
                if values[0].size != math.prod(shapes[name]):
                    raise SystolixError(
                        f"the original graph gives {values[0].size} values for {name!r}, "
                        f"which was imported as {format_shape(shapes[name])}"
                    )
                tensors[name] = values.reshape(len(batch), *shapes[name])
        if not tensors.keys() >= set(names):
            tensors = reference.run(self._network, batch) | tensors
        for name in names:
            check_finite(f"layer {name!r}: its float output", tensors[name])
        return {name: tensors[name] for name in names}

    def _run_original(self, batch: FloatArray, names: Collection[str]) -> dict[str, FloatArray]:
        """LiteRT computes a TFLite file's outputs, and its ONNX translation the other layers."""
        outputs = {}
        if self._tflite_runner:
            outputs = dict(zip(self._network.outputs, self._tflite_runner.run(batch), strict=True))
        if self._onnx_runner and not outputs.keys() >= set(names):
            return self._onnx_runner.run([batch]) | outputs
        return outputs


class Scorer:
    """Scores many quantizations of one model on the same data.

    The samples and the float outputs are each cached, up to `cache_capacity` values.
    """

    def __init__(
        self,
        model: Model,
        data: Batches,
        labels: ArrayLike | None,
        cache_capacity: int = _DEFAULT_CACHE_CAPACITY,
    ) -> None:
        self._network, self._data, self._labels = model.network, data, labels
        self._float_runner = FloatModelRunner(model)
        self._output_cache: dict[int, dict[str, FloatArray]] = {}
        self._output_capacity = self._sample_capacity = cache_capacity

    def compute_score(self, fixed: FixedNetwork) -> Score:
        statistics = ScoreStatistics(self._network, self._labels)
        cached_batches: list[FloatArray] = []
        for index, batch in enumerate(iterate_batches(self._network, self._data)):
            statistics.add_batch(
                self._get_float_outputs(index, batch), golden.predict(fixed, batch)
            )
            self._sample_capacity -= batch.size
            cached_batches = [*cached_batches, batch] if self._sample_capacity >= 0 else []
        self._data, self._sample_capacity = cached_batches or self._data, 0
        return statistics.compute_score()

    def _get_float_outputs(self, index: int, batch: FloatArray) -> dict[str, FloatArray]:
        if index in self._output_cache:
            return self._output_cache[index]
        outputs = self._float_runner.run(batch, self._network.outputs)
        self._output_capacity -= sum(values.size for values in outputs.values())
        if self._output_capacity >= 0:
            self._output_cache[index] = outputs
        return outputs


class ScoreStatistics:
    def __init__(self, network: Network, labels: ArrayLike | None) -> None:
        def make_statistics(name: str) -> ErrorStatistics | AgreementStatistics:
            is_class_map = get_output_kind(network, name) is OutputKind.CLASSES
            return AgreementStatistics() if is_class_map else ErrorStatistics()

        parts = [part for name in network.outputs for part in find_output_parts(network, name)]
        self._parts = [
            (part, make_statistics(part.source)) for part in parts if part.source != part.output
        ]
        self._outputs = {name: make_statistics(name) for name in network.outputs}
        self._slices = [
            SliceStatistics(part, kind)
            for part in parts
            if SliceStatistics.is_applicable(part, kind := get_output_kind(network, part.source))
        ]
        self._class_maps = [
            statistics
            for statistics in self._outputs.values()
            if isinstance(statistics, AgreementStatistics)
        ]
        self._class_count = None if self._class_maps else network.class_count
        self._top_classes = AgreementStatistics()
        self._labels = None if labels is None else np.ravel(labels)
        self.sample_count = self._float_correct_count = self._fixed_correct_count = 0
        if self._labels is None:
            return
        if self._class_count is None:
            raise SystolixError(f"{network.name} gives no vector of classes to check labels on")
        if not np.isin(self._labels, np.arange(self._class_count)).all():
            raise SystolixError(f"labels must be whole numbers from 0 to {self._class_count - 1}")

    def add_batch(
        self, exact: Mapping[str, FloatArray], approximate: Mapping[str, FloatArray]
    ) -> None:
        for name, statistics in self._outputs.items():
            statistics.add_batch(exact[name], approximate[name])
        for part, statistics in self._parts:
            statistics.add_batch(part.select_values(exact), part.select_values(approximate))
        for slice_statistics in self._slices:
            slice_statistics.add_batch(exact, approximate)
        name = next(iter(self._outputs))
        start, self.sample_count = self.sample_count, self.sample_count + len(exact[name])
        if self._class_count is None:
            return
        float_classes, fixed_classes = (
            tensors[name].reshape(-1, self._class_count).argmax(axis=1)
            for tensors in (exact, approximate)
        )
        self._top_classes.add_batch(float_classes, fixed_classes)
        if self._labels is not None and len(self._labels) >= self.sample_count:
            labels = self._labels[start : self.sample_count]
            self._float_correct_count += int((float_classes == labels).sum())
            self._fixed_correct_count += int((fixed_classes == labels).sum())

    def compute_score(self) -> Score:
        outputs = {name: statistics.compute_error() for name, statistics in self._outputs.items()}
        parts: dict[str, dict[str, Error]] = {}
        for part, statistics in self._parts:
            parts.setdefault(part.output, {})[part.source] = statistics.compute_error()
        for slice_statistics in self._slices:
            if errors := slice_statistics.find_hidden_errors():
                parts.setdefault(slice_statistics.part.output, {}).update(errors)
        # A part that is all zero in float has an SQNR of -inf. It counts only within its output.
        nonzero_errors = [
            error
            for part_errors in parts.values()
            for error in part_errors.values()
            if error.sqnr_db > -math.inf
        ]
        worst = min([*outputs.values(), *nonzero_errors], key=lambda error: error.sqnr_db)
        named = [*self._outputs.items(), *((part.source, item) for part, item in self._parts)]
        return Score(
            samples=self.sample_count,
            error=worst,
            outputs=outputs,
            parts=parts,
            classification=self._compute_classification(),
            class_maps=tuple(name for name, item in named if isinstance(item, AgreementStatistics)),
            is_class_map=any(
                statistics.compute_error() == worst for statistics in self._class_maps
            ),
        )

    def _compute_classification(self) -> Classification | None:
        if self._class_maps:
            worst = min(self._class_maps, key=lambda statistics: statistics.compute_error().sqnr_db)
            return worst.get_classification()
        if self._class_count is None:
            return None
        classification = self._top_classes.get_classification()
        if self._labels is None:
            return classification
        if len(self._labels) != self.sample_count:
            raise SystolixError(
                f"there are {len(self._labels)} labels for {self.sample_count} samples"
            )
        return replace(
            classification,
            float_accuracy=self._float_correct_count / self.sample_count,
            fixed_accuracy=self._fixed_correct_count / self.sample_count,
        )
