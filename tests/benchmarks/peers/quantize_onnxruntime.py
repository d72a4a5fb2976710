"""A network's outputs in float, and after static 8-bit quantization by each of `METHODS`."""

import numpy as np
import onnx
from exchange import read_task, write_result
from onnxruntime import quantization
from sessions import make_session_function

FIRST_OPSET_BY_CHANNEL = 13
METHODS = (quantization.CalibrationMethod.MinMax, quantization.CalibrationMethod.Percentile)
CALIBRATION_CHUNK_SIZE = 5
"""ONNX Runtime keeps every tensor of this many images in memory while it calibrates."""


class Calibration(quantization.CalibrationDataReader):
    def __len__(self):
        return len(task.calibration)

    def set_range(self, start_index, end_index):
        self.feeds = ({source: image[None]} for image in task.calibration[start_index:end_index])

    def get_next(self):
        return next(self.feeds, None)


def compute_outputs(model, **settings):
    network = make_session_function(model, **settings)
    return np.concatenate([network(image[None]) for image in task.images])


task = read_task()
model = onnx.load(task.model)
source = model.graph.input[0].name
if max(opset.version for opset in model.opset_import if not opset.domain) < FIRST_OPSET_BY_CHANNEL:
    model = onnx.version_converter.convert_version(model, FIRST_OPSET_BY_CHANNEL)
onnx.save(model, "float.onnx")
quantization.quant_pre_process("float.onnx", "folded.onnx", skip_symbolic_shape=True)

outputs = {"float": compute_outputs(task.model)}
for method in METHODS:
    quantization.quantize_static(
        "folded.onnx",
        "int8.onnx",
        Calibration(),
        per_channel=True,
        calibrate_method=method,
        extra_options={"CalibStridedMinMax": CALIBRATION_CHUNK_SIZE},
    )
    # Its fused integer kernels lose accuracy on processors that lack VNNI.
    outputs[method.name] = compute_outputs("int8.onnx", disable_quant_qdq="1")
write_result(**outputs)
