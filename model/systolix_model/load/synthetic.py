"""Deterministic random weights, biases and activations for the presets."""

import zlib
from math import prod

import numpy as np

from ..formats import FloatArray
from ..ops.window import Shape

BIAS_RANGE = (0.02, 0.2)


def make_rng(name: str) -> np.random.Generator:
    """Seed a generator from `name`, so that a layer is identical alone and in its network."""
    return np.random.default_rng(zlib.crc32(name.encode()))


def make_gabor_filters(rng: np.random.Generator, kernel_count: int, kernel_size: int) -> FloatArray:
    """RGB Gabor filters like a trained first layer's: two thirds gray edges, then colour blobs."""

    def draw_uniform(low: float, high: float) -> FloatArray:
        return rng.uniform(low, high, (kernel_count, 1, 1, 1))

    is_edge = (np.arange(kernel_count) < kernel_count * 2 // 3).reshape(-1, 1, 1, 1)
    y, x = np.meshgrid(*[np.linspace(-1, 1, kernel_size)] * 2, indexing="ij")
    angle = draw_uniform(0, np.pi)
    rotated_x = x * np.cos(angle) + y * np.sin(angle)
    cycles = np.where(is_edge, draw_uniform(0.4, kernel_size / 6), draw_uniform(0.1, 0.5))
    envelope = np.exp(-(x**2 + y**2) / (2 * draw_uniform(0.3, 0.6) ** 2))
    pattern = envelope * np.cos(2 * np.pi * cycles * rotated_x + draw_uniform(0, 2 * np.pi))
    pattern -= is_edge * pattern.mean(axis=(2, 3), keepdims=True)
    hue = rng.normal(size=(kernel_count, 3, 1, 1))
    hue -= hue.mean(axis=1, keepdims=True)
    filters = pattern * np.where(is_edge, 1 + hue / 10, hue)
    norms = np.sqrt((filters**2).sum(axis=(1, 2, 3), keepdims=True))
    return np.asarray(filters * draw_uniform(0.5, 1.0) / norms, np.float32)


def make_weights(rng: np.random.Generator, shape: Shape) -> FloatArray:
    """Uniform with He's variance, which preserves the scale of activations across layers."""
    weights = rng.random(shape, np.float32)
    weights -= 0.5
    weights *= (24 / prod(shape[1:])) ** 0.5
    return weights


def make_biases(rng: np.random.Generator, output_count: int) -> FloatArray:
    """Of either sign and never zero, so that a dropped bias changes the output."""
    signs = rng.choice([-1, 1], output_count)
    return np.asarray(signs * rng.uniform(*BIAS_RANGE, output_count), np.float32)


def make_activations(name: str, shape: Shape) -> FloatArray:
    """One sample of rectified Gaussian noise: half zeros, like the output of a ReLU."""
    return np.maximum(make_rng(f"{name} input").standard_normal((1, *shape), np.float32), 0)
