"""Which settings may change when a run is resumed, so that its config.toml says what ran."""

import json
from collections.abc import Collection
from typing import Any

from distill.errors import InputError
from distill.runs.folder import CHECKPOINT, Run
from distill.runs.moves import PATHS, is_same_or_moved
from distill.settings.cases import recorded_tables
from distill.settings.registry import built_in
from distill.settings.resolve import S, flatten, resolve, unused_sections
from distill.settings.schema import OWN_CODE, Settings, ShrinkSettings, StudentSettings, Table

# Each name is a setting, or a whole section.
_COMPUTING = {"threads", "device", "workers", "team", "optim.fused", "rollout.backend", "log"}
SEARCH_LENGTH = {"shrink.seconds", "shrink.budget", "shrink.rounds", "shrink.efforts"}
_LENGTH = {"steps", "stop", "finetune.steps", *SEARCH_LENGTH}
# `resume` checks these by the teacher's actions, and not by its name.
_TEACHER = {"student.teacher", "student.normalizer", "assume"}
_LISTS = {"teachers", "held_out"}
_EPISODES = {"eval.episodes", "eval.adaptive"}
_SCORING = {*_EPISODES, "eval.seed", "eval.max_steps", "eval.floor", "eval.check_teacher"}
# What `resume --from` may change too: nothing that alters the shapes in a checkpoint.
_IN_A_BRANCH = {
    *("optim.lr", "optim.schedule", "optim.epochs", "optim.minibatch", "optim.max_grad_norm"),
    *("optim.weight_decay", "ppo.clip", "ppo.clip_schedule", "ppo.value_clip", "ppo.gae_lambda"),
    *("ppo.entropy_weight", "ppo.value_weight", "ppo.critic_lr", "ppo.critic_epochs", "balance"),
    *("student.kl", "student.act"),
}


def as_stored(settings: Settings) -> Table:
    """The settings as a checkpoint holds them: flat, and as JSON values."""
    return dict(json.loads(json.dumps(flatten(settings), default=str)))


def last_saved(run: Run) -> Table:
    """A run's settings as its checkpoint has them, since config.toml may be edited."""
    if not run.has(CHECKPOINT):
        return as_stored(run.settings)
    return dict(run.load_checkpoint()["settings"])


def changed(trained: Table, settings: Settings) -> Table:
    """The settings that differ from those that were `trained` with, with their earlier values."""
    # A setting that is newer than the run's release counts as having had its default.
    now, defaults = as_stored(settings), as_stored(type(settings)())
    before = now | defaults | trained
    unused = unused_sections(now) & unused_sections(trained)
    differing = (key for key in now if now[key] != before[key])
    return {key: before[key] for key in differing if not _is_among(key, unused)}


def refuse_changes(trained: Table, settings: Settings, is_branch: bool = False) -> None:
    free, now = _free(settings) | (_IN_A_BRANCH if is_branch else set()), as_stored(settings)
    if is_branch:
        for spec in built_in():
            free |= {f"{spec.name}.{name}" for name in spec.changeable_in_a_branch}
    if not trained["env"]:  # a student of a data set may gain one, to be scored in
        free |= {"env", "env_kwargs", "env_wrappers"}
    for key, original in changed(trained, settings).items():
        if key in _LISTS:
            _refuse_other_cases(key, original, now[key])
            continue
        drops_assumption = key == "assume" and not original.items() <= now[key].items()
        if (
            key in OWN_CODE
            and "<" not in original + now[key]
            and is_same_or_moved(original, now[key])
        ):
            continue
        if drops_assumption or not (
            _is_among(key, free) or (key in PATHS and is_same_or_moved(original, now[key]))
        ):
            raise InputError(
                f"{key} is {now[key]!r}, but the run was trained with {original!r}. "
                "Change it back, or start a new run with --config."
            )


def _refuse_other_cases(key: str, original: list[Table], now: list[Any]) -> None:
    """As for a single teacher, `resume` checks each one by its actions, and not by its name."""
    before, after = recorded_tables(original), recorded_tables(now)
    if list(before) != list(after):
        raise InputError(
            f"{key} has {', '.join(after) or 'none'}, but the run was trained with "
            f"{', '.join(before) or 'none'}. Change it back, or start a new run with --config."
        )
    for name, (old, new) in {name: (before[name], after[name]) for name in before}.items():
        for field in (old.keys() | new.keys()) - {"teacher", "normalizer", "assume"}:
            if not is_same_or_moved(old.get(field), new.get(field)):
                raise InputError(
                    f"{name} has the {field} {new.get(field)!r}, but the run was trained with "
                    f"{old.get(field)!r}. Change it back, or start a new run with --config."
                )


def for_finished_run(trained: Table, settings: S) -> S:
    """The settings, without the changes that only more training would bring into effect."""
    earlier = {
        key: original
        for key, original in changed(trained, settings).items()
        if key not in {*_SCORING, *_TEACHER, *PATHS}
    }
    return resolve(type(settings), flatten(settings) | earlier)


def _free(settings: Settings) -> set[str]:
    if isinstance(settings, ShrinkSettings):  # its candidates' scores must stay comparable
        return {*_COMPUTING, *_LENGTH, *_TEACHER, *_EPISODES, "finetune"}
    teacher = _TEACHER if isinstance(settings, StudentSettings) else set()
    return {*_COMPUTING, *_LENGTH, *_SCORING, *teacher, "eval.every"}


def _is_among(key: str, names: Collection[str]) -> bool:
    return key in names or key.partition(".")[0] in names
