"""A finished run's summary.json."""

import platform
from importlib.metadata import version

from distill.arrays import Tree
from distill.policies.policy import Policy
from distill.runs.folder import SUMMARY
from distill.runs.writer import RunWriter

_PACKAGES = ("distill", "torch", "numpy", "numba", "gymnasium", "mujoco")


def write_summary(
    writer: RunWriter,
    policy: Policy,
    steps: int,
    seconds: float,
    results: Tree,
) -> None:
    """`results` hold the final evaluation's figures, if there was one."""
    summary = {
        "run": str(writer.run.path),
        "env": policy.env,
        "steps": steps,
        "seconds": round(seconds, 3),
        "parameters": policy.parameters,
        **dict.fromkeys(("return_mean", "return_std", "early_ends", "action_rate")),
        "episodes": 0,
        "eval_seed": writer.settings.eval.seed,
        **results,
        "versions": {"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
    }
    writer.write_json(SUMMARY, summary)
