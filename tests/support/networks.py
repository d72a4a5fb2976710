"""Small seeded float networks, for the tests of the golden model and the quantizer."""

import numpy as np

from systolix_model import golden, reference
from systolix_model.graph.network import Network, NetworkInput
from systolix_model.ops import RELU, AveragePool, Conv, Dense, HostNode, MaxPool, Rearrange
from systolix_model.ops.window import Window


def make_normal_array(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def make_conv_layer(weights, bias=None, *, name="conv", input="input", window=None, **options):
    weights = np.asarray(weights, np.float32)
    bias = np.zeros(len(weights), np.float32) if bias is None else np.asarray(bias, np.float32)
    window = window or Window.from_kernel(weights.shape[2:])
    return Conv(name=name, input=input, weights=weights, bias=bias, window=window, **options)


def make_softsign_node(source, shape, name="host"):
    """Return a host node, since the core does not support Softsign."""
    return make_onnx_host_node("Softsign", source, shape, name)


def make_onnx_host_node(call, source, shape, name):
    """`call` is an operator of one input, with any attributes, as in `Softmax<axis=1>`."""
    from onnx import parser

    tensor = f"float[N,{','.join(map(str, shape))}]"
    graph = f'<ir_version: 8, opset_import: ["": 17]> g ({tensor} x) => ({tensor} y)'
    onnx = parser.parse_model(f"{graph} {{ y = {call}(x) }}").SerializeToString()
    operator = call.partition("<")[0]
    return HostNode(name=name, operator=operator, inputs=(source,), shape=shape, onnx=onnx)


def assemble_network(input_shape, *layers):
    return Network(
        name="net",
        inputs=(NetworkInput(shape=input_shape),),
        layers=layers,
        outputs=(layers[-1].name,),
    )


def make_small_classifier():
    """Return a network with convolutions, pools, a residual, a transpose and a dense layer.

    The dense layer's bias centers the logits, so that every class occurs.
    """
    same_window = Window.from_options((3, 3), pad=1)
    body = assemble_network(
        (4, 9, 9),
        make_conv_layer(
            make_normal_array(8, 2, 3, 3) / 4,
            make_normal_array(8),
            name="a",
            window=same_window,
            groups=2,
            activation=RELU,
        ),
        make_conv_layer(
            make_normal_array(8, 8, 3, 3) / 8, name="b", input="a", window=same_window, residual="a"
        ),
        MaxPool(name="max", input="b", window=Window.from_options((2, 2), 2, ceil_mode=True)),
        AveragePool(name="mean", input="max", window=Window.from_options((3, 3), 2, pad=1)),
        Rearrange(name="turn", input="mean", axes=(1, 2, 0), shape=(72,)),
    )
    weights = make_normal_array(6, 72) / 8
    mean_features = reference.run(body, make_normal_array(32, 4, 9, 9))["turn"].mean(axis=0)
    logits = Dense(name="logits", input="turn", weights=weights, bias=-weights @ mean_features)
    return assemble_network(body.sole_input.shape, *body.layers, logits)


def compute_output_error(fixed, x):
    """Return the float output, and the golden model's output minus that."""
    (name,) = fixed.network.outputs
    expected = reference.run(fixed.network, x.astype(np.float64))[name]
    return expected, golden.predict(fixed, x)[name] - expected


def compute_sqnr_db(fixed, x):
    expected, error = compute_output_error(fixed, x)
    return 10 * np.log10(np.square(expected).sum() / np.square(error).sum())
