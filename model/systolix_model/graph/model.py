"""A network with its metadata: preprocessing, source graph, quantization recipe and notes."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np

from ..formats import FloatArray
from ..formats.affine import AffineQuantParams
from ..recipe import Recipe
from .fixed import FixedNetwork
from .network import Network
from .preprocessing import Preprocessing


@dataclass(frozen=True)
class ExampleInput:
    """The input that a preset runs when the user gives none."""

    source: Callable[[], Path | FloatArray]
    note: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """A float model. `QuantizedModel` adds the quantized network."""

    network: Network
    preprocessing: Preprocessing | None = None
    input_range: tuple[int, int] | None = None
    """The minimum and maximum of the source model's input, if it has an integer type."""
    input_quant_params: AffineQuantParams | None = None
    """The source file's input quantization, where `network` takes the dequantized values."""
    original: Callable[[], bytes] | None = None
    """Returns the ONNX graph that `network` was imported from: the float side of comparisons.

    It takes the network's input. Its outputs are named after the corresponding tensors of
    `network`, and include the network's outputs.
    """
    tflite: Callable[[], bytes] | None = None
    """Returns the TFLite file with the network's input and outputs, for LiteRT to run."""
    recipe: Recipe = field(default_factory=Recipe)
    """The formats that the model file pins, or the recipe that a saved model was quantized with."""
    notes: tuple[str, ...] = ()
    """Messages for every report, such as that the weights are synthetic."""

    # These describe where the model came from, and are not saved with it.
    files: tuple[Path, ...] = ()
    """The files that were read, which no output may overwrite."""
    example: ExampleInput | None = None
    stem: Model | None = None
    """If this model is a layer range of another, the preceding layers, which compute its input."""

    fixed: FixedNetwork | None = field(default=None, init=False)
    calibrated_on: frozenset[str] = field(default=frozenset(), init=False)

    @property
    def black_level(self) -> FloatArray | None:
        """The input for a black image, in a shape that broadcasts to a sample, if it is known."""
        shape = self.network.sole_input.shape
        if self.preprocessing is None or self.stem or not shape:
            return None
        levels = -np.divide(self.preprocessing.mean, self.preprocessing.std)
        if len(levels) == shape[0]:
            return np.reshape(levels, (-1, *(1,) * (len(shape) - 1)))
        return np.asarray(levels) if len(levels) in (1, shape[-1]) else None

    def to_quantized(
        self, fixed: FixedNetwork, recipe: Recipe, calibrated_on: frozenset[str] = frozenset()
    ) -> QuantizedModel:
        field_values = {
            model_field.name: getattr(self, model_field.name) for model_field in fields(Model)
        }
        field_values.update(fixed=fixed, recipe=recipe, calibrated_on=calibrated_on)
        return QuantizedModel(**field_values)


@dataclass(frozen=True, kw_only=True, eq=False)
class QuantizedModel(Model):
    """A model with its quantized network: the content of a saved model file."""

    fixed: FixedNetwork = field()
    calibrated_on: frozenset[str] = frozenset()
    """The fingerprints of the calibration samples."""
    sqnr_db: float | None = None
    """The SQNR against float, measured at quantization time."""
    missed_target: bool = False
    """True for the best result of a failed search, which can be inspected but not saved."""


def compute_fingerprints(batches: Iterable[FloatArray]) -> frozenset[str]:
    """Hash each sample, so that a comparison can recognize calibration data."""
    return frozenset(compute_fingerprint(sample) for batch in batches for sample in batch)


def compute_fingerprint(sample: FloatArray) -> str:
    return hashlib.sha256(np.ascontiguousarray(sample, np.float32).data).hexdigest()[:16]
