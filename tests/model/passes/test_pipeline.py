"""One small model for each pass, with the lines of IR that the pass removes (-) and adds (+)."""

# ruff: noqa: E501 - A line of IR cannot be wrapped.

import difflib
from inspect import cleandoc

import numpy as np
import pytest

from support.graphs import GraphWriter
from systolix_model.load import ModelOptions, load_model
from systolix_model.passes import PASSES
from systolix_model.support.ir_trace import observe_ir

CASES = {}


def register_case(build):
    """Register `build_<pass name>`, whose docstring is the expected diff. Its input is 1x2x4x4."""
    CASES[build.__name__.removeprefix("build_")] = build
    return build


def add_conv(g, x="x", weights=((1.0, 2.0), (3.0, 4.0)), name="conv"):
    return g.Conv(x, np.array(weights)[..., None, None], name=name)


def add_qdq(g, x, scale=0.25):
    params = (scale, np.int8(0))
    return g.DequantizeLinear(g.QuantizeLinear(x, *params, name="q"), *params, name="dq")


def diff_pass(pass_name, directory):
    """Return the lines that the first run of the pass changes."""
    g, results = GraphWriter(1, 2, 4, 4), []
    options = CASES[pass_name](g)
    with observe_ir(lambda name, ir: results.append((name, type(ir), ir.to_text().splitlines()))):
        load_model(g.save(directory), options)
    index = [name for name, _, _ in results].index(pass_name)
    _, ir_type, after = results[index]
    same_type = [lines for _, other_type, lines in results[:index] if other_type is ir_type]
    before = same_type[-1] if same_type else results[index - 1][2]
    _, _, *lines = difflib.unified_diff(before, after, n=0)
    return [f"{line[0]} {line[1:]}" for line in lines if not line.startswith("@@")]


@pytest.mark.parametrize("pass_name", CASES)
def test_pass_rewrites_ir(pass_name, tmp_path):
    assert diff_pass(pass_name, tmp_path) == cleandoc(CASES[pass_name].__doc__).splitlines()


def test_every_pass_has_case():
    assert CASES.keys() == {function.__name__ for function in PASSES}


@register_case
def build_assign_requested_host_nodes(g):
    """
    - relu_0: 1x2x4x4 = Activate(conv_0, activation=Clip(low=0))
    + relu_0: 1x2x4x4 = HostOperation(conv_0, reason='the host option selects it')
    """
    g.Relu(add_conv(g), name="relu")
    return ModelOptions(host="relu")


@register_case
def build_dequantize_graph(g):
    """
    - q_0: 1x2x4x4 = Quantize(x, params=AffineQuantParams(scale=0.3, zero_point=0), low=-128, high=127)
    - q_0:real: 1x2x4x4 = Dequantize(q_0, params=AffineQuantParams(scale=0.3, zero_point=0))
    + q_0:real: 1x2x4x4 = Reshape(x)
    """
    add_conv(g, add_qdq(g, "x", scale=0.3))


@register_case
def build_match_prelus(g):
    """
    - relu0_0: 1x2x4x4 = Activate(x, activation=Clip(low=0))
    - min1_0: 1x2x4x4 = Activate(x, activation=Clip(high=0))
    - mul2_0: 1x2x4x4 = Scale(min1_0, factor=[0.25, 0.5], shift=[0, 0])
    - add3_0:step0: 1x2x4x4 = Scale(relu0_0, factor=1, shift=0)  # step of add3_0
    - add3_0:step1: 1x2x4x4 = Scale(mul2_0, factor=1, shift=0)  # step of add3_0
    - add3_0: 1x2x4x4 = Add(add3_0:step0, add3_0:step1)
    + add3_0: 1x2x4x4 = PRelu(x, slopes=[0.25, 0.5])
    """
    g.Add(g.Relu("x"), g.Mul(g.Min("x", 0.0), np.array([[[0.25]], [[0.5]]])))


@register_case
def build_match_activations(g):
    """
    - sigmoid0_0: 1x2x4x4 = Activate(x, activation='sigmoid')
    - mul1_0: 1x2x4x4 = BinaryElementwise(x, sigmoid0_0, operator='mul')
    + mul1_0: 1x2x4x4 = Activate(x, activation='silu')
    """
    g.Mul("x", g.Sigmoid("x"))


@register_case
def build_match_shuffles(g):
    """
    - reshape0_0: 1x2x2x2x2x2 = Reshape(x)
    - transpose1_0: 1x2x2x2x2x2 = Transpose(reshape0_0, perm=[0, 3, 5, 1, 2, 4])
    - reshape2_0: 1x8x2x2 = Reshape(transpose1_0)
    + reshape2_0:source: 1x2x4x4 = Transpose(x, perm=[0, 1, 2, 3])  # step of reshape2_0
    + reshape2_0:moved: 1x8x2x2 = LayerOperation(reshape2_0:source, layer=SpaceToDepth(factors=[2, 2]))  # step of reshape2_0
    + reshape2_0: 1x8x2x2 = Transpose(reshape2_0:moved, perm=[0, 1, 2, 3])
    """
    y = g.Transpose(g.Reshape("x", [1, 2, 2, 2, 2, 2]), perm=[0, 3, 5, 1, 2, 4])
    g.Reshape(y, [1, 8, 2, 2])


@register_case
def build_keep_singular_operands_in_float(g):
    """
    - epsilon_0: 1x2x4x4 = Scale(conv_0, factor=1, shift=1e-06)
    + epsilon_0: 1x2x4x4 = HostOperation(conv_0, reason="Div 'div' needs small values that would round to zero")
    """
    y = add_conv(g, weights=[[1.0, -1.0], [-1.0, 1.0]])
    g.Div("x", g.Add(y, 1e-6, name="epsilon"), name="div")


@register_case
def build_enforce_core_limits(g):
    """
    - pad0_0: 1x2x5x5 = Pad(x, before=[0, 0, 1, 1], after=[0, 0, 0, 0], fill=1)
    + pad0_0: 1x2x5x5 = HostOperation(x, reason='it pads by [0, 0, 1, 1] and [0, 0, 0, 0] with 1, and the core needs a padding value of zero')
    """
    g.Pad("x", [0, 0, 1, 1, 0, 0, 0, 0], 1.0)


@register_case
def build_assign_float_roundings(g):
    """
    - q_0:real: 1x2x4x4 = Round(x, step=0.25, low=-128, high=127, rounding=around)
    + q_0:real: 1x2x4x4 = Reshape(x)
    + format x: fxp-s8/2
    """
    add_conv(g, add_qdq(g, "x"))


@register_case
def build_keep_normalization_in_float(g):
    """
    - sub0_0: 1x2x4x4 = Scale(x, factor=1, shift=-1013)
    + sub0_0: 1x2x4x4 = HostOperation(x, reason='the raw input spans 339 times its narrowest channel, and the limit for one format is 3')
    """
    add_conv(g, g.Sub("x", 1013.0))


@register_case
def build_lower_to_layers(g):
    """
    - input x: 1x2x4x4
    - transpose0_0: 1x2x4x4 = Transpose(x, perm=[0, 1, 3, 2])
    - relu1_0: 1x2x4x4 = Activate(transpose0_0, activation=Clip(low=0))
    - output relu1_0
    + input x: 2x4x4
    + x#1: 2x4x4 = Rearrange(x, axes=[0, 2, 1], shape=[2, 4, 4])
    + x#2: 2x4x4 = ChannelAffine(x#1, activation=Clip(low=0), weights=[1, 1], bias=[0, 0], window=Window(kernel=[1, 1]), groups=2)  # relu1
    + output relu1_0 = x#2
    """
    g.Relu(g.Transpose("x", perm=[0, 1, 3, 2]))


@register_case
def build_fold_scales(g):
    """
    - x#1: 2x4x4 = Conv(x, weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv
    - x#2: 2x4x4 = ChannelAffine(x#1, weights=[10, 10], bias=[0, 0], window=Window(kernel=[1, 1]), groups=2)  # mul1
    + x#2: 2x4x4 = Conv(x, weights=[10, 20, 30, 40], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv, mul1
    """
    g.Mul(add_conv(g), 10.0)


@register_case
def build_fuse_residuals(g):
    """
    - x#1: 2x4x4 = Conv(x, weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv
    - x#2: 2x4x4 = ChannelAffine(x#1, x, weights=[1, 1], bias=[0, 0], residual='x', window=Window(kernel=[1, 1]), groups=2)  # add1
    + x#2: 2x4x4 = Conv(x, x, weights=[1, 2, 3, 4], bias=[0, 0], residual='x', window=Window(kernel=[1, 1]))  # conv, add1
    """
    g.Add(add_conv(g), "x")


@register_case
def build_fuse_activations(g):
    """
    - x#1: 2x4x4 = Conv(x, weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv
    - x#2: 2x4x4 = ChannelAffine(x#1, activation=Clip(low=0), weights=[1, 1], bias=[0, 0], window=Window(kernel=[1, 1]), groups=2)  # relu1
    + x#2: 2x4x4 = Conv(x, activation=Clip(low=0), weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv, relu1
    """
    g.Relu(add_conv(g))


@register_case
def build_hoist_activations(g):
    """
    - x#1: 4x4x4 = Conv(x, weights=[1, 1, 1, 1, 1, 1, 1, 1], bias=[0, 0, 0, 0], window=Window(kernel=[1, 1]))  # conv
    - x#2: 1x8x8 = DepthToSpace(x#1, factors=[2, 2])  # depthtospace1
    - x#3: 1x8x8 = ChannelAffine(x#2, activation=Clip(low=0), weights=[1], bias=[0], window=Window(kernel=[1, 1]))  # relu2
    + x#1: 4x4x4 = Conv(x, activation=Clip(low=0), weights=[1, 1, 1, 1, 1, 1, 1, 1], bias=[0, 0, 0, 0], window=Window(kernel=[1, 1]))  # conv
    + x#3: 1x8x8 = DepthToSpace(x#1, factors=[2, 2])  # depthtospace1, relu2
    """
    g.Relu(g.DepthToSpace(add_conv(g, weights=np.ones((4, 2))), blocksize=2))


@register_case
def build_fuse_roundings(g):
    """
    - x#1: 2x4x4 = Conv(x, weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv
    - x#2: 2x4x4 = ChannelAffine(x#1, activation=RoundedClip(low=-32, high=31.75, round_op=Round(step=0.25, low=-128, high=127, rounding=around)), weights=[1, 1], bias=[0, 0], window=Window(kernel=[1, 1]), groups=2)  # q
    + x#2: 2x4x4 = Conv(x, activation=RoundedClip(low=-32, high=31.75, round_op=Round(step=0.25, low=-128, high=127, rounding=around)), weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv, q
    """
    add_qdq(g, add_conv(g))


@register_case
def build_merge_slices(g):
    """
    - x#1: 2x3x4 = StridedSlice(x, starts=[1, 0], stops=[4, 4], steps=[1, 1])  # slice0
    - x#2: 2x3x2 = StridedSlice(x#1, starts=[0, 1], stops=[3, 3], steps=[1, 1])  # slice1
    + x#2: 2x3x2 = StridedSlice(x, starts=[1, 1], stops=[4, 3], steps=[1, 1])  # slice1
    """
    g.Slice(g.Slice("x", [1], [4], [2]), [1], [3], [3])


@register_case
def build_fold_into_consumers(g):
    """
    - x#1: 2x4x4 = ChannelAffine(x, weights=[2, 2], bias=[0, 0], window=Window(kernel=[1, 1]), groups=2)  # mul0
    - x#2: 2x5x4 = ChannelAffine(x#1, weights=[1, 1], bias=[0, 0], window=Window(kernel=[1, 1], pad_before=[1, 0]), groups=2)  # pad1
    - x#3: 2x5x4 = Conv(x#2, weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv
    + x#3: 2x5x4 = Conv(x, weights=[2, 4, 6, 8], bias=[0, 0], window=Window(kernel=[1, 1], pad_before=[1, 0]))  # conv
    """
    add_conv(g, g.Pad(g.Mul("x", 2.0), [0, 0, 1, 0, 0, 0, 0, 0]))


@register_case
def build_fold_space_to_depth(g):
    """
    - x#1: 8x2x2 = SpaceToDepth(x, factors=[2, 2])  # spacetodepth0
    - x#2: 1x2x2 = Conv(x#1, weights=[0, 1, 2, 3, 4, 5, 6, 7], bias=[0], window=Window(kernel=[1, 1]))  # conv
    + x#2: 1x2x2 = Conv(x, weights=[0, 2, 4, 6, 1, 3, 5, 7], bias=[0], window=Window(kernel=[2, 2], stride=[2, 2]))  # conv
    """
    add_conv(g, g.SpaceToDepth("x", blocksize=2), [np.arange(8.0)])


@register_case
def build_lower_affines(g):
    """
    - x#1: 2x4x4 = ChannelAffine(x, activation=Clip(low=0), weights=[1, 1], bias=[0, 0], window=Window(kernel=[1, 1]), groups=2)  # relu0
    + x#1: 2x4x4 = Conv(x, activation=Clip(low=0), weights=[1, 1], bias=[0, 0], window=Window(kernel=[1, 1]), groups=2)  # relu0
    """
    g.Relu("x")


@register_case
def build_select_host_nodes(g):
    """
    - pool_0: 1x2x3x3 = Pool(lrn1_0, is_max=True, window=Window(kernel=[2, 2]))
    + pool_0: 1x2x3x3 = HostOperation(lrn1_0, reason="it decodes the core's outputs, which is more accurate in float")
    """
    g.MaxPool(g.LRN(add_conv(g), size=3), kernel_shape=[2, 2], name="pool")


@register_case
def build_normalize_output_channels(g):
    """
    - x#1: 2x4x4 = Conv(x, weights=[1024, 0, 0, 1], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv
    + x#2: 2x4x4 = Conv(x, weights=[0.5, 0, 0, 0.5], bias=[0, 0], window=Window(kernel=[1, 1]))  # conv
    + x#1: 2x4x4 = HostNode(x#2, operator='Mul', shape=[2, 4, 4], onnx=<bytes>, reason="the output's channels differ too much in size to share one format", detail='each channel by 2^11, 2^1')  # conv
    """
    add_conv(g, weights=[[1024.0, 0.0], [0.0, 1.0]])


@register_case
def build_finalize_network(g):
    """
    - x#1: 2x4x4 = Conv(x, weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))  # first
    - x#2: 2x4x4 = Conv(x#1, weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))  # second
    - output second_0 = x#2
    + first: 2x4x4 = Conv(x, weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))
    + second_0: 2x4x4 = Conv(first, weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))
    + output second_0
    """
    add_conv(g, add_conv(g, name="first"), name="second")


@register_case
def build_keep_trained_formats(g):
    """
    - dq_0: 2x4x4 = Conv(x, activation=RoundedClip(low=-32, high=31.75, round_op=Round(step=0.25, low=-128, high=127, rounding=around)), weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))
    + dq_0: 2x4x4 = Conv(x, activation=Clip(low=-32, high=31.75), weights=[1, 2, 3, 4], bias=[0, 0], window=Window(kernel=[1, 1]))
    """
    add_qdq(g, add_conv(g))
