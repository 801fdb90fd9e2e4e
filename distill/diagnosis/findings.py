"""A report's findings as JSON, from which its page and its lines in the terminal are made."""

import numpy as np

from distill.arrays import Tree
from distill.diagnosis.advice import Advice
from distill.diagnosis.fidelity import LabelledStates, action_errors
from distill.diagnosis.review import Review
from distill.diagnosis.verdict import Verdict
from distill.evaluation.episodes import Episodes
from distill.export.building.header import build_header
from distill.export.building.samples import Samples
from distill.export.program import compile_policy, is_exportable
from distill.export.proving.measurements import predict_microseconds
from distill.names import names_of, terms
from distill.policies.policy import Policy
from distill.reports.commands import responses_json
from distill.reports.results import abilities_json, conditions_json, score_json, scorecard_json
from distill.runs.folder import SUMMARY

_MOST_TIMED_PARAMETERS = 200_000  # a larger header is slow to compile


def findings_json(review: Review, verdict: Verdict, advice: Advice, diagnosis: Tree | None) -> Tree:
    run, student, name = advice.run, review.student, review.case.name
    summary = run.summary if run.has(SUMMARY) else {}
    findings: Tree = {
        "run": str(run.path),
        "env": review.source.name,
        "finished": bool(summary),
        "seed": review.settings.eval.seed,
        **scorecard_json(review.scorecard),
        "conditions": conditions_json(review.disturbed),
        **abilities_json(review.scorecard, review.disturbed),
        "robustness_episodes": len(review.disturbed.calm.student),
        "robustness_gap": None if diagnosis else advice.robustness_gap(review.disturbed),
        "guesses": [
            f"{case.name}: {guess}" if case.name else str(guess)
            for case in review.problem.cases
            for guess in case.teacher.assumptions.guesses.values()
        ],
        "min_score": verdict.bar,
        "by_lower_end": verdict.by_lower_end,
        "header": None if verdict.header is None else score_json(verdict.header),
        "shortfall": verdict.shortfall,
        "too_few_successes": verdict.too_few_successes,
        "score_passed": verdict.score_passed,
        "passed": verdict.passed,
        "diagnosis": diagnosis,
        "teacher": _policy_json(review.teacher, name, review.calm.teacher, review.own_states),
        "student": _policy_json(student, name, review.calm.student, review.own_states),
        "observes": student.view_words or list(terms(names_of(student.observation_space))) or None,
        "action_errors": action_errors(student, review.own_states),
        # What only the run has measured:
        "target": summary.get("target"),
        "budgets": summary.get("budgets", {}),
        "integer": summary.get("integer", False),
    }
    for who, table in (review.command_tables() or {}).items():
        findings[who]["commands"] = responses_json(table)
    if summary.get("held_out"):
        findings["held_out"] = summary["held_out"]
    if student.cases:
        findings["cases"] = list(student.cases)
    return findings


def _policy_json(policy: Policy, case: str, played: Episodes, states: LabelledStates) -> Tree:
    facts = {
        "parameters": policy.parameters,
        "layers": policy.details().get("layers"),
        "returns": played.returns.tolist(),
        "lengths": played.lengths.tolist(),
        "terminated": played.terminated.tolist(),
        "ended_early": played.ended_early.tolist(),
        "predict_microseconds": predict_microseconds(policy.in_case(case), states.observations[0]),
        "weight_bytes": None,
        "c_microseconds": None,
    }
    if is_exportable(policy):
        facts["weight_bytes"] = compile_policy(policy).weight_bytes
        observations = np.ascontiguousarray(
            policy.in_case(case).with_given_case(states.observations[:256])
        )
        samples = Samples(observations, policy.initial_state(len(observations)), observations[:4])
        is_small = policy.parameters <= _MOST_TIMED_PARAMETERS
        runner = build_header(compile_policy(policy), samples, "policy").host if is_small else None
        if runner is not None:
            facts["c_microseconds"] = runner.microseconds(policy.view(observations), samples.states)
    return facts
