"""Runs ONNX models under ONNX Runtime with graph optimizations disabled.

It is used for host nodes, constant folding, and the float reference of imported models.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..formats import Array, FloatArray
from ..support.errors import SystolixError

_FATAL_LOG_LEVEL = 4


class OnnxRunner:
    """Runs a serialized ONNX model with float32 inputs and outputs, batched on axis 0."""

    def __init__(self, onnx: bytes) -> None:
        with _translate_errors():
            self._session = _make_session(onnx, is_reused=True)
        self._input_names = [value_info.name for value_info in self._session.get_inputs()]
        self._output_names = [value_info.name for value_info in self._session.get_outputs()]
        declared_batch = self._session.get_inputs()[0].shape[0]
        self._batch_size = declared_batch if isinstance(declared_batch, int) else 1

    def run(self, inputs: Sequence[FloatArray]) -> dict[str, FloatArray]:
        """Return each output as `[sample_count, value_count]`, whatever the model's batch size."""
        sample_count = len(inputs[0])
        batch_outputs = []
        for start in range(0, sample_count, self._batch_size):
            # Wrap around to pad the last batch.
            indices = np.arange(start, start + self._batch_size) % sample_count
            feed = {
                name: np.ascontiguousarray(x[indices], np.float32)
                for name, x in zip(self._input_names, inputs, strict=True)
            }
            with _translate_errors():
                batch_outputs.append(
                    [y.reshape(self._batch_size, -1) for y in self._session.run(None, feed)]
                )
        outputs = (
            np.concatenate(output)[:sample_count] for output in zip(*batch_outputs, strict=True)
        )
        return dict(zip(self._output_names, outputs, strict=True))


def evaluate_onnx(onnx: bytes, feed: Mapping[str, Array]) -> list[Array]:
    """Run a serialized model once, with inputs of any type and shape, and return its outputs."""
    with _translate_errors():
        return list(_make_session(onnx, is_reused=False).run(None, feed))


def _make_session(onnx: bytes, *, is_reused: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_LOG_LEVEL
    # The unoptimized graph is the reference, and some fusions change its results.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Idle threads would otherwise spin and take CPU time from numpy's.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not is_reused:  # For one run, a thread pool and an arena cost more than they save.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        raise SystolixError(f"ONNX Runtime failed: {' '.join(str(error).split())}") from error
