"""Each operator's float execution against ONNX Runtime, an independent implementation."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from support.networks import assemble_network, make_normal_array
from systolix_model import ops, reference
from systolix_model.compute.onnx_runtime import evaluate_onnx
from systolix_model.ops.activation import evaluate_activation
from systolix_model.ops.window import Window
from systolix_model.support.errors import SystolixError

NAMES = {"name": "y", "input": "input"}


def run_onnx_node(operator, x, *constants, **attributes):
    initializers = {
        f"c{index}": value for index, value in enumerate(constants) if value is not None
    }
    names = [f"c{index}" * (value is not None) for index, value in enumerate(constants)]
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", *names], ["y"], **attributes)],
        "g",
        [helper.make_tensor_value_info("x", 1, x.shape)],
        [helper.make_tensor_value_info("y", 1, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in initializers.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
    return evaluate_onnx(model.SerializeToString(), {"x": x})[0]


def assert_output_equals(layer, x, expected):
    y = reference.run(assemble_network(x.shape[1:], layer), x)["y"]
    np.testing.assert_allclose(y, expected, atol=2e-5, strict=True)


@pytest.mark.parametrize("seed", range(24))
def test_conv_transpose_matches_onnx(seed):
    rng = np.random.default_rng(seed)
    rank, (groups, depth, multiplier) = seed % 3 + 1, [(1, 3, 2), (2, 2, 3), (8, 1, 1)][seed // 8]
    kernel, stride, dilation, size = (rng.integers(1, limit, rank) for limit in (5, 4, 3, 4))
    pads, extra = rng.integers(0, 3, 2 * rank), rng.integers(0, stride)
    x, onnx_weights = (
        make_normal_array(2, groups * depth, *size + 4),
        make_normal_array(groups * depth, multiplier, *kernel),
    )
    weights = onnx_weights.reshape(groups, depth, multiplier, *kernel).swapaxes(1, 2)
    layer = ops.ConvTranspose(
        **NAMES,
        weights=weights.reshape(-1, depth, *kernel),
        bias=make_normal_array(groups * multiplier),
        window=Window.from_options(kernel, stride, dilation, pads),
        groups=groups,
        output_padding=tuple(extra.tolist()),
    )
    geometry = {"strides": stride, "dilations": dilation, "pads": pads, "output_padding": extra}
    attributes = {name: value.tolist() for name, value in geometry.items()}
    assert_output_equals(
        layer,
        x,
        run_onnx_node("ConvTranspose", x, onnx_weights, layer.bias, group=groups, **attributes),
    )


@pytest.mark.parametrize("factors", [(2,), (2, 2), (3, 1), (4, 5), (2, 3, 2)])
@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric", "nearest"])
def test_resize_matches_onnx(factors, mode):
    x, scales = (
        make_normal_array(2, 3, *(4, 3, 2)[: len(factors)]),
        np.array((1, 1, *factors), np.float32),
    )
    if mode == "nearest":
        layer, attributes = (
            ops.NearestResize(**NAMES, factors=factors),
            {"nearest_mode": "round_prefer_floor"},
        )
    else:
        layer = ops.BilinearResize(**NAMES, factors=factors, half_pixel=mode == "half_pixel")
        attributes = {"mode": "linear", "coordinate_transformation_mode": mode}
    if len(factors) == 1:  # ONNX Runtime interpolates only two or three axes.
        expected = run_onnx_node(
            "Resize", x[..., None], None, np.append(scales, scales[0]), **attributes
        )
        assert_output_equals(layer, x, expected[..., 0])
    else:
        assert_output_equals(layer, x, run_onnx_node("Resize", x, None, scales, **attributes))


@pytest.mark.parametrize("order", ["dcr", "crd"])
def test_depth_to_space_and_inverse_match_onnx(order):
    x = make_normal_array(2, 18, 2, 4)
    wide = run_onnx_node("DepthToSpace", x, blocksize=3, mode=order.upper())
    assert_output_equals(ops.DepthToSpace(**NAMES, factors=(3, 3), order=order), x, wide)
    assert_output_equals(ops.SpaceToDepth(**NAMES, factors=(3, 3), order=order), wide, x)


def test_data_movement_and_gate_match_reference():
    x = make_normal_array(2, 4, 6, 8)
    assert_output_equals(
        ops.SpaceToDepth(**NAMES, factors=(2, 2)), x, run_onnx_node("SpaceToDepth", x, blocksize=2)
    )
    assert_output_equals(ops.Select(**NAMES, channels=(3, 0, 3)), x, x[:, [3, 0, 3]])
    assert_output_equals(ops.Concat(name="y", inputs=("input", "input")), x, np.hstack([x, x]))
    sliced = ops.StridedSlice(**NAMES, starts=(1, 0), stops=(6, 7), steps=(2, 3))
    assert_output_equals(sliced, x, x[:, :, 1::2, :7:3])
    mean = ops.AveragePool(name="mean", input="input", window=Window.from_kernel((6, 8)))
    gated = reference.run(assemble_network((4, 6, 8), mean, ops.Gate(**NAMES, gate="mean")), x)["y"]
    np.testing.assert_allclose(gated, x * x.mean((2, 3), keepdims=True), atol=1e-6)


@pytest.mark.parametrize(
    ("activation", "operator", "attributes"),
    [
        ("sigmoid", "Sigmoid", {}),
        ("hardsigmoid", "HardSigmoid", {"alpha": 1 / 6}),
        ("hardswish", "HardSwish", {}),
        ("gelu", "Gelu", {}),
        ("gelu_tanh", "Gelu", {"approximate": "tanh"}),
        ("mish", "Mish", {}),
        ("elu", "Elu", {}),
        ("selu", "Selu", {}),
        ("softplus", "Softplus", {}),
        (ops.Leaky((0.3,)), "LeakyRelu", {"alpha": 0.3}),
        (ops.Formula("erf", (ops.PRE_ACTIVATION,)), "Erf", {}),
        (
            ops.Formula(
                "div",
                (
                    ops.PRE_ACTIVATION,
                    ops.Formula("add", (1, ops.Formula("abs", (ops.PRE_ACTIVATION,)))),
                ),
            ),
            "Softsign",
            {},
        ),
    ],
)
def test_activation_matches_onnx(activation, operator, attributes):
    x = np.sinh(np.linspace(-7, 7, 999, dtype=np.float32))
    expected = run_onnx_node(operator, x, **attributes)
    np.testing.assert_allclose(
        evaluate_activation(activation, x), expected, 1e-6, 2e-6, strict=True
    )


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (ops.Select(**NAMES, channels=(4,)), "has no channel 4"),
        (ops.Select(**NAMES, channels=(-1,)), "has no channel -1"),
        (ops.Select(**NAMES, channels=()), "is empty"),
        (ops.Concat(name="y", inputs=()), "not nothing"),
        (ops.SpaceToDepth(**NAMES, factors=(4, 4)), "do not divide"),
        (ops.DepthToSpace(**NAMES, factors=(3, 1)), "do not divide its 4 channels"),
        (ops.NearestResize(**NAMES, factors=(2,)), "a number for each"),
        (ops.NearestResize(**NAMES, factors=(1 << 20, 1 << 20)), "past the limit"),
        (ops.BilinearResize(**NAMES, factors=(2, 0)), "at least 1"),
        (ops.StridedSlice(**NAMES, starts=(0, 0), stops=(7, 8), steps=(1, 1)), "beyond its input"),
        (ops.Gate(**NAMES, gate="input"), "one value for each channel"),
        (ops.BilinearResize(**NAMES, factors=(1, 1), activation=ops.Leaky((1, 2))), "each of 4"),
    ],
)
def test_network_rejects_invalid_layer(layer, message):
    with pytest.raises(SystolixError, match=f"layer 'y': .*{message}"):
        assemble_network((4, 6, 8), layer)


def test_data_movement_operation_lists_parameters():
    assert ops.Select(**NAMES, channels=(3, 0)).operation == "select, channels (3, 0)"


def test_formula_rejects_too_many_terms():
    formula = ops.PRE_ACTIVATION
    for _ in range(7):
        formula = ops.Formula("mul", (formula, formula))
    with pytest.raises(SystolixError, match="at most 256 terms"):
        ops.Formula("mul", (formula, formula))
