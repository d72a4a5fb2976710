"""ONNX import: from a `.onnx` file to a `Model`.

`importer` runs these steps in order:

- `model_file` and `stored_tensors` read the file and resolve the input's shape.
- `quantized` rewrites quantized operators as float operators between QuantizeLinear and
  DequantizeLinear.
- `folded_graph` folds constants and infers every shape, and `batch` checks the batch axis.
- `translate` converts each node to the graph IR of `passes`, using the table in `operators`.
- `host_nodes` serializes the nodes that run on the host CPU, `original_graph` builds the float
  reference, and `aliases` maps users' names to layers.
"""
