"""The first step of TFLite import: parses and validates a flatbuffer's tensors and operators."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from ...compute.tflite_schema import IDENTIFIER, import_schema, pack_model, unpack_model
from ...formats import Array, FloatArray
from ...ops.shapes import check_shape, format_shape
from ...ops.window import Shape
from ...support.errors import SystolixError, format_names
from .external_buffers import inline_external_buffers

MAX_FILE_BYTES = 1 << 31
MAX_RANK = 8

_MAX_NAME_LENGTH = 80
_INTEGER_INPUTS = {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_ML_DTYPES: dict[str, type[np.generic]] = {
    "BFLOAT16": ml_dtypes.bfloat16,
    "INT2": ml_dtypes.int2,
    "INT4": ml_dtypes.int4,
    "UINT4": ml_dtypes.uint4,
}
_PACKED_BITS = {"INT2": 2, "INT4": 4, "UINT4": 4}
"""The width of each type that packs several values in a byte, the first in the lowest bits."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TfliteTensor:
    index: int
    name: str
    shape: Shape
    signature: tuple[int | None, ...]
    """The shape with `None` for each dynamic axis, for which `shape` has a placeholder size."""
    type: str
    """The schema's name for the element type, such as `INT8`."""
    scales: FloatArray
    """The quantization scales: one, or one per index of `quantized_axis`. Empty if unquantized."""
    zero_points: Array
    quantized_axis: int
    raw_data: Array | None
    """A constant's bytes, or `None` for any other tensor."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def has_dynamic_batch(self) -> bool:
        return self.signature[:1] == (None,) and self.shape[0] == 1

    @property
    def is_float(self) -> bool:
        return "FLOAT" in self.type

    @property
    def is_quantized(self) -> bool:
        return self.scales.size > 0 and not self.is_float

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_ML_DTYPES.get(self.type) or self.type.lower())

    def unpack_values(self) -> Array:
        """Return a constant's values without dequantizing them."""
        assert self.raw_data is not None
        size, bits = prod(self.shape), _PACKED_BITS.get(self.type, 8 * self.dtype.itemsize)
        byte_count = (size * bits + 7) // 8
        if len(self.raw_data) != byte_count:
            raise SystolixError(
                f"the file is corrupt: {format_tensor_name(self.name)} "
                f"is {format_shape(self.shape)} {self.type}, "
                f"but holds {len(self.raw_data):,} bytes instead of {byte_count:,}"
            )
        if self.type in _PACKED_BITS:
            data = self.raw_data.view(np.uint8 if self.type.startswith("U") else np.int8)
            fields = [data << (8 - bits - offset) >> (8 - bits) for offset in range(0, 8, bits)]
            return np.stack(fields, 1).ravel()[:size].reshape(self.shape)
        return self.raw_data.view(self.dtype).reshape(self.shape)

    def to_float(self) -> FloatArray:
        """Return a constant's values as float32, dequantized if it is quantized."""
        values = self.unpack_values().astype(np.float32)
        if not self.is_quantized:
            return values
        values -= self._reshape_for_broadcast(self.zero_points.astype(np.float32))
        values *= self._reshape_for_broadcast(self.scales)
        return values

    def make_constant(self, values: FloatArray) -> TfliteTensor:
        """Return a copy of this quantized tensor that is the constant nearest to `values`."""
        limits = np.iinfo(self.dtype)
        quantized_values = np.rint(
            values / self._reshape_for_broadcast(self.scales)
        ) + self._reshape_for_broadcast(self.zero_points)
        stored_values = quantized_values.clip(limits.min, limits.max).astype(self.dtype)
        return replace(self, raw_data=stored_values.ravel().view(np.uint8))

    def _reshape_for_broadcast(self, values: Array) -> Array:
        # In old files a bias declares the quantized axis of its weights.
        broadcast_shape = [
            -1 if axis == self.quantized_axis or self.rank == 1 else 1 for axis in range(self.rank)
        ]
        return values.reshape(broadcast_shape)


@dataclass(frozen=True, kw_only=True, eq=False)
class TfliteOperator:
    index: int
    kind: str
    """The built-in operator's name, such as `CONV_2D`, or `custom:NAME`."""
    inputs: tuple[TfliteTensor | None, ...]
    outputs: tuple[TfliteTensor, ...]
    options: Any
    """The schema's options table for this operator, or `None`."""

    @property
    def name(self) -> str:
        return f"{self.kind.lower()}_{self.index}"

    @property
    def output(self) -> TfliteTensor:
        return self.outputs[0]

    def get_input(self, position: int = 0) -> TfliteTensor:
        if (tensor := self.get_optional_input(position)) is None:
            raise SystolixError(f"the file is corrupt: {self.name} has no input {position}")
        return tensor

    def get_optional_input(self, position: int) -> TfliteTensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def get_option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.options, name, default)


class TfliteFile:
    """The input, outputs and operators of a TFLite model's first subgraph."""

    def __init__(self, flatbuffer: bytes, path: Path) -> None:
        """`path` locates any external buffers, which `self.flatbuffer` then embeds."""
        if flatbuffer[4:8] != IDENTIFIER:
            raise SystolixError(
                f"it does not begin with the TFLite identifier {IDENTIFIER.decode()}"
            )
        self.flatbuffer, self._path = flatbuffer, path
        self._tensors: dict[int, TfliteTensor] = {}
        self._names: set[str] = set()
        try:
            self._model = unpack_model(flatbuffer)
            max_bytes = MAX_FILE_BYTES - len(flatbuffer)
            self.external_files = inline_external_buffers(self._model, path, max_bytes)
            if self.external_files:
                self.flatbuffer = pack_model(self._model)
            self._graph = graph = self._model.subgraphs[0]
            inputs = [self._get_tensor(index) for index in graph.inputs]
            self.outputs = list(dict.fromkeys(map(self._get_tensor, graph.outputs)))
            self.operators = [self._parse_operator(*item) for item in enumerate(graph.operators)]
        except (struct.error, IndexError, TypeError, ValueError) as error:
            raise SystolixError(
                "the file is truncated or corrupt; download or convert it again"
            ) from error
        if len(inputs) != 1:
            names = format_names([item.name for item in inputs]) or "none"
            raise SystolixError(f"a model needs exactly one input; this has {names}")
        self.input = inputs[0]
        if not self.input.is_float and self.input.type not in _INTEGER_INPUTS:
            raise SystolixError(
                f"its input is {self.input.type}; convert the model with a float or integer input"
            )

    @classmethod
    def from_path(cls, path: Path) -> TfliteFile:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise SystolixError(f"it has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        return cls(path.read_bytes(), path)

    def extract_subgraph(
        self, operators: Sequence[TfliteOperator], outputs: Sequence[TfliteTensor]
    ) -> bytes:
        """Return a flatbuffer with only `operators`, and with `outputs` as its outputs."""
        model = unpack_model(self.flatbuffer)
        graph = model.subgraphs[0]
        graph.operators = [graph.operators[operator.index] for operator in operators]
        graph.outputs = [tensor.index for tensor in outputs]
        # LiteRT looks up every operator that the file lists, even if nothing uses it.
        model.operatorCodes = [
            model.operatorCodes[operator.opcodeIndex] for operator in graph.operators
        ]
        for position, operator in enumerate(graph.operators):
            operator.opcodeIndex = position
        model.subgraphs, model.signatureDefs = [graph], None
        return pack_model(model)

    def replace_shapes(self, shapes: dict[int, Shape]) -> TfliteFile:
        """Return a copy in which the tensors have `shapes`, which is keyed by tensor index."""
        model = unpack_model(self.flatbuffer)
        for index, tensor in enumerate(model.subgraphs[0].tensors):
            tensor.shape = shapes.get(index, tensor.shape)
        return TfliteFile(pack_model(model), self._path)

    def _get_tensor(self, index: int) -> TfliteTensor:
        if index not in self._tensors:
            if not 0 <= index < len(self._graph.tensors):
                raise SystolixError(f"the file is corrupt: it has no tensor {index}")
            self._tensors[index] = self._parse_tensor(int(index), self._graph.tensors[index])
        return self._tensors[index]

    def _parse_tensor(self, index: int, table: Any) -> TfliteTensor:
        name = (table.name or b"").decode(errors="replace")
        if not name or name in self._names:
            name = f"{name or 'tensor'}#{index}"
        self._names.add(name)
        sizes = () if table.shape is None else table.shape
        if len(sizes) > MAX_RANK or min(sizes, default=0) < 0:
            raise SystolixError(
                f"the file is corrupt: {format_tensor_name(name)} has rank {len(sizes)} "
                f"(the limit is {MAX_RANK}) and smallest size {min(sizes)}"
            )
        shape = tuple(map(int, sizes))
        if 0 not in shape:
            check_shape(f"the tensor {format_tensor_name(name)}", shape)
        quantization = table.quantization or import_schema().QuantizationParametersT()
        if table.sparsity is not None or quantization.details is not None:
            raise SystolixError(
                f"{format_tensor_name(name)} is sparse or block-quantized; "
                "convert the model without that option"
            )
        scales = np.asarray(() if quantization.scale is None else quantization.scale, np.float32)
        type_name = get_enum_name("TensorType", table.type)
        if type_name.startswith("FLOAT8") and (scales != 1).any():
            raise SystolixError(
                f"{format_tensor_name(name)} is {type_name} with a scale; "
                "convert the model to int8 or float"
            )
        has_signature = table.shapeSignature is not None and len(table.shapeSignature)
        signature = table.shapeSignature if has_signature else shape
        has_zero_points = quantization.zeroPoint is not None and len(quantization.zeroPoint)
        return TfliteTensor(
            index=index,
            name=name,
            shape=shape,
            signature=tuple(int(size) if size > 0 else None for size in signature),
            type=type_name,
            scales=scales,
            zero_points=np.asarray(quantization.zeroPoint if has_zero_points else [0], np.int64),
            quantized_axis=quantization.quantizedDimension,
            raw_data=self._model.buffers[table.buffer].data,
        )

    def _parse_operator(self, index: int, table: Any) -> TfliteOperator:
        code = self._model.operatorCodes[table.opcodeIndex]
        kind = get_enum_name("BuiltinOperator", max(code.builtinCode, code.deprecatedBuiltinCode))
        if kind == "CUSTOM":
            kind = f"custom:{(code.customCode or b'').decode(errors='replace')}"
        inputs = () if table.inputs is None else table.inputs
        return TfliteOperator(
            index=index,
            kind=kind,
            inputs=tuple(
                None if tensor_index == -1 else self._get_tensor(tensor_index)
                for tensor_index in inputs
            ),
            outputs=tuple(map(self._get_tensor, () if table.outputs is None else table.outputs)),
            options=table.builtinOptions,
        )


def format_tensor_name(name: str) -> str:
    """Shorten and quote a tensor name. TensorFlow joins fused tensors' names with semicolons."""
    return repr(name.partition(";")[0][:_MAX_NAME_LENGTH])


def get_enum_name(enum: str, value: int) -> str:
    """Return the name of `value` in the schema's enumeration `enum`."""
    if value not in _get_enum_names(enum):
        raise SystolixError(
            f"the schema has no {enum} {value}: the file is corrupt, or LiteRT is too old"
        )
    return _get_enum_names(enum)[value]


@cache
def _get_enum_names(enum: str) -> dict[int, str]:
    members = vars(getattr(import_schema(), enum)).items()
    return {value: name for name, value in members if not name.startswith("_")}
