"""A policy → ONNX or C, in float or int8."""
