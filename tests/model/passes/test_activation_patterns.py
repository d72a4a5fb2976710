"""Every subgraph that computes an activation function becomes one activation, named if possible."""

import numpy as np
import pytest

from support.graphs import GraphWriter, format_layer_types, import_and_check
from systolix_model.ops import RELU, Leaky
from systolix_model.ops.activation_functions import Formula

SLOPES, PRELU = np.arange(4.0).reshape(4, 1, 1), Leaky((0.0, 1.0, 2.0, 3.0))


def add_hard_sigmoid(g, x):
    return g.Div(g.Clip(g.Add(x, 3.0), 0.0, 6.0), 6.0)


def add_erf_plus_one(g, x):
    return g.Add(g.Erf(g.Div(x, np.sqrt(2))), 1.0)


def add_tanh_gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), 0.7978845608)
    return g.Mul(g.Mul(0.5, x), g.Add(g.Tanh(inner), 1.0))


def add_softplus(g, x):
    return g.Log(g.Add(g.Exp(x), 1.0))


def add_qdq(g, x):
    params = (1 / 4000, np.int16(0))  # A power of two would be kept, as a trained rounding.
    return g.DequantizeLinear(g.QuantizeLinear(x, *params), *params)


SUBGRAPHS = [
    ("silu", lambda g, x: g.Mul(x, g.Sigmoid(x))),
    ("silu", lambda g, x: g.Mul(g.Sigmoid(g.Identity(x)), x)),
    ("silu", lambda g, x: g.Div(x, g.Add(g.Exp(g.Neg(x)), 1.0))),
    ("silu", lambda g, x: g.Swish(x)),
    ("hardswish", lambda g, x: g.HardSwish(x)),
    ("hardswish", lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6))),
    ("hardswish", lambda g, x: g.Mul(x, add_hard_sigmoid(g, x))),
    ("hardswish", lambda g, x: g.Div(g.Mul(x, g.Min(g.Relu(g.Add(x, 3.0)), 6.0)), 6.0)),
    ("gelu", lambda g, x: g.Gelu(x)),
    ("gelu", lambda g, x: g.Mul(g.Mul(x, add_erf_plus_one(g, x)), 0.5)),
    ("gelu", lambda g, x: g.Mul(g.Mul(x, 0.5), add_erf_plus_one(g, x))),
    ("gelu_tanh", lambda g, x: g.Gelu(x, approximate="tanh")),
    ("gelu_tanh", add_tanh_gelu),
    ("mish", lambda g, x: g.Mish(x)),
    ("mish", lambda g, x: g.Mul(x, g.Tanh(g.Softplus(x)))),
    ("mish", lambda g, x: g.Mul(x, g.Tanh(add_softplus(g, x)))),
    ("softplus", add_softplus),
    ("softplus", lambda g, x: g.Where(g.Greater(x, 20.0), x, g.Softplus(x))),
    ("elu", lambda g, x: g.Elu(x)),
    ("elu", lambda g, x: g.Celu(x)),
    ("elu", lambda g, x: g.Where(g.Less(x, 0.0), g.Sub(g.Exp(x), 1.0), x)),
    ("selu", lambda g, x: g.Selu(x)),
    (Leaky((0.25,)), lambda g, x: g.LeakyRelu(x, alpha=0.25)),
    (Leaky((0.25,)), lambda g, x: g.PRelu(x, np.full((4, 1, 1), 0.25))),
    (Leaky((0.25,)), lambda g, x: g.Max(g.Mul(x, 0.25), x)),
    (Leaky((0.25,)), lambda g, x: g.Sub(g.Relu(x), g.Mul(g.Relu(g.Neg(x)), 0.25))),
    (PRELU, lambda g, x: g.PRelu(x, SLOPES)),
    (PRELU, lambda g, x: g.Add(g.Relu(x), g.Mul(-SLOPES, g.Relu(g.Neg(x))))),
    (PRELU, lambda g, x: g.Add(g.Max(x, 0.0), g.Mul(g.Min(x, 0.0), SLOPES))),
    (PRELU, lambda g, x: g.Where(g.Less(x, 0.0), g.Mul(SLOPES, x), x)),
    (Leaky((-1.0,)), lambda g, x: g.Abs(x)),
    (RELU, lambda g, x: g.Where(g.LessOrEqual(0.0, x), x, 0.0)),
    (Formula, lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, 1.702)))),
    (Formula, lambda g, x: g.Elu(x, alpha=0.5)),
    (Formula, lambda g, x: g.Celu(x, alpha=2.0)),
    (Formula, lambda g, x: g.Selu(x, alpha=2.0, gamma=3.0)),
    (Formula, lambda g, x: g.Softsign(x)),
    (Formula, lambda g, x: g.Mul(x, x)),
    (Formula, lambda g, x: g.Tanh(g.Mul(g.LeakyRelu(x, alpha=1.5), -2.0))),
]


def build_after_conv(build):
    g = GraphWriter("N", 4, 5, 5, opset=24)
    build(g, g.Conv("x", g.make_weights(4, 4, 1, 1), name="conv"))
    return g


@pytest.mark.parametrize(("expected", "build"), SUBGRAPHS)
def test_activation_subgraph_fuses_into_producer(expected, build, tmp_path):
    (layer,) = import_and_check(build_after_conv(build), tmp_path).network.layers
    assert expected in (layer.activation, type(layer.activation))


@pytest.mark.parametrize(
    ("layers", "build"),
    [
        ("Conv host:Exp", lambda g, x: g.Exp(x)),
        ("Conv host:Relu+Sqrt", lambda g, x: g.Sqrt(g.Relu(x))),
        ("Conv host:HardSigmoid+Add+Log", lambda g, x: g.Log(g.Add(g.HardSigmoid(x), 1e-6))),
        ("Conv host:Greater+Where", lambda g, x: g.Where(g.Greater(x, 1.0), x, 0.0)),
        ("Conv Conv host:Mul", lambda g, x: g.Mul(g.Conv(x, g.make_weights(4, 4, 1, 1)), x)),
    ],
)
def test_unsupported_function_runs_on_host(layers, build, tmp_path):
    assert (
        format_layer_types(import_and_check(build_after_conv(build), tmp_path, tolerance=1e-3))
        == layers
    )


def test_shared_intermediate_is_preserved(tmp_path):
    g = GraphWriter("N", 4, 5, 5)
    x = g.Conv("x", g.make_weights(4, 4, 1, 1))
    gate = g.Sigmoid(x)
    layers = import_and_check(g, tmp_path, g.Mul(x, gate), gate).network.layers
    assert [layer.activation for layer in layers[1:]] == ["sigmoid", "silu"]


def test_activation_matches_through_qdq_pairs(tmp_path):
    def add_nodes(g, x):
        x = add_qdq(g, x)
        return g.Mul(x, add_qdq(g, g.Sigmoid(x)))

    (layer,) = import_and_check(
        build_after_conv(add_nodes), tmp_path, tolerance=1e-3
    ).network.layers
    assert layer.activation == "silu"


def test_long_activation_chain_splits_across_layers(tmp_path):
    def add_nodes(g, x):
        for _ in range(12):
            x = g.Mul(x, g.Tanh(g.Add(x, 2.0)))

    assert set(
        format_layer_types(
            import_and_check(build_after_conv(add_nodes), tmp_path, tolerance=1e-4)
        ).split()
    ) == {"Conv"}
