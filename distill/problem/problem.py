"""The problem that a student is set. Every command that has a teacher starts by making one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from distill.case_names import naming_case
from distill.envs.source import EnvSource, Sources
from distill.envs.spaces import flat_size, outline, with_cases
from distill.envs.traits import Traits, traits_of
from distill.errors import InputError
from distill.evaluation.case import Case
from distill.evaluation.conditions import with_mixture
from distill.evaluation.score import ScoredAgainst
from distill.evaluation.scorer import Scorer
from distill.evaluation.sizing import with_sizes
from distill.policies.actions import Actions, BoxActions, actions_for
from distill.policies.converted import ActionsOnly, in_units_of
from distill.policies.network_policy import NetworkPolicy
from distill.policies.own_network import untrained_student
from distill.policies.policy import Policy
from distill.policies.sensors import Sensors
from distill.policies.view import view_of
from distill.problem.entry import Entry
from distill.settings.schema import PolicySettings, RobustSettings, SensorSettings, Settings
from distill.training.engine import Engine


@dataclass(frozen=True)
class HeldOut:
    """An environment in which the student is only scored."""

    name: str
    source: EnvSource
    own_case: Case | None  # if it has a teacher; without one, the best of the run's scores 1
    given_case: str  # the case that the student is given there, if it takes one


@dataclass(frozen=True)
class Problem:
    """Teachers, each fitted to its environment, and the conditions in which they are played."""

    cases: Sequence[Case]
    observation_space: Space  # of every environment
    actions: Actions  # the student's
    held_out: Sequence[HeldOut] = ()
    case_is_input: bool = False  # the student is told which case it is in
    robust: RobustSettings = RobustSettings()  # with a number for each size  # noqa: RUF009
    against: ScoredAgainst = ScoredAgainst.TEACHER  # whether the cases' teachers are real ones
    entries: Sequence[Entry] = ()  # for a new run to record

    @classmethod
    def of(
        cls, cases: Sequence[Case], held_out: Sequence[HeldOut] = (), case_is_input: bool = False
    ) -> "Problem":
        """Fits each teacher to its environment's spaces. Spaces that differ are refused."""
        first = cases[0]
        every: list[Case | HeldOut] = [*cases, *held_out]
        for each in every:
            with naming_case(each.name):
                _refuse_other_spaces(traits_of(each.source), traits_of(first.source), first.name)
        cases = list(map(_fitted, cases))
        held_out = [
            replace(each, own_case=_fitted(each.own_case)) if each.own_case else each
            for each in held_out
        ]
        traits = traits_of(first.source)
        actions = _common_actions(cases, traits.action_space)
        return cls(cases, traits.observation_space, actions, held_out, case_is_input)

    @property
    def sources(self) -> Sources:
        """Each case's environment, with no disturbance."""
        return {case.name: case.source for case in self.cases}

    @property
    def disturbed_sources(self) -> Sources:
        """Each case's environment, where an episode may have any of the disturbances."""
        return {case.name: with_mixture(case.source, self.robust) for case in self.cases}

    @property
    def cases_with_teachers(self) -> list[Case]:
        """With those of the held-out environments that have a teacher."""
        return [*self.cases, *(each.own_case for each in self.held_out if each.own_case)]

    @property
    def teacher_parameters(self) -> int | None:
        """Of all teachers together, which the student is to replace."""
        counts = [case.teacher.parameters for case in self.cases]
        return None if None in counts else sum(filter(None, counts))

    @property
    def has_teachers(self) -> bool:
        return self.against is ScoredAgainst.TEACHER

    @property
    def is_paired(self) -> bool:
        """Whether two policies can play the very same episodes."""
        return all(traits_of(case.source).has_seeds for case in self.cases)

    def with_disturbances(
        self, robust: RobustSettings, engine: Engine, settings: Settings
    ) -> "Problem":
        """With these disturbances. Playing the teachers gives the sizes that are left open."""
        role = "teacher" if self.has_teachers else "policy"
        return replace(self, robust=with_sizes(robust, self.cases, engine, settings, role))

    def scorer(
        self,
        engine: Engine,
        settings: Settings,
        episodes: int | None = None,
        seed: int | None = None,
    ) -> Scorer:
        """`episodes` and `seed` override the settings' `eval`."""
        episodes = episodes or settings.eval.episodes
        seed = settings.eval.seed if seed is None else seed
        return Scorer(self.cases, self.robust, engine, settings, episodes, seed, self.against)

    def refuse_a_shared_simulator(self) -> None:
        """Before training, in which every case has episodes under way at once."""
        simulators = [case.source.vec_env for case in self.cases]
        pairs = combinations(simulators, 2)
        if any(one is not None and one is other for one, other in pairs):
            raise InputError(
                "two teachers have the same simulator, which can run only one's episodes at a "
                "time. Give each its own: a list as env=, or other env_kwargs for the factory."
            )

    def labelling_teachers(self) -> dict[str, Policy]:
        """The teachers in the student's units. Several share one σ, so that none outweighs."""
        if len(self.cases) > 1 and isinstance(self.actions, BoxActions):
            return {case.name: ActionsOnly(case.teacher, self.actions) for case in self.cases}
        return {case.name: in_units_of(self.actions, case.teacher) for case in self.cases}

    def student_inputs(self, sensors: SensorSettings) -> tuple[Space, SensorSettings]:
        """The student's observation space, and its sensors with any case among what it sees."""
        space = self.observation_space
        view = view_of(sensors, space)
        Sensors.of(sensors, space, view)  # which refuses noise that does not fit
        if not self.case_is_input:
            return space, sensors
        size, count, noise = flat_size(space), len(self.cases), sensors.noise
        observe = ",".join(map(str, (*view, *range(size, size + count)))) if view else ""
        noise = noise + (0.0,) * count if len(noise) > 1 else noise
        sensors = msgspec.structs.replace(sensors, observe=observe, without="", noise=noise)
        return with_cases(space, list(self.sources)), sensors

    def new_student(
        self,
        settings: PolicySettings,
        sensors: SensorSettings,
        rng: np.random.Generator,
        network: str = "",
    ) -> NetworkPolicy:
        """`network` names a function of the user's."""
        space, sensors = self.student_inputs(sensors)
        first = self.cases[0]
        arguments = space, self.actions, first.source, settings, rng, sensors
        if isinstance(first.teacher, NetworkPolicy) and first.teacher.is_generative:
            if network:
                first.teacher.refuse_if_generative("--network")
            student = type(first.teacher).untrained(*arguments)
        else:
            student = untrained_student(*arguments, network)
        student.case_sources = {name: each for name, each in self.sources.items() if name}
        student.has_teacher = True
        return student


def _fitted(case: Case) -> Case:
    with naming_case(case.name):
        return replace(case, teacher=case.teacher.fitted_to(traits_of(case.source), "teacher"))


def _refuse_other_spaces(envs: Traits, first: Traits, first_name: str) -> None:
    ours, theirs = envs.action_space, first.action_space
    differences = [
        ("observes", outline(envs.observation_space), outline(first.observation_space)),
        ("acts in", outline(ours), outline(theirs)),
    ]
    if isinstance(ours, Box) and ours != theirs:
        differences.append(("acts in", str(ours), str(theirs)))
    for verb, here, there in differences:
        if here != there:
            raise InputError(
                f"its environment {verb} {here}, and that of {first_name} {verb} {there}. One "
                "student needs the same spaces in all. Wrap one environment to match the other."
            )


def _common_actions(cases: Sequence[Case], space: Space) -> Actions:
    """One teacher's own map to actions; for several, a linear one that is as wide as any."""
    if len(cases) == 1:
        return cases[0].teacher.actions
    if not isinstance(space, Box):
        return actions_for(space)
    maps: list[Any] = [case.teacher.actions for case in cases]
    offset = np.array([each.offset for each in maps]).mean(0)
    return BoxActions(space, offset, np.abs([each.scale for each in maps]).max(0))
