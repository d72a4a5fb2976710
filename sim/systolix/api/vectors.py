"""`vectors` and `check`: write test vectors for a user's RTL or HLS, and check its output dump."""

from pathlib import Path
from typing import Unpack

import numpy as np

from systolix_model.load import Source
from systolix_model.vectors import Order
from systolix_model.vectors.check import Check
from systolix_model.vectors.check import check_dump as check
from systolix_model.vectors.manifest import MANIFEST_NAME, Manifest, read_manifest
from systolix_model.vectors.write import write_vectors

from .job import ModelSource, prepare
from .options import Options, PathArgument

__all__ = ["Check", "Manifest", "check"]


def vectors(
    model: ModelSource,
    folder: PathArgument,
    input: Source | None = None,
    *,
    order: Order = "channels-first",
    name: str | None = None,
    force: bool = False,
    allow_lossy_input: bool = False,
    **options: Unpack[Options],
) -> Manifest:
    """Write each layer's input, weights, bias, accumulators and output as hex, `.npy` and C arrays.

    `name` prefixes the identifiers in the C, C++ and Verilog headers.
    """
    job = prepare(model, input, **options)
    # Calibration sets are large, so only their first sample is used by default.
    use_first_sample = job.samples.input is None and job.samples.limit is None
    samples = (
        job.samples.run_dataset.take_samples(1) if use_first_sample else job.samples.run_dataset
    )
    input_values = np.concatenate(list(job.check_batches(samples, allow_loss=allow_lossy_input)))
    if not allow_lossy_input:
        job.require_usable_output()
    return write_vectors(
        job.fixed,
        Path(folder),
        input_values,
        order=order,
        name=name,
        notes=job.model.notes,
        force=force,
        progress=job.progress,
    )


def list_vector_files(directory: Path) -> list[Path]:
    """Return the paths of the manifest in `directory` and of the vectors that it lists."""
    layers = read_manifest(directory).layers
    tensors = [tensor for layer in layers for tensor in layer.tensors.values()]
    names = [name for tensor in tensors for name in (tensor.hex, tensor.npy)]
    return [directory / name for name in (MANIFEST_NAME, *names)]
