"""A case: a teacher with the environment that it teaches in."""

from dataclasses import dataclass

from distill.envs.source import EnvSource
from distill.policies.policy import Policy


@dataclass(frozen=True)
class Case:
    source: EnvSource
    teacher: Policy
    name: str = ""  # empty where the user gave one teacher, and no list of them
    teacher_name: str | None = None  # as the run records it
