"""Writes the test vectors of each layer of a network, with their headers and manifest."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path, PurePosixPath

from numpy.typing import ArrayLike

from .. import golden
from ..graph.batches import to_float_batch
from ..graph.fixed import FixedNetwork, get_layer_name
from ..ops import FixedCoreLayer
from ..ops.common.vector import Vector
from ..ops.window import PER_AXIS_FIELDS
from ..support.errors import SystolixError, format_option
from ..support.output_directory import write_files
from ..support.paths import redact_paths
from ..support.progress import Progress, ignore_progress
from ..support.templates import render_template
from ..support.text import check_identifier, make_unique_identifiers, to_string_literal
from . import ORDERS, Order, ap_fixed, encoding
from .manifest import MANIFEST_NAME, LayerVectors, Manifest, Tensor
from .tensors import collect_layer_vectors, describe_arithmetic, transpose_vector

MAX_VALUES = 1 << 28
"""The limit on all vectors together. A value takes about ten bytes on disk."""


def write_vectors(
    fixed: FixedNetwork,
    directory: str | PathLike[str],
    inputs: ArrayLike,
    *,
    order: Order = "channels-first",
    name: str | None = None,
    notes: Iterable[str] = (),
    force: bool = False,
    progress: Progress | None = None,
) -> Manifest:
    """Write each layer's inputs and expected results for the float samples `inputs`.

    With several layers, each gets a subdirectory. A file that the user wrote or edited is replaced
    only with `force`. `name` prefixes the headers' identifiers, so that one testbench can include
    several sets.
    """
    if order not in ORDERS:
        raise SystolixError(
            f"{format_option('order')} is one of {', '.join(ORDERS)}, not {order!r}"
        )
    if name is not None:
        check_identifier(format_option("name"), name)
    batch = to_float_batch(fixed.network, inputs)
    layers = fixed.core_layers
    _check_size(fixed, layers, len(batch))
    tensors = golden.run(fixed, batch)
    symbols = make_unique_identifiers(map(get_layer_name, layers))
    layer_entries: list[LayerVectors] = []
    redacted_notes = tuple(map(redact_paths, notes))

    def make_manifest() -> Manifest:
        return Manifest(
            model=redact_paths(fixed.network.name),
            notes=redacted_notes,
            samples=len(batch),
            order=order,
            skipped=tuple(
                layer_name
                for layer_name in map(get_layer_name, fixed.layers)
                if layer_name not in symbols
            ),
            layers=tuple(layer_entries),
        )

    def generate_files() -> Iterator[tuple[str, bytes]]:
        for layer, symbol in zip(layers, symbols.values(), strict=True):
            (progress or ignore_progress)("writing vectors", len(layer_entries), len(layers))
            vectors = collect_layer_vectors(fixed.types, layer, tensors)
            vectors = {role: transpose_vector(vector, order) for role, vector in vectors.items()}
            subdirectory = PurePosixPath(symbol if len(layers) > 1 else ".")
            prefixed_symbol = f"{name}_{symbol}" if name else symbol
            verilog_prefix = f"{prefixed_symbol.upper()}_" if name else ""
            layer_entries.append(_describe_layer(layer, vectors, subdirectory, prefixed_symbol))
            yield from _generate_layer_files(
                layer, layer_entries[-1], vectors, prefixed_symbol, verilog_prefix
            )
        yield MANIFEST_NAME, make_manifest().to_json()

    write_files(Path(directory), {"vectors": generate_files()}, force=force)
    return make_manifest()


def _check_size(fixed: FixedNetwork, layers: tuple[FixedCoreLayer, ...], sample_count: int) -> None:
    if not layers:
        raise SystolixError(f"no layer of {fixed.network.name} is computed in fixed point")
    if not sample_count:
        raise SystolixError("the input holds no samples")
    tensor_sizes = {name: math.prod(shape) for name, shape in fixed.network.shapes.items()}
    value_count = sum(layer.weights.size for layer in fixed.network.linear_layers)
    for layer in layers:
        input_size = sum(tensor_sizes[name] for name in layer.layer.input_names)
        value_count += sample_count * (input_size + 2 * tensor_sizes[get_layer_name(layer)])
    if value_count > MAX_VALUES:
        raise SystolixError(
            f"the vectors would hold {value_count:,} values, and the limit is {MAX_VALUES:,}; "
            f"give fewer samples, or choose layers with {format_option('layers')}"
        )


def _describe_layer(
    fixed: FixedCoreLayer, vectors: Mapping[str, Vector], subdirectory: PurePosixPath, symbol: str
) -> LayerVectors:
    layer, stage = fixed.layer, fixed.stage
    window, groups = layer.window_and_groups
    types = ap_fixed.make_typedefs(vectors, stage)
    return LayerVectors(
        name=layer.name,
        kind=layer.kind,
        folder=str(subdirectory),
        reads=layer.input_names,
        window=window,
        groups=groups,
        rounding=stage.rounding,
        overflow=stage.overflow,
        clamp=(stage.low, stage.high),
        arithmetic=describe_arithmetic(fixed, vectors),
        tensors={
            role: Tensor(
                meaning=vector.meaning,
                hex=str(subdirectory / f"{role}.hex"),
                npy=str(subdirectory / f"{role}.npy"),
                c_array=f"{symbol}_{role}",
                axes=vector.axes,
                shape=vector.quantized_values.shape,
                signed=vector.signed,
                bits=vector.bits,
                frac=vector.frac,
                fracs=tuple(vector.fracs.tolist()) if vector.frac is None else None,
                ap_fixed=types[role].type if role in types else None,
                gains=tuple(vector.channel_params.inverse_scales.tolist())
                if vector.channel_params
                else None,
                zeros=tuple(vector.channel_params.zero_points.tolist())
                if vector.channel_params
                else None,
            )
            for role, vector in vectors.items()
        },
    )


def _generate_layer_files(
    fixed: FixedCoreLayer,
    layer: LayerVectors,
    vectors: Mapping[str, Vector],
    symbol: str,
    verilog_prefix: str,
) -> Iterator[tuple[str, bytes]]:
    typedefs = ap_fixed.make_typedefs(vectors, fixed.stage)
    digest = hashlib.sha256(repr(layer).encode())
    for role, vector in vectors.items():
        digest.update(words := encoding.to_hex_file(vector))
        yield layer.tensors[role].hex, words
        yield layer.tensors[role].npy, encoding.to_npy_file(vector)
    # Include guards depend on the contents, so only an equal header is ever skipped.
    digests = {"vectors": digest, "formats": hashlib.sha256(repr(typedefs).encode())}
    for name in ("layer.h", "layer.vh", "formats.hpp"):
        text = render_template(
            __package__,
            name,
            layer=layer,
            title=to_string_literal(layer.name),
            symbol=symbol,
            vectors=vectors,
            constants=_collect_constants(layer),
            typedefs=typedefs,
            digests={kind: hasher.hexdigest()[:16] for kind, hasher in digests.items()},
            verilog_prefix=verilog_prefix,
            to_c_initializer=encoding.to_c_initializer,
        )
        yield str(PurePosixPath(layer.folder, name)), text.encode()


def _collect_constants(layer: LayerVectors) -> dict[str, int]:
    """Return the constants that a testbench needs, by name, for both C and Verilog."""
    constants = {"groups": layer.groups}
    if (window := layer.window) is not None:
        spatial = [
            axis_name
            for axis_name in layer.tensors["output"].axes
            if axis_name not in ("sample", "channel")
        ]
        for field in PER_AXIS_FIELDS:
            for axis, value in zip(spatial, getattr(window, field), strict=True):
                constants[f"{field}_{_pluralize_axis(axis)}"] = value
    for role, tensor in layer.tensors.items():
        constants |= {f"{role}_bits": tensor.bits, f"{role}_signed": int(tensor.signed)}
        constants[f"{role}_size"] = math.prod(tensor.shape)
        if role in ("input", "output"):
            for axis, size in zip(tensor.axes, tensor.shape, strict=True):
                constants[f"{role}_{_pluralize_axis(axis)}"] = size
    return {name.upper(): value for name, value in constants.items()}


def _pluralize_axis(axis: str) -> str:
    return axis if axis == "depth" else f"{axis}s"
