"""What an export's result says of the file itself: its size, errors, times and costs."""

import logging
import math

from distill.arrays import Tree
from distill.export.building import samples as proof
from distill.export.building.build import Built, check_on_target
from distill.export.integer.program import IntegerProgram
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.settings.schema import TargetSettings

log = logging.getLogger(__name__)

_FLOAT_TOLERANCE, _SCORE_TOLERANCE = 1e-5, 0.02


def describe(built: Built, original: NetworkPolicy) -> Tree:
    program = built.program
    return {
        "format": "c" if built.c_name else "onnx",
        "name": built.c_name,
        "inputs": original.observed,
        "observes": original.view_words,
        **({"cases": list(original.cases)} if original.cases else {}),
        "state_size": original.state_size,
        "integer": isinstance(program, IntegerProgram),
        "parameters": original.parameters,
        "bytes": len(built.content),
        "weight_bytes": program.weight_bytes,
        "guesses": program.guesses,
        "score": None,
        "microseconds": None,
        **(program.scales() if isinstance(program, IntegerProgram) else {}),
    }


def measure(
    built: Built,
    original: NetworkPolicy,
    teacher: Policy,
    samples: proof.Samples,
    target: TargetSettings,
) -> Tree:
    """The file's times, costs and errors. Raises unless it acts as it should."""
    result = _timings(built, original, teacher, samples) | _compare(built, original, samples)
    if target.name != "none":
        result["target"] = check_on_target(built, samples, target)
    return result


def _compare(built: Built, original: NetworkPolicy, samples: proof.Samples) -> Tree:
    """The file's error against `original`, which it may be a quantised form of."""
    assert built.runner is not None
    exported, arguments = built.program.policy, built.arguments(samples)
    actions, states = built.runner.act(exported.view(samples.observations), arguments[1])
    if built.host is built.runner:  # an integer file was compared with its reference, exactly
        # A tie between discrete actions, or an int8 rounding, can fall either way now and then.
        allowed = 0.002 if exported is original else 0.05
        proof.require_agreement(built.runner.name, actions, states, exported, samples, allowed)
    return proof.errors(actions, original, samples)


def _timings(built: Built, original: Policy, teacher: Policy, samples: proof.Samples) -> Tree:
    assert built.host is not None
    times = {built.host.name: built.host.microseconds(*built.arguments(samples))}
    first = samples.observations[0]
    times["the policy's predict"] = proof.predict_microseconds(original, first)
    if teacher is not original:
        times["the teacher's predict"] = proof.predict_microseconds(teacher, first)
    return {"microseconds": times[built.host.name], "timings": times}


def _is_chance(row: Tree, result: Tree) -> bool:
    """Whether, on unpaired episodes, the file's loss is within two standard errors."""
    if result.get("paired", True):
        return False
    error = math.hypot(row["return_std"], row["policy_return_std"]) / math.sqrt(result["episodes"])
    return bool(row["policy_return_mean"] - row["return_mean"] < 2 * error)


def warn_of_losses(result: Tree) -> None:
    rounds = next((flag for flag in ("int8", "integer") if result[flag]), None)
    if not rounds and result.get("max_error", 0) > _FLOAT_TOLERANCE:
        log.warning(
            "the file's actions differ from the policy's by up to %.1e. Large actions or weights "
            "magnify float32's rounding.",
            result["max_error"],
        )
    scored = [
        row | {"where": ", ".join(filter(None, (case.get("name"), row.get("description"))))}
        for case in result.get("teachers", [result | {"name": None}])
        for row in case.get("conditions", [case])
        if row["score"] is not None and not _is_chance(row, result)
    ]
    worst = max(scored, key=lambda each: each["policy_score"] - each["score"], default=None)
    if worst and (loss := worst["policy_score"] - worst["score"]) > _SCORE_TOLERANCE:
        log.warning(
            "the file passes, but scores %.3f below the policy%s. More --episodes will show if "
            "that is chance%s.",
            loss,
            f" ({worst['where']})" if worst["where"] else "",
            f"; if it is not, --{rounds} is the cause" if rounds else "",
        )
