"""As much of `mujoco.batch.Batch` as tasks need, in a plain loop, for a MuJoCo that lacks it."""

import copy
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array
from distill.errors import InputError

_WHOLE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
_RENAMED = {"qacc_warmstart": "WARMSTART", "plugin_state": "PLUGIN"}

# For each kind of named element, how the names of its fields in MjData may begin.
_PREFIXES = {"body": "", "joint": "", "geom": "geom_", "site": "site_", "actuator": "actuator_"}
_PREFIXES |= {"sensor": "sensor", "camera": "cam_", "light": "light_", "tendon": "ten_"}


class PlainBatch:
    """A field of the state is a view of `state`. Any other is copied out after each call."""

    def __init__(self, model: Any, nsim: int, nthread: int = 1, persistent: bool = True) -> None:
        self._models, self.nsim = [copy.copy(model)] * nsim, nsim
        self._data = [mujoco.MjData(model) for _ in range(nsim)]
        self._outputs, self._expanded = dict[str, Array](), dict[str, Array]()
        self.state = np.zeros((nsim, mujoco.mj_stateSize(model, _WHOLE)))
        self.reset(stage=mujoco.mjtStage.mjSTAGE_NONE)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(_Element, self, name) if name in _PREFIXES else self.bind(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _state_bit(name):  # as in `sim.ctrl = actions`
            self.bind(name)[:] = value
        else:
            super().__setattr__(name, value)

    def bind(self, name: str) -> Array:
        model, data = self._models[0], self._data[0]
        if not hasattr(data, name) or callable(getattr(data, name)):
            raise InputError(
                f"`sim.{name}` is no field of MjData. The rest of mujoco.batch needs MuJoCo 4.2, "
                f"and this is {mujoco.__version__}."
            )
        example = _field(data, name)
        bit = _state_bit(name)
        if bit:
            start = mujoco.mj_stateSize(model, _WHOLE & (bit - 1))
            return self.state[:, start : start + example.size].reshape(self.nsim, *example.shape)
        rows = self._outputs.setdefault(name, np.zeros((self.nsim, *example.shape), example.dtype))
        view = rows.view()
        view.flags.writeable = False
        return view

    def expand(self, name: str) -> Array:
        if not self._expanded:
            self._models = list(map(copy.copy, self._models))
        rows = np.array([attrgetter(name)(model) for model in self._models])
        return self._expanded.setdefault(name, rows)

    def expanded(self, name: str) -> Array | None:
        return self._expanded.get(name)

    def set_const(self, ids: Any = None) -> None:
        scratch = mujoco.MjData(self._models[0])  # which mj_setConst overwrites
        for i in self._numbers(ids):
            mujoco.mj_setConst(self._model(i), scratch)

    def reset(self, ids: Any = None, *, stage: Any = None) -> None:
        self._each(ids, mujoco.mj_resetData)
        if stage != mujoco.mjtStage.mjSTAGE_NONE:
            self.forward(ids)

    def forward(self, ids: Any = None, stage: Any = None) -> None:
        """All the stages, whichever is asked for."""
        self._each(ids, mujoco.mj_forward)

    def step(self, ids: Any = None, nstep: int = 1) -> None:
        self._each(ids, lambda model, data: mujoco.mj_step(model, data, nstep))

    def get_data(self, sim: int, data: Any = None) -> Any:
        model = self._model(sim)
        data = data or mujoco.MjData(model)
        mujoco.mj_copyData(data, model, self._data[sim])
        mujoco.mj_setState(model, data, self.state[sim], _WHOLE)
        return data

    def _each(self, ids: Any, function: Callable[[Any, Any], None]) -> None:
        for i in self._numbers(ids):
            model, data, row = self._model(i), self._data[i], self.state[i]
            mujoco.mj_setState(model, data, row, _WHOLE)
            function(model, data)
            mujoco.mj_getState(model, data, row, _WHOLE)
            for name, rows in self._outputs.items():
                rows[i] = _field(data, name)

    def _model(self, i: int) -> Any:
        for name, rows in self._expanded.items():
            owner, _, field = name.rpartition(".")  # as in opt.gravity
            setattr(getattr(self._models[i], owner) if owner else self._models[i], field, rows[i])
        return self._models[i]

    def _numbers(self, ids: Any) -> list[int]:
        return list(np.arange(self.nsim)[slice(None) if ids is None else ids])


class _Element:
    """As in `sim.body("torso").xpos`: the columns of the batch's fields that belong to one name."""

    def __init__(self, sim: PlainBatch, kind: str, key: str | int) -> None:
        vars(self).update(_sim=sim, _kind=kind, _own=getattr(sim._data[0], kind)(key))

    def __getattr__(self, name: str) -> Any:
        part = getattr(self._own, name)
        if not isinstance(part, np.ndarray):
            return part
        data, prefixed = self._sim._data[0], _PREFIXES[self._kind] + name
        field = prefixed if hasattr(data, prefixed) else name
        start = (part.ctypes.data - getattr(data, field).ctypes.data) // part.itemsize
        columns = self._sim.bind(field).reshape(self._sim.nsim, -1)[:, start : start + part.size]
        return columns.reshape(len(columns), *part.shape)

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)[:] = value


def _state_bit(field: str) -> int:
    """The field's bit in mjtState, or 0 if it is no part of the state."""
    bit = int(getattr(mujoco.mjtState, f"mjSTATE_{_RENAMED.get(field, field.upper())}", 0))
    return bit if bit.bit_count() == 1 else 0


def _field(data: Any, name: str) -> Array:
    if name == "warning":
        return np.stack([data.warning.lastinfo, data.warning.number], 1)
    return np.asarray(getattr(data, name))
