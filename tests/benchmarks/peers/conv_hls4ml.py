"""A convolution by hls4ml's bit-accurate `predict`. Compiling it is not timed."""

import resource

import numpy as np
from exchange import read_task, time_fastest_call, write_result
from hls4ml.model import ModelGraph
from hls4ml.utils.config import create_config


def format_ap_fixed(bits, frac):
    return f"ap_fixed<{bits},{bits - frac}>"


# Its C++ keeps whole tensors on the stack.
resource.setrlimit(resource.RLIMIT_STACK, (resource.getrlimit(resource.RLIMIT_STACK)[1],) * 2)

task = read_task()
height, width, channels = task.image.shape
kernel_height, kernel_width, _, kernels = task.weights.shape
sum_frac = task.input_frac + task.weight_frac
layers = [
    {"class_name": "InputLayer", "name": "image", "input_shape": [height, width, channels]},
    {
        "class_name": "Conv2D",
        "name": "conv",
        "data_format": "channels_last",
        "weight_data": task.weights * 2.0**-task.weight_frac,
        "bias_data": task.bias * 2.0**-sum_frac,
        "use_bias": True,
        "n_chan": channels,
        "n_filt": kernels,
        "in_height": height,
        "in_width": width,
        "filt_height": kernel_height,
        "filt_width": kernel_width,
        "stride_height": task.stride,
        "stride_width": task.stride,
        "out_height": (height - kernel_height) // task.stride + 1,
        "out_width": (width - kernel_width) // task.stride + 1,
        **{f"pad_{side}": 0 for side in ("top", "bottom", "left", "right")},
    },
]
precisions = {
    "weight": format_ap_fixed(task.bits, task.weight_frac),
    "bias": format_ap_fixed(task.sum_bits, sum_frac),
    "accum": format_ap_fixed(task.sum_bits, sum_frac),
    # Saturating to an unsigned format is the ReLU.
    "result": f"ap_ufixed<{task.bits},{task.bits - task.output_frac},AP_RND_CONV,AP_SAT>",
}
config = create_config("hls4ml", backend="Vitis", io_type="io_stream")
config["HLSConfig"] = {
    "Model": {
        "Precision": format_ap_fixed(task.bits, task.input_frac),
        "ReuseFactor": 1,
        "Strategy": "Resource",
    },
    "LayerName": {"conv": {"Precision": precisions}},
}
model = ModelGraph.from_layer_list(config, layers)
model.compile()

image = np.ascontiguousarray(task.image * 2.0**-task.input_frac, np.float32)
outputs, seconds = time_fastest_call(lambda: model.predict(image))
write_result(quantized_values=outputs * 2.0**task.output_frac, seconds=seconds)
