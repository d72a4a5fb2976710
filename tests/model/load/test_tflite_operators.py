"""Each TFLite operator's float import, checked against LiteRT's interpreter."""

import numpy as np
import pytest

from support.tflite_files import RELU, RELU6, SAME, VALID, TfliteBuilder, run_litert
from systolix_model import reference
from systolix_model.load import load_model
from systolix_model.load.tflite.importer import CONVERTERS

rng = np.random.default_rng(0)
IMAGE = (1, 6, 8, 4)
X = object()
"""A placeholder for the operator's variable input."""


def make_random_array(*shape):
    return rng.normal(size=shape).astype(np.float32)


def make_case(kind, operands, *shapes, table=None, input_shape=IMAGE, **options):
    return pytest.param(
        kind, operands, shapes or [input_shape], table, input_shape, options, id=kind
    )


def make_window_options(rows, columns, padding, **extra_options):
    return {"strideH": rows, "strideW": columns, "padding": padding, **extra_options}


def make_pool_case(kind, shape, *window, **extra_options):
    options = make_window_options(*window, filterHeight=3, filterWidth=2, **extra_options)
    return make_case(kind, [X], shape, table="Pool2D", **options)


def make_transpose_conv_case(shape, kernel, *window, **extra_options):
    operands = [list(shape), make_random_array(3, *kernel, 4), X, make_random_array(3)]
    return make_case(
        "TRANSPOSE_CONV",
        operands,
        shape,
        table="TransposeConv",
        **make_window_options(*window, **extra_options),
    )


def make_strided_slice_case(starts, stops, steps, shape, **masks):
    return make_case(
        "STRIDED_SLICE", [X, starts, stops, steps], shape, table="StridedSlice", **masks
    )


CONV, DEPTHWISE = {"table": "Conv2D"}, {"table": "DepthwiseConv2D"}
PADS = [[0, 0], [1, 0], [1, 1], [0, 0]]
UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG ROUND SIN SQUARE TANH CAST"
CASES = [
    make_case(
        "CONV_2D",
        [X, make_random_array(5, 3, 2, 4), make_random_array(5)],
        (1, 3, 8, 5),
        **CONV,
        **make_window_options(2, 1, SAME),
    ),
    make_case(
        "CONV_2D",
        [X, make_random_array(6, 2, 3, 2), make_random_array(6)],
        (1, 4, 3, 6),
        **CONV,
        **make_window_options(1, 2, VALID, dilationHFactor=2, fusedActivationFunction=RELU6),
    ),
    make_case(
        "DEPTHWISE_CONV_2D",
        [X, make_random_array(1, 3, 3, 8), make_random_array(8)],
        (1, 3, 4, 8),
        **DEPTHWISE,
        **make_window_options(2, 2, SAME, depthMultiplier=2, dilationWFactor=2),
    ),
    make_case(
        "CONV_3D",
        [X, make_random_array(2, 3, 1, 2, 3), make_random_array(3)],
        (1, 2, 5, 3, 3),
        input_shape=(1, 4, 5, 3, 2),
        table="Conv3D",
        **make_window_options(1, 1, SAME, strideD=2),
    ),
    make_transpose_conv_case((1, 12, 16, 3), (3, 4), 2, 2, SAME, fusedActivationFunction=RELU),
    make_transpose_conv_case((1, 14, 10, 3), (3, 3), 2, 1, VALID),
    make_transpose_conv_case((1, 18, 15, 3), (2, 3), 3, 2, SAME),
    make_case(
        "FULLY_CONNECTED",
        [X, make_random_array(5, 192), make_random_array(5)],
        (1, 5),
        table="FullyConnected",
    ),
    make_case(
        "FULLY_CONNECTED",
        [X, make_random_array(5, 4), -1],
        (1, 6, 8, 5),
        table="FullyConnected",
        keepNumDims=1,
    ),
    make_case(
        "BATCH_MATMUL", [X, make_random_array(5, 4)], (1, 6, 8, 5), table="BatchMatMul", adjY=True
    ),
    make_pool_case("AVERAGE_POOL_2D", (1, 3, 8, 4), 2, 1, SAME),
    make_pool_case("MAX_POOL_2D", (1, 6, 4, 4), 1, 2, SAME),
    make_pool_case("MAX_POOL_2D", (1, 2, 3, 4), 2, 3, VALID, fusedActivationFunction=RELU),
    make_case("MEAN", [X, [1, 2]], (1, 4), table="Reducer"),
    make_case("MEAN", [X, [-2]], (1, 6, 4), table="Reducer"),
    make_case("SUM", [X, [3]], (1, 6, 8, 1), table="Reducer", keepDims=True),
    make_case("REDUCE_MAX", [X, [2, 1]], (1, 1, 1, 4), table="Reducer", keepDims=True),
    make_case("REDUCE_MIN", [X, [1]], (1, 8, 4), table="Reducer"),
    *(make_case(kind, [X]) for kind in UNARY.split()),
    *(make_case(kind, [X]) for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")),
    *(make_case(kind, [X]) for kind in ("LOG", "SQRT", "RSQRT")),
    make_case("GELU", [X], table="Gelu"),
    make_case("GELU", [X], table="Gelu", approximate=True),
    make_case("LEAKY_RELU", [X], table="LeakyRelu", alpha=0.3),
    make_case("PRELU", [X, make_random_array(1, 1, 4)]),
    make_case("ADD", [X, X], table="Add", fusedActivationFunction=RELU),
    make_case("ADD_N", [X, X, X]),
    make_case("SUB", [make_random_array(8, 1), X], table="Sub"),
    make_case("MUL", [X, make_random_array(4)], table="Mul"),
    make_case("DIV", [X, make_random_array(1)], table="Div"),
    make_case("POW", [X, np.float32([2])]),
    make_case("MAXIMUM", [X, make_random_array(1)]),
    make_case("MINIMUM", [X, make_random_array(4)]),
    make_case("SQUARED_DIFFERENCE", [X, make_random_array(6, 1, 4)]),
    make_case("SOFTMAX", [X], table="Softmax", beta=0.5),
    make_case("LOG_SOFTMAX", [X]),
    make_case("L2_NORMALIZATION", [X], table="L2Norm"),
    make_case(
        "LOCAL_RESPONSE_NORMALIZATION",
        [X],
        table="LocalResponseNormalization",
        radius=1,
        bias=2.0,
        alpha=0.3,
        beta=0.75,
    ),
    make_case("ARG_MAX", [X, [3]], (1, 6, 8), table="ArgMax", outputType=2, dtype="int32"),
    make_case("ARG_MIN", [X, [1]], (1, 8, 4), table="ArgMin", outputType=2, dtype="int32"),
    make_case("RESHAPE", [X, [1, -1, 8]], (1, 24, 8)),
    make_case("EXPAND_DIMS", [X, [2]], (1, 6, 1, 8, 4)),
    make_case(
        "SQUEEZE", [X], (1, 8, 4), input_shape=(1, 1, 8, 4), table="Squeeze", squeezeDims=[1]
    ),
    make_case("TRANSPOSE", [X, [0, 2, 3, 1]], (1, 8, 4, 6)),
    make_case("PAD", [X, PADS], (1, 7, 10, 4)),
    make_case("PADV2", [X, PADS, make_random_array(1)], (1, 7, 10, 4)),
    *(
        make_case("MIRROR_PAD", [X, PADS], (1, 7, 10, 4), table="MirrorPad", mode=mode)
        for mode in (0, 1)
    ),
    make_case("CONCATENATION", [X, X], (1, 6, 8, 8), table="Concatenation", axis=-1),
    make_case(
        "CONCATENATION",
        [make_random_array(1, 2, 8, 4), X],
        (1, 8, 8, 4),
        table="Concatenation",
        axis=1,
    ),
    make_case("PACK", [X, X], (1, 6, 2, 8, 4), table="Pack", axis=2, valuesCount=2),
    make_case("UNPACK", [X], *[(1, 6, 8)] * 4, table="Unpack", axis=3, num=4),
    make_case("SPLIT", [[3], X], *[(1, 6, 8, 2)] * 2, table="Split", numSplits=2),
    make_case(
        "SPLIT_V", [X, [2, -1], [1]], (1, 2, 8, 4), (1, 4, 8, 4), table="SplitV", numSplits=2
    ),
    make_case("SLICE", [X, [0, 1, 0, 1], [1, 3, -1, 2]], (1, 3, 8, 2)),
    make_strided_slice_case([0, 1, 0, 0], [0, 0, -2, 3], [1, 2, 2, 1], (1, 3, 3, 3), endMask=3),
    make_strided_slice_case([0, 0], [0, 0], [1, -1], IMAGE, ellipsisMask=1, beginMask=2, endMask=2),
    make_strided_slice_case([0, -1, 2, 0], [1, 0, 5, 4], [1, 1, 1, 1], (1, 3, 4), shrinkAxisMask=2),
    make_case("GATHER", [X, [2, 0, 3]], (1, 6, 8, 3), table="Gather", axis=3),
    make_case("SPACE_TO_DEPTH", [X], (1, 3, 4, 16), table="SpaceToDepth", blockSize=2),
    make_case(
        "DEPTH_TO_SPACE",
        [X],
        (1, 4, 6, 2),
        input_shape=(1, 2, 3, 8),
        table="DepthToSpace",
        blockSize=2,
    ),
    *(
        make_case(kind, [X, list(size)], (1, *size, 4), table=table, **flags)
        for kind, table in [
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        ]
        for size in [(12, 24), (4, 11)]
        for flags in [{}, {"alignCorners": True}, {"halfPixelCenters": True}]
    ),
]


@pytest.mark.parametrize("follows_conv", [False, True], ids=["first", "after conv"])
@pytest.mark.parametrize(("kind", "operands", "shapes", "table", "input_shape", "options"), CASES)
def test_operator_matches_litert(
    kind, operands, shapes, table, input_shape, options, follows_conv, tmp_path
):
    """After a convolution the tensor is channels-first, so the operator's axes must be remapped."""
    file, source = TfliteBuilder(input_shape), 0
    if follows_conv and len(input_shape) == 4:
        identity = np.eye(input_shape[-1], dtype=np.float32)[:, None, None]
        source = file.add_conv(0, identity, np.zeros(input_shape[-1], np.float32), input_shape)
    file.add_operator(
        kind, [source if x is X else x for x in operands], *shapes, table=table, **options
    )
    path, x = (
        file.save(tmp_path / "m.tflite"),
        4 * np.random.default_rng(1).normal(size=input_shape),
    )
    x = np.float32(abs(x) if kind in ("LOG", "SQRT", "RSQRT") else x)

    network = load_model(path).network
    tensors = reference.run(network, x)
    for name, expected in zip(network.outputs, run_litert(path, x), strict=True):
        np.testing.assert_allclose(tensors[name], expected, rtol=1e-4, atol=1e-4)


def test_cases_cover_all_converters():
    """`QUANTIZE` and `DEQUANTIZE` are covered by the tests of quantized files."""
    assert CONVERTERS.keys() - {test_case.id for test_case in CASES} == {"QUANTIZE", "DEQUANTIZE"}
