"""Training in a world that cannot be stepped from here."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space

from distill.errors import InputError
from distill.jobs.summary import write_summary
from distill.methods.segments import SegmentPpo
from distill.policies.actions import actions_for
from distill.policies.file import read_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import Run, StrPath
from distill.runs.places import TEACHERS, new_folder, unused_folder
from distill.runs.writer import RunWriter, locked
from distill.settings.idle import refuse_idle
from distill.settings.resolve import choices, common_flags, resolve
from distill.settings.schema import StartSettings, StopSettings, TeacherSettings
from distill.training.checkpoints import Checkpoints
from distill.training.engine import Engine
from distill.training.loop import Iteration, Loop
from distill.training.segments import Inbox, Segment
from distill.training.tensorboard import mirrored

SEGMENTS = "<segments>"  # in place of an environment's name
_DEFAULTS = {"optim.lr": 3e-3, "optim.schedule": "constant", "ppo.normalize_advantages": True}


class SegmentTrainer:
    """PPO for a caller that owns the control flow. It writes a run folder, until it is closed.

    Public: `resume`, `segment`, `update`, `close`, `policy` and `run`.
    """

    policy: Policy
    run: Run
    _is_closed: bool
    _opened: ExitStack
    _checkpoints: Checkpoints
    _writer: RunWriter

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
        chosen = choices(
            TeacherSettings,
            config,
            settings,
            common_flags(None, hidden, memory, seed, None, None, None),
        )
        resolved = resolve(TeacherSettings, _DEFAULTS | chosen | {"env": SEGMENTS})
        needs_stepping = (
            resolved.eval.every or resolved.log.video_every or resolved.balance.mode != "none"
        )
        if (
            resolved.algo != "ppo"
            or resolved.workers > 1
            or resolved.demos
            or resolved.start != StartSettings()
            or needs_stepping
            or resolved.stop != StopSettings()
            or resolved.device != "cpu"
        ):
            raise InputError(
                "segment updates are plain PPO on the CPU, and their caller steps the world and "
                "ends the run. Leave out algo, demos, start.*, workers, device, balance.*, "
                "stop.*, eval.every and log.video_every."
            )
        refuse_idle(resolved, settings)
        folder = unused_folder(out)
        self._build(observation_space, action_space, resolved)
        self._open(Run(new_folder(folder, TEACHERS, "segments")))

    @classmethod
    def resume(cls, run: StrPath) -> Self:
        """Continue from a run's last checkpoint."""
        folder, trainer = Run.at(run), cls.__new__(cls)
        if not isinstance(settings := folder.settings, TeacherSettings) or settings.env != SEGMENTS:
            raise InputError(f"{folder.path} was not trained on segments. Use distill.resume.")
        policy = read_policy(folder.policy_path)
        trainer._build(policy.observation_space, policy.action_space, settings)
        trainer._open(folder)
        return trainer

    def segment(self, after: Segment | None = None) -> Segment:
        """A new episode's first segment, or the one that goes on `after` another."""
        goes_on = after is not None and not (after.terminated or after.truncated)
        return Segment(self.policy, self._forward, self._loop.rng, after if goes_on else None)

    def update(self, segments: Sequence[Segment]) -> Iteration:
        """Learn from ended segments. The policy that played them is the old one throughout."""
        if self._is_closed:
            raise InputError("the trainer is closed. Continue with SegmentTrainer.resume(run).")
        self._inbox.put(list(segments))
        iteration = self._loop.step()
        self._writer.append_metrics(iteration.metrics)
        if self._mirror:
            self._mirror(iteration)
        self._checkpoints.save_if_due()
        return iteration

    def close(self) -> Run:
        """Save the run and its summary."""
        if not self._is_closed:
            self._is_closed, used = True, self._loop.used
            with self._opened:
                self._checkpoints.save()
                write_summary(self._writer, self.policy, used.steps, used.seconds, {"algo": "ppo"})
        return self.run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        self._opened.close()  # after an error, the last checkpoint stands

    def _build(
        self, observation_space: Space, action_space: Space, settings: TeacherSettings
    ) -> None:
        rng = np.random.default_rng(settings.seed)
        engine = Engine(1, torch.device("cpu"), settings.optim.fused)
        self.policy = policy = NetworkPolicy.untrained(
            observation_space, actions_for(action_space), None, settings.policy, rng
        )
        self._inbox = Inbox(settings.log.window)
        self._loop = Loop(
            SegmentPpo(policy, engine, rng, settings), self._inbox, engine, rng, settings
        )
        self._forward = engine.forward(policy)  # only now are the weights where they will stay

    def _open(self, run: Run) -> None:
        loop, self.run, self._is_closed = self._loop, run, False
        with ExitStack() as opened:
            opened.enter_context(locked(run))
            self._writer = RunWriter(run, loop.settings)
            if (saved := self._writer.load_checkpoint()) is not None:
                loop.restore(saved)
            self._writer.begin()
            self._mirror = opened.enter_context(
                mirrored(run, loop.settings, loop.used.steps, loop.method.samples)
            )
            self._checkpoints = Checkpoints(loop, self._writer, lambda: loop.method.policy)
            self._checkpoints.save()
            self._opened = opened.pop_all()
