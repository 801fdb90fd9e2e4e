"""What every training job does around the loop: set-up, the run folder, the summary."""

import copy
import logging
import math
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from distill.arrays import Array, Tree
from distill.envs.base import Envs
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.extras import require
from distill.jobs.arena import Arena
from distill.jobs.keeper import Keeper
from distill.jobs.ranks import launched_team, open_team
from distill.jobs.restarts import interrupted_attempt, mark_attempt
from distill.jobs.summary import write_summary
from distill.jobs.watch import check_video, filming
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.runs.changes import changed, for_finished_run
from distill.runs.folder import CHECKPOINT, SUMMARY, Run, StrPath
from distill.runs.places import new_folder, unused_folder
from distill.runs.writer import RunWriter, locked
from distill.settings.schema import Settings
from distill.training.checkpoints import Checkpoints, train_and_save
from distill.training.engine import Engine, open_engine
from distill.training.limits import Used, passes_multiple, planned_steps, refuse_other_stages
from distill.training.loop import Callback, Loop
from distill.training.method import Method
from distill.training.team import SOLO, Team
from distill.training.tensorboard import mirrored

log = logging.getLogger(__name__)


class Job(ABC):
    settings: Settings
    source: EnvSource | None  # None where it only learns from a data set
    parent: Path  # of its folder, without --out
    name: str
    keeper: Keeper | None = None

    @abstractmethod
    def build_method(
        self, envs: Envs | None, engine: Engine, rng: np.random.Generator, settings: Settings
    ) -> Method:
        """These `settings` have this rank's share of the environments and of a minibatch."""

    def check(self, engine: Engine) -> None:  # noqa: B027
        """Work that may still refuse the job, done before anything is written."""

    def first_weights(self, method: Method) -> None:  # noqa: B027
        """Change them, in a run that has no checkpoint yet."""

    def listeners(self, loop: Loop, run: Run) -> list[Callback]:
        """What it writes after each iteration, beside the metrics."""
        if self.source is None or not self.settings.log.video_every:
            return []
        return [filming(self.source, loop, run)]

    def write_inputs(self, writer: RunWriter) -> None:  # noqa: B027
        """Keep in the folder what a later `resume` or `curves` needs."""

    def conclude(self, loop: Loop) -> tuple[NetworkPolicy, Tree]:
        """The run's result, and what the summary should say of how it was chosen."""
        if self.keeper is None:
            return loop.method.policy, {}
        self.keeper.catch_up(loop.used.steps)
        return self.keeper.policy_of("best"), {"best_steps": self.keeper.kept["best"]["steps"]}

    def results(self, returns: Array | None) -> Tree:
        """More for the summary, given the result's returns."""
        return {}

    def start(self, out: StrPath | None, callback: Callback | None) -> Run:
        asked = self.settings
        if run := interrupted_attempt(out, self.parent, asked):
            with locked(run):
                return self.resume(run, callback)
        folder = unused_folder(out)
        with self._set_up(None) as loop:
            run = Run(new_folder(folder, self.parent, self.name))
            with locked(run):
                mark_attempt(run, asked)
                return self._train(loop, RunWriter(run, self.settings), callback)

    def resume(self, run: Run, callback: Callback | None) -> Run:
        """The caller holds the run's lock."""
        writer = RunWriter(run, self.settings)
        saved = writer.load_checkpoint()
        used = Used(**saved["used"]) if saved else Used()
        done = used.steps
        if saved:
            refuse_other_stages(writer.trained, self.settings, done)
        if not used.remaining(self.settings) and run.has(SUMMARY):
            is_stopped = done < planned_steps(self.settings)
            self.settings = writer.settings = for_finished_run(writer.trained, self.settings)
            if not changed(writer.trained, self.settings):
                log.info(
                    "%s is finished. To train it further, give a larger --steps%s.",
                    run.path,
                    ", or stop.*" * is_stopped,
                )
                return run
        with self._set_up(saved) as loop:
            del saved
            log.info("Resuming at step %s.", f"{done:,}")
            return self._train(loop, writer, callback)

    def follow(self, team: Team) -> str:
        """The part of any rank but 0."""
        with self._loop_on(team) as loop:
            loop.start(None)
            run = str(team.announce(None))
            train_and_save(Checkpoints(loop, None, lambda: loop.method.policy), [])
        return run

    @contextmanager
    def _set_up(self, saved: Tree | None) -> Iterator[Loop]:
        if self.settings.log.tensorboard or self.settings.log.histograms:
            require("tensorboard", "tensorboard", "log.tensorboard")
        traveller = copy.copy(self)
        if self.source is not None and (self.settings.workers > 1 or launched_team().size > 1):
            self.source.refuse_if_borrowed("each rank")
            traveller.source = self.source.portable()
            self._rehearse(is_new=saved is None)
        with open_team(self.settings, traveller.follow) as team, self._loop_on(team) as loop:
            if saved is not None:
                refuse_other_copies(traveller.settings, self.settings)
            self.check(loop.engine)
            if saved is None:
                self.first_weights(loop.method)
            loop.start(saved)
            del saved
            yield loop

    def _rehearse(self, is_new: bool) -> None:
        """Bad input is refused once, here, and not by every rank."""
        twin = copy.copy(self)
        twin.settings = replace(self.settings, rollout=replace(self.settings.rollout, envs=1))
        with ExitStack() as quiet:
            quiet.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.WARNING)
            with twin._loop_on(SOLO) as loop:
                if is_new:
                    twin.first_weights(loop.method)

    @contextmanager
    def _loop_on(self, team: Team) -> Iterator[Loop]:
        settings, rng = self.settings, np.random.default_rng(self.settings.seed)
        rollout, envs, where = settings.rollout, None, "No environment"
        with ExitStack() as opened:
            engine = opened.enter_context(
                open_engine(settings.threads, settings.device, settings.optim.fused, team)
            )
            count = team.share(rollout.envs)
            if self.source is not None:
                envs = opened.enter_context(
                    make_envs(self.source, count, engine.threads, rollout.backend)
                )
                # A user's vector environment decides the number of copies itself.
                count, total = envs.count, int(team.sum(envs.count)[0])
                self.settings = settings = replace(settings, rollout=replace(rollout, envs=total))
                where = f"{envs.name}: {total} × {envs.backend}"
            minibatch = math.ceil(settings.optim.minibatch / team.size)
            own = replace(
                settings,
                rollout=replace(rollout, envs=count),
                optim=replace(settings.optim, minibatch=minibatch),
            )
            method, self.backend = self.build_method(envs, engine, rng, own), envs and envs.backend
            if not team.rank:
                self._prepare_watching(method, engine)
            if team.size > 1 and settings.team.mode == "auto":
                team.gathers = _step_name(engine, method) == "fused"
            mode = "gather" if team.gathers else "allreduce"
            ranks = f" on each of {team.size} ranks ({mode})" * (team.size > 1)
            threads = f"{engine.threads} thread{'s' * (engine.threads > 1)}{ranks}"
            log.info("%s, %s step, %s.", where, _step_name(engine, method), threads)
            monitors = {"keeper": self.keeper} if self.keeper and not team.rank else {}
            yield Loop(method, envs, engine, rng, settings, monitors)

    def _prepare_watching(self, method: Method, engine: Engine) -> None:
        every, films = self.settings.eval.every, self.settings.log.video_every
        if not (every or films):
            return
        if self.source is None:
            raise InputError(
                "eval.every and log.video_every need an environment. Pass one with --env."
            )
        self.source.refuse_if_borrowed()
        if every:
            is_due = partial(passes_multiple, interval=every)
            self.keeper = Keeper(method.policy, self.source, engine, self.settings, is_due)
        if films:
            check_video(self.source)

    def _train(self, loop: Loop, writer: RunWriter, callback: Callback | None) -> Run:
        run, keeper, returns = writer.run, self.keeper, None
        writer.begin()
        self.write_inputs(writer)
        log.info("Run: %s", run.path)

        def best_so_far() -> NetworkPolicy:
            return keeper.policy_of("best") if keeper else loop.method.policy

        with resumable(run):
            with mirrored(run, self.settings, loop.used.steps, loop.method.samples) as mirror:
                loop.engine.team.announce(str(run.path))
                callbacks = [
                    each for each in (mirror, *self.listeners(loop, run), callback) if each
                ]
                train_and_save(Checkpoints(loop, writer, best_so_far), callbacks)
            policy, results = self.conclude(loop)
            save_policy(policy, run.policy_path)
            if self.source is not None:
                log.info("Evaluating on %d episodes.", self.settings.eval.episodes)
                with Arena(self.source, loop.engine, self.settings) as arena:
                    played = arena.play_policy(policy)
                returns = played.returns
                results |= played.describe() | {"episodes": len(returns)}
        results |= self.results(returns) | {
            "backend": self.backend,
            "ranks": loop.engine.team.size,
            "update": _step_name(loop.engine, loop.method),
        }
        write_summary(writer, policy, loop.used.steps, loop.used.seconds, results)
        return run


@contextmanager
def resumable(run: Run) -> Iterator[None]:
    """Whatever stops the work, tell the user how to continue it."""
    try:
        yield
    except BaseException as error:
        if run.has(CHECKPOINT):
            command = f"distill resume {shlex.quote(str(run.path))}"
            error.add_note(f"The last checkpoint is kept. Continue with: {command}")
        raise


def refuse_other_copies(asked: Settings, actual: Settings) -> None:
    """A user's vector environment decides the number of copies, which a resumed run must keep."""
    if (copies := asked.rollout.envs) != actual.rollout.envs:
        raise InputError(
            f"the run was trained on {copies} copies of its environment, and this vector "
            f"environment has {actual.rollout.envs}. Give it {copies}."
        )


def _step_name(engine: Engine, method: Method) -> str:
    is_fused = engine.fuses(method.policy.network) and method.has_kernel
    return "fused" if is_fused else f"torch ({engine.device})"
