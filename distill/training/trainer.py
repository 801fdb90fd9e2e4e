"""The life cycle of every run: set-up on all ranks, the folder and its lock, training, resuming."""

import copy
import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from msgspec.structs import replace

from distill.arrays import Tree
from distill.case_names import naming_case
from distill.errors import InputError
from distill.extras import require
from distill.robots.identity import changes
from distill.runs.changes import changed, for_finished_run
from distill.runs.folder import CHECKPOINT, SUMMARY, Run, StrPath
from distill.runs.places import new_folder, remember, unused_folder
from distill.runs.writer import RunWriter, locked
from distill.torch_defaults import call_users_code
from distill.training.distributed.group import SINGLE_PROCESS, ProcessGroup
from distill.training.distributed.ranks import launched_group, open_group
from distill.training.distributed.restarts import interrupted_attempt, mark_attempt
from distill.training.job import Job, Training
from distill.training.loop import Callback, Loop
from distill.training.open_run import OpenRun
from distill.training.tensorboard import mirrored

log = logging.getLogger(__name__)


class Trainer:
    def __init__(self, job: Job, callback: Callback | None = None) -> None:
        self.job, self.callback = job, callback

    def start(self, out: StrPath | None) -> Run:
        run = interrupted_attempt(out, self.job.parent, self.job.settings)
        if run:
            return self.resume(run)
        with self.new_run(out) as opened:
            opened.train()
            return opened.finish()

    def resume(self, run: Run) -> Run:
        with self.existing_run(run) as opened:
            if opened is None:
                return run
            opened.train()
            return opened.finish()

    @contextmanager
    def new_run(self, out: StrPath | None) -> Iterator[OpenRun]:
        """The folder is made only once the set-up has accepted the job."""
        job, asked, folder = self.job, self.job.settings, unused_folder(out)
        with self._set_up(None) as training:
            run = Run(new_folder(folder, job.parent, job.name))
            with locked(run):
                mark_attempt(run, asked)
                with self._opened(training, RunWriter(run, job.settings)) as opened:
                    yield opened

    @contextmanager
    def existing_run(self, run: Run) -> Iterator[OpenRun | None]:
        """None if the run is finished, and the job asks for nothing that could still apply."""
        job, copies = self.job, self.job.settings.rollout.envs
        with locked(run):
            writer = RunWriter(run, job.settings)
            saved = writer.load_checkpoint()
            advice = saved and job.how_to_continue(saved, writer.trained)
            if advice and run.has(SUMMARY):
                job.settings = for_finished_run(writer.trained, job.settings)
                if not changed(writer.trained, job.settings):
                    log.info("%s is finished. %s", run.path, advice)
                    yield None
                    return
            with self._set_up(saved, partial(_refuse_other_envs, job, writer, copies)) as training:
                if saved is not None:
                    log.info("Resuming at step %s.", f"{training.progress.steps:,}")
                del saved  # it may hold a large buffer
                with self._opened(training, writer) as opened:
                    yield opened

    @contextmanager
    def _set_up(
        self, saved: Tree | None, check: Callable[[], None] = lambda: None
    ) -> Iterator[Training]:
        job = self.job
        job.is_resumed = saved is not None
        if job.settings.log.tensorboard or job.settings.log.histograms:
            require("tensorboard", "tensorboard", "log.tensorboard")
        job.measure_settings()
        for_others = copy.copy(job)
        if job.source is not None and (job.settings.workers > 1 or launched_group().size > 1):
            for_others = job.for_other_ranks()
            try_set_up(job, is_new=saved is None)
        follow = partial(_follow, for_others)
        with open_group(job.settings, follow) as group, job.open(group) as training:
            if saved is not None:
                check()
            job.check(training)
            if saved is None:
                job.initialise(training)
            training.start(saved)
            del saved
            yield training

    @contextmanager
    def _opened(self, training: Training, writer: RunWriter) -> Iterator[OpenRun]:
        job, run = self.job, writer.run
        writer.settings, writer.env_identity = job.settings, job.env_identity or writer.env_identity
        writer.begin()
        job.write_inputs(training, writer)
        remember(run, job.parent)
        log.info("Run: %s", run.path)
        histograms = training.method.histograms if isinstance(training, Loop) else dict
        try:
            with mirrored(run, job.settings, training.progress.steps, histograms) as tensorboard:
                training.engine.group.broadcast(str(run.path))
                users = None if self.callback is None else partial(call_users_code, self.callback)
                callbacks = (tensorboard, *job.callbacks(training, run), users)
                yield OpenRun(job, training, writer, [each for each in callbacks if each])
        except BaseException as error:
            if run.has(CHECKPOINT):
                command = f"distill resume {shlex.quote(str(run.path))}"
                error.add_note(f"The last checkpoint is kept. Continue with: {command}")
            raise


def _follow(job: Job, group: ProcessGroup) -> str:
    """What every rank but 0 does. Returns the run's folder."""
    with job.open(group) as training:
        training.start(None)
        run = str(group.broadcast(None))
        OpenRun(job, training, None, []).train()
    return run


def try_set_up(job: Job, is_new: bool) -> None:
    """Before other processes start, so that bad input is refused once and not by each."""
    trial = copy.copy(job)
    trial.settings = replace(job.settings, rollout=replace(job.settings.rollout, envs=1))
    with ExitStack() as quiet:
        quiet.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        with trial.open(SINGLE_PROCESS) as training:
            if is_new:
                trial.initialise(training)


def _refuse_other_envs(job: Job, writer: RunWriter, copies: int) -> None:
    """A user's code decides these, so the settings alone cannot show a change."""
    if job.settings.rollout.envs != copies:
        raise InputError(
            f"the run was trained on {copies} copies of its environment, and this vector "
            f"environment has {job.settings.rollout.envs}. Give it {copies}."
        )
    stored, now = writer.env_identity or {}, job.env_identity or {}
    if "cases" not in stored:
        return _refuse_another_env(job.settings.env, stored, now)
    for name, identity in stored["cases"].items():
        with naming_case(name):
            _refuse_another_env("its task", identity, now["cases"][name])


def _refuse_another_env(name: str, stored: Tree | None, now: Tree | None) -> None:
    if stored and now and stored != now:
        if "task" in stored | now:
            keys = changes(stored.get("task", {}), now.get("task", {}))
            if not keys:  # they differ only in keys that have their defaults
                return
            raise InputError(
                f"{name} has changed since the run began, in {keys}. Change it back, or start a "
                "new run."
            )
        raise InputError(
            f"the run was trained on {stored['id']} with the arguments {stored['arguments']}, "
            f"and this is {now['id']} with {now['arguments']}. Give the first, or start a new run."
        )
