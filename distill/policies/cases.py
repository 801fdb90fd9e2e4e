"""What a student learns from: one case, or several. A case is a teacher with its environment."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from distill.arrays import Tree
from distill.envs.base import Envs
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.envs.spaces import flat_size, outline, with_cases
from distill.errors import InputError, RunError
from distill.policies.actions import Actions, BoxActions, actions_for
from distill.policies.converted import ActionsOnly, in_units_of
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.sensors import Sensors
from distill.policies.view import parse_view
from distill.settings.schema import PolicySettings, SensorSettings

Sources = Mapping[str, EnvSource]  # by the case's name


class Case(NamedTuple):
    source: EnvSource
    teacher: Policy
    name: str = ""  # empty in a run that has only this case
    teacher_name: str | None = None  # as the run records it


class HeldOut(NamedTuple):
    """An environment in which the student is only scored."""

    source: EnvSource
    teacher: Policy | None  # whose return scores 1; without one, the best of the run's
    name: str
    teacher_name: str | None
    told: str  # the case that the student is given there, if it takes one


class Spaces(NamedTuple):
    observations: Space  # of the environments
    actions: Actions  # the student's


@dataclass(frozen=True)
class Cases:
    taught: Sequence[Case]
    held_out: Sequence[HeldOut] = ()
    are_input: bool = False  # the student is told which case it is in
    spaces: Spaces | None = None  # once the teachers are fitted to their environments
    identities: Mapping[str, Tree | None] = field(default_factory=dict)  # then, as in `Envs`

    @property
    def sources(self) -> Sources:
        return {case.name: case.source for case in self.taught}

    @property
    def teachers(self) -> dict[str, Policy]:
        """By the case's name, with those of the held-out cases that have one."""
        taught = {case.name: case.teacher for case in self.taught}
        return taught | {case.name: case.teacher for case in self.held_out if case.teacher}

    @property
    def teacher_parameters(self) -> int | None:
        """Of all teachers together, which the student is to replace."""
        counts = [case.teacher.parameters for case in self.taught]
        return None if None in counts else sum(filter(None, counts))

    @property
    def actions(self) -> Actions:
        assert self.spaces is not None
        return self.spaces.actions

    @property
    def observation_space(self) -> Space:
        assert self.spaces is not None
        return self.spaces.observations

    def fitted(self) -> "Cases":
        """With each teacher in its environment's spaces. Spaces that differ are refused."""
        cases: list[Any] = [*self.taught, *self.held_out]
        first, identities = None, {}
        for i, case in enumerate(cases):
            with about(case.name, warnings=True), make_envs(case.source, 1) as envs:
                _refuse_other_spaces(envs, first := first or envs, cases[0].name)
                identities[case.name] = envs.identity
                cases[i] = case._replace(
                    teacher=case.teacher and case.teacher.fitted_to(envs, "teacher")
                )
        assert first is not None
        simulators = [id(c.source.vec_env) for c in self.taught if c.source.vec_env is not None]
        if len(set(simulators)) < len(simulators):
            raise InputError(
                "two teachers have the same simulator, which can run only one's episodes at a "
                "time. Give each its own: a list as env=, or other env_kwargs for the factory."
            )
        taught, held_out = cases[: len(self.taught)], cases[len(self.taught) :]
        spaces = Spaces(first.observation_space, _common_actions(taught, first.action_space))
        return replace(self, taught=taught, held_out=held_out, spaces=spaces, identities=identities)

    def labelling_teachers(self) -> dict[str, Policy]:
        """The teachers in the student's units. Several share one σ, so that none outweighs."""
        if len(self.taught) > 1 and isinstance(self.actions, BoxActions):
            return {case.name: ActionsOnly(case.teacher, self.actions) for case in self.taught}
        return {case.name: in_units_of(self.actions, case.teacher) for case in self.taught}

    def student_inputs(self, sensors: SensorSettings) -> tuple[Space, SensorSettings]:
        """The student's observation space, and its sensors with any case among what it sees."""
        space = self.observation_space
        Sensors.of(sensors, space, view := parse_view(sensors.observe, space))
        if not self.are_input:
            return space, sensors
        size, count, noise = flat_size(space), len(self.taught), sensors.noise
        observe = ",".join(map(str, (*view, *range(size, size + count)))) if view else ""
        noise = noise + (0.0,) * count if len(noise) > 1 else noise
        told = msgspec.structs.replace(sensors, observe=observe, noise=noise)
        return with_cases(space, list(self.sources)), told

    def new_student(
        self, settings: PolicySettings, sensors: SensorSettings, rng: np.random.Generator
    ) -> NetworkPolicy:
        (space, sensors), (source, teacher, name, _) = self.student_inputs(sensors), self.taught[0]
        kind: Any = type(teacher) if teacher.is_generative else NetworkPolicy
        student: NetworkPolicy = kind.untrained(space, self.actions, source, settings, rng, sensors)
        student.case_sources = dict(self.sources) if name else {}
        return student


@contextmanager
def about(name: str, warnings: bool = False) -> Iterator[None]:
    """Begin any error with the case's name, if it has one. `warnings` is for one thread alone."""

    def named(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            record.msg = f"{name}: {record.msg}"
        return True

    known = list(logging.root.manager.loggerDict) if name and warnings else ()
    loggers = [logging.getLogger(each) for each in known if each.startswith("distill.")]
    try:
        for logger in loggers:
            logger.addFilter(named)
        yield
    except (InputError, RunError) as error:
        if name:
            error.args = (f"{name}: {error}",)
        raise
    finally:
        for logger in loggers:
            logger.removeFilter(named)


def _refuse_other_spaces(envs: Envs, first: Envs, first_name: str) -> None:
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
