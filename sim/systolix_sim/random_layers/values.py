"""Draws formats, inputs, weights and biases, with corner values that uniform draws would miss."""

import math
from dataclasses import replace
from random import Random
from typing import Literal

import numpy as np

from systolix_model.formats import MIN_BITS, Array, Format, IntArray
from systolix_model.ops.common.fixed_linear import compute_product_range
from systolix_model.ops.common.ranges import OperandRange
from systolix_model.ops.window import Shape

ValueProfile = Literal["typical", "extreme", "ties", "far_shifts"]
"""The distribution of one case's values.

- "extreme": operands at the ends of their ranges, and biases that fill the accumulator.
- "ties": sums that often lie halfway between two output values.
- "far_shifts": kernels whose scales differ by many powers of two.
"""

_PROFILE_WEIGHTS: dict[ValueProfile, int] = {"typical": 5, "extreme": 2, "ties": 2, "far_shifts": 1}


class ValueGenerator:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._numpy_random = np.random.default_rng(random.getrandbits(64))
        self.profile = random.choices(list(_PROFILE_WEIGHTS), list(_PROFILE_WEIGHTS.values()))[0]

    def draw_format(self, max_bits: int, *, signed_probability: float = 0.6) -> Format:
        """Draw a format, usually `max_bits` wide, with 1 to 4 bits above the binary point."""
        random = self._random
        if self.profile == "extreme" and random.random() < 0.6:  # Covers the most negative value.
            return Format(signed=True, bits=max_bits, frac=max_bits - random.randint(1, 4))
        bits = max_bits if random.random() < 0.7 else random.randint(MIN_BITS, max_bits)
        frac = bits - random.randint(1, 4)
        return Format(signed=random.random() < signed_probability, bits=bits, frac=frac)

    def draw_input_format(self, max_bits: int) -> Format:
        typical = self.draw_format(max_bits)
        has_far_shifts = self.profile == "far_shifts"
        return replace(typical, frac=self._random.randint(-30, 40)) if has_far_shifts else typical

    def draw_tensor(self, value_format: Format, shape: Shape) -> IntArray:
        low, high = value_format.quant_min, value_format.quant_max
        if self.profile == "extreme":
            # Mostly one end of the range, so that whole windows have it and their products add up.
            ends = self._random.sample((low, high), 2)
            return self._numpy_random.choice([*ends, (low + high) // 3], shape, p=(0.85, 0.1, 0.05))
        if self.profile == "ties":
            low, high = max(low, -3), min(high, 3)
        middle = self._random.uniform(low, high) / 2 + (low + high) / 4
        float_values = self._numpy_random.triangular(low - 0.49, middle, high + 0.49, shape)
        return np.rint(float_values).astype(np.int64)

    def draw_noise(self, value_format: Format, count: int) -> IntArray:
        """Draw `count` uniform values, with extra probability at both ends of the range."""
        low, high = value_format.quant_min, value_format.quant_max
        margin = (high - low) // 16
        return np.clip(self._numpy_random.integers(low - margin, high + margin, count), low, high)

    def draw_weights(
        self, value_format: Format, shape: Shape, operand: OperandRange, bits: int
    ) -> IntArray:
        """Draw weights, then shrink them until their dot products with `operand` fit in `bits`."""
        weights = self.draw_tensor(value_format, shape)
        if self.profile == "extreme":
            for kernel in weights[::2]:
                kernel[...] = self._random.choice((value_format.quant_min, value_format.quant_max))
        while compute_product_range(weights, operand).bits > bits:
            halved = np.trunc(weights / 2).astype(np.int64)
            weights = halved if halved.any() else weights * self._numpy_random.integers(0, 2, shape)
        return weights

    def draw_bias(self, products: IntArray, *, make_positive: bool, large_offset: bool) -> IntArray:
        """Draw a zero, scalar or per-kernel bias that centres `products` on zero.

        With `make_positive`, it moves most sums above zero instead. With `large_offset`, per_kernel
        kernel's sums lie many standard deviations from zero.
        """
        kernel_count = products.shape[1]
        by_kernel = np.moveaxis(products, 1, 0).reshape(kernel_count, -1).astype(float)
        style = self._random.choices(("none", "scalar", "per_kernel"), (1, 1, 6))[0]
        if style == "none":
            return np.zeros(kernel_count, np.int64)
        if style == "scalar":
            float_bias = np.full(
                kernel_count, make_positive * by_kernel.std() + 1 - by_kernel.mean()
            )
        else:
            centres = by_kernel.mean(axis=1) if by_kernel.shape[1] > 3 else by_kernel.mean()
            spread = (by_kernel - np.reshape(centres, (-1, 1))).std() + 1
            float_bias = (
                spread
                * self._numpy_random.normal(
                    1.2 * make_positive, 30 if large_offset else 0.5, kernel_count
                )
                - centres
            )
        return np.asarray(np.rint(float_bias), np.int64)

    def draw_indices(self, count: int) -> IntArray:
        """Draw about a quarter of the indices below `count`, and never all of them."""
        return self._numpy_random.choice(count, (count + 2) // 4, replace=False)


def estimate_exponent(values: Array) -> int:
    """Return the exponent of the power of two that bounds 70% of the nonzero magnitudes."""
    magnitudes = np.abs(values[values != 0].astype(float))
    return math.ceil(np.log2(np.quantile(magnitudes, 0.7))) if magnitudes.size else 0
