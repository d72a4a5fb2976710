"""Import of concatenations, slices, shuffles, gates and resizes between two convolutions."""

from itertools import product

import numpy as np
import pytest

from support.graphs import GraphWriter, format_layer_types, import_and_check

END = 2**63 - 1
TO_FIRST, TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def import_between_convs(build, channels, directory, *, opset=19, channels_last=False):
    """Return the layer types of the nodes that `build` adds, from 8x4x6 to `channels` channels."""
    g = GraphWriter("N", 8, 4, 6, opset=opset)
    x = g.Relu(g.Conv("x", g.make_weights(8, 8, 3, 3), pads=[1] * 4))
    y = (
        g.Transpose(build(g, g.Transpose(x, perm=TO_LAST)), perm=TO_FIRST)
        if channels_last
        else build(g, x)
    )
    g.Conv(y, g.make_weights(8, channels, 3, 3), pads=[1] * 4)
    first, *middle, final = format_layer_types(import_and_check(g, directory)).split()
    assert first == final == "Conv"
    return " ".join(middle)


def add_permutation(g, x, split, perm, shape):
    return g.Reshape(g.Transpose(g.Reshape(x, [0, *split]), perm=[0, *perm]), [0, *shape])


@pytest.mark.parametrize("order", ["DCR", "CRD"])
def test_activation_hoists_above_depth_to_space(order, tmp_path):
    g = GraphWriter("N", 3, 4, 6)
    x = g.DepthToSpace(g.Conv("x", g.make_weights(12, 3, 1, 1)), blocksize=2, mode=order)
    x = g.Conv(g.PRelu(x, g.make_weights(3, 1, 1)), g.make_weights(8, 3, 1, 1))
    g.Clip(g.DepthToSpace(x, blocksize=2, mode=order), 0.0, 1.0)
    assert (
        format_layer_types(import_and_check(g, tmp_path)) == "Conv DepthToSpace Conv DepthToSpace"
    )


def test_shared_depth_to_space_is_preserved(tmp_path):
    g = GraphWriter("N", 3, 4, 6)
    x = g.DepthToSpace(g.Conv("x", g.make_weights(12, 3, 1, 1)), blocksize=2)
    assert (
        format_layer_types(import_and_check(g, tmp_path, x, g.Relu(x))) == "Conv DepthToSpace Conv"
    )


@pytest.mark.parametrize("between", [lambda g, x: g.add_batch_norm(x, 3), lambda g, x: g.Add(x, x)])
def test_activation_does_not_hoist_above_other_layers(between, tmp_path):
    g = GraphWriter("N", 3, 4, 6)
    g.Relu(between(g, g.DepthToSpace(g.Conv("x", g.make_weights(12, 3, 1, 1)), blocksize=2)))
    assert format_layer_types(import_and_check(g, tmp_path)) == "Conv DepthToSpace Conv"


def add_split_shuffle(g, x):
    """The channel shuffle and split in ncnn's exports of ShuffleNet."""
    halves = g.Reshape(g.Transpose(g.Reshape(x, [-1, 2, 24]), perm=[1, 0, 2]), [2, -1, 4, 4, 6])
    return g.Concat(g.Gather(halves, 1), g.Gather(halves, 0), axis=1)


def add_focus(g, x, axes=(2, 3)):
    rows = [g.Slice(x, [row], [END], axes[:1], [2]) for row in (0, 1)]
    parts = [g.Slice(row, [column], [END], axes[1:], [2]) for column in (0, 1) for row in rows]
    return g.Concat(*parts, axis=1 if axes[0] == 2 else 3)


def add_pixel_repeat(g, x, repeat):
    return g.Reshape(repeat(g.Reshape(x, [0, 8, 4, 1, 6, 1]), [1, 1, 1, 2, 1, 3]), [0, 8, 8, 18])


def add_linear_gate(g, x):
    gate = g.Sigmoid(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.make_weights(8, 8)))
    return g.Mul(x, g.Expand(g.Reshape(gate, [0, 8, 1, 1]), g.Shape(x)))


def add_unsqueezed_gate(g, x):
    squeezed = g.Relu(g.MatMul(g.ReduceMean(x, [2, 3], keepdims=0), g.make_weights(8, 2)))
    return g.Mul(g.Sigmoid(g.Conv(g.Unsqueeze(squeezed, [2, 3]), g.make_weights(8, 2, 1, 1))), x)


CHANNELS_FIRST = [
    ("Concat Concat", 24, lambda g, x: g.Concat(x, g.Concat(x, "x", axis=-3), axis=1)),
    (
        "Select Select Concat",
        8,
        lambda g, x: g.Concat(*g.Split(x, [3, 5], axis=1, results=2)[::-1], axis=1),
    ),
    ("Select", 2, lambda g, x: g.Split(x, axis=1, num_outputs=3, results=3)[2]),
    ("Select", 3, lambda g, x: g.Slice(x, [END], [-END], [1], [-3])),
    ("Select", 4, lambda g, x: g.Gather(x, [7, -8, 0, 3], axis=1)),
    ("Select", 1, lambda g, x: g.Unsqueeze(g.Gather(x, 2, axis=1), [1])),
    ("Select", 8, lambda g, x: add_permutation(g, x, (2, 4, 4, 6), (2, 1, 3, 4), (8, 4, 6))),
    ("Select Select Concat", 8, add_split_shuffle),
    ("Select", 11, lambda g, x: g.Pad(x, [0, 1, 0, 0, 0, 2, 0, 0])),
    ("StridedSlice", 8, lambda g, x: g.Slice(x, [1, -5], [END, -1], [2, 3], [2, 3])),
    ("Select StridedSlice", 7, lambda g, x: g.Slice(x, [0, 1, 1], [END, END, 3])),
    ("host:Slice", 8, lambda g, x: g.Slice(x, [END], [-END], [3], [-1])),
    ("host:Concat", 8, lambda g, x: g.Concat(x, x, axis=2)),
    ("", 32, add_focus),
    ("", 32, lambda g, x: g.SpaceToDepth(x, blocksize=2)),
    ("", 32, lambda g, x: add_permutation(g, x, (8, 2, 2, 3, 2), (1, 3, 5, 2, 4), (32, 2, 3))),
    (
        "SpaceToDepth Select",
        2,
        lambda g, x: g.Gather(g.SpaceToDepth(x, blocksize=2), [3, 9], axis=1),
    ),
    ("DepthToSpace", 2, lambda g, x: g.DepthToSpace(x, blocksize=2)),
    ("DepthToSpace", 2, lambda g, x: g.DepthToSpace(x, blocksize=2, mode="CRD")),
    (
        "DepthToSpace",
        2,
        lambda g, x: add_permutation(g, x, (2, 2, 2, 4, 6), (1, 4, 2, 5, 3), (2, 8, 12)),
    ),
    ("NearestResize", 8, lambda g, x: g.Resize(x, "", "", [8, 18], axes=[2, 3])),
    ("NearestResize", 8, lambda g, x: add_pixel_repeat(g, x, g.Tile)),
    ("NearestResize", 8, lambda g, x: add_pixel_repeat(g, x, g.Expand)),
    ("Select", 24, lambda g, x: g.Tile(x, [1, 3, 1, 1])),
    ("host:Tile", 8, lambda g, x: g.Tile(x, [1, 1, 2, 1])),
    ("host:Resize", 8, lambda g, x: g.Resize(x, "", [1, 1, 2.1, 2.1])),
    ("host:Resize", 8, lambda g, x: g.Resize(x, "", [1, 1, 2.0, 2.0], mode="cubic")),
    ("AveragePool Gate", 8, lambda g, x: g.Mul(g.Sigmoid(g.GlobalAveragePool(x)), x)),
    ("AveragePool Dense Gate", 8, add_linear_gate),
    ("AveragePool Dense Dense Gate", 8, add_unsqueezed_gate),
    ("Conv host:Mul", 8, lambda g, x: g.Mul(x, g.Conv(x, g.make_weights(1, 8, 1, 1)))),
]
CHANNELS_LAST = [
    ("Concat", 16, lambda g, x: g.Concat(x, x, axis=3)),
    ("Select", 3, lambda g, x: g.Split(x, [3, 5], axis=-1, results=2)[0]),
    ("Select", 8, lambda g, x: add_permutation(g, x, (4, 6, 2, 4), (1, 2, 4, 3), (4, 6, 8))),
    ("Select", 10, lambda g, x: g.Pad(x, [0, 0, 0, 0, 0, 0, 0, 2])),
    ("", 32, lambda g, x: add_focus(g, x, (1, 2))),
    (
        "DepthToSpace",
        2,
        lambda g, x: add_permutation(g, x, (4, 6, 2, 2, 2), (1, 3, 2, 4, 5), (8, 12, 2)),
    ),
    ("BilinearResize", 8, lambda g, x: g.Resize(x, "", [1, 2.0, 2, 1], mode="linear")),
    ("AveragePool Gate", 8, lambda g, x: g.Mul(x, g.ReduceMean(x, [1, 2]))),
    ("Conv", 8, lambda g, x: g.PRelu(g.Sub(x, 0.5), g.make_weights(8))),
]


@pytest.mark.parametrize(("layers", "channels", "build"), CHANNELS_FIRST)
def test_channels_first_movement_lowers_to_layers(layers, channels, build, tmp_path):
    assert import_between_convs(build, channels, tmp_path) == layers


@pytest.mark.parametrize(("layers", "channels", "build"), CHANNELS_LAST)
def test_channels_last_movement_lowers_to_layers(layers, channels, build, tmp_path):
    assert import_between_convs(build, channels, tmp_path, channels_last=True) == layers


def test_sliced_nhwc_input_needs_one_rearrange(tmp_path):
    g = GraphWriter("N", 4, 6, 3)
    g.Conv(
        g.Transpose(add_focus(g, g.Div("x", 255.0), (1, 2)), perm=TO_FIRST),
        g.make_weights(2, 12, 1, 1),
    )
    assert format_layer_types(import_and_check(g, tmp_path)) == "Rearrange Conv"


COORDINATE_MODES = [
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "asymmetric",
    "align_corners",
]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


def test_resize_runs_on_core_only_if_exact(tmp_path):
    on_core = set()
    for coordinate_mode, mode in product(COORDINATE_MODES, [*ROUNDINGS, "linear"]):
        attributes = {"mode": mode} if mode == "linear" else {"nearest_mode": mode}
        g = GraphWriter(1, 2, 5, 4, opset=19)
        g.Resize(
            "x", "", [1, 1, 2.0, 4.0], coordinate_transformation_mode=coordinate_mode, **attributes
        )
        if not import_and_check(g, tmp_path).network.host_nodes:
            on_core.add((coordinate_mode, mode))
    centred = product(COORDINATE_MODES[:3], ["linear", *ROUNDINGS[2:]])
    assert on_core == {*centred, ("asymmetric", "linear"), ("asymmetric", "floor")}


@pytest.mark.parametrize(("mode", "layer"), [("nearest", "Nearest"), ("linear", "Bilinear")])
@pytest.mark.parametrize("opset", [7, 9, 10])
def test_resize_imports_from_old_opsets(opset, mode, layer, tmp_path):
    def add_resize(g, x):
        if opset == 7:
            return g.Upsample(x, scales=[1.0, 1.0, 3.0, 2.0], mode=mode)
        return (g.Upsample if opset == 9 else g.Resize)(x, [1, 1, 3.0, 2.0], mode=mode)

    assert import_between_convs(add_resize, 8, tmp_path, opset=opset) == f"{layer}Resize"


@pytest.mark.parametrize("seed", range(30))
def test_conv_transpose_fuses_batch_norm_and_activation(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rank, groups = 1 + seed % 3, int(rng.integers(1, 3))
    g = GraphWriter(1, 3 * groups, *rng.integers(3, 6, rank).tolist(), seed=seed)
    kernel, strides = rng.integers(2, 5, rank), rng.integers(1, 3, rank)
    padding = [
        {"pads": rng.integers(0, 2, 2 * rank).tolist(), "output_padding": (strides - 1).tolist()},
        {"dilations": rng.integers(1, 3, rank).tolist(), "auto_pad": "VALID"},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"output_shape": (strides * g.shape[2:]).tolist()},
    ][seed % 5]
    weights = g.make_weights(3 * groups, 2, *kernel)
    y = g.ConvTranspose(
        "x", weights, g.make_weights(2 * groups), strides=strides.tolist(), group=groups, **padding
    )
    assert (
        format_layer_types(import_and_check(g, tmp_path, g.Relu(g.add_batch_norm(y, 2 * groups))))
        == "ConvTranspose"
    )
