"""The interface of a batch of environments, which every back end implements."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.interventions import Intervention, Simulator
from distill.envs.spaces import first_non_finite, flat_size, subspaces
from distill.errors import InputError, RunError
from distill.names import names_of
from distill.torch_defaults import call_users_code, callers_defaults

SHAPING = "shaping"  # the entry of `info` that a teacher's training adds to the reward
LATENESS = "lateness"  # the entry that says how many steps late actions are, on average
# On made ground: the metres that a robot has got across it, and their share of those asked for.
CROSSED, PROGRESS = "crossed", "progress"
_RESETS = Counter[int]()  # of each shared object, by its id


class Step(NamedTuple):
    """One step of every environment. One that finishes is reset within the same step."""

    observations: Floats  # flat; where an episode ended, the first of the next
    rewards: Array
    terminated: Flags
    truncated: Flags
    reached: Floats  # the next observation before any reset, as in Gymnasium's final_obs
    # In NEXT_STEP autoreset mode only: the environments that spent this step on a reset.
    # Their step is no transition, and their `observations` a step earlier were a placeholder.
    resetting: Flags | None = None
    info: dict[str, Floats] = {}  # noqa: RUF012  (the entries that `EnvSource.info_keys` names)
    success: Array | None = None  # as `success.reported` gives it


class HasSpaces(Protocol):
    """What a policy is fitted to: open environments, or an environment's `Traits`."""

    @property
    def name(self) -> str: ...

    @property
    def observation_space(self) -> Space: ...

    @property
    def action_space(self) -> Space: ...


class Envs(AbstractContextManager["Envs"]):
    name: str
    backend: str  # the back end's name, as shown to the user
    count: int
    observation_space: Space  # of one environment
    action_space: Space
    time_limit: int | None
    identity: Tree | None = None  # a task file's values; or a factory's registered id and arguments
    simulator = Simulator()
    task: Any = None  # the `Task` that steps all of its copies, if one does
    has_exact_sensors = True
    has_seeds = True  # a seed repeats an episode, so that two policies can play the same ones
    can_reset = True  # if not, `reset` leaves each copy in the middle of some episode
    resets_together = False  # its reset is right only for all its copies at once
    is_only_copy = False  # no second copy can be opened, so all batches take turns in this one
    device = "cpu"  # where it computes
    shared: Any = None  # the object behind it, if other `Envs` may step that too
    seconds: dict[str, float] | None = None  # for the metrics: the parts of the time in its steps
    _resets_seen = 0

    def reset(self, seeds: Sequence[int]) -> Floats:
        """Start environment i as Gymnasium's `reset(seed=seeds[i])` does."""
        with callers_defaults():
            observations = self._reset(seeds)
        if self.shared is not None:
            _RESETS[id(self.shared)] = self._resets_seen = _RESETS[id(self.shared)] + 1
        self._check_finite("observation", observations)
        return observations

    def step(self, actions: Array) -> Step:
        step = call_users_code(self._step, actions)
        self._check_finite("observation", step.reached)
        if step.observations is not step.reached:
            self._check_finite("observation", step.observations)
        self._check_finite("reward", step.rewards)
        for key, values in step.info.items():
            self._check_finite(f'info["{key}"]', values)
        return step

    @abstractmethod
    def _reset(self, seeds: Sequence[int]) -> Floats: ...

    @abstractmethod
    def _step(self, actions: Array) -> Step: ...

    @property
    def was_used_elsewhere(self) -> bool:
        """Whether others have had the shared simulator since this one's last reset."""
        return self.shared is not None and _RESETS[id(self.shared)] != self._resets_seen

    def stagger(self, rng: np.random.Generator) -> Flags:
        """After a reset for training: shorten first episodes at random, and say which it did.

        Thousands of copies that began together would all be in the same phase of an episode.
        """
        return np.zeros(self.count, bool)

    def shorten(self, limits: Array) -> Flags:
        """Give each copy a time limit of its own, if it can, and say which are now shorter.

        A snapshot does not hold it.
        """
        return np.zeros(self.count, bool)

    def keep_only(self, needed: Flags) -> None:
        """Until the next reset, only these copies' results are read, so the others may stop."""

    def sensed(self, observations: Floats) -> Floats:
        """The latest observations, as a policy is to be given them."""
        return observations

    def intervene(self, intervention: Intervention) -> None:
        """Change the next step, as far as `simulator` says that it can be changed."""

    def snapshot(self) -> Tree | None:
        """The state that determines all later steps, or None if it cannot be saved."""
        return None

    def restore(self, saved: Tree) -> bool:
        """After a reset, return to a snapshot. False if another kind of back end took it."""
        return False

    def close(self) -> None:
        """Release any processes and other resources that the back end holds."""

    def refuse_if_unstable(self) -> None:
        """In training: stop if the simulation breaks down in most episodes."""

    def explain(self, error: BaseException) -> None:
        """Add a note to an error that ends the work, if a fault of the simulation may be why."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError | RunError):
            self.explain(error)
        self.close()

    def _check_finite(self, what: str, values: Array) -> None:
        place = first_non_finite(values)
        if place:
            names = _element_names(self.observation_space) if what == "observation" else ()
            element = f"element {names[place[1]] if names else place[1]} of " if place[1:] else ""
            raise RunError(
                f"the environment {self.name} gave {values[place]} as {element}its {what} "
                f"(copy {place[0]}). Mend the environment so that it gives finite numbers."
            )


def _element_names(space: Space) -> Sequence[str]:
    if not isinstance(space, Dict):
        return names_of(space)
    return [f"{key}[{i}]" for key, part in subspaces(space) for i in range(flat_size(part))]
