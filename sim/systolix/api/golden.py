"""`quantize`, `save` and `run`: quantize a model, and run the golden (bit-exact fixed-
point) model.
"""

from pathlib import Path
from typing import Unpack

from systolix_model.formats import FloatArray
from systolix_model.graph.model import Model
from systolix_model.load import Source
from systolix_model.support.errors import SystolixError
from systolix_model.validation import record_sqnr

from .job import ModelSource, prepare
from .options import CommonOptions, Options, PathArgument
from .samples import make_already_calibrated_error


def run(
    model: ModelSource,
    input: Source | None = None,
    *,
    allow_lossy_input: bool = False,
    **options: Unpack[Options],
) -> FloatArray:
    """Run the golden model, and return its dequantized output with the batch axis first.

    Unless `allow_lossy_input` is set, a sample that saturates or underflows a calibrated format
    raises `SystolixError`, and an output that is mostly quantization error raises `AccuracyError`.
    """
    job = prepare(model, input, **options)
    if len(names := job.model.network.outputs) > 1:
        raise SystolixError(f"the model has several outputs ({', '.join(names)}): use run_all")
    return run_all(job, allow_lossy_input=allow_lossy_input)[names[0]]


def run_all(
    model: ModelSource,
    input: Source | None = None,
    *,
    allow_lossy_input: bool = False,
    **options: Unpack[Options],
) -> dict[str, FloatArray]:
    """Like `run`, but return every output, by name."""
    job = prepare(model, input, **options)
    outputs = job.compute_outputs(job.samples.run_dataset, allow_loss=allow_lossy_input)
    if not allow_lossy_input:
        job.require_usable_output()
    return outputs


def quantize(
    model: ModelSource,
    data: Source | None = None,
    *,
    min_sqnr: float | None = None,
    **options: Unpack[CommonOptions],
) -> Model:
    """Calibrate the formats on `data`, and quantize the weights.

    The result is a valid `model` for every function; its `fixed` is the quantized network. An SQNR
    below `min_sqnr` (default 6 dB) raises `AccuracyError`.
    """
    job = prepare(model, data=data, **options)
    if job.model.fixed and job.samples.data:
        raise make_already_calibrated_error()
    if job.model.fixed and not job.samples and min_sqnr is None:
        return job.quantized  # Only loaded for inspection, so not validated.
    job.require_deployable(min_sqnr)
    return record_sqnr(job.quantized, job.score) if job.score else job.quantized


def save(model: Model, path: PathArgument) -> None:
    """Write a quantized model to `path`, which every function then accepts as `model`."""
    from systolix_model import saved

    saved.save(model, Path(path))
