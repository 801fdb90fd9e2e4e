"""A student of a data set."""

import logging
from pathlib import Path

import numpy as np

from distill.arrays import Array, Tree
from distill.commands.load_policy import load_teacher
from distill.datasets.demonstrations import Demonstrations
from distill.datasets.recording import Recording, is_recording, read_recording
from distill.datasets.user_data import read_user_data
from distill.envs.make import make_envs
from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.evaluation.baseline import Baseline
from distill.evaluation.episodes import action_rate
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.idle import idle_returns
from distill.importers.choose_teacher import choose_teacher
from distill.importers.load import PolicyLike, source_for
from distill.jobs.student import StudentJob, keep_teacher, teacher_facts
from distill.methods.imitation.cloning import Cloning
from distill.methods.imitation.finetuning import FrozenCopy, PrivilegedCritic, finetuning
from distill.methods.imitation.labels import Labeller
from distill.policies.file import module_arrays
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.writer import RunWriter
from distill.settings.resolve import resolve
from distill.settings.schema import StudentSettings, Table
from distill.training.loop import Loop
from distill.training.method import Method, Setup

log = logging.getLogger(__name__)

_FEWEST_ROWS = 10


def read_if_recording(path: Path) -> Recording | None:
    return read_recording(path) if is_recording(path) else None


class DatasetJob(StudentJob):
    baseline: Baseline | None = None
    has_episodes = True  # the file says where they begin

    def __init__(
        self,
        settings: StudentSettings,
        source: EnvSource | None,
        teacher: Policy | None,
        recording: Recording | None,
    ) -> None:
        self.settings, self.source, self.teacher = settings, source, teacher
        self.recording, self.path = recording, Path(settings.dataset.file)
        self.name = f"{self.path.stem}-offline"
        self.data = self._read()
        if settings.finetune.steps and source is None:
            raise InputError("--finetune needs an environment to act in. Pass one with --env.")

    @classmethod
    def of(cls, chosen: Table, teacher: PolicyLike | None, env: EnvLike | None) -> "DatasetJob":
        path = Path(chosen["dataset.file"]).expanduser()
        recording = read_if_recording(path)
        log.info("Data set: %s", path)
        chosen = {key: value for key, value in chosen.items() if key != "env" or value}
        policy: Policy | None = None
        source: EnvSource | None = None
        if teacher is not None or chosen.get("student.teacher"):
            policy, source, chosen = choose_teacher(teacher, env, chosen, load=load_teacher)
        elif (env := chosen.get("env") if env is None else env) is not None:
            source = source_for(
                recording.source if recording else None, EnvSource.of(env, chosen), chosen
            )
        elif recording is not None:
            try:
                source = source_for(recording.source, None, chosen)
                source.recipe()
            except InputError as error:
                source = None
                log.info("Going on without its environment, since %s", error)
        where = source.as_settings() if source else {"env": ""}
        settings = resolve(StudentSettings, chosen | where | {"dataset.file": str(path.resolve())})
        job = cls(settings, source, policy, recording)
        remembers = settings.policy.history or settings.policy.memory != "none"
        if remembers and not (job.has_episodes or settings.dataset.one_episode):
            raise InputError(
                f"{path} does not say where episodes begin, which a student with memory must know. "
                "Add a column `episode`. If all of it is one episode, say so with "
                "--set dataset.one_episode=true"
            )
        return job

    def build_method(self, setup: Setup[StudentSettings]) -> Method:
        data, settings = self.data, setup.settings
        spaces = data.observation_space, data.action_map
        policy = NetworkPolicy.untrained(
            *spaces, self.source, settings.policy, setup.rng, settings.sensors
        )
        policy.knows_spaces = setup.envs is not None or self.recording is not None
        if setup.envs is not None:
            policy.fitted_to(setup.envs, "recorded policy")
        if not settings.finetune.steps:
            self.cloning = Cloning(setup, policy, data)
            return self.cloning
        # With no teacher to ask, fine-tuning stays near a frozen copy of the clone.
        anchor = FrozenCopy(policy)
        teacher = Labeller.of(anchor.copy, setup.engine, settings)
        later = finetuning(setup, policy, teacher, anchor=anchor)
        self.cloning = Cloning(setup, policy, data, later.critic)

        def between() -> None:
            anchor.restore(module_arrays(policy.network))
            if isinstance(critic := self.cloning.critic, PrivilegedCritic):
                critic.pretrained_unit = self.cloning.value_scale

        return self.then_finetune(self.cloning, later, between)

    def check(self, training: Loop) -> None:
        super().check(training)
        if self.source is None:
            return
        with Evaluator(self.source, training.engine, self.settings) as evaluator:
            if self.teacher is not None:
                self.teacher = self.teacher.fitted_to(evaluator.envs, "teacher")
                self.baseline = Baseline.measure(evaluator, self.teacher, "", self.is_resumed)
            else:
                self.baseline = self._recorded_baseline(evaluator)

    def write_inputs(self, training: Loop, writer: RunWriter) -> None:
        if self.baseline is not None:
            keep_teacher(writer, self.teacher, self.baseline)

    def final_policy(self, loop: Loop) -> tuple[NetworkPolicy, Tree]:
        policy, facts = super().final_policy(loop)
        return policy, facts | {"dataset": str(self.path), **self.cloning.errors(policy)}

    def results(self, returns: Array | None) -> Tree:
        teacher = self.teacher or (self.recording and self.recording.played)
        facts = teacher_facts(self.settings, teacher.parameters if teacher else None)
        if returns is not None and self.baseline is not None:
            return facts | self.baseline.score_summary(returns)
        why = (
            "there is no environment to play in; pass one with --env"
            if returns is None
            else "the teacher's returns on these episodes are unknown; name it with --teacher"
        )
        return facts | {
            **dict.fromkeys(("teacher_return_mean", "teacher_early_ends", "teacher_action_rate")),
            "score": None,
            "score_interval": None,
            "score_note": why,
        }

    def _read(self) -> Demonstrations:
        if self.recording is not None:
            data = self.recording.data
        else:
            spaces = None
            if self.source is not None:
                with make_envs(self.source, 1) as envs:
                    spaces = envs.observation_space, envs.action_space
            data, self.has_episodes = read_user_data(self.path, self.settings.dataset, spaces)
        if len(data.starts) < _FEWEST_ROWS:
            raise InputError(
                f"{self.path} has {len(data.starts)} rows. It needs {_FEWEST_ROWS} or more, "
                "so that some can be held out."
            )
        return data

    def _recorded_baseline(self, evaluator: Evaluator) -> Baseline | None:
        """With the recorded policy as teacher, if it played the very episodes of the evaluation."""
        recording, count = self.recording, evaluator.episodes
        if recording is None or recording.source is None or self.source is None:
            return None
        played, first = recording.played, evaluator.seed - recording.played.seed
        is_same = recording.source.as_settings() == self.source.as_settings()
        if not is_same or first < 0 or first + count > len(played.returns):
            return None
        returns, lengths, early, changes = (
            np.array(each[first : first + count])
            for each in (played.returns, played.lengths, played.ended_early, played.action_changes)
        )
        figures = {
            "teacher_return_mean": float(returns.mean()),
            "teacher_return_std": float(returns.std()),
            "teacher_early_ends": int(early.sum()) if len(early) else None,
            "teacher_action_rate": action_rate(changes, lengths),
        }
        return Baseline(
            returns, figures, evaluator.random_returns(), idle_returns(evaluator), evaluator.floor
        )
