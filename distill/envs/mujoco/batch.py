"""Many simulations of one model: on MuJoCo's own threads, or else in a plain loop."""

from typing import Any

import mujoco

from distill.arrays import Array
from distill.envs.mujoco.plain_batch import PlainBatch

# mjlab and Isaac Lab pin a MuJoCo from before `mujoco.batch`.
try:
    from mujoco.batch import Batch, SimulationError
except ImportError:
    Batch, SimulationError = PlainBatch, mujoco.FatalError

IS_THREADED = Batch is not PlainBatch


class TaskBatch(Batch):
    """Knows which fields are in use, and never gives a derived one that is not yet filled."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields: dict[str, Array] = {}
        self.model_fields: dict[str, Array] = {}  # those with a value for each copy
        self.has_set_const = False

    def expand(self, name: str) -> Array:
        if name not in self.model_fields:
            self.model_fields[name] = super().expand(name)
        return self.model_fields[name]

    def set_const(self, ids: Any = None) -> None:
        self.has_set_const = True
        super().set_const(ids)

    def bind(self, name: str) -> Array:
        if name not in self.fields:
            others, self.fields[name] = self.derived(), super().bind(name)
            if not self.fields[name].flags.writeable:
                self.forward()
                self.set_derived(others)
        return self.fields[name]

    def derived(self) -> dict[str, Array]:
        return {name: x.copy() for name, x in self.fields.items() if not x.flags.writeable}

    def set_derived(self, values: dict[str, Array]) -> None:
        """They lag the state, so it cannot give them again."""
        for name, rows in values.items():
            field = self.bind(name)
            field.flags.writeable = True
            field[:] = rows
            field.flags.writeable = False
