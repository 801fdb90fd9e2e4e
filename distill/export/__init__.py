"""A policy → a list of operations → ONNX or C, in float or int8."""
