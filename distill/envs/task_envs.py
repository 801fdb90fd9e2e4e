"""Stepping and resetting the copies of a `Task`."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs import success
from distill.envs.base import Envs, Step
from distill.envs.interventions import Intervention
from distill.envs.mujoco.batch import IS_THREADED
from distill.envs.mujoco.task import MujocoTask
from distill.envs.spaces import as_floats, check_size, flat_size, flatten, outline
from distill.envs.task import Task
from distill.errors import InputError, RunError
from distill.names import element_names, named, words

log = logging.getLogger(__name__)
_warn_once = cache(log.warning)

_MANY_DIVERGENCES = 20
_REMEDY = "Shorten the model's timestep, lower its gains, or use the integrator implicitfast."
_DIVERGED = f"a simulation of %s diverged, which ends its episode. {_REMEDY}"


class TaskEnvs(Envs):
    task: Task

    def __init__(
        self, name: str, task: Task, count: int, threads: int = 1, info_keys: tuple[str, ...] = ()
    ) -> None:
        self.name, self.task, self.count, self.info_keys = name, task, count, info_keys
        with_mujoco = "batched MuJoCo" if IS_THREADED else "MuJoCo in a plain loop"
        self.backend = with_mujoco if isinstance(task, MujocoTask) else "batched task"
        self.started = self.diverged = 0  # episodes
        task._open(count, min(threads, count))
        if not isinstance(getattr(task, "action_space", None), Space):
            raise InputError(f"{name} has no action_space. Give it one, such as Box(-1, 1, (2,)).")
        self.action_space, self.time_limit = task.action_space, task.time_limit
        self._shorter_limits = np.full(count, np.inf)
        self._start(np.arange(count))
        self.observation_space = getattr(task, "observation_space", None) or self._space_observed()
        check_size(name, self.observation_space)
        self._size, self.simulator = flat_size(self.observation_space), task._simulator()
        self._issued: Array | None = None
        self._actions_shape = (count, *(self.action_space.shape or ()))
        # A trial step, in which a MuJoCo task binds the derived fields that it reads.
        self.advance(np.repeat(_some_action(self.action_space), count, 0))

    def _reset(self, seeds: Sequence[int]) -> Floats:
        self.task._seed(seeds)
        return self.restart(np.arange(self.count))

    def _step(self, actions: Array) -> Step:
        return self.restart_finished(self.advance(actions))

    def shorten(self, limits: Array) -> Flags:
        self._shorter_limits[:] = limits
        return limits < (self.time_limit or np.inf)

    def keep_only(self, needed: Flags) -> None:
        self.task._keep_only(np.flatnonzero(needed))

    def intervene(self, intervention: Intervention) -> None:
        self._issued = intervention.issued.copy()
        self.task._intervene(intervention)

    def restart_finished(self, step: Step) -> Step:
        done = step.terminated | step.truncated
        if not np.count_nonzero(done):
            return step
        observations = step.reached.copy()
        observations[done] = self.restart(np.flatnonzero(done))
        return step._replace(observations=observations)

    def restart(self, ids: Array) -> Floats:
        """Start these copies' next episodes, and give their first observations."""
        self._start(ids)
        return self._observe()[ids]

    def advance(self, actions: Array) -> Step:
        """One step, which leaves the copies that finish as they are."""
        task, actions = self.task, actions.copy()  # which the task may keep, or change
        if actions.shape != self._actions_shape:
            raise InputError(
                f"{self.name} takes an action of the shape {self._actions_shape[1:]} for each of "
                f"its {self.count} copies, and was given {actions.shape}."
            )
        task.issued_actions, self._issued = actions if self._issued is None else self._issued, None
        task.elapsed += 1
        task.step(actions)
        rewards = self._per_copy("reward", task.reward(actions), float)
        terminated: Flags = self._per_copy("terminated", task.terminated(), bool)
        failed = task._failed()
        if failed is not None:
            rewards[failed], terminated[failed] = 0.0, True
            self.diverged += int(failed.sum())
            if self.diverged:
                _warn_once(_DIVERGED, self.name)
        limits = np.minimum(self.time_limit or np.inf, self._shorter_limits)
        truncated, reached = task.elapsed >= limits, self._observe()
        info = task.info()
        said = success.reported(info, self.count)
        return Step(
            reached, rewards, terminated, truncated, reached, None, self._needed(info), said
        )

    def refuse_if_unstable(self) -> None:
        if self.diverged >= max(_MANY_DIVERGENCES, self.started / 2):
            raise RunError(f"most episodes of {self.name} diverge, so nothing can be learned.")

    def explain(self, error: BaseException) -> None:
        if self.diverged:
            error.add_note(f"The simulation diverged in {self.diverged:,} episodes. {_REMEDY}")

    def snapshot(self) -> Tree:
        return self.task.snapshot()

    def restore(self, saved: Tree) -> bool:
        saved = self.task._own_snapshot(saved)
        if "rngs" not in saved:
            return False
        self.task.restore(saved)
        return True

    def close(self) -> None:
        self.task.close()

    def _start(self, ids: Array) -> None:
        self.started += len(ids)
        self.task._start(ids)
        self.task.after_start(ids)

    def _observe(self) -> Floats:
        observed, space = self.task.observe(), self.observation_space
        if type(space) is Box and getattr(observed, "shape", None) == (self.count, self._size):
            return as_floats(observed)  # the usual case, without the checks below
        if isinstance(observed, Mapping) and isinstance(space, Box):
            observed = np.concatenate([self._rows(*term) for term in observed.items()], 1)
        rows = self._rows("", observed) if isinstance(space, Box) else None
        if rows is not None and rows.shape[1] != self._size:
            raise InputError(
                f"{self.name} observes {rows.shape[1]} numbers for each copy, and its "
                f"observation_space is {outline(space)}. Mend one of them."
            )
        return flatten(space, observed)

    def _space_observed(self) -> Box:
        observed = self.task.observe()
        if not isinstance(observed, Mapping):
            return Box(-np.inf, np.inf, self._rows("", observed).shape[1:], np.float32)
        widths = [self._rows(*term).shape[1] for term in observed.items()]
        check_size(self.name, Box(0, 1, (sum(widths),), np.uint8))  # before each gets a name
        terms = zip(words(observed), widths, strict=True)
        names = [name for term, n in terms for name in element_names(term, range(n))]
        return named(Box(-np.inf, np.inf, (len(names),), np.float32), names)

    def _rows(self, term: str, values: Any) -> Array:
        values = np.asarray(values)
        if values.shape[:1] != (self.count,):
            what = f"observe()[{term!r}]" if term else "observe()"
            raise self._wrong_shape(what, values, f"({self.count}, n)")
        return values.reshape(self.count, -1)

    def _per_copy(self, method: str, values: Any, kind: type) -> Array:
        copied: Array = np.array(values, kind)
        if copied.shape != (self.count,):
            raise self._wrong_shape(f"{method}()", values, f"({self.count},)")
        return copied

    def _wrong_shape(self, what: str, values: Any, wanted: str) -> InputError:
        return InputError(
            f"{what} of {self.name} has the shape {np.shape(values)}. With {self.count} of its "
            f"copies, it must have the shape {wanted}."
        )

    def _needed(self, info: Mapping[str, Any]) -> dict[str, Floats]:
        for key in self.info_keys:
            if key not in info:
                raise InputError(f'{self.name} gave no info()["{key}"], which this run needs.')
        return {
            key: np.array(info[key], np.float32).reshape(self.count, -1) for key in self.info_keys
        }


def _some_action(space: Space) -> Array:
    """A batch of one action: the nearest to zero."""
    if isinstance(space, Box):
        return np.clip(0, space.low, space.high).astype(space.dtype)[None]
    return np.zeros((1, *(space.shape or ())), space.dtype) + getattr(space, "start", 0)
