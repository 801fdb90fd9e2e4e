"""Measure a student against its teacher, and write one page about it."""

import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from distill.arrays import Tree
from distill.envs.names import names_of, terms
from distill.envs.source import EnvLike
from distill.errors import InputError
from distill.evaluation.conditions import CALM
from distill.evaluation.diagnosis import Experiment, trial_steps
from distill.evaluation.episodes import Episodes
from distill.evaluation.evidence import gather_evidence
from distill.evaluation.fidelity import LabelledStates, action_errors
from distill.export.program import compile_policy, is_exportable
from distill.files import prepare_output, write_text
from distill.importers.load import PolicyLike, load_with_env
from distill.importers.recorded_teacher import named_teacher, recorded_teacher
from distill.jobs.export.build import build
from distill.jobs.export.proof import Samples, predict_microseconds
from distill.jobs.report.advice import Advice
from distill.jobs.report.review import Review
from distill.policies.assumptions import refuse_unused
from distill.policies.file import read_policy
from distill.policies.policy import Policy
from distill.reports.page import render_page
from distill.runs.folder import SUMMARY, Run, StrPath
from distill.settings.resolve import chosen_settings, flatten, overridden, resolve
from distill.settings.schema import PageSettings, ReportSettings, StudentSettings
from distill.training.engine import open_engine

log = logging.getLogger(__name__)

GOOD_SCORE = 0.95  # below this there is a diagnosis, unless the user sets another bar
_MOST_TIMED_PARAMETERS = 200_000  # a larger header is slow to compile


def report(
    run: StrPath,
    out: StrPath | None = None,
    *,
    min_score: float | None = None,
    robust: bool = False,
    episodes: int | str | None = None,
    env: EnvLike | None = None,
    teacher: PolicyLike | None = None,
    assume: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Tree:
    """Write RUN/report.html, and return its figures. `passed` says whether it met `min_score`.

    With `robust`, or for a run that was trained with it, the score is its worst condition's.
    """
    folder = Run.at(run)
    flags = {"eval.episodes": episodes, "assume": assume, "robust.enabled": robust or None}
    asked = chosen_settings(ReportSettings, None, settings, flags)
    chosen = {key: value for key, value in asked.items() if not key.startswith("report.")}
    options = overridden(PageSettings(), "report", asked)
    stored = folder.settings
    if not isinstance(stored, StudentSettings):
        raise InputError(
            f"{folder.path} is a teacher's run, and a report is on a student. "
            "Use `distill evaluate`."
        )
    if min_score is not None and not math.isfinite(min_score):
        raise InputError(f"--min-score must be a number such as 0.95, not {min_score}.")
    path = folder.path / "report.html" if out is None else Path(out).expanduser()
    prepare_output(path, (".html", ".htm"))
    summary = folder.summary if folder.has(SUMMARY) else {}
    seed = {"eval.seed": summary.get("eval_seed", stored.eval.seed)}
    resolved = resolve(type(stored), flatten(stored) | seed | chosen)
    student = read_policy(folder.policy_path)
    student.refuse_if_generative("a report")
    given = chosen.pop("assume", {})  # on the teacher, since a student's own file says everything
    source = load_with_env(student, env, chosen)[1]
    inputs = {"env": env, "teacher": teacher}
    names = {k: os.fspath(v) for k, v in inputs.items() if isinstance(v, str | os.PathLike)}
    if teacher is None:
        teacher = recorded_teacher(folder, source, given)
    else:
        teacher = named_teacher(folder, teacher, source, given)
    assert teacher is not None  # a teacher's run was refused above
    refuse_unused(given, teacher.assumptions)

    bar = (summary.get("keep") or GOOD_SCORE) if min_score is None else min_score
    advice = Advice(folder, stored, bar, names, asked, min_score)

    with open_engine(resolved.threads) as engine:
        review = Review(student, teacher, source, engine, resolved, options)
        judged, rows = review.score_summary(), review.rows()
        # A search is held to its own rule.
        by_lower_end = min_score is None and "keep" in summary and bool(judged["score_interval"])
        reached = judged["score_interval"][0] if by_lower_end else judged["score"]
        diagnosis = None
        # A wide interval has no cause in the student, and one that scores 1 has learnt all it can.
        if judged["score"] is not None and judged["score"] < min(bar, 1):
            log.info("The score is low; looking for the cause.")
            diagnosis = _diagnose(review, judged, advice, summary)
        findings = {
            "file": str(path),
            "run": str(folder.path),
            "env": source.name,
            "finished": bool(summary),
            "episodes": resolved.eval.episodes,
            "seed": resolved.eval.seed,
            **review.calm["student"].describe(),
            **judged,
            "guesses": list(map(str, review.teacher.assumptions.guesses.values())),
            "min_score": bar,
            "by_lower_end": by_lower_end,
            "passed": reached is not None and reached >= bar,
            "diagnosis": diagnosis,
            **{
                who: _describe(policy, review.calm[who], review.own_states)
                for who, policy in review.policies.items()
            },
            "observes": review.student.view_words
            or list(terms(names_of(review.student.observation_space)))
            or None,
            "target": summary.get("target"),
            "integer": summary.get("integer", False),
            "action_errors": action_errors(review.student, review.own_states),
            "robustness": list(map(_as_robustness_row, rows)),
            "robustness_episodes": review.disturbed_episodes,
            "robustness_gap": None if diagnosis else advice.robustness_gap(rows),
        }
        episodes_shown = review.episodes_to_show()
    write_text(path, render_page(folder, findings, episodes_shown, review.teacher.files))
    return findings


def _diagnose(review: Review, judged: Tree, advice: Advice, summary: Tree) -> Tree:
    settings, stored, bar = review.settings, advice.stored, min(advice.bar, 1)
    seconds = 0 if "keep" in summary else summary.get("seconds", 0)
    steps = review.options.trial_steps or trial_steps(stored, seconds)
    kind = judged.get("worst_condition", CALM.kind)
    worst = next(each for each in review.disturbed["student"] if each.kind == kind)
    student, teacher, engine = review.student, review.teacher, review.engine
    experiment = Experiment(student, teacher, review.source, engine, settings, worst, steps)
    evidence = gather_evidence(engine, student, review.teacher_states, review.own_states)
    is_fine_when_calm = judged.get("conditions", [judged])[0]["score"] >= bar
    remedies = experiment.remedies(evidence, is_fine_when_calm and not stored.robust.enabled)
    return advice.diagnosis(experiment.diagnose(remedies, bar), evidence, experiment)


def _as_robustness_row(row: Tree) -> Tree:
    """The keys of `robustness` name the student, where those of `conditions` leave it unsaid."""
    own = {key.removeprefix("teacher_") for key in row if key.startswith("teacher_")}
    name = "as trained" if row["disturbance"] == CALM.kind else row["description"]
    return {"condition": name} | {"student_" * (key in own) + key: row[key] for key in row}


def _describe(policy: Policy, played: Episodes, states: LabelledStates) -> Tree:
    facts = {
        "parameters": policy.parameters,
        "layers": policy.details().get("layers"),
        "returns": played.returns.tolist(),
        "lengths": played.lengths.tolist(),
        "terminated": played.terminated.tolist(),
        "ended_early": played.ended_early.tolist(),
        "predict_microseconds": predict_microseconds(policy, states.observations[0]),
        "weight_bytes": None,
        "c_microseconds": None,
    }
    if is_exportable(policy):
        facts["weight_bytes"] = compile_policy(policy).weight_bytes
        observations = np.ascontiguousarray(states.observations[:256])
        samples = Samples(observations, policy.initial_state(len(observations)), observations[:4])
        if policy.parameters <= _MOST_TIMED_PARAMETERS and (
            runner := build(compile_policy(policy), samples, "policy").host
        ):
            facts["c_microseconds"] = runner.microseconds(policy.view(observations), samples.states)
    return facts
