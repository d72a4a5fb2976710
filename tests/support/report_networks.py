"""Small networks that together cover the layer kinds in test vectors and reports."""

import numpy as np

from systolix_model.analysis import compare_with_float
from systolix_model.graph.model import Model
from systolix_model.load.builders import average_pool, conv, dense, max_pool, network
from systolix_model.quantizer import quantize

SPECIAL_CHARACTER_NAMES = ["<script>alert(1)</script>", "=1+1", "$x^$", 'a "b" */ ??/\n\0`é 卷积\\']


def make_mixed_network(names=("conv", "residual", "pool", "average")):
    """Return a network with convolutions, a residual, pools and a dense layer, and two samples."""
    rng = np.random.default_rng(0)

    def make_parameters(*shape):
        """The kernels differ in magnitude, so that their formats differ too."""
        values = rng.normal(0, 0.3, shape)
        return (values.T * 0.5 ** np.arange(len(values))).T, rng.normal(0, 0.2, len(values))

    first, second, third, fourth = names
    layers = (
        conv(*make_parameters(4, 2, 3, 2), pad=1, layout="pytorch", activation="relu6", name=first),
        conv(
            *make_parameters(4, 4, 1, 1),
            layout="pytorch",
            activation="none",
            residual=first,
            name=second,
        ),
        max_pool(2, stride=1, name=third),
        average_pool(3, stride=2, pad=1, name=fourth),
        dense(*make_parameters(5, 48), layout="pytorch", activation="tanh", name="dense"),
    )
    return network((2, 6, 7), *layers, name=first), rng.normal(0, 2, (2, 2, 6, 7))


def make_single_conv_network(shape=(2, 5, 6), activation="none"):
    """Return a network of three kernels of size 2 per spatial axis, and one sample."""
    rng = np.random.default_rng(1)
    weights = rng.normal(0, 0.3, (3, shape[0], *(2,) * (len(shape) - 1)))
    layer = conv(weights, rng.normal(0, 0.2, 3), layout="pytorch", activation=activation)
    return network(shape, layer), rng.normal(0, 1, (1, *shape))


def quantize_and_compare(net, x, **options):
    return compare_with_float(Model(network=net), quantize(net, x), x, **options)
