"""An operator that the core does not support. The host CPU runs it in float with ONNX Runtime."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..compute.layer_cache import cache_per_layer
from ..compute.onnx_runtime import OnnxRunner
from ..formats import Array, FloatArray
from ..support.errors import SystolixError, prefix_layer_errors
from .common.stored import Stored
from .fixed import ChunkObserver, ParameterlessLayer
from .layer import VariadicLayer
from .shapes import check_finite
from .tensors import Shapes, Tensors, TensorTypes
from .window import Shape


@dataclass(frozen=True, kw_only=True)
class HostNode(ParameterlessLayer, VariadicLayer):
    """`onnx` is a serialized ONNX model with one output."""

    operator: str
    shape: Shape
    onnx: bytes
    macs: int = 0
    reason: str = ""
    """Why the core cannot run it, as a clause for a note. Empty if unknown."""
    detail: str = ""
    """A description of its constants, if a pass created the node."""

    stored: ClassVar[Stored] = Stored(
        "host",
        operator="operator",
        inputs="inputs",
        shape="shape",
        onnx="onnx",
        macs="macs",
        reason="reason",
        detail="detail",
    )

    @property
    def kind(self) -> str:
        return self.operator

    @property
    def operation(self) -> str:
        """A description of the computation, for whoever implements it on the host."""
        return f"{self.operator} {self.detail}".rstrip()

    def infer_shape(self, shapes: Shapes) -> Shape:
        return self.shape

    def count_macs(self, shapes: Shapes) -> int:
        return self.macs

    def run_float(self, shapes: Shapes, tensors: Mapping[str, FloatArray]) -> FloatArray:
        with prefix_layer_errors(self.name):
            (output,) = _get_runner(self).run([tensors[name] for name in self.inputs]).values()
            check_finite("its output", output)
        return output.reshape(len(output), *self.shape)

    def check_consistency(self, types: TensorTypes) -> None:
        if scaled_names := types.channel_params.keys() & {self.name, *self.inputs}:
            raise SystolixError(
                f"the host reads or writes {min(scaled_names)!r}, which has channel_params"
            )

    def run_fixed(
        self, types: TensorTypes, tensors: Tensors, observe: ChunkObserver | None = None
    ) -> Array:
        float_inputs = {name: types.dequantize_tensor(name, tensors[name]) for name in self.inputs}
        values = self.run_float(types.shapes, float_inputs)
        if observe is not None and self.name in types.formats:
            observe(None, np.rint(values / np.float64(types.formats[self.name].scale)))
        return types.quantize_tensor(self.name, values)


@cache_per_layer
def _get_runner(node: HostNode) -> OnnxRunner:
    return OnnxRunner(node.onnx)
