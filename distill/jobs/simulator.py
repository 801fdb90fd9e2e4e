"""The settings of a run inside a simulator with rsl_rl's interface, which depend on that one."""

import copy
import logging
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from gymnasium import Space

from distill.envs.base import Envs
from distill.envs.make import simulator_envs, task_for
from distill.envs.source import EnvSource
from distill.envs.spaces import actor_group
from distill.envs.traits import traits_of
from distill.importers.function import CodePolicy
from distill.importers.rsl_rl.settings_file import starts_episodes_together
from distill.jobs.image_preset import image_preset
from distill.jobs.robot_teacher import robot_preset, with_possible_mirror
from distill.jobs.start import shape_of_start
from distill.policies.actions import actions_for
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.view import describe_view, view_of
from distill.problem.problem import Problem
from distill.problem.record import entries_as_settings
from distill.settings.presets import simulator_preset
from distill.settings.resolve import resolve
from distill.settings.schema import (
    SensorSettings,
    Settings,
    StudentSettings,
    Table,
    TeacherSettings,
)
from distill.training.placement import copy_if_faster

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Settings)
T = TypeVar("T", bound=StudentSettings)


def teacher_settings(source: EnvSource, chosen: Table) -> TeacherSettings:
    """In a simulator, the actor and the critic see the groups that rsl_rl would give them."""
    envs = simulator_envs(source)
    if envs is None:
        preset = robot_preset(source.task_file) | shape_of_start(chosen)
        settings = resolve(TeacherSettings, chosen, preset=preset)
        if not (source.task_file or task_for(source)):
            sensors = SensorSettings(observe=settings.observations.actor)
            of_image = image_preset(settings, traits_of(source).observation_space, sensors)
            settings = resolve(TeacherSettings, chosen, preset=of_image | preset)
        settings = with_possible_mirror(settings, source, is_asked="mirror" in chosen)
        if settings.observations.actor and "observations.actor" not in chosen:
            log.info(
                "The policy observes only the elements %s. For all of them, add: "
                "--set observations.actor=",
                settings.observations.actor,
            )
        return settings
    space = envs.observation_space
    has_group = "critic" in _groups(space) and not chosen.get("ppo.shared_trunk")
    groups = {
        "observations.actor": actor_group(space),
        "observations.critic": "critic" if has_group else "",
    }
    settings = _resolved(TeacherSettings, chosen, envs, groups, "observations.actor")
    actor, critic = settings.observations.actor or "every group", settings.observations.critic
    log.info("The actor observes %s, and the critic %s.", actor, critic or "the same")
    return settings


def student_settings(kind: type[T], problem: Problem, chosen: Table) -> tuple[T, Problem]:
    """In a simulator, a student sees what its teacher does, and not the critic's groups too."""
    chosen, first = chosen | entries_as_settings(problem.entries), problem.cases[0].teacher
    envs = simulator_envs(problem.cases[0].source)
    if envs is None:
        settings = resolve(kind, chosen)
        if not first.is_generative:
            space, sensors = problem.student_inputs(settings.sensors)
            settings = resolve(kind, chosen, preset=image_preset(settings, space, sensors, first))
        used = isinstance(first, NetworkPolicy) and ",".join(first.view_words or ())
        if used and not (settings.sensors.observe or settings.sensors.without):
            log.info("The student observes everything. For the teacher's view: --observe %s", used)
        return settings, problem
    observe = first.details().get("observes", "")
    if isinstance(first, CodePolicy):  # which is given every group
        observe = actor_group(envs.observation_space)
    of_teacher = {"sensors.observe": observe}
    if starts_episodes_together(first.files):
        of_teacher["rollout.stagger"] = "never"
    settings = _resolved(kind, chosen, envs, of_teacher, "sensors.observe")
    view = view_of(settings.sensors, envs.observation_space)
    seen = ",".join(describe_view(view, envs.observation_space)) if view else "every group"
    log.info("The student observes %s.", seen)
    if "device" in chosen and settings.device == "cpu":
        return settings, problem
    rows = settings.rollout.envs * settings.rollout.steps
    cases = [replace(c, teacher=_placed(c.teacher, envs.device, rows)) for c in problem.cases]
    return settings, replace(problem, cases=cases)


def _resolved(kind: type[S], chosen: Table, envs: Envs, defaults: Table, own_view: str) -> S:
    """`own_view` is the setting that says what the network in training observes."""
    preset = simulator_preset(kind, chosen, envs.count, envs.time_limit) | defaults
    asked = chosen.get("rollout.envs", 0)
    if asked > envs.count * chosen.get("workers", 1):
        log.warning("rollout.envs is %d, but the simulator has %d copies.", asked, envs.count)
        chosen = chosen | {"rollout.envs": envs.count}
    settings = resolve(kind, chosen, preset=preset)
    if "device" in chosen or envs.device == "cpu":
        return settings
    spaces = envs.observation_space, actions_for(envs.action_space)
    sensors = SensorSettings(observe=(preset | chosen)[own_view])
    rng = np.random.default_rng(0)
    network = NetworkPolicy.untrained(*spaces, None, settings.policy, rng, sensors).network
    if copy_if_faster(network, torch.device(envs.device), settings.optim.minibatch) is None:
        log.info("It trains on the CPU, which was faster than %s at its size.", envs.device)
        return settings
    log.info("It trains on %s, which was faster than the CPU at its size.", envs.device)
    return resolve(kind, chosen | {"device": envs.device}, preset=preset)


def _placed(teacher: Policy, device: str, rows: int) -> Policy:
    if device == "cpu" or not isinstance(teacher, NetworkPolicy) or not teacher.network.is_mlp:
        return teacher
    placed = copy.copy(teacher)
    placed.on_device = copy_if_faster(teacher.network, torch.device(device), rows)
    log.info("The teacher runs on %s, which was faster.", device if placed.on_device else "the CPU")
    return placed


def _groups(space: Space) -> list[str]:
    return list(getattr(space, "spaces", ()))
