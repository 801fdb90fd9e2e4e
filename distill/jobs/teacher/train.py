"""Train a teacher."""

from collections.abc import Mapping, Sequence
from typing import Any

from distill.envs.graphs import GRAPHS, MOLECULES
from distill.envs.source import EnvLike, EnvSource
from distill.jobs.load import anchored
from distill.jobs.ranks import on_every_rank
from distill.jobs.teacher.graphs import GraphJob
from distill.jobs.teacher.job import TeacherJob
from distill.jobs.teacher.motion import MotionJob
from distill.runs.folder import Run, StrPath
from distill.settings.idle import refuse_idle
from distill.settings.resolve import choices, common_flags, resolve
from distill.settings.schema import Table, TeacherSettings
from distill.training.loop import Callback

_FILES = ("demos", "start.policy", "start.discriminator")


@on_every_rank
def train_teacher(
    env: EnvLike | None = None,
    *,
    algo: str | None = None,
    demos: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    steps: int | str | None = None,
    hidden: Sequence[int] | str | None = None,
    memory: str | None = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    workers: int | str | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
) -> Run:
    """Train a policy from rewards. `settings` maps keys such as "optim.lr" to values."""
    flags = common_flags(steps, hidden, memory, seed, threads, device, workers) | {
        "algo": algo,
        "demos": demos,
        "assume": assume,
    }
    chosen = choices(TeacherSettings, config, settings, flags)
    if env is None:
        env = chosen.get("env") or _default_env(chosen)
    source = EnvSource.of(env, chosen)
    files = {key: anchored(chosen[key]) for key in _FILES if key in chosen}
    resolved = resolve(TeacherSettings, chosen | files | source.as_settings())
    refuse_idle(resolved, settings)
    return teacher_job(resolved, source).start(out, callback)


def teacher_job(settings: TeacherSettings, source: EnvSource) -> TeacherJob:
    kind = GraphJob if settings.algo == "gcpn" else MotionJob if settings.demos else TeacherJob
    return kind(settings, source)


def _default_env(chosen: Table) -> str:
    if chosen.get("algo") != "gcpn":
        return TeacherSettings().env
    return GRAPHS if chosen.get("demos", "").lower().endswith((".g6", ".graph6")) else MOLECULES
