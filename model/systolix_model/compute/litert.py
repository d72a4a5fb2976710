"""Runs TFLite models under LiteRT, for the float side of comparisons and for shape inference."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from ..formats import FloatArray
from ..formats.affine import AffineQuantParams
from ..support.errors import SystolixError, get_first_line
from ..support.extras import make_missing_extra_error


def import_litert(module: str) -> ModuleType:
    """Import `ai_edge_litert.<module>`, or raise an error that names the `tflite` extra."""
    try:
        return import_module(f"ai_edge_litert.{module}")
    except ImportError as error:
        raise make_missing_extra_error(
            f"TFLite models need LiteRT ({get_first_line(error)})", "tflite"
        ) from error


class TfliteRunner:
    """Runs a TFLite model on float values, quantizing its input and dequantizing its outputs."""

    def __init__(self, flatbuffer: bytes) -> None:
        with _translate_errors():
            self._interpreter = _make_interpreter(flatbuffer, keep_tensors=False)
        (self._input,) = self._interpreter.get_input_details()

    def run(self, samples: FloatArray) -> list[FloatArray]:
        """Return each output as `[sample_count, value_count]`, whatever the model's batch size."""
        interpreter, shape = self._interpreter, self._input["shape"]
        batch_size, batch_outputs = prod(shape) // samples[0].size, []
        for start in range(0, len(samples), batch_size):
            # Wrap around to pad the last batch.
            indices = np.arange(start, start + batch_size) % len(samples)
            with _translate_errors():
                interpreter.set_tensor(self._input["index"], self._quantize_input(samples[indices]))
                interpreter.invoke()
            outputs = interpreter.get_output_details()
            batch_outputs.append(
                [self._dequantize_output(output).reshape(batch_size, -1) for output in outputs]
            )
        return [
            np.concatenate(output)[: len(samples)] for output in zip(*batch_outputs, strict=True)
        ]

    def _quantize_input(self, values: FloatArray) -> Any:
        quantization = _get_quantization(self._input)
        input_values = (
            quantization.quantize_values(values)
            if quantization
            else values.astype(self._input["dtype"])
        )
        return input_values.reshape(self._input["shape"])

    def _dequantize_output(self, output: dict[str, Any]) -> FloatArray:
        quantization, values = (
            _get_quantization(output),
            self._interpreter.get_tensor(output["index"]),
        )
        return (
            quantization.dequantize_values(values)
            if quantization
            else np.asarray(values, np.float32)
        )


def _get_quantization(details: dict[str, Any]) -> AffineQuantParams | None:
    """Return an integer tensor's quantization parameters, or `None` for a float tensor."""
    if not np.issubdtype(details["dtype"], np.integer):
        return None
    scale, zero_point = details["quantization"]
    return AffineQuantParams(
        dtype=np.dtype(details["dtype"]).name, scale=scale or 1, zero_point=zero_point
    )


def infer_tensor_shapes(flatbuffer: bytes) -> dict[int, tuple[int, ...]]:
    """Run the model once on zeros, and return each tensor's shape by tensor index."""
    with _translate_errors():
        interpreter = _make_interpreter(flatbuffer, keep_tensors=True)
        for input_details in interpreter.get_input_details():
            interpreter.set_tensor(
                input_details["index"], np.zeros(input_details["shape"], input_details["dtype"])
            )
        interpreter.invoke()
        details = interpreter.get_tensor_details()
    return {tensor["index"]: tuple(tensor["shape"].tolist()) for tensor in details}


def _make_interpreter(flatbuffer: bytes, *, keep_tensors: bool) -> Any:
    module = import_litert("interpreter")
    interpreter = module.Interpreter(
        model_content=flatbuffer,
        # Use the built-in kernels, because the default delegate prints a log line.
        experimental_op_resolver_type=module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=keep_tensors,
    )
    interpreter.allocate_tensors()
    return interpreter


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise SystolixError(f"LiteRT failed: {' '.join(str(error).split())}") from error
