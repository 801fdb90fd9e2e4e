"""What a command tells the trainer: what to train, and what to do before and after."""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from distill.arrays import Tree
from distill.envs.source import EnvSource, Sources
from distill.errors import counted
from distill.policies.network_policy import NetworkPolicy
from distill.runs.folder import Run
from distill.runs.writer import RunWriter
from distill.settings.schema import Settings, Table
from distill.training.distributed.group import ProcessGroup
from distill.training.engine import Engine, open_engine
from distill.training.loop import Callback, Iteration, Loop, open_loop
from distill.training.method import Method, Setup
from distill.training.progress import Progress, planned_steps, refuse_other_stages

log = logging.getLogger(__name__)


class Training(Protocol):
    """What the trainer iterates and checkpoints: a `Loop`, or a search that runs many."""

    progress: Progress
    engine: Engine

    def __iter__(self) -> Iterator[Iteration]: ...

    def start(self, saved: Tree | None) -> None: ...

    def snapshot(self) -> Tree: ...


class Job:
    """What a command trains: by default one method on one `Loop`. It is pickled for other ranks."""

    settings: Settings
    source: EnvSource | None  # None where it only learns from a data set
    parent: Path  # of its folder, without --out
    name: str  # of its folder, before the date
    env_identity: Tree | None = None  # as in `Envs`, once the job is open
    is_resumed = False  # from a checkpoint, so its teacher was accepted when it began
    has_long_iterations = False  # so each is saved, and Ctrl-C does not wait for its end

    def build_method(self, setup: Setup[Any]) -> Method:
        raise NotImplementedError

    def measure_settings(self) -> None:
        """On rank 0, before anything opens: replace settings that are to be measured by numbers."""

    def prepare(self, earlier: Sequence["Job"]) -> None:
        """In a sweep: do now the work that runs can share, or take it from an `earlier` one."""
        self.measure_settings()

    def training_source(self) -> EnvSource | Sources | None:
        """Where it trains, which may be harder than where it is evaluated."""
        return self.source

    def for_other_ranks(self) -> "Job":
        """A copy that can open its environments in another process."""
        assert self.source is not None
        self.source.require_factory("each rank")
        copied = copy.copy(self)
        copied.source = self.source.portable()
        return copied

    @contextmanager
    def open(self, group: ProcessGroup) -> Iterator[Any]:
        """On every rank: the `Training`, with its environments open."""
        asked, rng = self.settings, np.random.default_rng(self.settings.seed)
        with (
            open_engine(asked.threads, asked.device, asked.optim.fused, group) as engine,
            open_loop(self.build_method, asked, self.training_source(), engine, rng) as loop,
        ):
            self.settings, envs, step = loop.settings, loop.envs, step_name(loop)
            case_envs = loop.method.setup.case_envs
            self.env_identity = identity_of({k: each.identity for k, each in case_envs.items()})
            if group.size > 1 and asked.team.mode == "auto":
                group.gathers = step == "fused"
            mode = "gather" if group.gathers else "allreduce"
            threads = counted(engine.threads, "thread")
            if group.size > 1:
                threads += f" on each of {group.size} ranks ({mode})"
            copies = counted(loop.settings.rollout.envs, "copy", "copies")
            where = envs and f"{envs.name}: {copies} ({envs.backend})"
            where = f"{len(case_envs)} cases; the first is {where}" if len(case_envs) > 1 else where
            updates = "compiled updates" if step == "fused" else f"updates in {step}"
            log.info("%s, %s, %s.", where or "No environment", updates, threads)
            yield loop

    def check(self, training: Any) -> None:
        """On rank 0, before anything is written: work that may still refuse the job."""

    def initialise(self, training: Any) -> None:
        """On rank 0: change the initial weights of a run that has no checkpoint yet."""

    def how_to_continue(self, saved: Tree, trained: Table) -> str | None:
        """Advice for the user if this checkpoint leaves nothing to train; otherwise None."""
        done = Progress(**saved["used"])
        refuse_other_stages(trained, self.settings, done.steps)
        if done.remaining(self.settings):
            return None
        if done.steps < planned_steps(self.settings):  # a rule of stop.* ended it
            return "To train it further, give a larger --steps, or stop.*."
        return "To train it further, give a larger --steps."

    def write_inputs(self, training: Any, writer: RunWriter) -> None:
        """Keep in the folder what a later `resume` or `curves` needs."""

    def callbacks(self, training: Any, run: Run) -> list[Callback]:
        """What it writes after each iteration, beside the metrics."""
        write = training.method.file_writer(run, training.progress.steps)
        return [lambda iteration: write(iteration.steps)] if write else []

    def metrics_rows(self, training: Any, iteration: Iteration) -> Sequence[Mapping[str, float]]:
        return [iteration.metrics]

    def has_unsaved_work(self, training: Any) -> bool:
        """Whether a checkpoint would now hold more than the last."""
        return True

    def best_so_far(self, training: Any) -> NetworkPolicy | None:
        """The policy that the folder should hold during training."""
        return training.policy

    def conclude(self, training: Any, run: Run) -> tuple[NetworkPolicy, Tree]:
        """The run's result, and the figures for its summary."""
        raise NotImplementedError


def identity_of(by_case: Mapping[str, Tree | None]) -> Tree | None:
    """What a checkpoint keeps of the environments, to notice that one has changed."""
    return {"cases": dict(by_case)} if any(by_case) else by_case.get("")


def step_name(loop: Loop) -> str:
    is_fused = loop.engine.fuses(loop.policy.network) and loop.method.has_kernel
    is_fused |= loop.engine.compiles_convolutions(loop.policy.network)
    return "fused" if is_fused else f"torch ({loop.engine.device})"
