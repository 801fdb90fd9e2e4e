"""A student of a data set."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from distill.arrays import Tree
from distill.datasets.demonstrations import Demonstrations
from distill.datasets.detect import open_log
from distill.datasets.logs import Log
from distill.datasets.minari.environment import source_in
from distill.datasets.recording import Recording, is_recording, read_recording
from distill.datasets.user_data import read_user_data
from distill.envs.source import EnvLike, EnvSource
from distill.envs.spaces import outline
from distill.envs.traits import traits_of
from distill.errors import InputError
from distill.evaluation.case import Case
from distill.evaluation.episodes import Episodes
from distill.evaluation.scorer import Scorer, acting_as
from distill.jobs.image_preset import image_preset
from distill.jobs.student import StudentJob, keep_scorers_teachers, teacher_facts
from distill.methods.imitation.cloning import Cloning
from distill.methods.imitation.finetuning import FrozenCopy, PrivilegedCritic, finetuning
from distill.methods.imitation.labels import Labeller
from distill.policies.actions import Actions, is_same_scaling
from distill.policies.file import module_arrays
from distill.policies.network_policy import NetworkPolicy
from distill.policies.own_network import untrained_student
from distill.problem.arguments import Environments, Teachers, expanded, for_each
from distill.problem.environments import source_for
from distill.problem.for_training import problem_for_training
from distill.problem.problem import Problem
from distill.problem.record import entries_as_settings
from distill.reports.results import baseline_json, scorecard_json, unscored_json
from distill.reports.statistics import statistics_json
from distill.runs.folder import BASELINE
from distill.runs.writer import RunWriter
from distill.settings.resolve import resolve
from distill.settings.schema import StudentSettings, Table
from distill.training.engine import Engine
from distill.training.loop import Loop
from distill.training.method import Method, Setup

log = logging.getLogger(__name__)

_FEWEST_ROWS = 10


def read_if_recording(path: Path) -> Recording | None:
    return read_recording(path) if is_recording(path) else None


class DatasetJob(StudentJob):
    scorer: Scorer | None = None  # if a teacher, or the recorded policy, gives the score a scale
    has_episodes = True  # the file says where they begin

    def __init__(
        self,
        settings: StudentSettings,
        source: EnvSource | None,
        problem: Problem | None,
        recording: Recording | None,
        actions: Actions | None = None,
    ) -> None:
        """`problem` has the teacher, if there is one. `actions` are those of a resumed run."""
        self.settings, self.source, self.problem = settings, source, problem
        self.recording, self.path = recording, Path(settings.dataset.file)
        self.name = f"{self.path.stem}-offline"
        self.data = data = self._read()
        if actions is not None and not is_same_scaling(actions, data.action_map):
            labels = actions.centred_on(data.actions)
            self.data = replace(data, action_map=actions, distributions=labels)
        if settings.finetune.steps and source is None:
            raise InputError("--finetune needs an environment to act in. Pass one with --env.")

    @classmethod
    def of(cls, chosen: Table, teachers: Teachers, envs: Environments) -> "DatasetJob":
        (teacher,) = for_each(expanded(teachers) or None, [""], "with --dataset, --teacher")
        (env,) = for_each(envs, [""], "--env")
        path = Path(chosen["dataset.file"]).expanduser()
        recording = read_if_recording(path)
        log.info("Data set: %s", path)
        if teacher is not None or chosen.get("student.teacher"):
            problem = problem_for_training(teacher, env, chosen)
            source: EnvSource | None = problem.cases[0].source
            where = entries_as_settings(problem.entries)
        else:
            problem, source = None, _source_without_teacher(path, recording, env, chosen)
            where = source.as_settings() if source else {"env": ""}
        chosen = chosen | where | {"dataset.file": str(path.resolve())}
        job = cls(resolve(StudentSettings, chosen), source, problem, recording)
        job.settings = settings = resolve(StudentSettings, chosen, preset=job._image_preset())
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
        policy = untrained_student(
            *spaces,
            self.source,
            settings.policy,
            setup.rng,
            settings.sensors,
            settings.student.network,
        )
        policy.knows_spaces = setup.envs is not None or self.recording is not None
        policy.has_teacher = self.problem is not None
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
            critic = self.cloning.critic
            if isinstance(critic, PrivilegedCritic):
                critic.pretrained_unit = self.cloning.value_scale

        return self.with_finetuning(self.cloning, later, between)

    def check(self, training: Loop) -> None:
        super().check(training)
        if self.problem is not None:
            self.scorer = self.problem.scorer(training.engine, self.settings)
            self.scorer.check_teachers(are_accepted=self.is_resumed)
            return
        recorded = self._recorded_episodes()
        if self.source is not None and recorded is not None:
            case = Case(self.source, training.policy)  # whose teacher is never asked to play
            self.scorer = Problem.of([case]).scorer(training.engine, self.settings)
            self.scorer.take_as_teacher(case, recorded)

    def write_inputs(self, training: Loop, writer: RunWriter) -> None:
        if self.scorer is None:
            return
        if self.problem is not None:
            keep_scorers_teachers(writer, self.problem, self.scorer)
        else:
            writer.write_json(BASELINE, baseline_json(self.scorer.baseline(self.scorer.cases[0])))

    def final_policy(self, loop: Loop) -> tuple[NetworkPolicy, Tree]:
        policy, facts = super().final_policy(loop)
        return policy, facts | {"dataset": str(self.path), **self.cloning.errors(policy)}

    def evaluated(self, policy: NetworkPolicy, engine: Engine) -> Tree:
        parameters = self.recording.played.parameters if self.recording else None
        if self.problem is not None:
            parameters = self.problem.teacher_parameters
        facts = teacher_facts(self.settings, parameters)
        if self.scorer is not None:
            return facts | scorecard_json(self.scorer.score(acting_as(policy)))
        why = "the teacher's returns on these episodes are unknown; name it with --teacher"
        if self.source is None:
            why = "there is no environment to play in; pass one with --env"
        unknown = statistics_json(None, "teacher_") | unscored_json(why)
        return super().evaluated(policy, engine) | facts | unknown

    def _image_preset(self) -> Table:
        """Without a teacher's turns; and without earlier frames, unless the episodes are known."""
        settings = self.settings
        teacher = self.problem.cases[0].teacher if self.problem else None
        preset = image_preset(settings, self.data.observation_space, settings.sensors, teacher)
        left_out = {"student.beta", "student.beta_share"}
        if not (self.has_episodes or settings.dataset.one_episode):
            left_out.add("policy.history")
        return {key: value for key, value in preset.items() if key not in left_out}

    def _read(self) -> Demonstrations:
        if self.recording is not None:
            data = self.recording.data
        else:
            spaces, time_limit = None, None
            if self.source is not None:
                traits = traits_of(self.source)
                spaces = traits.observation_space, traits.action_space
                time_limit = traits.time_limit
            data, self.has_episodes = read_user_data(
                self.path, self.settings.dataset, spaces, time_limit
            )
        if len(data.starts) < _FEWEST_ROWS:
            raise InputError(
                f"{self.path} has {len(data.starts)} rows. It needs {_FEWEST_ROWS} or more, "
                "so that some can be held out."
            )
        return data

    def _recorded_episodes(self) -> Episodes | None:
        """The recorded policy's, if it played the very episodes of the evaluation."""
        recording, scoring = self.recording, self.settings.eval
        if recording is None or recording.source is None or self.source is None:
            return None
        played = recording.played
        first = scoring.seed - played.seed
        is_same = recording.source.as_settings() == self.source.as_settings()
        if not is_same or first < 0 or first + scoring.episodes > len(played.returns):
            return None
        returns, lengths, early, changes = (
            np.array(each[first : first + scoring.episodes])
            for each in (played.returns, played.lengths, played.ended_early, played.action_changes)
        )
        return Episodes(0, returns, lengths, early, early, changes)


def _source_without_teacher(
    path: Path, recording: Recording | None, env: EnvLike | None, chosen: Table
) -> EnvSource | None:
    """The environment that the user names; or else the data set's own, if that can be made."""
    if env is None:
        env = chosen.get("env") or None
    asked = None if env is None else EnvSource.of(env, chosen)
    stored = open_log(path) if recording is None else None
    try:
        if recording is None:
            return _source_of_log(stored, asked, chosen)
        source = source_for(recording.source, asked, chosen)
        source.recipe()
    except InputError as error:
        if asked is not None:
            raise
        log.info("Going on without its environment, since %s", error)
        return None
    return source


def _source_of_log(stored: Log | None, asked: EnvSource | None, chosen: Table) -> EnvSource | None:
    """The user's environment gets a Minari data set's arguments too, if it has the same id."""
    if stored is None or stored.env_spec is None:
        return asked
    if asked is None:
        return _fitting(source_for(source_in(stored.env_spec), None, chosen), stored)
    with suppress(InputError):
        named = source_in(stored.env_spec)
        if named.name == asked.name:
            return _fitting(source_for(named, asked, chosen), stored)
    return asked


def _fitting(source: EnvSource, stored: Log) -> EnvSource:
    """It is refused unless it can be made, and has the data set's spaces."""
    try:
        traits = traits_of(source)
    except Exception as error:  # the arguments may be those of another version of it
        raise InputError(f"{source.name} cannot be made ({error}). Pass --env.") from None
    for theirs, ours in (
        (stored.observation_space, traits.observation_space),
        (stored.action_space, traits.action_space),
    ):
        if theirs is not None and outline(theirs) != outline(ours):
            raise InputError(
                f"{source.name} has the space {outline(ours)}, and the data set has "
                f"{outline(theirs)}. Pass the environment that made it with --env."
            )
    return source
