"""Settings that a run would ignore: they are refused, since the user must have meant something."""

import logging
from collections.abc import Mapping
from typing import Any

from distill.errors import InputError
from distill.settings.presets import DEFAULTS
from distill.settings.registry import algorithms, built_in, specs_for
from distill.settings.resolve import chosen_settings, fields, flatten
from distill.settings.schema import (
    Settings,
    StudentSettings,
    Table,
    TeacherSettings,
)
from distill.settings.sections import SWITCHES, off_sections
from distill.settings.spec import Ineffective
from distill.settings.task_files import is_task_file

log = logging.getLogger(__name__)


def refuse_ineffective(settings: Settings, chosen: Table, typed: Mapping[str, Any] | None) -> None:
    """Of the `chosen` settings, those from a config file get a warning: it may be another run's."""
    kind = type(settings)
    known, typed_keys = fields(kind), chosen_settings(kind, None, typed, base=flatten(settings))
    if isinstance(settings, StudentSettings) and not settings.finetune.steps:
        for key in filter(lambda key: key.startswith("ppo."), typed_keys):
            log.warning("%s has no effect without --finetune STEPS.", key)
    if isinstance(settings, StudentSettings) and settings.finetune.critic_share:
        rollout = settings.rollout.envs * settings.rollout.steps
        if 0 < settings.finetune.steps <= rollout:
            log.warning(
                "--finetune is no more than one rollout of %s steps, and in the first one only "
                "the critic learns.",
                f"{rollout:,}",
            )
    for names, why in _ineffective(settings):
        for key in chosen.keys() & known.keys():
            is_named = {key, key.partition(".")[0]} & {*names.split()}
            usual = known[key].default, DEFAULTS.get(kind, {}).get(key)
            if is_named and chosen[key] not in usual:
                if key in typed_keys:
                    raise InputError(f"{key} has no effect {why}.")
                log.warning("%s has no effect %s.", key, why)


def _ineffective(settings: Settings) -> Ineffective:
    if isinstance(settings, TeacherSettings):
        active = specs_for(flatten(settings))
        for spec in built_in():
            if spec.Settings and spec not in active:
                why = f"on --algo {settings.algo}. Add --algo {spec.name}"
                yield spec.name, why if spec.name in algorithms() else "here. Add --demos FILE"
        if not is_task_file(settings.env):
            yield "shaping ground", "unless the environment is a task file"
        for spec in active:
            yield from spec.ineffective(settings)
    if isinstance(settings, StudentSettings) and settings.student.network:
        yield "policy.hidden policy.activation", "with a network of your own"
    if isinstance(settings, StudentSettings) and settings.student.has_own_loss:
        yield "student.kl", "with a loss of your own. Train those in a sweep of their own"
    for section in off_sections(flatten(settings)):
        yield section, f"without {SWITCHES[section].flag}"
