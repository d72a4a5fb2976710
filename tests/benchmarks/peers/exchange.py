"""What the peers' scripts share. They can import only this, numpy and their peer."""

import time
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MIN_CALL_COUNT = 3
MIN_TOTAL_SECONDS = 1.0


def read_task():
    with np.load("task.npz") as task:
        return SimpleNamespace(
            **{name: value if value.ndim else value.item() for name, value in task.items()}
        )


def write_result(**arrays):
    np.savez("result.npz", **arrays)


def time_fastest_call(call):
    """Return the result of `call` and its minimum CPU time. Systolix is timed the same way."""
    times = []
    while len(times) < MIN_CALL_COUNT or sum(times) < MIN_TOTAL_SECONDS:
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return result, min(times)


def to_im2col_matrices(task):
    """A convolution's padded image and weights as `[pixels, taps]` and `[taps, kernels]`."""
    *kernel, kernels = task.weights.shape
    windows = sliding_window_view(task.image, kernel)[:: task.stride, :: task.stride]
    weights = task.weights.reshape(-1, kernels)
    return windows.reshape(-1, len(weights)), weights
