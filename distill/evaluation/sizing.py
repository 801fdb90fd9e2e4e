"""Sizing each disturbance by playing the teacher: about the largest that it still copes with.

Training varies each size, so the teacher must cope with the top of that range. This also keeps
the score away from the teacher's own limit, where its falls would hide the student's.
"""

import logging
import math
from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from distill.arrays import Array, Floats
from distill.case_names import naming_case
from distill.envs import spaces
from distill.envs.base import Envs, Step
from distill.envs.disturbance_kinds import COMBINING, KINDS, refuse_if_impossible
from distill.errors import InputError
from distill.evaluation import coping
from distill.evaluation.case import Case
from distill.evaluation.conditions import Condition, conditions_of
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.floors import baseline_of
from distill.evaluation.heartbeat import Heartbeat
from distill.evaluation.score import FLOOR_WORDS
from distill.evaluation.teacher_check import refuse_if_faulty
from distill.maths.moments import Moments
from distill.policies.policy import Policy
from distill.seeds import SIZING_SEED
from distill.settings.schema import RobustSettings, Settings
from distill.training.engine import Engine

log = logging.getLogger(__name__)

_EPISODES = 32
_OF_STATED_NOISE = (0.1, 0.25, 0.5, 0.75, 1.0)  # the sizes of sensor noise whose σ is given
_MOST_SIGMAS = 1024  # a larger observation, such as an image, has one σ for all its elements


def refuse_faulty_robots(
    robust: RobustSettings, cases: Sequence[Case], engine: Engine, settings: Settings
) -> None:
    """Finding a robot's sizes takes minutes, which a wrong task file should not wait for."""
    if not (settings.eval.check_teacher and _open_kinds(robust)):
        return
    episodes = min(_EPISODES, settings.eval.episodes)
    for case in cases:
        if case.source.task_file:
            with (
                naming_case(case.name),
                Evaluator(case.source, engine, settings, episodes, settings.eval.seed) as evaluator,
            ):
                refuse_if_faulty(evaluator, case.teacher)


def _open_kinds(robust: RobustSettings) -> list[str]:
    return [kind for kind in KINDS if getattr(robust, kind) == "auto"]


def with_sizes(
    robust: RobustSettings,
    cases: Sequence[Case],
    engine: Engine,
    settings: Settings,
    who: str = "teacher",
) -> RobustSettings:
    """The settings with a number for each size, which the teachers of all cases cope with.

    Refuses a size that an environment cannot take.
    """
    if not robust.enabled:
        return robust
    open_kinds = _open_kinds(robust)
    if open_kinds:
        whom = f"each {who}" if len(cases) > 1 else f"the {who}"
        log.info("Playing %s, to find what disturbances it copes with.", whom)
    episodes, reasons = min(_EPISODES, settings.eval.episodes), dict[str, str]()
    most = dict.fromkeys(open_kinds, math.inf)  # that the teachers so far cope with
    heartbeat = Heartbeat()
    for case in cases:
        source, teacher, name = case.source, case.teacher, case.name
        with (
            naming_case(name),
            Evaluator(source, engine, settings, episodes, SIZING_SEED) as evaluator,
        ):
            robust, impossible = _without_impossible(robust, evaluator.envs)
            reasons |= impossible
            most = {kind: size if getattr(robust, kind) else 0.0 for kind, size in most.items()}
            if name == cases[0].name:
                stated = evaluator.envs.simulator.sensors
                is_stated = bool(robust.sensor_sigma or (stated and stated.sigma.any()))
            lacks_sigma = robust.sensor_noise and not (is_stated or robust.sensor_sigma)
            if not (lacks_sigma or any(most.values())):
                continue
            search = _SizeSearch(evaluator, teacher.fitted_to(evaluator.envs, who))
            if lacks_sigma:
                robust = replace(robust, sensor_sigma=search.observation_sigma())
            whose = f"the {who}{name and f' of {name}'}"
            for kind in filter(most.get, open_kinds):
                heartbeat.say(f"robust.{kind}: {open_kinds.index(kind) + 1} of {len(open_kinds)}")
                sizes = KINDS[kind].sizes
                if kind == "sensor_noise" and is_stated:
                    sizes = _OF_STATED_NOISE
                size = search.largest(robust, kind, sizes, most[kind]) if search.has_lead else 0
                most[kind] = most[kind] if size is None else size
                if not search.has_lead:
                    reasons[kind] = f"{whose} is no better than {search.floor_words} even when calm"
                elif size == 0:
                    reasons[kind] = f"{whose} copes with none"
    for kind in filter(lambda kind: most[kind] == math.inf, most):
        most[kind], reasons[kind] = 0, "it changes nothing"
    robust = replace(robust, **{kind: float(size) for kind, size in most.items()})
    found = conditions_of(robust)[1:]
    if found:
        log.info("Disturbances: %s.", "; ".join(each.description for each in found))
    else:
        log.warning("no disturbance is left, so every episode is calm. Set sizes with robust.*.")
    for why in dict.fromkeys(reasons.values()):
        kinds = (kind.replace("_", " ") for kind in reasons if reasons[kind] == why)
        log.info("Left out: %s, since %s.", ", ".join(kinds), why)
    return robust


def _without_impossible(
    robust: RobustSettings, envs: Envs
) -> tuple[RobustSettings, dict[str, str]]:
    is_numeric = spaces.numeric(envs.observation_space)
    if len(robust.sensor_sigma) not in (0, 1, len(is_numeric)):
        raise InputError(
            f"robust.sensor_sigma has {len(robust.sensor_sigma)} numbers, and the observation of "
            f"{envs.name} has {len(is_numeric)}. Give one for each, or one for all."
        )
    causes = {name: kind.why_impossible(envs) for name, kind in KINDS.items()}
    reasons = {name: why for name, why in causes.items() if why}
    for kind in reasons:
        if getattr(robust, kind) not in ("auto", 0):
            refuse_if_impossible(kind, envs)
    expected = KINDS if envs.simulator.walker else COMBINING
    news = {k: why for k, why in reasons.items() if k in expected and getattr(robust, k)}
    return replace(robust, **dict.fromkeys(reasons, 0.0)), news


class _TooManyEarlyEnds(Exception):
    pass


class _SizeSearch:
    """The teacher's episodes, calm and then disturbed, on seeds that no score uses."""

    def __init__(self, evaluator: Evaluator, teacher: Policy) -> None:
        self.evaluator, self.player = evaluator, evaluator.player(teacher)
        self.moments = Moments(spaces.flat_size(evaluator.envs.observation_space))

        def observer(numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
            self.moments.add(observations[numbers >= 0])

        self.calm = evaluator.play_quietly(self.player, observer=observer)
        baseline = baseline_of(evaluator, self.calm)
        self.lead, self.has_lead = baseline.lead, baseline.has_scale
        self.floor_words = FLOOR_WORDS[baseline.floor_name]

    def observation_sigma(self) -> tuple[float, ...]:
        variance = self.moments.variance
        if len(variance) > _MOST_SIGMAS:
            variance = variance.mean(keepdims=True)
        return tuple(float(f"{sigma:.3g}") for sigma in np.sqrt(variance))

    def largest(
        self, robust: RobustSettings, kind: str, sizes: Sequence[float], most: float
    ) -> float | None:
        """0 if the teacher copes with no size up to `most`; None if they have no effect on it."""
        sizes = [size for size in sizes if size <= most]
        tries: list[Episodes | None] = []

        def copes(size: float) -> bool:
            disturbed = self.evaluator.under(Condition.of(robust, kind, size).disturbances)
            played = self._play(disturbed)
            tries.append(played)
            return played is not None and coping.copes(played, kind, self.calm, self.lead)

        top = 1 + KINDS[kind].spread
        count = len(sizes)
        if most == math.inf or not copes(top * most):  # as a rule, it copes where others did
            count = bisect(sizes, False, key=lambda size: not copes(top * size))
        # Friction does nothing to a model without contacts.
        if kind == "friction" and all(
            each and np.array_equal(each.returns, self.calm.returns) for each in tries
        ):
            return None
        # A gait may fail at one size and not at a larger, so the size itself is tried too.
        return next((size for size in reversed(sizes[:count]) if top == 1 or copes(size)), 0)

    def _play(self, evaluator: Evaluator) -> Episodes | None:
        """None as soon as too many episodes have ended early."""
        allowed = coping.allowed_early_ends(self.calm, evaluator.episodes)

        def observer(numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
            nonlocal allowed
            allowed -= (step.terminated & ~step.truncated)[numbers >= 0].sum()
            if allowed < 0:
                raise _TooManyEarlyEnds

        with suppress(_TooManyEarlyEnds):
            return evaluator.play_quietly(self.player, observer=observer)
        return None
