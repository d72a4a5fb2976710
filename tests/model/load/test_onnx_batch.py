"""ONNX graphs that mix the samples of a batch are either computed correctly or rejected."""

import numpy as np
import pytest
from onnx import TensorProto

from support.graphs import GraphWriter, assert_close, format_layer_types, import_and_check, run_onnx
from systolix_model import reference
from systolix_model.load import ModelOptions, load_model
from systolix_model.support.errors import SystolixError


def add_training_batch_norm(g, x):
    constants = [g.make_weights(4), g.make_weights(4), np.zeros(4), np.ones(4)]
    if g.opset < 14:
        return g.BatchNormalization(x, *constants, results=5, name="mix")[0]
    return g.BatchNormalization(x, *constants, results=3, training_mode=1, name="mix")[0]


def add_batch_size(g, x):
    return g.Cast(g.Gather(g.Shape(x), 0), to=TensorProto.FLOAT)


def add_rnn_over_batch(g, x):
    steps = g.Reshape(x, [-1, 1, 36])
    return g.RNN(
        steps, g.make_weights(1, 2, 36), g.make_weights(1, 2, 2), hidden_size=2, name="mix"
    )


MIXING = {
    "mean": lambda g, x: g.Sub(x, g.ReduceMean(x, axes=[0], name="mix")),
    "scaled mean": lambda g, x: g.Add(x, g.Mul(g.ReduceMean(x, name="mix"), 1e-6)),
    "softmax": lambda g, x: g.Softmax(x, axis=-4, name="mix"),
    "running sum": lambda g, x: g.CumSum(x, 0, name="mix"),
    "reversal": lambda g, x: g.Softmax(g.Slice(x, [-1], [-9], [0], [-1], name="mix")),
    "default axes": lambda g, x: g.MeanVarianceNormalization(x, name="mix"),
    "layer norm": lambda g, x: g.LayerNormalization(x, np.ones(3), axis=0, name="mix"),
    "similarity": lambda g, x: g.Gemm(g.Flatten(x), g.Flatten(x), transB=1, name="mix"),
    "einsum": lambda g, x: g.Einsum(x, x, equation="achw,bchw->achw", name="mix"),
    "sequence": add_rnn_over_batch,
    "training": add_training_batch_norm,
}


def add_after_conv(g, build):
    return build(g, g.Conv("x", g.make_weights(4, 4, 1, 1), name="conv"))


@pytest.mark.parametrize(
    "build",
    [*MIXING.values(), lambda g, x: g.Softmax(g.Div(x, add_batch_size(g, x), name="mix"))],
    ids=[*MIXING, "batch size"],
)
def test_import_rejects_node_mixing_dynamic_batch(build, tmp_path):
    g = GraphWriter("N", 4, 3, 3)
    path = g.save(tmp_path, add_after_conv(g, build))
    with pytest.raises(SystolixError, match=r"node mix .* mixes the samples of a batch.*; export"):
        load_model(path)
    assert load_model(path, ModelOptions(layers="..conv")).network.layers


@pytest.mark.parametrize("build", MIXING.values(), ids=MIXING)
@pytest.mark.parametrize("batch", [1, 4])
def test_mixed_static_batch_imports_as_one_sample(build, batch, tmp_path):
    g = GraphWriter(batch, 4, 3, 3)
    model = import_and_check(g, tmp_path, add_after_conv(g, build), tolerance=1e-4)
    assert model.network.sole_input.shape == ((4, 3, 3) if batch == 1 else (4, 4, 3, 3))


@pytest.mark.parametrize("opset", [9, 17])
def test_training_batch_norm_runs_on_host(opset, tmp_path):
    g = GraphWriter(1, 4, 3, 3, opset=opset)
    y = add_after_conv(g, add_training_batch_norm)
    assert format_layer_types(import_and_check(g, tmp_path, y)) == "Conv host:BatchNormalization"
    g.shape = ("N", 4, 3, 3)
    with pytest.raises(SystolixError, match="export the model in inference mode"):
        load_model(g.save(tmp_path, y))


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.Flatten(x, axis=0),
        lambda g, x: g.Unsqueeze(x, [0]),
        lambda g, x: g.Unsqueeze(x, [-5]),
        lambda g, x: g.Expand(x, [1, 1, 1, 1, 1]),
    ],
)
def test_import_rejects_mixing_after_batch_axis_moves(build, tmp_path):
    g = GraphWriter("N", 4, 3, 3)
    with pytest.raises(SystolixError, match="mixes the samples of a batch"):
        load_model(g.save(tmp_path, g.Softmax(add_after_conv(g, build), axis=1)))


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        (17, lambda g, x: g.Slice(x, [0], [3], [0], name="mix")),
        (17, lambda g, x: g.Slice(x, [0, 0], [64, 2], name="mix")),
        (17, lambda g, x: g.Slice(x, [-8], [2**62], [-4], name="mix")),
        (
            17,
            lambda g, x: g.Slice(x, [0, 0], g.Concat([8], g.Shape(x, start=3), axis=0), name="mix"),
        ),
        (17, lambda g, x: g.Slice(g.Transpose(x, perm=[1, 0, 2, 3]), [0], [8], [1], name="mix")),
        (17, lambda g, x: g.Slice(g.Reshape(x, [-1, 9]), [0], [100], [0], name="mix")),
        (9, lambda g, x: g.Slice(x, starts=[0], ends=[8], name="mix")),
    ],
)
def test_import_rejects_bounded_batch_slice(opset, build, tmp_path):
    g = GraphWriter("N", 4, 3, 3, opset=opset)
    with pytest.raises(SystolixError, match=r"node mix \(Slice\) mixes the samples of a batch"):
        load_model(g.save(tmp_path, add_after_conv(g, build)))


def test_training_batch_norm_preserves_shared_constants(tmp_path):
    g = GraphWriter(1, 4, 3, 3)
    ones, zeros = g.Identity(np.ones(4)), g.Identity(np.zeros(4))
    y = g.BatchNormalization("x", ones, zeros, zeros, ones, results=3, training_mode=1)[0]
    x = g.rng.normal(3, 2, size=(3, 4, 3, 3)).astype("f")
    expected = (x - x.mean((2, 3), keepdims=True)) / x.std((2, 3), keepdims=True)
    assert_close(reference.run(load_model(g.save(tmp_path, y)).network, x)[y], expected, 1e-4)


def add_rnn(g, x):
    steps = g.Transpose(g.Reshape(x, [0, 4, 9]), perm=[2, 0, 1])
    states = g.RNN(steps, g.make_weights(1, 2, 4), g.make_weights(1, 2, 2), hidden_size=2)
    return g.Transpose(states, perm=[2, 0, 1, 3])


@pytest.mark.parametrize(
    "build",
    [
        add_rnn,
        lambda g, x: g.Reshape(g.Softmax(g.Reshape(x, [-1, 3])), [-1, 36]),
        lambda g, x: g.MatMul(g.Reshape(x, [1, -1]), g.make_weights(36, 2)),
        lambda g, x: g.CumSum(x, 1),
        lambda g, x: g.Slice(x, [0, 1], [2**31 - 1, 3]),
        lambda g, x: g.Slice(x, [0, 1, 0, 0], g.Shape(x)),
        lambda g, x: g.Add(g.Slice("x", [0, 0], [10**9, 1]), x),
    ],
)
def test_import_accepts_reshaped_dynamic_batch(build, tmp_path):
    g = GraphWriter("N", 4, 3, 3)
    y = add_after_conv(g, build)
    path, x = g.save(tmp_path, y), g.rng.normal(size=(2, 4, 3, 3)).astype("f")
    expected = np.concatenate([run_onnx(path, sample[None])[y] for sample in x])
    assert_close(reference.run(load_model(path).network, x)[y], expected, 1e-5)
