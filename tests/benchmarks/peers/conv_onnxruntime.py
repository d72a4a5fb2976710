"""A convolution by QLinearConv, channels last as its kernels prefer."""

import numpy as np
from exchange import read_task, time_fastest_call, write_result
from onnx import TensorProto, helper, numpy_helper
from sessions import make_session_function

task = read_task()
weight_type = np.dtype(task.weight_type)
weight_zero = 128 if weight_type == np.uint8 else 0
constants = {
    "input_scale": np.float32(2.0**-task.input_frac),
    "input_zero": np.uint8(128),
    "weights": (task.weights.transpose(3, 2, 0, 1) + weight_zero).astype(weight_type),
    "weight_scale": np.float32(2.0**-task.weight_frac),
    "weight_zero": weight_type.type(weight_zero),
    "output_scale": np.float32(2.0**-task.output_frac),
    "output_zero": np.uint8(0),
    "bias": task.bias.astype(np.int32),
}
# Its optimiser cancels these transposes against those that it would put round the kernel.
graph = helper.make_graph(
    [
        helper.make_node("Transpose", ["image"], ["x"], perm=[0, 3, 1, 2]),
        helper.make_node("QLinearConv", ["x", *constants], ["y"], strides=[task.stride] * 2),
        helper.make_node("Transpose", ["y"], ["quantized_values"], perm=[0, 2, 3, 1]),
    ],
    "conv",
    [helper.make_tensor_value_info("image", TensorProto.UINT8, [1, *task.image.shape])],
    [helper.make_tensor_value_info("quantized_values", TensorProto.UINT8, None)],
    [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
)
model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
convolve = make_session_function(model.SerializeToString())

image = (task.image[None] + 128).astype(np.uint8)
quantized_values, seconds = time_fastest_call(lambda: convolve(image))
write_result(quantized_values=quantized_values, seconds=seconds)
