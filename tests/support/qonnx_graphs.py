"""Builds QONNX graphs for tests, and runs them with the `qonnx` package as the oracle."""

import warnings

import numpy as np
import onnx
from onnx import helper

from support.graphs import GraphWriter

DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
MODES = ("ROUND", "FLOOR", "CEIL", "DOWN", "HALF_UP", "HALF_DOWN")


class QonnxWriter(GraphWriter):
    def __init__(self, *shape, domain=DOMAINS[0], trunc_version=1, **attributes):
        super().__init__(*shape, **{"opset": 13} | attributes)
        self.domain, self.trunc_version = domain, trunc_version

    def add_quant(self, x, scale, bits, signed=1, narrow=0, mode="ROUND", zero=0, kind="Quant"):
        attributes = {"signed": signed, "narrow": narrow, "rounding_mode": mode}
        return self.add_custom_node(kind, x, scale, zero, bits, **attributes)

    def add_custom_node(self, kind, x, *operands, **attributes):
        return getattr(self, kind)(x, *map(np.float32, operands), domain=self.domain, **attributes)

    def make_model(self, *outputs):
        model = super().make_model(*outputs)
        model.opset_import.append(helper.make_opsetid(self.domain, self.trunc_version))
        return model


def run_qonnx(path, samples):
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.transformation.infer_shapes import InferShapes

    proto = onnx.load(path)
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    with warnings.catch_warnings(action="ignore"):  # It warns when it renames the older domains.
        model = ModelWrapper(proto).transform(InferShapes())
    input_name, (output,) = model.graph.input[0].name, model.graph.output
    return np.concatenate(
        [execute_onnx(model, {input_name: x[None]})[output.name] for x in samples]
    )


def make_random_qonnx_graph(seed, power_of_two=True):
    """Return a writer and its output: two to four layers, with every kind of quantizer.

    If `power_of_two`, all scales are powers of two.
    """
    rng = np.random.default_rng(seed)

    def choose_option(*choices):
        return choices[rng.integers(len(choices))]

    # Only the newest domain has the second version of Trunc.
    domain, version = choose_option((DOMAINS[0], 2), *((name, 1) for name in DOMAINS))
    g = QonnxWriter(1, 3, 8, 8, seed=seed, domain=domain, trunc_version=version)

    def add_quantizer(x, bits=None):
        bits = bits or int(rng.integers(2, 9))
        scale = 2.0 ** (choose_option(1, 2, 3) - bits) * (
            1 if power_of_two else choose_option(1, rng.uniform(1, 2))
        )
        attributes = {
            "narrow": choose_option(0, 1),
            "mode": choose_option("ROUND", "ROUND", *MODES),
        }
        return g.add_quant(
            x,
            scale,
            bits,
            choose_option(0, 1, 1),
            kind=choose_option("Quant", "IntQuant"),
            **attributes,
        )

    def add_weights(*shape):
        values, bits = g.make_weights(*shape), int(rng.integers(1, 9))
        scale = 2.0 ** (np.ceil(np.log2(values.std())) + 2 - bits)
        if bits == 1:
            return g.add_custom_node("BipolarQuant", values, scale / 2)
        channel_scales = scale * 2.0 ** rng.integers(-1, 2, (shape[0], *[1] * (len(shape) - 1)))
        return g.add_quant(
            values, choose_option(scale, channel_scales), bits, narrow=choose_option(0, 1)
        )

    def add_bias(count):
        values = rng.normal(size=count) * choose_option(1, 1, rng.integers(0, 2, count)) / 2
        return choose_option(values, g.add_quant(values, 2.0 ** -int(rng.integers(2, 12)), 16))

    def add_activation(x):
        match choose_option(
            "quant", "relu", "relu", "clip", "late relu", "bipolar", "trunc", "zero"
        ):
            case "relu":
                x = g.Relu(x)
            case "clip":
                x = g.Clip(x, -0.7, 1.3)
            case "late relu":
                return g.Relu(add_quantizer(x))
            case "bipolar":
                return choose_option(
                    g.add_custom_node("BipolarQuant", x, 0.5), g.add_quant(x, 0.5, 1)
                )
            case "zero":
                return g.add_quant(
                    x, 0.25, 4, signed=0, zero=choose_option(3, 4), mode=choose_option(*MODES)
                )
            case "trunc":
                new_scale = [2.0**-2] * (g.trunc_version - 1)
                quantized = g.add_quant(x, 2.0**-5, 8)
                return g.add_custom_node(
                    "Trunc",
                    quantized,
                    2.0**-5,
                    0,
                    8,
                    *new_scale,
                    5,
                    rounding_mode=choose_option(*MODES),
                )
        return add_quantizer(x)

    x, channels, size = add_activation("x"), 3, 8
    for _ in range(rng.integers(1, 4)):
        y = g.Conv(x, add_weights(4, channels, 3, 3), add_bias(4), pads=[1] * 4)
        if channels == 4 and choose_option(0, 1):
            y = g.Add(choose_option(y, add_quantizer(y)), x)
        pool = choose_option(None, None, "early", "MaxPool", "AveragePool") if size > 2 else None
        window = {"kernel_shape": [2, 2], "strides": [2, 2]}
        x, channels = add_activation(g.MaxPool(y, **window) if pool == "early" else y), 4
        if pool in ("MaxPool", "AveragePool"):
            x = getattr(g, pool)(x, **window)
            x = choose_option(x, add_quantizer(x))
        size //= 2 if pool else 1
        if choose_option(0, 0, 1):
            bypass, branch_input = g.Split(x, axis=1, results=2)
            branch = g.Conv(branch_input, add_weights(2, 2, 1, 1), add_bias(2))
            x = g.Concat(add_quantizer(branch), bypass, axis=1)
            x = choose_option(x, add_quantizer(x))
    y = g.Gemm(g.Flatten(x), add_weights(5, 4 * size * size), add_bias(5), transB=1)
    return g, add_quantizer(y, 8)
