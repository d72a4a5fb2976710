"""The text form and verifier of `Network` and `FixedNetwork`, and the parts that all graphs share.

Every front-end representation prints one line per tensor, with default attributes omitted:

    y: 4x6x6 = Conv(x, weights=<4x3x3x3>, bias=[0, 0, 0, 0], window=Window(kernel=[3, 3]))
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from ..formats import Format
from ..ops import Layer
from ..ops.window import Shape, Window
from ..support.errors import SystolixError
from ..support.ir_trace import IrError, check_invariant
from .fixed import FixedNetwork
from .network import Network

MAX_PRINTED_VALUES = 8
"""A larger array or sequence is printed as its shape, such as `<4x3x3x3>`."""
_LINK_FIELDS = ("name", "input", "inputs")
"""The fields of a layer that are printed as its result and its operands."""


def format_dimensions(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def format_value(value: Any) -> str:
    match value:
        case Enum() | Format():
            return str(value)
        case float() | np.floating():
            return f"{value + 0:.6g}"  # Adding 0 turns -0.0 into 0.0.
        case np.ndarray() if value.size > MAX_PRINTED_VALUES:
            return f"<{format_dimensions(value.shape)}>"
        case np.ndarray():
            return format_value(value.ravel().tolist() if value.ndim else value.item())
        case frozenset():
            return format_value(sorted(value))
        case bytes():
            return "<bytes>"
        case tuple() | list() | range() if len(value) > MAX_PRINTED_VALUES:
            return f"<{len(value)}>"
        case tuple() | list() | range():
            return f"[{', '.join(map(format_value, value))}]"
    return format_call(value) if is_dataclass(value) else repr(value)


def format_call(instance: Any, operands: Iterable[str] = (), *, omit: Sequence[str] = ()) -> str:
    """Return a dataclass as `Type(operands, field=value)`, without the fields in `omit`."""
    return (
        f"{type(instance).__name__}"
        f"({', '.join([*operands, *_format_fields(instance, (*_LINK_FIELDS, *omit))])})"
    )


def format_layer(layer: Layer, shape: Shape) -> str:
    return f"{layer.name}: {format_dimensions(shape)} = {format_call(layer, layer.input_names)}"


def _format_fields(instance: Any, omit: Sequence[str]) -> Iterator[str]:
    defaults = {field.name: field.default for field in fields(instance)}
    if isinstance(instance, Window):
        defaults = vars(Window.from_kernel(instance.kernel)) | {"kernel": MISSING}
    for name, default in defaults.items():
        text = format_value(getattr(instance, name))
        if name not in omit and text != format_value(default):
            yield f"{name}={text}"


def verify_dataflow(
    inputs: Iterable[str], steps: Iterable[tuple[str, Sequence[str]]], outputs: Iterable[str]
) -> None:
    """Check that each tensor is defined once and before its uses, and that `outputs` are defined.

    Each of `steps` is a result's name and its operands' names, in execution order.
    """
    defined = set(inputs)
    for name, operands in steps:
        for operand in operands:
            check_invariant(operand in defined, f"{name} uses {operand} before its definition")
        check_invariant(name not in defined, f"{name} is defined twice")
        defined.add(name)
    for name in outputs:
        check_invariant(name in defined, f"output {name} is not defined")


def verify_liveness(steps: Sequence[tuple[str, Sequence[str]]], outputs: Iterable[str]) -> None:
    """Check that the result of each of `steps` is an operand or one of `outputs`."""
    used = {*outputs, *(operand for _, operands in steps for operand in operands)}
    for name, _ in steps:
        check_invariant(name in used, f"{name} is dead: no output depends on it")


def verify_shape(name: str, recorded: Shape, inferred: Shape) -> None:
    check_invariant(
        recorded == inferred,
        f"{name} has shape {list(recorded)}, but its operands give {list(inferred)}",
    )


@dataclass(frozen=True)
class NetworkIr:
    """Adapts a float network to `trace_ir`."""

    network: Network

    def to_text(self) -> str:
        return _format_network(self.network, {})

    def verify_invariants(self) -> None:
        network = self.network
        steps = [(layer.name, layer.input_names) for layer in network.layers]
        verify_dataflow(network.input_names, steps, network.outputs)
        for layer in network.layers:
            try:
                inferred = layer.infer_checked_shape(network.shapes)
            except SystolixError as error:
                raise IrError(f"{layer.name}: {error}") from error
            verify_shape(layer.name, network.shapes[layer.name], inferred)


@dataclass(frozen=True)
class FixedNetworkIr:
    """Adapts a quantized network to `trace_ir`."""

    fixed: FixedNetwork

    def to_text(self) -> str:
        """Return the float network's text, with each tensor's quantization indented below it."""
        fixed = self.fixed
        details = {
            name: [f"format {tensor_format}"] for name, tensor_format in fixed.formats.items()
        }
        for name, params in fixed.channel_params.items():
            details[name].append(format_call(params))
        for layer in fixed.core_layers:
            details[layer.layer.name].append(format_call(layer, omit=["layer"]))
        return _format_network(fixed.network, details)

    def verify_invariants(self) -> None:
        fixed, network = self.fixed, self.fixed.network
        NetworkIr(network).verify_invariants()
        for name in fixed.formats:
            check_invariant(name in network.shapes, f"{name} has a format, but is not defined")
        for layer in network.core_layers:
            for name in (*layer.input_names, layer.name):
                check_invariant(name in fixed.formats, f"core tensor {name} has no format")


def _format_network(network: Network, details: Mapping[str, Sequence[str]]) -> str:
    shapes = network.shapes
    lines = {
        name: f"input {name}: {format_dimensions(shapes[name])}" for name in network.input_names
    }
    lines |= {layer.name: format_layer(layer, shapes[layer.name]) for layer in network.layers}
    entries = ("\n    ".join([line, *details.get(name, ())]) for name, line in lines.items())
    return "\n".join([*entries, f"output {', '.join(network.outputs)}"])
