"""Wrappers around ONNX Runtime and LiteRT, and a per-layer cache. None of them imports `ops`."""
