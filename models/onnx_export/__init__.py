"""Builds the ONNX model file."""
