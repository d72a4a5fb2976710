"""Import of quantized ONNX models (QDQ, QOperator and QONNX), as `Quantize` and `Round` operations.

`qoperator` and `hoist_dequantize` rewrite the model so that all other operators work on float
values between QuantizeLinear and DequantizeLinear pairs. `qonnx` expands QONNX's operators to
standard ones, for ONNX Runtime. `translators` converts the quantizer nodes to the graph IR.
"""
