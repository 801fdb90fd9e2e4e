"""Measure a student against its teacher, and write one page about it."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from distill import outputs
from distill.arrays import Tree
from distill.diagnosis.advice import Advice
from distill.diagnosis.diagnose import diagnose
from distill.diagnosis.findings import findings_json
from distill.diagnosis.review import Review
from distill.diagnosis.shown import episodes_to_show
from distill.diagnosis.verdict import Verdict, bar_of, is_judged_as_a_search
from distill.errors import InputError
from distill.evaluation.success_gate import check_bar, too_few_successes
from distill.files import write_text
from distill.policies.assumptions import refuse_unused
from distill.policies.file import read_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.own_network import with_its_network
from distill.problem.arguments import Environments, Teachers
from distill.problem.for_checking import Checking
from distill.problem.playing import fitted_to_all, sources_of
from distill.reports.page import render_page
from distill.runs.folder import REPORT, Run, StrPath
from distill.settings.flags import Command, flag_settings
from distill.settings.resolve import chosen_settings, flatten, overridden, resolve
from distill.settings.schema import PageSettings, ReportSettings, StudentSettings
from distill.torch_defaults import own_defaults
from distill.training.engine import open_engine


@own_defaults()
def report(
    run: StrPath,
    out: StrPath | None = None,
    *,
    min_score: float | None = None,
    min_success: float | None = None,
    network: str | Callable[[int, int], Any] | None = None,
    robust: bool | None = None,
    episodes: int | str | None = None,
    env: Environments = None,
    teacher: Teachers = None,
    assume: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    threads: int | str | None = None,
    overwrite: bool = False,
) -> Tree:
    """Write RUN/report.html, and return its figures. `passed` says whether it met its bars.

    With `robust`, or for a run that was trained with it, the score is its worst condition's.
    With `robust=False`, only calm episodes are played.
    """
    asked = chosen_settings(ReportSettings, None, settings, flag_settings(Command.REPORT, locals()))
    folder = Run.at(run)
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
    check_bar(min_success)
    path = folder.path / REPORT if out is None else Path(out).expanduser()
    outputs.check_output(path, outputs.REPORT, folder, chosen, overwrite=overwrite)
    outcome = folder.outcome
    seed = {"eval.seed": outcome.eval_seed if outcome else stored.eval.seed}
    resolved = resolve(type(stored), flatten(stored) | seed | chosen)
    student = with_its_network(read_policy(folder.policy_path), chosen.get("assume", {}))
    student.refuse_if_generative("a report")
    given = chosen.pop("assume", {})  # on the teacher, since a student's own file says everything
    sources = sources_of(student, env, chosen)
    student = cast(NetworkPolicy, fitted_to_all(student, sources))
    problem = Checking(student, sources, teacher, given, chosen).problem()
    assert problem is not None  # a teacher's run was refused above
    problem.refuse_a_shared_simulator()  # the diagnosis trains in them
    refuse_unused(given, student.assumptions, *(case.teacher.assumptions for case in problem.cases))
    names = {"env": _names_in(env), "teacher": _names_in(teacher)}

    with open_engine(resolved.threads) as engine:
        is_as_trained = teacher is None and env is None and not given
        bar = bar_of(stored, min_score), is_judged_as_a_search(stored, min_score)
        review = Review(
            student, problem, engine, resolved, options, *bar, is_as_trained, robust is False
        )
        verdict = Verdict.of(review.scorecard.score, stored, outcome, min_score)
        too_few = too_few_successes((each.calm for each in review.scorecard.cases), min_success)
        verdict = replace(verdict, too_few_successes=too_few)
        advice = Advice(folder, stored, verdict.bar, names, asked, min_score)
        diagnosis = diagnose(review, advice)
        findings = {"file": str(path), **findings_json(review, verdict, advice, diagnosis)}
        episodes_shown = episodes_to_show(review)
    files = [*student.files, *(file for case in problem.cases for file in case.teacher.files)]
    arguments = [source.as_settings() for source in sources.values()]
    write_text(path, render_page(folder, findings, episodes_shown, files, arguments))
    return findings


def _names_in(given: Any) -> list[str]:
    """What a flag was given, unless that has Python objects."""
    values = given if isinstance(given, list | tuple) else [given]
    are_names = all(isinstance(each, str | os.PathLike) for each in values)
    return list(map(os.fspath, values)) if are_names else []
