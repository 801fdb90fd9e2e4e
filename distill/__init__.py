"""Distil a reinforcement-learning policy into the smallest one that still does the job."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distill.errors import InputError, RunError
    from distill.jobs.evaluate import Evaluation, evaluate
    from distill.jobs.export.job import export_policy
    from distill.jobs.load import load_policy
    from distill.jobs.report.job import report
    from distill.jobs.resume import resume
    from distill.jobs.segments import SegmentTrainer
    from distill.jobs.shrink.job import shrink
    from distill.jobs.student.train import train_student
    from distill.jobs.teacher.train import train_teacher
    from distill.policies.policy import Policy
    from distill.runs.folder import Run
    from distill.training.loop import Iteration
    from distill.training.segments import Segment

__all__ = [
    "Evaluation",
    "InputError",
    "Iteration",
    "Policy",
    "Run",
    "RunError",
    "Segment",
    "SegmentTrainer",
    "evaluate",
    "export_policy",
    "load_policy",
    "report",
    "resume",
    "shrink",
    "train_student",
    "train_teacher",
]

# Loaded on first use: torch takes two seconds to import, and `--help` does without it.
_MODULES = {
    "Evaluation": "jobs.evaluate",
    "InputError": "errors",
    "Iteration": "training.loop",
    "Policy": "policies.policy",
    "Run": "runs.folder",
    "RunError": "errors",
    "Segment": "training.segments",
    "SegmentTrainer": "jobs.segments",
    "evaluate": "jobs.evaluate",
    "export_policy": "jobs.export.job",
    "load_policy": "jobs.load",
    "report": "jobs.report.job",
    "resume": "jobs.resume",
    "shrink": "jobs.shrink.job",
    "train_student": "jobs.student.train",
    "train_teacher": "jobs.teacher.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'distill' has no attribute {name!r}")
    return getattr(import_module(f"distill.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
