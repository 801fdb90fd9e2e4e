"""A finished run's summary.json."""

import platform
from importlib.metadata import version

from distill.arrays import Array, Tree
from distill.policies.policy import Policy
from distill.runs.folder import SUMMARY
from distill.runs.writer import RunWriter

_PACKAGES = ("distill", "torch", "numpy", "numba", "gymnasium", "mujoco")


def write_summary(
    writer: RunWriter,
    policy: Policy,
    steps: int,
    seconds: float,
    returns: Array | None,
    results: Tree,
) -> None:
    summary = {
        "run": str(writer.run.path),
        "env": policy.env,
        "steps": steps,
        "seconds": round(seconds, 3),
        "parameters": policy.parameters,
        "return_mean": None if returns is None else float(returns.mean()),
        "return_std": None if returns is None else float(returns.std()),
        "episodes": 0 if returns is None else len(returns),
        "eval_seed": writer.settings.eval.seed,
        **results,
        "versions": {"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
    }
    writer.write_json(SUMMARY, summary)
