"""Parsing and running ONNX graphs."""
