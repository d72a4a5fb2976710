"""Layers of the shapes found in real networks, with synthetic weights and inputs."""

from math import prod, sqrt

from systolix_model.load.builders import (
    average_pool,
    conv,
    dense,
    global_average_pool,
    max_pool,
    network,
)
from systolix_model.quantizer import quantize

from .networks import make_normal_array


def _make_weights(*shape):
    return make_normal_array(*shape) / sqrt(prod(shape[1:]))


def _make_conv(*shape, **options):
    return conv(_make_weights(*shape), layout="pytorch", **options)


SHAPES = {
    # name: the input with its batch, and the layers
    "depthwise": ((1, 128, 28, 28), lambda: [_make_conv(128, 1, 3, 3, pad=1, groups=128)]),
    "depthwise-stride-2": ((1, 96, 56, 56), lambda: [_make_conv(96, 1, 3, 3, stride=2, groups=96)]),
    "1x1-3-to-16": ((1, 3, 112, 112), lambda: [_make_conv(16, 3, 1, 1)]),
    "1x1-16-to-96": ((1, 16, 56, 56), lambda: [_make_conv(96, 16, 1, 1)]),
    "1x1-256-to-64": ((1, 256, 28, 28), lambda: [_make_conv(64, 256, 1, 1)]),
    "1x1-stride-2": ((1, 64, 56, 56), lambda: [_make_conv(128, 64, 1, 1, stride=2)]),
    "3x3-on-4x4": ((1, 256, 4, 4), lambda: [_make_conv(256, 256, 3, 3, pad=1)]),
    "dilated-sigmoid": (
        (1, 32, 28, 28),
        lambda: [_make_conv(48, 32, 3, 3, dilation=2, activation="sigmoid")],
    ),
    "residual": (
        (1, 128, 14, 14),
        lambda: [_make_conv(32, 128, 1, 1), _make_conv(128, 32, 3, 3, pad=1, residual="input")],
    ),
    "dense": ((1, 1024), lambda: [dense(_make_weights(1000, 1024))]),
    "dense-batch-16": ((16, 1024), lambda: [dense(_make_weights(1000, 1024))]),
    "max-pool": ((1, 96, 55, 55), lambda: [max_pool(3, stride=2)]),
    "average-pool": ((1, 64, 28, 28), lambda: [average_pool(3, stride=1, pad=1)]),
    "global-average-pool": ((1, 512, 7, 7), lambda: [global_average_pool()]),
}


def make_shape_model(name):
    """Return the quantized network of `SHAPES[name]`, and an input batch for it."""
    batch_shape, make_layers = SHAPES[name]
    x = make_normal_array(*batch_shape)
    return quantize(network(batch_shape[1:], *make_layers(), name=name), x), x
