"""Distil a reinforcement-learning policy into the smallest one that still does the job."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distill.commands.check import check
    from distill.commands.compare import compare
    from distill.commands.curves import curves
    from distill.commands.evaluate import Evaluation, evaluate
    from distill.commands.export import export_policy
    from distill.commands.load_policy import load_policy
    from distill.commands.report import report
    from distill.commands.resume import resume
    from distill.commands.segments import SegmentTrainer
    from distill.commands.shrink import shrink
    from distill.commands.student import train_student
    from distill.commands.train_teacher import train_teacher
    from distill.envs.make import gymnasium_env
    from distill.envs.mujoco.task import MujocoTask
    from distill.envs.task import Task
    from distill.errors import GateMissed, InputError, RunError
    from distill.methods.critic import Critic
    from distill.policies.policy import Policy
    from distill.runs.folder import Run
    from distill.runs.sweep import Sweep, SweepFailed
    from distill.training.loop import Iteration
    from distill.training.method import Method
    from distill.training.rollout import Rollout
    from distill.training.segments import Segment
    from distill.training.update import Update

__version__ = "0.3.0"

# Loaded on first use: torch takes two seconds to import, and `--help` does without it.
_MODULES = {
    "Critic": "methods.critic",
    "Evaluation": "commands.evaluate",
    "GateMissed": "errors",
    "InputError": "errors",
    "Iteration": "training.loop",
    "Method": "training.method",
    "MujocoTask": "envs.mujoco.task",
    "Policy": "policies.policy",
    "Rollout": "training.rollout",
    "Run": "runs.folder",
    "RunError": "errors",
    "Segment": "training.segments",
    "SegmentTrainer": "commands.segments",
    "Sweep": "runs.sweep",
    "SweepFailed": "runs.sweep",
    "Task": "envs.task",
    "Update": "training.update",
    "check": "commands.check",
    "compare": "commands.compare",
    "curves": "commands.curves",
    "evaluate": "commands.evaluate",
    "export_policy": "commands.export",
    "gymnasium_env": "envs.make",
    "load_policy": "commands.load_policy",
    "report": "commands.report",
    "resume": "commands.resume",
    "shrink": "commands.shrink",
    "train_student": "commands.student",
    "train_teacher": "commands.train_teacher",
}
__all__ = [
    "Critic",
    "Evaluation",
    "GateMissed",
    "InputError",
    "Iteration",
    "Method",
    "MujocoTask",
    "Policy",
    "Rollout",
    "Run",
    "RunError",
    "Segment",
    "SegmentTrainer",
    "Sweep",
    "SweepFailed",
    "Task",
    "Update",
    "check",
    "compare",
    "curves",
    "evaluate",
    "export_policy",
    "gymnasium_env",
    "load_policy",
    "report",
    "resume",
    "shrink",
    "train_student",
    "train_teacher",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'distill' has no attribute {name!r}")
    return getattr(import_module(f"distill.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
