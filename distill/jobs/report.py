"""Measure a student against its teacher, and write one page about it."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from distill.arrays import Tree
from distill.envs.names import names_of, terms
from distill.envs.source import EnvLike
from distill.errors import InputError
from distill.evaluation import disturbances
from distill.evaluation.baseline import Baseline
from distill.evaluation.diagnosis import diagnose, gather_evidence
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.fidelity import LabelledStates, action_errors
from distill.export.program import compile_policy, is_exportable
from distill.files import prepare_output, write_text
from distill.importers.load import PolicyLike, load_with_env
from distill.importers.recorded_teacher import named_teacher, recorded_teacher
from distill.jobs.export.job import build
from distill.jobs.export.proof import Samples, predict_microseconds
from distill.policies.assumptions import refuse_unused
from distill.policies.file import read_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.reports.page import render_page
from distill.runs.folder import SUMMARY, Run, StrPath
from distill.settings.resolve import chosen_settings, flatten, resolve
from distill.settings.schema import Settings, StudentSettings
from distill.training.engine import open_engine

log = logging.getLogger(__name__)

GOOD_SCORE = 0.95  # below this there is a diagnosis, unless the user sets another bar
_MOST_TIMED_PARAMETERS = 200_000  # a larger header is slow to compile


def report(
    run: StrPath,
    out: StrPath | None = None,
    *,
    min_score: float | None = None,
    episodes: int | str | None = None,
    env: EnvLike | None = None,
    teacher: PolicyLike | None = None,
    assume: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Tree:
    """Write RUN/report.html, and return its figures. `passed` says whether it met `min_score`."""
    folder = Run.at(run)
    chosen = chosen_settings(
        Settings, None, settings, {"eval.episodes": episodes, "assume": assume}
    )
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
    count, student = resolved.eval.episodes, read_policy(folder.policy_path)
    student.refuse_if_generative("a report")
    given = chosen.pop("assume", {})  # on the teacher, since a student's own file says everything
    source = load_with_env(student, env, chosen)[1]
    if teacher is None:
        teacher = recorded_teacher(folder, source, given)
    else:
        teacher = named_teacher(folder, teacher, source, given)
    assert teacher is not None  # a teacher's run was refused above
    refuse_unused(given, teacher.assumptions)

    with open_engine(resolved.threads) as engine:
        log.info("Playing %d paired episodes.", count)
        with Evaluator(source, engine, resolved) as evaluator:
            teacher = teacher.fitted_to(evaluator.envs, "teacher")
            student = cast(NetworkPolicy, student.fitted_to(evaluator.envs))
            policies = {"teacher": teacher, "student": student}
            played = {
                who: evaluator.play(evaluator.player(policy)) for who, policy in policies.items()
            }
            judged = Baseline.beside(evaluator, played["teacher"]).score_summary(
                played["student"].returns
            )
            theirs, own = (
                LabelledStates.visited(evaluator, student, teacher, by) for by in (True, False)
            )
        log.info("Testing robustness.")
        conditions = disturbances.measure(
            source, engine, resolved, policies, theirs.observations.std(0)
        )
        bar = (summary.get("keep") or GOOD_SCORE) if min_score is None else min_score
        # A search is held to its own rule.
        by_lower_end = min_score is None and "keep" in summary and bool(judged["score_interval"])
        reached = judged["score_interval"][0] if by_lower_end else judged["score"]
        passed, diagnosis = reached is not None and reached >= bar, None
        # A wide interval has no cause in the student, and one that scores 1 has learnt all it can.
        if judged["score"] is not None and judged["score"] < min(bar, 1):
            log.info("The score is low; looking for the cause.")
            diagnosis = diagnose(
                gather_evidence(engine, student, theirs, own), folder, student, bar
            )
        findings = {
            "file": str(path),
            "run": str(folder.path),
            "env": source.name,
            "finished": bool(summary),
            "episodes": count,
            "seed": resolved.eval.seed,
            **played["student"].describe(),
            **judged,
            "guesses": list(map(str, teacher.assumptions.guesses.values())),
            "min_score": bar,
            "by_lower_end": by_lower_end,
            "passed": passed,
            "diagnosis": diagnosis,
            **{who: _describe(policy, played[who], own) for who, policy in policies.items()},
            "observes": student.view_words
            or list(terms(names_of(student.observation_space)))
            or None,
            "action_errors": action_errors(student, own),
            "robustness": conditions,
            "robustness_episodes": min(count, disturbances.EPISODES),
        }
    write_text(path, render_page(folder, findings))
    return findings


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
            runner := build(policy, samples, "policy")[1]
        ):
            facts["c_microseconds"] = runner.microseconds(policy.view(observations), samples.states)
    return facts
