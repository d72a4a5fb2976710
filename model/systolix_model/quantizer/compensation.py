"""Rounding weights so that their errors cancel on real inputs.

Weights are rounded one input at a time, and each absorbs part of the error of those already
rounded, as far as their inputs are correlated. This is the method of GPTQ, in the form that needs
only a Cholesky factor of the inputs' covariance. The bias absorbs the mean error.

A *window* is the vector of inputs for one output pixel: one row of the im2col matrix.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..formats import FloatArray, Format, IntArray
from ..ops import Linear
from ..ops.common.linear import Im2colLinear
from ..ops.common.sliding import to_channels_last

MAX_REDUCTION_LENGTH = 2304
"""Longer reductions are compensated in parts, so that time and memory stay linear in them."""
_TARGET_WINDOW_COUNT, _TARGET_WINDOWS_PER_INPUT = 8192, 16
_MAX_WINDOW_STRIDE = 64
_DAMPING = 0.001
_SCARCITY_DAMPING = 0.1
"""Extra damping, times inputs per observed window. With few windows, rounding tends to nearest."""
_REGRESSION_DAMPING = 100
"""The same for regression. It is larger, since the errors within one sample are correlated."""
_SUMMATION_ERROR = 1e-4
"""The relative error of a second moment. Adding it keeps the covariance positive definite."""
_PRIOR_WINDOWS = 16
"""Means are shrunk toward zero by this many extra all-zero windows."""
_BLOCK_SIZE = 64
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class InputMoments:
    """The mean and second moments of a layer's input windows, subsampled if there are many."""

    def __init__(self, layer: Im2colLinear, window_count: int) -> None:
        """`window_count` is the total over all later calls of `add`."""
        self._layer = layer
        _, groups = layer.window_and_groups
        input_count, kernel_count = layer.weights[0].size, len(layer.weights) // groups
        slice_count = -(-input_count // MAX_REDUCTION_LENGTH)
        edges = [input_count * n // slice_count for n in range(slice_count + 1)]
        self._input_slices = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self._products = [np.zeros((groups, n, n), np.float32) for n in np.diff(edges)]
        self._input_sums = np.zeros((groups, input_count))
        self._error_sums = np.zeros((groups, kernel_count))
        self._error_products: FloatArray = np.zeros(())
        self._window_count = 0
        self._scale = 0.0
        surplus_ratio = window_count / max(
            _TARGET_WINDOW_COUNT, _TARGET_WINDOWS_PER_INPUT * input_count
        )
        # An irrational stride does not alias with any row length.
        self._stride = (
            _GOLDEN_RATIO * int(min(surplus_ratio, _MAX_WINDOW_STRIDE) / _GOLDEN_RATIO) or 1
        )

    def add_batch(self, x: FloatArray, errors: FloatArray | None = None) -> None:
        """Accumulate the batch `x`, and the regression target `errors`, shaped as the output."""
        # Any constant scale works. This one keeps the squares within float32's range.
        self._scale = self._scale or float(np.abs(x).max())
        for chunk, taps in self._layer.extract_windows(x / (self._scale or 1), np.float32):
            pixels = taps.shape[: len(chunk)]
            pixel_count = math.prod(pixels)
            window_indices = np.arange(
                min(self._stride, pixel_count) // 2, pixel_count, self._stride
            ).astype(np.intp)
            coordinates = np.unravel_index(np.minimum(window_indices, pixel_count - 1), pixels)
            matrices = self._layer.to_im2col_matrices(taps[coordinates])
            self._window_count += len(window_indices)
            self._input_sums += matrices.sum(axis=1, dtype=np.float64)
            for part, products in zip(self._input_slices, self._products, strict=True):
                products += matrices[..., part].swapaxes(1, 2) @ matrices[..., part]
            if errors is not None:
                window_errors = to_channels_last(errors)[chunk][coordinates].reshape(
                    len(window_indices), len(matrices), -1
                )
                self._error_sums += window_errors.sum(axis=0, dtype=np.float64)
                products = matrices.swapaxes(1, 2) @ window_errors.swapaxes(0, 1)
                self._error_products = self._error_products + products

    def round_with_compensation(
        self, layer: Linear, inverse_scales: FloatArray | None, fracs: IntArray, word_format: Format
    ) -> IntArray:
        """Return the quantized weights of `layer`, with error compensation.

        `inverse_scales` is `[groups, inputs]`, the factors of its windows over the observed ones.
        """
        steps = layer.to_weight_matrices(layer.weights, np.float32)
        steps = np.ldexp(steps, fracs.reshape(len(steps), -1, 1)).swapaxes(1, 2)
        quantized = np.empty(steps.shape, word_format.dtype)
        groups = np.arange(len(steps))[:, None]
        for part, covariance in self._compute_covariances(
            inverse_scales, _DAMPING, _SCARCITY_DAMPING
        ):
            # Inputs of high variance are rounded first, while many remain to absorb their error.
            order = np.argsort(np.einsum("gii->gi", covariance), kind="stable")
            lower = np.linalg.cholesky(
                covariance[groups[..., None], order[..., None], order[:, None]]
            )
            feedback = (lower / np.einsum("gii->gi", lower)[:, None]).astype(np.float32)
            inputs = groups, part.start + order
            quantized[inputs] = _round_with_feedback(steps[inputs], feedback, word_format)
        return layer.from_weight_matrices(quantized.swapaxes(1, 2))

    def compute_mean_error(
        self, layer: Linear, inverse_scales: FloatArray | None, quantized: IntArray, fracs: IntArray
    ) -> FloatArray:
        """Return each kernel's rounding error on the mean input, which is added to its bias."""
        mean = (
            self._compute_mean(self._input_sums)
            * self._scale
            * (1 if inverse_scales is None else inverse_scales)
        )
        exact, rounded = (
            np.einsum("gnk,gk->gn", layer.to_weight_matrices(weights, weights.dtype), mean).ravel()
            for weights in (layer.weights, quantized)
        )
        return np.asarray(exact - np.ldexp(rounded, -fracs))

    def solve_regression(self) -> tuple[FloatArray, FloatArray]:
        """Return the least-squares weights and bias from the windows to the errors."""
        mean, mean_error = (
            self._compute_mean(self._input_sums),
            self._compute_mean(self._error_sums),
        )
        cross_covariance = self._error_products - self._input_sums[..., None] * mean_error[:, None]
        covariances = self._compute_covariances(None, _DAMPING, _REGRESSION_DAMPING)
        solved = [
            np.linalg.solve(covariance, cross_covariance[:, part])
            for part, covariance in covariances
        ]
        # Each input slice is regressed on the errors separately, so the results are averaged.
        slopes = np.concatenate(solved, axis=1) / len(solved)
        bias = mean_error - np.einsum("gkn,gk->gn", slopes, mean)
        return self._layer.from_weight_matrices(
            slopes.swapaxes(1, 2) / (self._scale or 1)
        ), bias.ravel()

    def _compute_mean(self, sums: FloatArray) -> FloatArray:
        return sums / (self._window_count + _PRIOR_WINDOWS)

    def _compute_covariances(
        self, inverse_scales: FloatArray | None, damping: float, scarcity_damping: float
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Yield each input slice with its damped covariance, not divided by the window count."""
        for part, products in zip(self._input_slices, self._products, strict=True):
            sums = self._input_sums[:, part]
            moments = np.nan_to_num(products, posinf=0, neginf=0).astype(np.float64)
            diagonal = np.einsum("gii->gi", moments)
            diagonal *= 1 + _SUMMATION_ERROR
            moments -= sums[..., None] * self._compute_mean(sums)[:, None]
            if inverse_scales is not None:
                moments *= inverse_scales[:, part, None] * inverse_scales[:, None, part]
            relative_damping = damping + scarcity_damping * diagonal.shape[1] / self._window_count
            power = diagonal.mean(axis=1, keepdims=True)
            diagonal += np.where(power > 0, relative_damping * power, 1)
            yield part, moments


def _round_with_feedback(
    steps: FloatArray, feedback: FloatArray, word_format: Format
) -> FloatArray:
    """Round `[groups, inputs, kernels]` from the last input to the first, in blocks."""
    errors, quantized = np.zeros_like(steps), np.empty_like(steps)
    for end in range(steps.shape[1], 0, -_BLOCK_SIZE):
        start = max(end - _BLOCK_SIZE, 0)
        targets = (
            steps[:, start:end] + feedback[:, end:, start:end].swapaxes(1, 2) @ errors[:, end:]
        )
        for k in reversed(range(start, end)):
            recent = feedback[:, None, k + 1 : end, k] @ errors[:, k + 1 : end]
            nearest = np.rint(targets[:, k - start] + recent[:, 0])
            quantized[:, k] = np.clip(nearest, word_format.quant_min, word_format.quant_max)
            errors[:, k] = steps[:, k] - quantized[:, k]
    return quantized
