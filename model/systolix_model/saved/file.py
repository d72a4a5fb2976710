"""A quantized model as one safetensors file: arrays, and a JSON description in its metadata."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from ..formats import Array
from ..graph.fixed import FixedNetwork
from ..graph.model import Model, QuantizedModel
from ..graph.network import Network, NetworkInput
from ..ops import FixedLayer, HostNode
from ..support.errors import AccuracyError, SystolixError
from ..support.files import replace_atomically
from ..support.paths import redact_paths
from . import records, version1
from .metadata import strip_onnx_metadata, strip_tflite_metadata
from .schema import VERSION, ModelRecord

_METADATA_KEY = "systolix"
"""The only metadata key, because safetensors writes several in a nondeterministic order."""
_SIGNATURE = b'{"__metadata__":{"systolix":'
_LENGTH_BYTES = 8


def save(model: Model, path: Path | str) -> None:
    content = to_bytes(model)
    with replace_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(content)


def to_bytes(model: Model) -> bytes:
    """Serialize `model.fixed` and the float model that a comparison needs, deterministically."""
    if not isinstance(model, QuantizedModel):
        raise SystolixError(f"{model.network.name} is not quantized, so there is nothing to save")
    if model.missed_target:
        raise AccuracyError(
            f"the search for {model.network.name} missed its target, so its model is not saved; "
            "search with a lower one",
            model.sqnr_db,
        )
    network = model.fixed.network
    contents = ModelRecord(
        name=redact_paths(network.name),
        input=network.sole_input.name,
        input_shape=network.sole_input.shape,
        outputs=network.outputs,
        formats=model.fixed.formats,
        scalings=model.fixed.channel_params,
        layers=tuple(map(_strip_layer_metadata, model.fixed.layers)),
        preprocessing=model.preprocessing,
        input_range=model.input_range,
        input_codes=model.input_quant_params,
        recipe=model.recipe,
        notes=tuple(map(redact_paths, model.notes)),
        calibrated_on=tuple(sorted(model.calibrated_on)),
        sqnr_db=model.sqnr_db,
        original=strip_onnx_metadata(model.original()) if model.original else None,
        tflite=strip_tflite_metadata(model.tflite()) if model.tflite else None,
    )
    arrays: dict[str, Array] = {}
    description = records.serialize_value(contents, "model", arrays)
    header = {
        "version": VERSION,
        "sha256": _compute_checksum(description, arrays),
        "model": description,
    }
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(header)})


def _strip_layer_metadata(layer: FixedLayer) -> FixedLayer:
    if isinstance(layer, HostNode):
        return replace(layer, onnx=strip_onnx_metadata(layer.onnx))
    return layer


def is_saved_model(path: Path | str) -> bool:
    """Whether the file starts with a saved model's signature. It may be truncated or misnamed."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(_LENGTH_BYTES + len(_SIGNATURE))[_LENGTH_BYTES:] == _SIGNATURE


def load(path: Path | str) -> QuantizedModel:
    if not is_saved_model(path):
        raise SystolixError(f"{path} is not a saved Systolix model")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()[_METADATA_KEY])
            if header["version"] > VERSION:
                raise SystolixError(
                    f"{path} has format version {header['version']}, and this Systolix reads up "
                    f"to {VERSION}: upgrade it"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _compute_checksum(header["model"], arrays) != header["sha256"]:
            raise SystolixError(f"{path} is damaged: its contents do not match their checksum")
        description = (
            version1.migrate_description(header["model"])
            if header["version"] == 1
            else header["model"]
        )
        return _build_model(records.Deserializer(arrays).read_value(ModelRecord, description))
    except records.UnknownNameError as name:
        raise SystolixError(
            f"{path} uses '{name}', which this Systolix does not know: upgrade it"
        ) from None
    except (
        safetensors.SafetensorError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise SystolixError(f"{path} is damaged: {error}") from error


def _build_model(contents: ModelRecord) -> QuantizedModel:
    network = Network(
        name=contents.name,
        inputs=(NetworkInput(name=contents.input, shape=contents.input_shape),),
        layers=tuple(layer.float_layer for layer in contents.layers),
        outputs=contents.outputs,
    )
    original, tflite = contents.original, contents.tflite
    return QuantizedModel(
        network=network,
        fixed=FixedNetwork(
            network=network,
            layers=contents.layers,
            formats=contents.formats,
            channel_params=contents.scalings,
        ),
        original=None if original is None else lambda: original,
        tflite=None if tflite is None else lambda: tflite,
        calibrated_on=frozenset(contents.calibrated_on),
        sqnr_db=contents.sqnr_db,
        preprocessing=contents.preprocessing,
        input_range=contents.input_range,
        input_quant_params=contents.input_codes,
        recipe=contents.recipe,
        notes=contents.notes,
    )


def _compute_checksum(description: Any, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for name, array in sorted(arrays.items()):
        digest.update(repr((name, array.dtype.str, array.shape)).encode())
        digest.update(array.data)
    return digest.hexdigest()
