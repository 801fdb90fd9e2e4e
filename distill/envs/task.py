"""A simulator that works on arrays, with a row for each copy of the environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from distill.arrays import Array, Flags, Tree
from distill.envs.interventions import Intervention, Simulator
from distill.errors import InputError


class Generators:
    """One NumPy generator for each copy. Any of its methods gives a row from each.

    Give it the size of one copy: `rng.uniform(-1, 1, 3)` has the shape [copies, 3].
    `rng[ids]` has only those copies.
    """

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        self._generators = list(generators)

    def __getitem__(self, ids: Array) -> "Generators":
        chosen = np.atleast_1d(np.arange(len(self._generators))[ids])
        return Generators([self._generators[i] for i in chosen])

    def __iter__(self) -> Iterator[np.random.Generator]:
        return iter(self._generators)

    def __getattr__(self, name: str) -> Callable[..., Array]:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(np.random.Generator, name)

        def draw(*args: Any, **kwargs: Any) -> Array:
            generators = self._generators or [np.random.default_rng(0)]  # which gives the shape
            return np.array([method(g, *args, **kwargs) for g in generators])[
                : len(self._generators)
            ]

        return draw


class Task(ABC):
    """Subclass it, and name the class wherever an environment is taken.

    `__init__` is yours, and is given `env_kwargs`. From `setup` on, distill has set `count`,
    `threads`, `rng`, `elapsed` and the `episode_arrays`.
    """

    action_space: Space  # of one copy
    observation_space: Space  # by default an unbounded Box, of the size that `observe` gives
    time_limit: int | None = None  # the steps after which an episode is truncated
    dt = 1 / 30  # the seconds of one step, which set a video's speed
    # All that a step leaves for the next, by name and with one copy's shape. Each becomes an
    # attribute of floats [count, *shape], which is zeroed before `start` and saved in checkpoints.
    episode_arrays: ClassVar[Mapping[str, int | tuple[int, ...]]] = {}

    count: int  # of copies
    threads: int  # that it may use
    rng: Generators  # seeded as the episodes are. Draw from nothing else.
    elapsed: Array  # each episode's steps, with the one under way
    issued_actions: Array  # the policy's own, where `step` is given late or noisy ones

    def setup(self) -> None:  # noqa: B027
        """Called once, before anything else."""

    @abstractmethod
    def start(self, ids: Array, rng: Generators) -> None:
        """Give the copies `ids` their start states. `rng` has a row for each of them."""

    def after_start(self, ids: Array) -> None:  # noqa: B027
        """Called after `start`, once a simulator's derived quantities follow the new states."""

    @abstractmethod
    def step(self, actions: Array) -> None:
        """Advance every copy by one step."""

    @abstractmethod
    def observe(self) -> Array | Mapping[str, Array]:
        """[count, n]; or named terms, which are joined in their order. It changes no state."""

    @abstractmethod
    def reward(self, actions: Array) -> Array:
        """[count]: the rewards of the step just taken."""

    def terminated(self) -> Flags:
        """[count]: the episodes that the last step ended, other than by the time limit."""
        return np.zeros(self.count, bool)

    def info(self) -> Mapping[str, Array]:
        """Further results of the last step, as in Gymnasium's `info`, with a row for each copy."""
        return {}

    def render(self) -> Array:
        """The first copy, as an RGB image [height, width, 3] of uint8."""
        raise InputError(f"{type(self).__name__} cannot be filmed. Give it a method `render`.")

    def close(self) -> None:  # noqa: B027
        """Release what `setup` took."""

    def snapshot(self) -> Tree:
        """What a checkpoint holds. Extend this and `restore` for state outside `episode_arrays`."""
        return {
            "arrays": {name: np.array(getattr(self, name)) for name in self._kept},
            "elapsed": self.elapsed.copy(),
            "rngs": [rng.bit_generator.state for rng in self.rng],
        }

    def restore(self, saved: Tree) -> None:
        for name in self._kept:
            if np.shape(saved["arrays"].get(name)) != np.shape(getattr(self, name)):
                raise InputError(
                    f"the task's episode_arrays have changed since the checkpoint, in {name!r}. "
                    "Change them back, or start a new run."
                )
            getattr(self, name)[:] = saved["arrays"][name]
        self.elapsed[:] = saved["elapsed"]
        for rng, state in zip(self.rng, saved["rngs"], strict=True):
            rng.bit_generator.state = state

    # The rest is called by `TaskEnvs`, and extended by `MujocoTask`.

    def _open(self, count: int, threads: int) -> None:
        self.count, self.threads, self.elapsed = count, threads, np.zeros(count, np.int64)
        self._seed(range(count))
        self._kept: list[str] = []
        if not isinstance(self.episode_arrays, Mapping):
            raise InputError('episode_arrays must give each name its shape, as in {"goal": 3}.')
        for name, shape in self.episode_arrays.items():
            if hasattr(self, name):
                raise InputError(f"episode_arrays names {name!r}, which the task already has.")
            self._keep(name, *np.atleast_1d(shape).astype(int))
        self.setup()

    def _keep(self, name: str, *shape: int) -> None:
        self._kept.append(name)
        setattr(self, name, np.zeros((self.count, *shape)))

    def _seed(self, seeds: Sequence[int]) -> None:
        self.rng = Generators([np.random.default_rng(seed) for seed in seeds])

    def _start(self, ids: Array) -> None:
        self.elapsed[ids] = 0
        for name in self._kept:
            getattr(self, name)[ids] = 0
        self.start(ids, self.rng[ids])

    def _own_snapshot(self, saved: Tree) -> Tree:
        """In this class's form, if it can convert what another back end saved."""
        return saved

    def _simulator(self) -> Simulator:
        return Simulator()

    def _intervene(self, intervention: Intervention) -> None:  # noqa: B027
        """Apply its pushes and its factors on mass and friction."""

    def _keep_only(self, ids: Array) -> None:  # noqa: B027
        """As `Envs.keep_only`. A user's code is never shown a copy that has stopped."""

    def _failed(self) -> Flags | None:
        """The copies whose simulation broke down in the last step, if there are any."""
        return None
