"""What every training job does around the loop: set-up, the run folder, the summary."""

import logging
import platform
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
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
from distill.jobs.keeper import Keeper, refuse_borrowed
from distill.jobs.watch import check_video, record_video
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import CHECKPOINT, SUMMARY, VIDEOS, Run, StrPath
from distill.runs.places import new_folder, unused_folder
from distill.runs.writer import RunWriter, locked
from distill.settings.schema import Settings
from distill.training.engine import Engine, open_engine
from distill.training.episodes import policy_player
from distill.training.limits import Used, passes_multiple, planned_steps
from distill.training.loop import Callback, Iteration, Loop
from distill.training.method import Method
from distill.training.tensorboard import mirrored

log = logging.getLogger(__name__)

_PACKAGES = ("distill", "torch", "numpy", "numba", "gymnasium", "mujoco")


class Job(ABC):
    settings: Settings
    source: EnvSource | None  # None where it only learns from a data set
    parent: Path  # of its folder, without --out
    name: str
    keeper: Keeper | None = None

    @abstractmethod
    def build_method(
        self, envs: Envs | None, engine: Engine, rng: np.random.Generator
    ) -> Method: ...

    def check(self, engine: Engine) -> None:  # noqa: B027
        """Work that may still refuse the job, done before anything is written."""

    def first_weights(self, method: Method) -> None:  # noqa: B027
        """Change them, in a run that has no checkpoint yet."""

    def listeners(self, loop: Loop, run: Run) -> list[Callback]:
        """What it writes after each iteration, beside the metrics."""
        return [self._filming(loop, run)]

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
        folder = unused_folder(out)
        with self._set_up() as loop:
            self.first_weights(loop.method)
            run = Run(new_folder(folder, self.parent, self.name))
            with locked(run):
                return self._train(loop, RunWriter(run, self.settings), callback)

    def resume(self, run: Run, callback: Callback | None) -> Run:
        """The caller holds the run's lock."""
        writer = RunWriter(run, self.settings)
        saved = writer.load_checkpoint()
        used = Used(**saved["used"]) if saved else Used()
        done = used.steps
        if done > planned_steps(self.settings) < planned_steps(run.settings):
            raise InputError(
                f"{run.path} has already taken {done:,} steps. --steps is the new total: give more."
            )
        if not used.remaining(self.settings) and run.has(SUMMARY):
            log.info(
                "%s is finished. To train it further, give a larger --steps%s.",
                run.path,
                ", or stop.*" * (done < planned_steps(self.settings)),
            )
            return run
        with self._set_up() as loop:
            if saved is not None:
                loop.restore(saved)
            else:
                self.first_weights(loop.method)
            del saved
            log.info("Resuming at step %s.", f"{done:,}")
            return self._train(loop, writer, callback)

    @contextmanager
    def _set_up(self) -> Iterator[Loop]:
        settings, rng = self.settings, np.random.default_rng(self.settings.seed)
        rollout = settings.rollout
        if settings.log.tensorboard or settings.log.histograms:
            require("tensorboard", "tensorboard", "log.tensorboard")
        with ExitStack() as opened:
            engine = opened.enter_context(
                open_engine(settings.threads, settings.device, settings.optim.fused)
            )
            envs, where = None, "No environment"
            if self.source is not None:
                envs = opened.enter_context(
                    make_envs(self.source, rollout.envs, engine.threads, rollout.backend)
                )
                where = f"{envs.name}: {envs.count} × {envs.backend}"
                # A user's vector environment decides the number of copies itself.
                self.settings = replace(settings, rollout=replace(rollout, envs=envs.count))
            method = self.build_method(envs, engine, rng)
            threads = f"{engine.threads} thread{'s' * (engine.threads > 1)}"
            log.info("%s, %s step, %s.", where, _step_name(engine, method), threads)
            self.check(engine)
            self._prepare_watching(method, engine)
            self.backend = envs and envs.backend
            monitors = {"keeper": self.keeper} if self.keeper else {}
            yield Loop(method, envs, engine, rng, self.settings, monitors)

    def _prepare_watching(self, method: Method, engine: Engine) -> None:
        every, films = self.settings.eval.every, self.settings.log.video_every
        if not (every or films):
            return
        if self.source is None:
            raise InputError(
                "eval.every and log.video_every need an environment. Pass one with --env."
            )
        refuse_borrowed(self.source)
        if every:
            is_due = partial(passes_multiple, interval=every)
            self.keeper = Keeper(method.policy, self.source, engine, self.settings, is_due)
        if films:
            check_video(self.source)

    def _filming(self, loop: Loop, run: Run) -> Callback:
        before, policy = loop.used.steps, loop.method.policy

        def film_if_due(iteration: Iteration) -> None:
            nonlocal before
            if self.source and passes_multiple(
                before, iteration.steps, self.settings.log.video_every
            ):
                player = policy_player(policy, loop.engine.forward(policy))
                record_video(
                    self.source,
                    player,
                    self.settings.eval,
                    run.path / VIDEOS / f"{iteration.steps}.mp4",
                )
            before = iteration.steps

        return film_if_due

    def _train(self, loop: Loop, writer: RunWriter, callback: Callback | None) -> Run:
        run, keeper, returns = writer.run, self.keeper, None
        writer.begin()
        self.write_inputs(writer)
        log.info("Run: %s", run.path)
        with resumable(run):
            with mirrored(run, self.settings, loop.used.steps, loop.method.samples) as mirror:
                loop.run(
                    writer,
                    [each for each in (mirror, *self.listeners(loop, run), callback) if each],
                    lambda: keeper.policy_of("best") if keeper else loop.method.policy,
                )
            policy, results = self.conclude(loop)
            save_policy(policy, run.policy_path)
            if self.source is not None:
                log.info("Evaluating on %d episodes.", self.settings.eval.episodes)
                with Arena(self.source, loop.engine, self.settings) as arena:
                    returns = arena.returns(policy)
        results |= self.results(returns) | {
            "backend": self.backend,
            "update": _step_name(loop.engine, loop.method),
        }
        write_summary(writer, policy, loop.used.steps, loop.used.seconds, returns, results)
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


def write_summary(
    writer: RunWriter,
    policy: Policy,
    steps: int,
    seconds: float,
    returns: Array | None,
    results: Tree,
) -> None:
    summary = {
        "run": str(writer.run.path),
        "env": policy.env,
        "steps": steps,
        "seconds": round(seconds, 3),
        "parameters": policy.parameters,
        "return_mean": None if returns is None else float(returns.mean()),
        "return_std": None if returns is None else float(returns.std()),
        "episodes": 0 if returns is None else len(returns),
        "eval_seed": writer.settings.eval.seed,
        **results,
        "versions": {"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
    }
    writer.write_json(SUMMARY, summary)


def _step_name(engine: Engine, method: Method) -> str:
    is_fused = engine.fuses(method.policy.network) and method.has_kernel
    return "fused" if is_fused else f"torch ({engine.device})"
