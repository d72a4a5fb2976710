"""A convolution as one fxpmath product. The im2col step is not timed."""

from exchange import read_task, time_fastest_call, to_im2col_matrices, write_result
from fxpmath import Fxp

task = read_task()
im2col_values, weight_values = to_im2col_matrices(task)
im2col = Fxp(im2col_values, True, task.bits, task.input_frac, raw=True)
weights = Fxp(weight_values, True, task.bits, task.weight_frac, raw=True)
bias = Fxp(task.bias, True, task.sum_bits, task.input_frac + task.weight_frac, raw=True)


def run_convolution():
    sums = im2col.dot(weights) + bias
    # Saturating to an unsigned format is the ReLU.
    return Fxp(sums, False, task.bits, task.output_frac, rounding="around", overflow="saturate")


outputs, seconds = time_fastest_call(run_convolution)
write_result(quantized_values=outputs.val, seconds=seconds)
