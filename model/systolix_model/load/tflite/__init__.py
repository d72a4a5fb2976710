"""TFLite import, without TensorFlow: the file is converted to ONNX and then imported as ONNX.

`model_file` parses the flatbuffer. `onnx_builder` builds the ONNX graph, with the converters in
`conv_pool`, `elementwise` and `data_movement`. `importer` passes that graph to the ONNX importer.
So the host can run any operator that the core lacks, and a saved model runs without LiteRT.
"""
