"""Reading an ONNX file."""

from distill.importers.candidate import Candidate, Options
from distill.importers.onnx.policy import OnnxPolicy
from distill.policies.policy import Policy

NAME = "an ONNX model"


def recognises(file: Candidate) -> bool:
    return file.start.startswith(b"\x08")  # protobuf: the field ir_version


def read(file: Candidate, options: Options) -> Policy:
    return OnnxPolicy(file.path, options.assumptions)
