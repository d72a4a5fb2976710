"""The table of ONNX operators that can run on the core, with the translator of each.

To support an operator, add an entry. The operator table in docs/models.md is generated from this.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ...ops import RELU, Leaky
from ...ops.activation_functions import PRE_ACTIVATION, Formula
from ...passes.graph_passes.core_limits import LIMITS
from ...passes.ir import operations as op
from ...passes.ir.formulas import scale_formula
from . import activations, conv_pool, data_movement, elementwise, linear, upsampling
from .node_context import INFERENCE_REQUIREMENT, NodeContext
from .quantized import qonnx
from .quantized import translators as quantized

Translator = Callable[[NodeContext], None]
"""Emits the graph IR operations for one node. The last operation produces the node's output."""
QDQ_DOMAINS = ("", "com.microsoft")


@dataclass(frozen=True)
class OperatorGroup:
    """Operators that share a row of the manual's table."""

    translators: dict[str, Translator]
    """Each key is one or more operator names, separated by spaces."""
    lowered_to: str
    """What the operators are lowered to, for the manual."""
    limited_operations: tuple[type[op.Operation], ...] = ()
    """The graph IR operations whose entries in `LIMITS` apply."""
    requirements: tuple[str, ...] = ()
    """The requirements that the translators check themselves, for the manual."""
    allows_any_type: bool = False
    """If false, a node whose output is not float runs on the host."""
    domains: tuple[str, ...] = ("",)


OPERATOR_GROUPS = (
    OperatorGroup({"Conv": conv_pool.translate_conv}, "a convolution", (op.Convolve,)),
    OperatorGroup(
        {"ConvTranspose": upsampling.translate_conv_transpose},
        "a transposed convolution",
        (op.LayerOperation,),
    ),
    OperatorGroup(
        {"Gemm": linear.translate_gemm, "MatMul": linear.translate_matmul},
        "a dense layer, or a 1x1 convolution if there are many rows",
        requirements=(linear.MATRIX_REQUIREMENT,),
    ),
    OperatorGroup(
        {"MaxPool": conv_pool.translate_max_pool}, "a pool", (op.Pool,), allows_any_type=True
    ),
    OperatorGroup(
        {
            "AveragePool": conv_pool.translate_average_pool,
            "GlobalAveragePool GlobalMaxPool ReduceMean ReduceMax": conv_pool.translate_reduction,
        },
        "a pool",
        (op.Pool, op.Reduce),
    ),
    OperatorGroup({"Pad": conv_pool.translate_pad}, "the padding of the layer after", (op.Pad,)),
    OperatorGroup(
        {"BatchNormalization": elementwise.translate_batch_norm},
        "part of the weights and bias of the layer before or after",
        requirements=(INFERENCE_REQUIREMENT,),
    ),
    OperatorGroup(
        {"Add Sub Sum Neg": elementwise.translate_sum},
        "with a constant, part of a bias; between tensors, a residual, added before rounding",
        (op.Scale, op.Add),
    ),
    OperatorGroup(
        {"Mul": elementwise.translate_mul, "Div": elementwise.translate_div},
        "with a constant, part of the weights; between tensors, a gate, as in squeeze-excite",
        (op.Scale, op.BinaryElementwise),
    ),
    OperatorGroup(
        {
            "Relu": lambda context: activations.emit_activation(context, RELU),
            "Clip": activations.translate_clip,
            "HardSigmoid": activations.translate_hard_sigmoid,
            "LeakyRelu": lambda context: activations.emit_activation(
                context, Leaky((context.get_attribute("alpha", 0.01),))
            ),
            "PRelu": activations.translate_prelu,
        },
        "the activation of the layer before",
        (op.PRelu,),
    ),
    OperatorGroup(
        {
            "Sigmoid Tanh HardSwish Mish Softplus": activations.translate_named_function,
            "Erf Abs Exp Log Sqrt": activations.translate_named_function,
            "Elu Selu Celu": activations.translate_elu,
            "Gelu": activations.translate_gelu,
            "Swish": activations.translate_swish,
            "Softsign": activations.translate_softsign,
            "Reciprocal": lambda context: activations.emit_activation(
                context, Formula("div", (1.0, PRE_ACTIVATION))
            ),
            "Expm1": lambda context: activations.emit_activation(
                context, scale_formula(Formula("exp", (PRE_ACTIVATION,)), 1, -1)
            ),
            "Log1p": lambda context: activations.emit_activation(
                context, Formula("log", (scale_formula(PRE_ACTIVATION, 1, 1),))
            ),
            "Pow": activations.translate_pow,
            "Min Max": activations.translate_min_max,
            "Where": activations.translate_where,
        },
        "an activation; consecutive ones are fused into one function",
        (op.Activate, op.ThresholdSelect),
    ),
    OperatorGroup(
        {"Concat": data_movement.translate_concat},
        "a concatenation of channels",
        requirements=(data_movement.CONCAT_REQUIREMENT,),
    ),
    OperatorGroup(
        {
            "Split": data_movement.translate_split,
            "Slice": data_movement.translate_slice,
            "Gather": data_movement.translate_gather,
            "Tile Expand": data_movement.translate_tile,
        },
        "a selection of channels, or a strided slice of the feature map",
        requirements=(data_movement.REPEAT_REQUIREMENT,),
    ),
    OperatorGroup(
        {"DepthToSpace SpaceToDepth": data_movement.translate_pixel_shuffle},
        "a copy that moves values between channels and pixels",
    ),
    OperatorGroup(
        {"Resize Upsample": upsampling.translate_resize},
        "a nearest or bilinear resize",
        requirements=(upsampling.FACTOR_REQUIREMENT, upsampling.SAMPLING_REQUIREMENT),
    ),
    OperatorGroup(
        {
            "Reshape Flatten Squeeze Unsqueeze Identity": data_movement.translate_reshape,
            "Transpose": data_movement.translate_transpose,
        },
        "part of a dense layer's weights, a channel or pixel shuffle, or a change of layout",
        allows_any_type=True,
    ),
    OperatorGroup(
        {
            "Cast CastLike": data_movement.translate_reshape,
            "Dropout": data_movement.translate_dropout,
        },
        "nothing",
        requirements=(INFERENCE_REQUIREMENT,),
    ),
    OperatorGroup(
        {"QuantizeLinear": quantized.translate_quantize},
        "a trained format, or a clip to its range, which may stand for a ReLU",
        (op.Quantize,),
        allows_any_type=True,
        domains=QDQ_DOMAINS,
    ),
    OperatorGroup(
        {"DequantizeLinear": quantized.translate_dequantize},
        "a scale, or the second half of a quantize-dequantize pair",
        domains=QDQ_DOMAINS,
    ),
    OperatorGroup(
        {
            "Quant IntQuant": quantized.translate_quant,
            "BipolarQuant": quantized.translate_bipolar_quant,
            "Trunc": quantized.translate_trunc,
        },
        "a trained format",
        domains=qonnx.DOMAINS,
    ),
)
TRANSLATORS = {
    f"{domain}.{name}".removeprefix("."): (group, translator)
    for group in OPERATOR_GROUPS
    for names, translator in group.translators.items()
    for name in names.split()
    for domain in group.domains
}


def format_operator_table() -> str:
    """Return the operator table of docs/models.md, in Markdown."""
    lines = ["| Operators | Become | The core needs |", "|---|---|---|"]
    for group in OPERATOR_GROUPS:
        names = ", ".join(f"`{name}`" for name in " ".join(group.translators).split())
        limits = [
            limit.requirement
            for operation_type in group.limited_operations
            for limit in LIMITS[operation_type]
        ]
        requirements = "; ".join(dict.fromkeys((*group.requirements, *limits)))
        lines.append(f"| {names} | {group.lowered_to} | {requirements} |")
    return "\n".join(lines)
