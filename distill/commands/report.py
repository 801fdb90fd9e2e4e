"""Measure a student against its teacher, and write one page about it."""

import logging
import math
import os
from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from distill import outputs
from distill.arrays import Tree
from distill.diagnosis.advice import Advice
from distill.diagnosis.confusion import confusions
from distill.diagnosis.evidence import gather_evidence
from distill.diagnosis.experiment import Experiment, trial_steps
from distill.diagnosis.fidelity import LabelledStates, action_errors
from distill.diagnosis.review import Review
from distill.errors import InputError
from distill.evaluation.conditions import CALM
from distill.evaluation.episodes import Episodes
from distill.export.building.build import build
from distill.export.building.samples import Samples, predict_microseconds
from distill.export.program import compile_policy, is_exportable
from distill.files import write_text
from distill.importers.choose_cases import Environments, Teachers
from distill.jobs.reference import sources_of, teachers_of
from distill.names import names_of, terms
from distill.policies.assumptions import refuse_unused
from distill.policies.cases import Cases
from distill.policies.file import read_policy
from distill.policies.policy import Policy
from distill.reports.page import render_page
from distill.runs.folder import REPORT, SUMMARY, Run, StrPath
from distill.settings.resolve import chosen_settings, flatten, overridden, resolve
from distill.settings.schema import PageSettings, ReportSettings, StudentSettings
from distill.torch_defaults import own_defaults
from distill.training.engine import open_engine

log = logging.getLogger(__name__)

GOOD_SCORE = 0.95  # below this there is a diagnosis, unless the user sets another bar
_MOST_NAMED = 8  # cases for which it looks for another that they are mistaken for
_MOST_TIMED_PARAMETERS = 200_000  # a larger header is slow to compile


@own_defaults()
def report(
    run: StrPath,
    out: StrPath | None = None,
    *,
    min_score: float | None = None,
    robust: bool = False,
    episodes: int | str | None = None,
    env: Environments = None,
    teacher: Teachers = None,
    assume: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    threads: int | str | None = None,
    overwrite: bool = False,
) -> Tree:
    """Write RUN/report.html, and return its figures. `passed` says whether it met `min_score`.

    With `robust`, or for a run that was trained with it, the score is its worst condition's.
    """
    folder = Run.at(run)
    flags = {"eval.episodes": episodes, "assume": assume, "robust.enabled": robust or None}
    asked = chosen_settings(ReportSettings, None, settings, flags | {"threads": threads})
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
    path = folder.path / REPORT if out is None else Path(out).expanduser()
    outputs.check_output(path, outputs.REPORT, folder, chosen, overwrite=overwrite)
    summary = folder.summary if folder.has(SUMMARY) else {}
    seed = {"eval.seed": summary.get("eval_seed", stored.eval.seed)}
    resolved = resolve(type(stored), flatten(stored) | seed | chosen)
    student = read_policy(folder.policy_path)
    student.refuse_if_generative("a report")
    given = chosen.pop("assume", {})  # on the teacher, since a student's own file says everything
    sources = sources_of(student, env, chosen)
    taught = teachers_of(folder, teacher, sources, given, list(sources))
    assert taught is not None  # a teacher's run was refused above
    refuse_unused(given, *(case.teacher.assumptions for case in taught))
    cases = Cases(taught, are_input=bool(student.cases)).fitted()
    names = {"env": _names_in(env), "teacher": _names_in(teacher)}

    bar = (summary.get("keep") or GOOD_SCORE) if min_score is None else min_score
    advice = Advice(folder, stored, bar, names, asked, min_score)

    with open_engine(resolved.threads) as engine:
        is_as_trained = teacher is None and env is None and not given
        review = Review(student, cases, engine, resolved, options, is_as_trained)
        judged, rows = review.score_summary, review.rows()
        # A search is held to its own rule.
        by_lower_end = min_score is None and "keep" in summary and bool(judged["score_interval"])
        reached = judged["score_interval"][0] if by_lower_end else judged["score"]
        if (header := _confirmed_header(summary)) and reached is not None:
            reached = min(reached, header["score_interval"][0] if by_lower_end else header["score"])
        shortfall = summary.get("shortfall") if min_score is None else None
        diagnosis = None
        # A wide interval has no cause in the student, and one that scores 1 has learnt all it can.
        if judged["score"] is not None and judged["score"] < min(bar, 1):
            log.info("The score is low; looking for the cause.")
            diagnosis = _diagnose(review, judged, advice, summary)
        findings = {
            "file": str(path),
            "run": str(folder.path),
            "env": review.source.name,
            "finished": bool(summary),
            "episodes": resolved.eval.episodes,
            "seed": resolved.eval.seed,
            **judged,
            **({"held_out": summary["held_out"]} if summary.get("held_out") else {}),
            **({"cases": list(student.cases)} if student.cases else {}),
            "guesses": [
                f"{case.name and case.name + ': '}{guess}"
                for case in cases.taught
                for guess in case.teacher.assumptions.guesses.values()
            ],
            "min_score": bar,
            "by_lower_end": by_lower_end,
            "passed": reached is not None and reached >= bar and not shortfall,
            "shortfall": shortfall,
            "diagnosis": diagnosis,
            **{
                who: _describe(policy, review.case.name, review.calm[who], review.own_states)
                for who, policy in {"teacher": review.teacher, "student": review.student}.items()
            },
            "observes": review.student.view_words
            or list(terms(names_of(review.student.observation_space)))
            or None,
            "target": summary.get("target"),
            "budgets": summary.get("budgets", {}),
            "header": header,
            "integer": summary.get("integer", False),
            "action_errors": action_errors(review.student, review.own_states),
            "robustness": list(map(_as_robustness_row, rows)),
            "robustness_episodes": review.disturbed_episodes,
            "robustness_gap": None if diagnosis else advice.robustness_gap(rows),
        }
        episodes_shown = review.episodes_to_show()
    files = [*student.files, *(file for case in cases.taught for file in case.teacher.files)]
    arguments = [source.as_settings() for source in sources.values()]
    write_text(path, render_page(folder, findings, episodes_shown, files, arguments))
    return findings


def _confirmed_header(summary: Tree) -> Tree | None:
    """For a search in integers: the score of the C that ships, which must meet the bar too."""
    if not summary.get("integer") or summary["score"] is None:
        return None
    return {key: summary[key] for key in ("score", "score_interval")}


def _names_in(given: Any) -> list[str]:
    """What a flag was given, unless that has Python objects."""
    values = given if isinstance(given, list | tuple) else [given]
    are_names = all(isinstance(each, str | os.PathLike) for each in values)
    return list(map(os.fspath, values)) if are_names else []


def _diagnose(review: Review, judged: Tree, advice: Advice, summary: Tree) -> Tree:
    settings, stored, bar = review.settings, advice.stored, min(advice.bar, 1)
    seconds = 0 if "keep" in summary else summary.get("seconds", 0)
    steps = review.options.trial_steps or trial_steps(stored, seconds)
    kind = judged.get("worst_condition", CALM.kind)
    worst = next(each for each in review.disturbed["student"] if each.kind == kind)
    student, cases, engine = review.student, review.cases, review.engine
    experiment = Experiment(student, cases, review.case, engine, settings, worst, steps)
    scored = (row for row in judged.get("teachers", ()) if row["score"] is not None)
    weak = [row["name"] for row in sorted(scored, key=itemgetter("score")) if row["score"] < bar]
    may_confuse = len(cases.taught) > 1 and not cases.are_input
    mistaken = (
        confusions(student, cases, weak[:_MOST_NAMED], engine, settings) if may_confuse else []
    )
    evidence = gather_evidence(engine, student, review.teacher_states, review.own_states)
    is_fine_when_calm = judged.get("conditions", [judged])[0]["score"] >= bar
    lacks_disturbances = is_fine_when_calm and not stored.robust.enabled
    remedies = experiment.remedies(evidence, lacks_disturbances, bool(mistaken))
    return advice.diagnosis(experiment.diagnose(remedies, bar), evidence, experiment, mistaken)


def _as_robustness_row(row: Tree) -> Tree:
    """The keys of `robustness` name the student, where those of `conditions` leave it unsaid."""
    own = {key.removeprefix("teacher_") for key in row if key.startswith("teacher_")}
    name = "as trained" if row["disturbance"] == CALM.kind else row["description"]
    return {"condition": name} | {"student_" * (key in own) + key: row[key] for key in row}


def _describe(policy: Policy, case: str, played: Episodes, states: LabelledStates) -> Tree:
    facts = {
        "parameters": policy.parameters,
        "layers": policy.details().get("layers"),
        "returns": played.returns.tolist(),
        "lengths": played.lengths.tolist(),
        "terminated": played.terminated.tolist(),
        "ended_early": played.ended_early.tolist(),
        "predict_microseconds": predict_microseconds(policy.told(case), states.observations[0]),
        "weight_bytes": None,
        "c_microseconds": None,
    }
    if is_exportable(policy):
        facts["weight_bytes"] = compile_policy(policy).weight_bytes
        observations = np.ascontiguousarray(
            policy.told(case).with_given_case(states.observations[:256])
        )
        samples = Samples(observations, policy.initial_state(len(observations)), observations[:4])
        if policy.parameters <= _MOST_TIMED_PARAMETERS and (
            runner := build(compile_policy(policy), samples, "policy").host
        ):
            facts["c_microseconds"] = runner.microseconds(policy.view(observations), samples.states)
    return facts
