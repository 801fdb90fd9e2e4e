"""distill's own policy files."""

from distill.importers.policy_file import Options, PolicyFile
from distill.policies.file import read_policy
from distill.policies.policy import Policy

NAME = "one of distill's own files"


def recognises(file: PolicyFile) -> bool:
    """Any safetensors file that no other reader has claimed, so that damage is reported as such."""
    return file.start[4:9] == b"\0\0\0\0{"


def read(file: PolicyFile, options: Options) -> Policy:
    policy = read_policy(file.path)
    policy.confirm(options.assumptions.given, str(file.path))
    return policy
