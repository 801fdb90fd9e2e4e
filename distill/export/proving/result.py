"""What an export says of its file: the keys of --json, and warnings on a file that has passed."""

import logging
from pathlib import Path

from msgspec.structs import asdict

from distill.arrays import Tree
from distill.export.integer.program import IntegerProgram
from distill.export.proving.calling import calling_json, controller_json
from distill.export.proving.measurements import Measurements
from distill.export.proving.proof import Export, Proof
from distill.policies.actions import BoxActions
from distill.policies.policy import Policy
from distill.problem.record import run_of
from distill.reports.results import scorecard_json

log = logging.getLogger(__name__)

_FLOAT_TOLERANCE, _SCORE_TOLERANCE = 1e-5, 0.02


def proof_json(proof: Proof, path: Path) -> Tree:
    export, problem = proof.export, proof.export.problem
    return {
        "file": str(path),
        "env": problem.cases[0].source.name if problem else None,
        **_file_json(proof),
        **_measurements_json(proof.measurements, export.policy),
        **_closed_loop_json(proof),
        "min_score": export.gate.min_score,
        "recorded_score": export.gate.recorded_score,
        "unchecked": unchecked(export),
        "passed": not proof.misses,
        **calling_json(export),
        "controller": controller_json(proof),
    }


def unchecked(export: Export) -> list[str]:
    """Clauses on the checks that could not be made."""
    if export.problem is None:
        return ["closed loop: the policy names no environment; pass one with --env"]
    if export.why_no_teacher and export.gate.recorded_score is None:
        return [f"the score against its teacher: {export.why_no_teacher}"]
    return []


def warn_of_losses(proof: Proof) -> None:
    export, rounding = proof.export, ""
    if export.request.int8 or export.settings.integer.enabled:
        rounding = "--int8" if export.request.int8 else "--integer"
    error = float(proof.measurements.errors.max())
    is_exact = not (rounding or export.form.has_float16)
    if is_exact and isinstance(export.policy.actions, BoxActions) and error > _FLOAT_TOLERANCE:
        log.warning(
            "the file's actions differ from the policy's by up to %.1e. Large actions or weights "
            "magnify float32's rounding.",
            error,
        )
    loss = proof.closed_loop.largest_loss() if proof.closed_loop else None
    if loss is not None and loss.size > _SCORE_TOLERANCE:
        log.warning(
            "the file passes, but scores %.3f below the policy%s. More --episodes will show if "
            "that is chance%s.",
            loss.size,
            f" ({loss.where})" if loss.where else "",
            f"; if it is not, {rounding} is the cause" if rounding else "",
        )


def _file_json(proof: Proof) -> Tree:
    built, policy, program = proof.built, proof.export.policy, proof.built.program
    figures = {
        "format": proof.export.form.format.value,
        "name": built.c_name,
        "inputs": program.inputs,
        "observes": program.input_words,
        "state_size": policy.state_size,
        "int8": proof.export.request.int8,
        "integer": isinstance(program, IntegerProgram),
        "trained_in_int8": proof.was_trained,
        "parameters": policy.parameters,
        "bytes": len(built.content),
        "weight_bytes": program.weight_bytes,
        "guesses": program.guesses,
    }
    if policy.cases:
        figures["cases"] = list(policy.cases)
    if isinstance(program, IntegerProgram):
        figures |= program.scales()
    return figures


def _measurements_json(measured: Measurements, policy: Policy) -> Tree:
    figures: Tree = {
        "microseconds": measured.microseconds,
        "timings": dict(measured.timings),
        "states": len(measured.errors),
    }
    if isinstance(policy.actions, BoxActions):
        figures["max_error"] = float(measured.errors.max())
    else:
        figures["agreement"] = float((measured.errors == 0).all(1).mean())
    if measured.cost is not None:
        figures["target"] = asdict(measured.cost)
    return figures


def _closed_loop_json(proof: Proof) -> Tree:
    played, export = proof.closed_loop, proof.export
    if played is None:
        return {"score": None}
    figures = scorecard_json(played.file, played.policy)
    figures |= {"score_against": played.file.against.value, "lost": played.lost}
    if not export.why_no_teacher:
        # A policy file of an earlier release does not say whether it is a student.
        is_outside_a_run = export.policy.format == "distill" and run_of(export.policy) is None
        if is_outside_a_run and not export.gate.has_teacher and played.file.score is not None:
            figures["score_note"] = "if this is a student, pass --teacher for its score"
        return figures
    note = export.why_no_teacher
    if export.gate.recorded_score is None:
        note = f"NOT CHECKED: {note}"
    return _without_scores(figures) | {"score_note": note}


def _without_scores(figures: Tree) -> Tree:
    """For a student that played beside itself, whose score could be taken for its real one."""
    scores = ("score", "score_interval", "score_against", "policy_score", "worst_condition")
    kept: Tree = {}
    for key, value in figures.items():
        if key in ("conditions", "teachers"):
            kept[key] = list(map(_without_scores, value))
        elif key in scores or key.startswith("teacher_"):
            kept[key] = None
        elif key not in ("idle_score", "random_score"):
            kept[key] = value
    return kept
