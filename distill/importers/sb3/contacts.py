"""The contact forces at the end of Ant's and Humanoid's observations.

They were always zero under mujoco-py with MuJoCo 2, and an agent that was trained there fails when
it is given real ones.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from distill.envs.source import EnvSource
from distill.importers.mlp import Statistics
from distill.importers.sb3.zoo import Zoo
from distill.policies.assumptions import Assumptions

FORCES = 84
_TASKS = {(111, 8): "Ant", (376, 17): "Humanoid"}  # by the numbers of observations and actions
_ZERO_VARIANCE, _ZERO_MEAN = 1e-4, 1e-6  # VecNormalize's variance falls from 1e-4 / steps


@dataclass(frozen=True)
class Contacts:
    are_zero: bool = False
    are_missing: bool = False  # from the environment's observations, so that zeros are appended
    source: EnvSource | None = None  # the environment that gives what the agent needs


def contact_forces(
    path: Path,
    sizes: tuple[int, int],
    statistics: Statistics | None,
    zoo: Zoo,
    asked: EnvSource | None,
    assumptions: Assumptions,
) -> Contacts:
    """Which forces the agent expects. `sizes` count the unwrapped observations and actions."""
    task = _TASKS.get(sizes)
    if task is None:
        return Contacts(source=zoo.source)
    sources = [each for each in (zoo.source, asked) if each]
    kwargs = {key: value for each in sources for key, value in each.kwargs.items()}
    ant = next((each for each in sources if task == "Ant" and each.name == "Ant-v4"), None)
    are_missing = ant is not None and not kwargs.get("use_contact_forces")
    is_old = bool(re.search(r"-v[23]$", zoo.trained_on))
    if statistics is not None:
        forces = slice(sizes[0] - FORCES, sizes[0])
        are_zero = bool(
            (statistics.sigma[forces] ** 2 < _ZERO_VARIANCE).all()
            and (np.abs(statistics.mean[forces]) < _ZERO_MEAN).all()
        )
    elif (zoo.source and not is_old) or (sources and not any(task in s.name for s in sources)):
        are_zero = False  # it was trained in a current simulator, or on another task
    else:
        taken = "zero" if is_old or are_missing else "real"
        reason = (
            f"{path} has no statistics to show whether its {FORCES} contact forces were zero in "
            f"training, as under mujoco-py, or real. They are taken to have been {taken}."
        )
        are_zero = assumptions.guess("contact_forces", taken, reason, ("zero", "real")) == "zero"
    if ant and are_missing and not are_zero:
        with_forces = {"use_contact_forces": True}
        source = zoo.source or EnvSource(ant.name)
        return Contacts(source=replace(source, kwargs=source.kwargs | with_forces))
    return Contacts(are_zero, are_zero and are_missing, zoo.source)
