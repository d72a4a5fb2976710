"""A convolution with APyTypes. Only its matrix product is timed."""

import numpy as np
from apytypes import APyFixedArray, QuantizationMode, reset_thread_pool
from exchange import read_task, time_fastest_call, to_im2col_matrices, write_result


def to_fixed_array(quantized_values, bits, frac):
    return APyFixedArray.from_array(quantized_values * 2.0**-frac, bits=bits, frac_bits=frac)


reset_thread_pool(1)
task = read_task()
im2col_values, weight_values = to_im2col_matrices(task)
im2col = to_fixed_array(im2col_values, task.bits, task.input_frac)
weights = to_fixed_array(weight_values, task.bits, task.weight_frac)
products, seconds = time_fastest_call(lambda: im2col @ weights)

sums = products + to_fixed_array(task.bias, task.sum_bits, task.input_frac + task.weight_frac)
rounded = sums.cast(
    bits=task.sum_bits, frac_bits=task.output_frac, quantization=QuantizationMode.TIES_EVEN
)
quantized_values = np.clip(rounded.to_numpy() * 2.0**task.output_frac, 0, 2**task.bits - 1)
write_result(quantized_values=quantized_values, seconds=seconds)
