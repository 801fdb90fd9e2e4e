"""Training in a world that cannot be stepped from here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space

from distill.arrays import Tree
from distill.errors import InputError
from distill.methods.ppo.method import Experience, Ppo
from distill.policies.actions import actions_for
from distill.policies.file import read_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.reports.statistics import unplayed_json
from distill.runs.folder import Run, StrPath
from distill.runs.places import TEACHERS
from distill.settings.flags import Command, flag_settings
from distill.settings.ineffective import refuse_ineffective
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import StartSettings, StopSettings, Table, TeacherSettings
from distill.torch_defaults import own_defaults
from distill.training.distributed.group import ProcessGroup
from distill.training.engine import Engine
from distill.training.job import Job
from distill.training.loop import Iteration, Loop, open_loop
from distill.training.method import Setup
from distill.training.segments import Segment, SegmentQueue
from distill.training.trainer import Trainer
from distill.training.update import Update

SEGMENTS = "<segments>"  # in place of an environment's name
_DEFAULTS = {"optim.lr": 3e-3, "optim.schedule": "constant", "ppo.normalize_advantages": True}


class SegmentTrainer:
    """PPO for a caller that owns the control flow. It writes a run folder, until it is closed.

    Public: `resume`, `segment`, `update`, `close`, `policy` and `run`.
    """

    policy: Policy
    run: Run
    _is_closed: bool

    @own_defaults()
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        hidden: Sequence[int] | str | None = None,
        memory: str | None = None,
        seed: int | str | None = None,
        out: StrPath | None = None,
        config: StrPath | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        chosen = chosen_settings(
            TeacherSettings, config, settings, flag_settings(Command.TRAIN_TEACHER, locals())
        )
        asked = resolve(TeacherSettings, _DEFAULTS | chosen | {"env": SEGMENTS})
        needs_stepping = asked.eval.every or asked.log.video_every or asked.balance.mode != "none"
        is_plain = (asked.algo, asked.workers, asked.device, asked.demos) == ("ppo", 1, "cpu", "")
        if (
            needs_stepping
            or not is_plain
            or (asked.start, asked.stop) != (StartSettings(), StopSettings())
        ):
            raise InputError(
                "segment updates are plain PPO on the CPU, and their caller steps the world and "
                "ends the run. Leave out algo, demos, start.*, workers, device, balance.*, "
                "stop.*, eval.every and log.video_every."
            )
        refuse_ineffective(asked, chosen, settings)
        self._enter(Trainer(_SegmentJob(asked, observation_space, action_space)).new_run(out))

    @classmethod
    @own_defaults()
    def resume(cls, run: StrPath) -> Self:
        """Continue from a run's last checkpoint."""
        folder, trainer = Run.at(run), cls.__new__(cls)
        settings = folder.settings
        if not isinstance(settings, TeacherSettings) or settings.env != SEGMENTS:
            raise InputError(f"{folder.path} was not trained on segments. Use distill.resume.")
        policy = read_policy(folder.policy_path)
        job = _SegmentJob(settings, policy.observation_space, policy.action_space)
        trainer._enter(Trainer(job).existing_run(folder))
        return trainer

    def segment(self, after: Segment | None = None) -> Segment:
        """A new episode's first segment, or the one that goes on `after` another."""
        goes_on = after is not None and not (after.terminated or after.truncated)
        return Segment(self.policy, self._forward, self._loop.rng, after if goes_on else None)

    @own_defaults()
    def update(self, segments: Sequence[Segment]) -> Iteration:
        """Learn from ended segments. The policy that played them is the old one throughout."""
        if self._is_closed:
            raise InputError("the trainer is closed. Continue with SegmentTrainer.resume(run).")
        self._loop.source.put(list(segments))
        iteration = self._loop.step()
        self._opened.record(iteration)
        self._opened.save_if_due()
        return iteration

    @own_defaults()
    def close(self) -> Run:
        """Save the run and its summary."""
        if not self._is_closed:
            self._is_closed = True
            with self._stack:
                self._opened.save()
                self._opened.finish()
        return self.run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        self._stack.close()  # after an error, the last checkpoint stands

    def _enter(self, opening: Any) -> None:
        with ExitStack() as stack:
            self._opened = stack.enter_context(opening)
            self._opened.save()
            self._stack, self._is_closed = stack.pop_all(), False
        self._loop, self.run = self._opened.training, self._opened.writer.run
        self.policy, self._forward = self._loop.policy, self._loop.engine.forward(self._loop.policy)


@dataclass
class _SegmentJob(Job):
    settings: TeacherSettings
    observation_space: Space
    action_space: Space
    source, parent, name = None, TEACHERS, "segments"

    def build_method(self, setup: Setup[Any]) -> Ppo:
        spaces = self.observation_space, actions_for(self.action_space)
        policy = NetworkPolicy.untrained(*spaces, None, self.settings.policy, setup.rng)
        return Ppo(setup, policy, sampler=_mean_over_segments)

    @contextmanager
    def open(self, group: ProcessGroup) -> Iterator[Loop]:
        """It stays open between the caller's calls, so it leaves torch's threads as they are."""
        settings, queue = self.settings, SegmentQueue(self.settings.log.window)
        engine, rng = (
            Engine(1, torch.device("cpu"), settings.optim.fused),
            np.random.default_rng(settings.seed),
        )
        with open_loop(self.build_method, settings, queue, engine, rng) as loop:
            yield loop

    def how_to_continue(self, saved: Tree, trained: Table) -> None:
        """Its caller decides when it ends, so it can always go on."""

    def conclude(self, training: Loop, run: Run) -> tuple[NetworkPolicy, Tree]:
        return training.policy, unplayed_json() | {"algo": "ppo"}


def _mean_over_segments(ppo: Ppo, experience: Experience, update: Update) -> Update:
    """One step in each epoch, on the mean of the segments' gradients."""
    numbers, begins = experience.rollout.by_episode()
    segments = np.split(numbers, np.flatnonzero(begins)[1:])
    if update.optimiser.network.state_size:
        segments = [segment[None] for segment in segments]  # each is one sequence
    return replace(update, minibatch=len(update.order), segments=segments)
