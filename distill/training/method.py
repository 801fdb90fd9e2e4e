"""What the loop asks of a training method, and what a method is built from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from distill.arrays import Array, Tree
from distill.envs.base import Envs
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.maths.schedules import SCHEDULES
from distill.policies.actions import Actions, actions_for, scaled_as
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Trainable
from distill.policies.view import parse_view
from distill.runs.folder import Run
from distill.settings.schema import ObservationSettings, SensorSettings, Settings
from distill.settings.spec import MethodSpec
from distill.state import Stateful
from distill.training.collector import TeacherForcing, Turn
from distill.training.engine import Engine
from distill.training.optimiser import Optimiser
from distill.training.rollout import Rollout
from distill.training.statistics import MeanFrame, ObservationStatistics
from distill.training.update import Update

S = TypeVar("S", bound=Settings, covariant=True)


@dataclass(frozen=True)
class Setup(Generic[S]):
    """What a method is built from.

    Public: `settings`, `rng`, `data`, `new_policy`, `optimiser` and `statistics`.
    """

    settings: S  # with this rank's share of rollout.envs and optim.minibatch
    run_settings: S  # with those of all ranks together
    engine: Engine
    rng: np.random.Generator  # a method draws from this alone, so that it resumes exactly
    source: EnvSource | None = None
    envs: Envs | None = None
    data: Mapping[str, Any] = field(default_factory=dict)  # what each spec's `read` gave
    case_envs: Mapping[str, Envs] = field(default_factory=dict)  # by name; `envs` is the first
    actions: Actions | None = None  # of a resumed run's policy, whose scaling stays

    def new_policy(self, kind: type[NetworkPolicy] = NetworkPolicy, **more: Any) -> Any:
        """An untrained policy for the environment, as the `policy.*` settings describe it."""
        assert self.envs is not None
        actions = scaled_as(self.actions, actions_for(self.envs.action_space))
        spaces = self.envs.observation_space, actions
        observe = self.observations.actor
        if observe:
            parse_view(observe, spaces[0], "observations.actor")
            more["sensors"] = SensorSettings(observe=observe)
        return kind.untrained(*spaces, self.source, self.settings.policy, self.rng, **more)

    @property
    def observations(self) -> ObservationSettings:
        """What a teacher's actor and critic see."""
        return getattr(self.settings, "observations", ObservationSettings())

    def optimiser(self, name: str, network: Trainable, lr: float = 0) -> Optimiser:
        """Adam for `network`, with the `optim.*` settings. An `lr` replaces `optim.lr`."""
        if not isinstance(network, Trainable):
            raise InputError("an optimiser takes a policy's `network`, and no other torch module.")
        return Optimiser(name, network.to(self.engine.device), self.settings.optim, lr)

    def statistics(self, policy: NetworkPolicy) -> ObservationStatistics:
        """Running statistics whose `follow(inputs)` moves the policy's normaliser."""
        normaliser, group, mean_frame = policy.network.normaliser, self.engine.group, None
        if policy.has_byte_image:
            mean_frame = MeanFrame(normaliser, policy.inputs.frames, group)
        return ObservationStatistics(normaliser, self.settings.policy.normalize, group, mean_frame)


class Collect(Protocol):
    def __call__(
        self, sample: bool = True, forcing: TeacherForcing | None = None, turn: Turn | None = None
    ) -> Rollout:
        """One more rollout of the policy, with sampled actions or else deterministic ones."""


class Method(MethodSpec, Stateful, ABC):
    """A training method. Each iteration calls `gather`, runs the `epochs`, and calls `finish`.

    `saved` and `per_rank` name the attributes that change in training, for the checkpoint.
    `distill manual your-own-method` shows how to write one.
    """

    has_kernel = False  # whether the policy's loss has a compiled kernel
    counts: tuple[str, ...] = ()  # metrics that add up over the ranks; the others are averaged
    remaining = 1.0  # the share of the run that is still to go

    def __init__(self, setup: Setup[Any], policy: NetworkPolicy | None = None) -> None:
        """`policy`, by default a new one, collects the rollouts and is the run's result."""
        self.setup, self.rng, self.engine = setup, setup.rng, setup.engine
        self.policy: NetworkPolicy = policy or setup.new_policy()
        self.settings, self.optim = self.section(setup.settings), setup.settings.optim

    @classmethod
    def build(cls, setup: Setup[Any]) -> "Method":
        """Refuses a class that could not train, or whose runs could not resume exactly."""
        missing = sorted(cls.__abstractmethods__)
        if missing:
            raise InputError(f"{cls.__name__} must define {' and '.join(missing)}.")
        method = cls(setup)
        if getattr(method, "setup", None) is not setup:
            raise InputError(f"{cls.__name__}.__init__ must call super().__init__(setup).")
        listed = (*method.saved, *method.per_rank)
        absent = [name for name in listed if not hasattr(method, name)]
        if absent:
            raise InputError(f"`saved` or `per_rank` names {absent[0]!r}, which __init__ must set.")
        for name, value in vars(method).items():
            items = value.values() if isinstance(value, dict) else value
            if isinstance(value, list | tuple | dict):
                if any(isinstance(item, Stateful) for item in items):
                    raise InputError(
                        f"give each item of {name} an attribute, and list it in `saved`."
                    )
            elif isinstance(value, Stateful) and name not in listed:
                raise InputError(f"{name} changes in training. Add {name!r} to `saved`.")
        return method

    def begin(self, steps: int, remaining: float) -> float:
        """Start an iteration, after this many steps. Returns its step size."""
        self.remaining = remaining
        optim = self.setup.settings.optim
        return float(optim.lr * SCHEDULES[optim.schedule](remaining))

    @abstractmethod
    def gather(self, collect: Collect) -> None:
        """Collect as many rollouts as the iteration needs, and prepare them."""

    @abstractmethod
    def epochs(self) -> Iterator[Sequence[Update]]:
        """Each epoch's updates, of networks that share no weights.

        Code between two yields runs between those epochs. Every rank must yield the same updates.
        """

    def finish(self) -> dict[str, float]:
        """Act after the last epoch, and return metrics for metrics.csv."""
        return {}

    def histograms(self) -> dict[str, Array]:
        """The values that TensorBoard draws histograms of, after an iteration."""
        named = self.policy.network.named_parameters()
        return {name: parameter.detach().cpu().numpy() for name, parameter in named}

    def file_writer(self, run: Run, steps: int) -> Callable[[int], None] | None:
        """For files of its own in a run that is at `steps`: what to call with each later count."""
        return None

    def summary(self) -> Tree:
        """More for summary.json."""
        return {}
