"""A task whose simulator is MuJoCo."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box

from distill.arrays import Array, Flags, Tree
from distill.envs.interventions import Intervention, Simulator, push_dofs
from distill.envs.mujoco.batch import SimulationError, TaskBatch
from distill.envs.physics import Physics
from distill.envs.task import Generators, Task
from distill.errors import InputError, RunError
from distill.names import named, words
from distill.robots.mjcf import compiled
from distill.robots.mujoco_messages import log_mujocos_warnings
from distill.settings.schema import RandomizeSettings

_DIVERGENCE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{x}")) for x in ("QPOS", "QVEL", "QACC")]


class MujocoTask(Task):
    """`sim` is a `mujoco.batch.Batch`: MjData's fields, such as `sim.qpos`, a row for each copy.

    Derived fields, such as `xpos` and sensors, lag by one physics step, as they do after `mj_step`.
    """

    xml: str | Path  # an MJCF file, relative to the class's own file; or MJCF text
    substeps = 1  # physics steps in one step
    model: Any  # the MjModel
    sim: Any
    _randomize = RandomizeSettings()  # set before `_open`
    _keeps_data = False  # one MjData for each copy
    _needed: Array | None = None  # the copies to simulate, if not all

    def __init_subclass__(cls) -> None:
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        if "xml" in vars(cls) and file and "<" not in str(cls.xml):
            cls.xml = Path(file).resolve().parent / cls.xml

    def load_model(self) -> Any:
        """The MjModel. Extend this to change it."""
        if not hasattr(self, "xml"):
            raise InputError(f"{type(self).__name__} has no model. Set its `xml` to an MJCF file.")
        return compiled(self.xml, f"the xml of {type(self).__name__}")

    def start(self, ids: Array, rng: Generators) -> None:
        """The copies `ids` have the model's default state. Change `sim.qpos[ids]` and the like."""

    def step(self, actions: Array) -> None:
        """The actions are the actuators' controls. Extend this to map them to those."""
        controls = self.sim.bind("ctrl")
        if actions.shape != controls.shape:
            raise InputError(
                f"{type(self).__name__} has actions of the shape {actions.shape[1:]}, and "
                f"{self.model.nu} controls. Extend its `step` to map those to these."
            )
        controls[:] = actions
        self._simulate(self.substeps)

    def snapshot(self) -> Tree:
        return super().snapshot() | {
            "state": self.sim.state.copy(),
            "derived": self.sim.derived(),
            "model": {name: field.copy() for name, field in self.sim.model_fields.items()},
            "has_set_const": self.sim.has_set_const,
            "physics": self._physics.snapshot(),
        }

    def restore(self, saved: Tree) -> None:
        if saved["state"].shape != self.sim.state.shape:
            raise InputError("the model has changed since the checkpoint. Start a new run.")
        super().restore(saved)
        for name, values in saved["model"].items():
            self.sim.expand(name)[:] = values
        if saved["has_set_const"]:
            self.sim.set_const()
        self._physics.restore(saved["physics"])
        self.sim.set_derived(saved["derived"])
        self.sim.state[:] = saved["state"]

    def _open(self, count: int, threads: int) -> None:
        if not isinstance(self.substeps, int) or self.substeps < 1:
            raise InputError(f"substeps must be a whole number from 1 up, not {self.substeps!r}.")
        log_mujocos_warnings()
        self.model = model = self.load_model()
        self.sim = TaskBatch(model, count, threads, persistent=self._keeps_data or _sleeps(model))
        self.dt = model.opt.timestep * self.substeps
        self._physics = Physics(model, self._randomize, self.sim.expand, self.sim.set_const)
        self._push_dofs = push_dofs(model)
        if not hasattr(self, "action_space"):
            is_limited = model.actuator_ctrllimited[:, None].astype(bool)
            low, high = np.where(is_limited, model.actuator_ctrlrange, [-np.inf, np.inf]).T
            names = words(model.actuator(i).name or i for i in range(len(model.actuator_trnid)))
            box = Box(low.astype(np.float32), high.astype(np.float32))
            self.action_space = named(box, names if len(names) == model.nu else ())
        super()._open(count, threads)

    def _seed(self, seeds: Sequence[int]) -> None:
        super()._seed(seeds)
        self._physics.seed(seeds)
        self._needed = None

    def _start(self, ids: Array) -> None:
        self._physics.start(ids)
        self.sim.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        super()._start(ids)
        self.sim.forward(ids)

    def _simulator(self) -> Simulator:
        return Simulator(True, len(self._push_dofs), self.dt)

    def _intervene(self, intervention: Intervention) -> None:
        self._physics.scale(intervention.factors)
        if intervention.pushes.any():
            self.sim.qvel[:, self._push_dofs] += intervention.pushes

    def _simulate(self, substeps: int) -> None:
        try:
            self.sim.step(self._needed, nstep=substeps)
        except SimulationError as error:
            raise RunError(f"{error}. Check the model.") from None

    def _failed(self) -> Flags | None:
        """MuJoCo silently resets a simulation that diverges, so its episode must end."""
        if not np.count_nonzero(self.sim.warning):
            return None
        diverged: Flags = self.sim.warning[:, _DIVERGENCE, 1].any(1)
        return diverged


def _sleeps(model: Any) -> bool:
    """Sleeping bodies have state that `mujoco.batch` keeps only in an MjData of their own."""
    return bool(model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP)
