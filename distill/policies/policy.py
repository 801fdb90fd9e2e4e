"""The interface of every policy: (raw observation, state) → (distribution, state)."""

import copy
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, cast

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Tuple

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs import spaces
from distill.envs.base import HasSpaces
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.maths.distributions import Categorical, Family
from distill.names import named, names_of
from distill.policies import fitting, mismatch
from distill.policies.actions import FIXED_SIGMA, Actions, BoxActions
from distill.policies.assumptions import Assumptions
from distill.policies.masks import MASKS
from distill.policies.sensors import Sensors
from distill.policies.signature import Signature

if TYPE_CHECKING:
    from distill.policies.module import PolicyModule

BY_NAME, BY_POSITION = "names", "position"  # the values of --assume order


class Forward(Protocol):
    def __call__(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        """Flat observations [batch, n] and state [batch, k] → a distribution, and a new state.

        `rng` samples the policy's inner decisions, such as its option; without it, their modes.
        """


class Acted(NamedTuple):
    distribution: Floats  # its parameters
    unclipped: Floats  # the actions as sampled, before they are scaled and clipped
    actions: Array
    state: Floats  # for the next step


class Policy(ABC):
    """A whole policy: it takes raw observations and gives actions that the environment accepts.

    Public: `predict`, `as_module`, `parameters`, `env`, `observation_space`, `action_space` and
    `cases`.
    """

    format = "distill"
    knows_spaces = True  # false where its file gives only sizes, and an environment the rest
    is_generative = False  # it builds samples such as graphs, so its actions are always sampled
    gives_only_actions = False  # or scores: it has no distribution of its own to teach with
    needs_masks = False  # it was trained with action masks that are no part of its observation
    has_teacher = False  # it was distilled, so only that teacher can show how good it is
    state_size = 0  # the state is all zeros at an episode's start
    signature: Signature | None = None  # if it came from an ONNX or TorchScript file
    metadata: Mapping[str, str] = MappingProxyType({})  # what another tool wrote in that file

    def __init__(
        self, observation_space: Space, actions: Actions, source: EnvSource | None
    ) -> None:
        self.observation_space = observation_space
        self.actions = actions
        self.source = source
        self.case_sources: dict[str, EnvSource] = {}  # for a student of several teachers
        self.files: list[str] = []  # what it was read from
        self.remarks: list[str] = []  # on how it is run, and how its labels are made
        self.assumptions = Assumptions()  # on what its files did not say about its actions
        self.sensors = Sensors()  # of the robot that it was made for; only simulation applies them
        self._rng = np.random.default_rng()

    @property
    def kind(self) -> str:
        return f"a policy of the format {self.format!r}"

    @property
    def assumed(self) -> list[str]:
        """Clauses on how it is run, and how its labels are made."""
        if not self.gives_only_actions:
            return self.remarks
        if isinstance(self.actions, BoxActions):
            return [*self.remarks, f"it gives no σ, so it teaches with σ = {FIXED_SIGMA}"]
        return [*self.remarks, "it gives no probabilities, so it teaches the action that it takes"]

    @property
    def action_space(self) -> Space:
        return self.actions.space

    @property
    def env(self) -> str | None:
        """The environment that it was made for, if its file names one."""
        return self.source.name if self.source else None

    @property
    def cases(self) -> tuple[str, ...]:
        """The names of the cases, if it takes one as an input. Their order gives their numbers."""
        return spaces.cases_of(self.observation_space)

    def in_case(self, case: str) -> Self:
        """If it takes a case: a copy that is always given this one. The two share their weights."""
        return self

    @property
    @abstractmethod
    def parameters(self) -> int | None:
        """The weights and biases that the deterministic action needs."""

    @abstractmethod
    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]: ...

    def forward_with_masks(
        self, observations: Floats, state: Floats, masks: Flags, rng: np.random.Generator | None
    ) -> tuple[Floats, Floats]:
        """`forward`, for one that chooses its action itself, and so must know what is allowed."""
        return self.forward(observations, state, rng)

    @abstractmethod
    def details(self) -> Tree:
        """What `distill inspect` shows of the policy's structure."""

    def predict(
        self,
        observation: Any,
        state: Array | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        case: Any = None,
        action_masks: Any = None,
    ) -> tuple[Array, Array | None]:
        """The action for one raw observation, or for a batch, and the state to pass next time.

        A policy that has `cases` needs `case`: a name or a number, or one for each observation.
        One that was trained with `action_masks` needs those: a flag for each choice.
        """
        if action_masks is not None and not self.observes_masks:
            masked = self._given_masks()
            return masked.predict(
                observation, state, episode_start, deterministic, action_masks=action_masks
            )
        if action_masks is not None:
            observation = observation, action_masks
        elif self.observes_masks or self.lacks_its_masks:
            raise InputError(
                "this policy takes an action mask, as in "
                "predict(observation, action_masks=env.action_masks())."
            )
        if self.cases or case is not None:
            observation = self._with_case(observation, case)
        observation = self._completed(observation)
        batch = spaces.batch_shape(self.observation_space, observation)
        flat = spaces.flatten(self.observation_space, observation)
        place = spaces.first_non_finite(flat)
        if place:
            raise InputError(f"element {place[1]} of the observation is {flat[place]}.")
        memory = self.initial_state(len(flat))
        if state is not None and self.state_size:
            if np.size(state) != memory.size:
                raise InputError(
                    f"expected a state of shape {memory.shape}, not {np.shape(state)}."
                )
            memory[:] = np.reshape(state, memory.shape)
            if episode_start is not None:
                memory[np.broadcast_to(np.asarray(episode_start, bool), len(flat))] = 0
        _, _, actions, memory = self.act(flat, memory, None if deterministic else self._rng)
        return (actions if batch else actions[0]), (memory if self.state_size else None)

    def as_module(self) -> "PolicyModule":
        """As a torch module from flat observations to actions. It shares the weights."""
        from distill.policies.module import PolicyModule  # which is built on this class

        return PolicyModule(self)

    @property
    def observes_masks(self) -> bool:
        return bool(spaces.mask_span(self.observation_space))

    @property
    def lacks_its_masks(self) -> bool:
        """Unless the user has said that every action is always allowed."""
        return self.needs_masks and MASKS not in self.assumptions.given

    def _given_masks(self) -> "Policy":
        from distill.policies.masked import MaskedPolicy  # which is built on this class

        family = self.actions.family
        if self.cases or not isinstance(family, Categorical):
            raise InputError("this policy takes no action masks, so leave out action_masks=.")
        return MaskedPolicy(self, spaces.with_masks(self.observation_space, family.width))

    def _completed(self, observation: Any) -> Any:
        """A Dict observation, with zeros for any missing keys that the policy does not use."""
        return observation

    def _with_case(self, observation: Any, case: Any) -> tuple[Any, Array]:
        names = self.cases
        if not names:
            raise InputError(
                "this policy has no cases, so leave out case=. An exported file takes any case in "
                "its observation, as the last inputs."
            )
        space = cast(Tuple, self.observation_space)[0]
        batch = () if case is None else spaces.batch_shape(space, observation)
        numbers = {key: i for i, name in enumerate(names) for key in (name, i)}
        given = np.ravel(np.array(case, object)).tolist()
        if np.shape(case) not in ((), batch) or not all(each in numbers for each in given):
            raise InputError(
                f"this policy takes a case, as in predict(observation, case={names[0]!r}), and was "
                f"given {case!r}. Give one of {', '.join(names)} or its number, or one for each "
                "observation of a batch."
            )
        return observation, np.resize([numbers[each] for each in given], batch)

    def act(
        self,
        observations: Floats,
        state: Floats,
        rng: np.random.Generator | None = None,
        forward: Forward | None = None,
        override: Callable[[Floats], Floats] | None = None,
    ) -> Acted:
        """One step from flat observations. `override` may replace the unclipped actions."""
        distribution, state = (forward or self.forward)(observations, state, rng)
        unclipped = self.choose(distribution, rng)
        if override is not None:
            unclipped = override(unclipped)
        actions = self.actions(unclipped)
        self.remember(state, actions)
        return Acted(distribution, unclipped, actions, state)

    def refuse_if_generative(self, what: str) -> None:
        if self.is_generative:
            raise InputError(
                f"{what} is for control policies, and this is {self.kind}. "
                "Sample it with `distill generate`, or make it smaller with `distill student`."
            )

    def remember(self, state: Floats, actions: Array) -> None:  # noqa: B027
        """Complete the state that `forward` gave, with the actions that were then taken."""

    def initial_state(self, count: int) -> Floats:
        return np.zeros((count, self.state_size), np.float32)

    def choose(self, parameters: Floats, rng: np.random.Generator | None) -> Floats:
        """Unclipped actions: a sample of the distribution, or without `rng` its mode."""
        return self.family.mode(parameters) if rng is None else self.family.sample(parameters, rng)

    @property
    def family(self) -> Family:
        """The family of the distributions that `forward` gives."""
        return self.actions.family

    def as_label(self, parameters: Floats) -> Floats:
        """The distribution with these parameters, in the family that a student has."""
        return parameters

    def confirm(self, assume: Mapping[str, str], name: str) -> None:
        """Take --assume for a policy that is already built, such as a run's copy of its teacher."""
        still_open = [fitting.ORDER, "network"]
        if not self.knows_spaces:
            still_open += [fitting.OBSERVES, fitting.ACTIONS]
        self.assumptions = self.assumptions.confirmed(assume, name, still_open)
        if fitting.ORDER in assume and names_of(self.observation_space):
            self.assumptions.lookup(fitting.ORDER, (BY_NAME, BY_POSITION))
        if not self.knows_spaces:
            self.assumptions.lookup(fitting.OBSERVES)
            if fitting.ACTIONS in assume and fitting.ACTIONS in self.assumptions.known:
                fitting.ask_about_actions(self.assumptions)

    def fitted_to(self, envs: HasSpaces, role: str = "policy") -> "Policy":
        """This policy in the environment's spaces, and under any action masks that it has."""
        from distill.policies.masked import MaskedPolicy

        space = envs.observation_space
        # An export of distill's gives only its size, which then includes the mask.
        takes_all = spaces.flat_size(self.observation_space) == spaces.flat_size(space)
        is_masked = self.observes_masks or (takes_all and not self.knows_spaces)
        if spaces.mask_span(space) and not is_masked:
            return MaskedPolicy.fitting(self, envs, role)
        if not spaces.mask_span(space) and (self.observes_masks or self.lacks_its_masks):
            remedy = "Check --env."
            if not self.observes_masks:
                remedy = f"If every action is always allowed, pass --assume {MASKS}=none."
            raise InputError(
                f"the {role} takes action masks, but {envs.name} is no gymnasium.Env with a "
                f"method action_masks(). {remedy}"
            )
        return self.in_spaces_of(envs, role)

    def in_spaces_of(self, envs: HasSpaces, role: str) -> "Policy":
        """It is refused if they differ from its own."""
        remedy = "Check --env"
        if self.env not in (None, envs.name):
            remedy = f"Pass --env {shlex.quote(str(self.env))}"
        advice = f"{remedy}, or use a {role} made for {envs.name} with the same wrappers."
        fitted = self._seeing(envs.observation_space) if self.knows_spaces else self._adopt(envs)
        for verb, of_policy, of_env in (
            ("observes", fitted.observation_space, envs.observation_space),
            ("acts in", fitted.action_space, envs.action_space),
        ):
            if spaces.outline(of_policy) != spaces.outline(of_env):
                hint = mismatch.action_hint(of_env)
                if verb == "observes":
                    hint = mismatch.observation_hint(of_env, spaces.flat_size(of_policy))
                raise InputError(
                    f"the {role} {verb} {spaces.outline(of_policy)}, but {envs.name} has "
                    f"{spaces.outline(of_env)}. {hint or advice}"
                )
        fitted = fitted._with_names_of(envs, role)
        given, accepted = fitted.action_space, envs.action_space
        if isinstance(given, Box) and isinstance(accepted, Box) and not _within(given, accepted):
            raise InputError(
                f"the {role} acts in {given}, but {envs.name} accepts only {accepted}. {advice}"
            )
        return fitted

    def _with_names_of(self, envs: HasSpaces, role: str) -> "Policy":
        """This policy, or a copy with the environment's names if its own elements have others."""
        observations = self.observation_space, envs.observation_space
        actions = self.action_space, envs.action_space
        difference = mismatch.first_difference(*observations) or mismatch.first_difference(*actions)
        if difference is None:
            return self
        fitted = copy.copy(self)
        fitted.assumptions = assumptions = self.assumptions.copy()
        reason = f"the {role} was trained with other names than those of {envs.name}: {difference}."
        by_name = fitted._reordered(envs.observation_space, envs.action_space)
        if by_name:
            reason += " Its inputs and outputs are matched by name, and not by position."
            if assumptions.guess(fitting.ORDER, BY_NAME, reason, (BY_NAME, BY_POSITION)) == BY_NAME:
                return by_name
        else:
            reason += " They are taken to be the same things under new names."
            if mismatch.is_renaming(*observations) and not mismatch.has_reordered_names(*actions):
                assumptions.note(fitting.ORDER, BY_POSITION, reason, [BY_POSITION])
            else:
                assumptions.guess(fitting.ORDER, BY_POSITION, reason, [BY_POSITION])
        fitted.observation_space = envs.observation_space
        if isinstance(self.actions, BoxActions):
            box = named(copy.copy(self.actions.space), names_of(envs.action_space))
            fitted.actions = replace(self.actions, space=box)
        return fitted

    def _reordered(self, observation_space: Space, action_space: Space) -> "Policy | None":
        """A copy for spaces with the same names in another order, if one can be made."""
        return None

    def _seeing(self, space: Space) -> "Policy":
        """Itself; or a copy for a space that has what it observes, but differs in its images."""
        return self

    def _adopt(self, envs: HasSpaces) -> "Policy":
        """A copy that takes over each of the environment's spaces whose size fits."""
        adopted = copy.copy(self)
        adopted.knows_spaces, adopted.assumptions = True, self.assumptions.copy()
        adopted._observe(envs.observation_space)
        adopted.actions = self._actions_in(envs.action_space) or self.actions
        return adopted

    def _observe(self, space: Space) -> None:
        """Take over `space`, if some of its elements are this policy's inputs."""
        raise NotImplementedError("a policy that does not know its spaces must define this")

    def _actions_in(self, space: Space) -> Actions | None:
        actions = self.actions
        if not (isinstance(actions, BoxActions) and isinstance(space, Box)):
            return None
        if space.low.size != actions.family.size:
            return None
        # One of our own policies lacks its spaces if it learnt from a table. Its box is then only
        # the range of that data, where another library's box is a clip that it was trained with.
        return fitting.actions_within(actions, space, self.assumptions, self.format != "distill")


def _within(inner: Box, outer: Box) -> bool:
    above = (inner.low >= outer.low) | np.isclose(inner.low, outer.low)
    below = (inner.high <= outer.high) | np.isclose(inner.high, outer.high)
    return bool((above & below).all())
