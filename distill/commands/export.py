"""Export a policy; the file is written only once it has passed its checks."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from distill.arrays import Tree
from distill.errors import GateMissed, InputError
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import with_mixture
from distill.evaluation.episode_count import with_more_short_episodes
from distill.evaluation.evaluator import Evaluator, evaluators
from distill.evaluation.sizing import sized
from distill.export.building.build import build
from distill.export.building.quantising import to_int8, to_integer
from distill.export.building.samples import Samples
from distill.export.c_header import identifier
from distill.export.integer.lowering import refuse_unsupported
from distill.export.integer.scales import refuse_wrong_lengths
from distill.export.onnx_names import Names, signature_for
from distill.export.program import Program, compile_policy, is_exportable
from distill.export.proving.closed_loop import ClosedLoop, without_scores
from distill.export.proving.gate import Gate
from distill.export.proving.measurements import describe, measure, warn_of_losses
from distill.export.proving.signatures import describe_names, signature_of
from distill.export.runners import require_compiler
from distill.export.settings import (
    refuse_other_formats_names,
    refuse_unused_settings,
    with_the_runs,
)
from distill.export.target import why_unavailable
from distill.extras import onnx_runtime, require
from distill.files import replacing
from distill.importers.choose_cases import Environments, Teachers
from distill.importers.load import PolicyLike, with_sensors
from distill.jobs.reference import Reference, fitted_to_all, load_to_play, run_of, sources_of
from distill.outputs import EXPORT, check_output
from distill.policies.assumptions import refuse_unused
from distill.policies.cases import Sources, about
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import CONFIG, SUMMARY, StrPath
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import ExportSettings, RobustSettings
from distill.torch_defaults import own_defaults
from distill.training.engine import Engine, open_engine

log = logging.getLogger(__name__)

_EPISODES = 100


@own_defaults()
def export_policy(
    policy: PolicyLike,
    out: StrPath,
    env: Environments = None,
    *,
    teacher: Teachers = None,
    name: str | None = None,
    input_names: Names = None,
    output_names: Names = None,
    int8: bool = False,
    integer: bool = False,
    target: str | None = None,
    robust: bool = False,
    episodes: int | str | None = None,
    min_score: float | None = None,
    overwrite: bool = False,
    threads: int | str | None = None,
    normalizer: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Tree:
    """Write FILE.onnx or FILE.h, and return what its checks found.

    Below `min_score` (the run's `keep`, or 0.95) nothing is written, and `GateMissed` is raised.
    `teacher` is the policy to score against, where a student's run holds no copy of it. `name` is
    the prefix of a header's C names; by default it comes from the file's name. `input_names` and
    `output_names` name an ONNX file's tensors: the observation or the action, then any state.
    With `robust`, or for a run that was trained with it, the checks cover disturbed episodes too.
    `integer` writes a header without floating point, and `target` measures one on that core.
    `overwrite` lets it replace a file that is not one of distill's exports.
    """
    path = Path(out).expanduser()
    check_output(path, EXPORT, policy, teacher, normalizer, env, settings, overwrite=overwrite)
    is_onnx = path.suffix.lower() == ".onnx"
    refuse_other_formats_names(is_onnx, name, input_names, output_names)
    c_name = None if is_onnx else identifier(path, name)
    flags = {"eval.episodes": episodes, "assume": assume, "target.name": target, "threads": threads}
    flags |= {"robust.enabled": robust or None, "integer.enabled": integer or None}
    given = chosen_settings(ExportSettings, None, settings, flags)
    defaults = {"eval.episodes": _EPISODES} | _implied_by(min_score)
    _require_tools(is_onnx, given.get("target.name", "none"))

    original = load_to_play(policy, env, defaults | given, normalizer)
    run = run_of(original)
    chosen = with_the_runs(run, defaults | given, is_onnx)
    resolved = resolve(ExportSettings, chosen)
    refuse_unused_settings(resolved, given, is_onnx, int8)
    if "target.name" not in given:  # a search's
        _require_target(resolved.target.name)
    original.refuse_if_generative("export")
    rounds = int8 or resolved.integer.enabled
    is_named = env is not None or "env" in chosen or teacher is not None
    will_play = original.source or is_named or rounds or robust
    sources = sources_of(original, env, chosen) if will_play else {}
    original = _exportable(original)
    if resolved.integer.enabled:
        refuse_unsupported(original)
        refuse_wrong_lengths(original, resolved.integer)

    with open_engine(resolved.threads) as engine:
        reference = Reference()
        if sources:
            with evaluators(sources, engine, resolved) as by_case:
                original = _exportable(with_sensors(fitted_to_all(original, by_case), chosen))
                reference = Reference.find(original, teacher, by_case, resolved.assume, writes=True)
        teachers = [case.teacher for case in reference.cases if reference.has_teachers]
        refuse_unused(resolved.assume, *(each.assumptions for each in (original, *teachers)))
        check_output(path, EXPORT, original, teachers, overwrite=overwrite)  # the files read
        against = teachers[0] if len(teachers) == 1 else original
        signature = signature_for(original, input_names, output_names, signature_of(against))
        gate = Gate.of(min_score, original, run, sources, reference, resolved, rounds)
        if "eval.episodes" not in given:
            steps = run.settings.steps if run and run.has(CONFIG) else 0
            resolved = with_more_short_episodes(resolved, reference.cases, steps)
        with evaluators(sources, engine, resolved) as by_case:
            is_scored = gate.recorded_score is not None  # by its run, whose teacher was checked
            baselines = {} if is_scored else _checked_baselines(reference, by_case)
            if sources:
                sizes = sized(resolved.robust, reference.cases, engine, resolved, reference.who)
                resolved = replace(resolved, robust=sizes)
            samples = _samples(original, by_case, resolved.robust)
        program, was_trained = _program(original, sources, engine, resolved, int8)
        built = build(program, samples, c_name, signature)
        result = {
            "file": str(path),
            "env": next((each.name for each in sources.values()), None),
            "int8": int8,
            "trained_in_int8": was_trained,
            **describe(built, original),
            **(describe_names(signature, original, against) if is_onnx else {}),
            **measure(built, original, against, samples, resolved.target),
        }
        if sources:
            assert built.runner is not None
            loop = ClosedLoop(built.runner, original, reference, engine, resolved)
            result |= loop.play(baselines, gate, doubts_a_pass="eval.episodes" not in given)
            gate.refuse_if_unscored(result, resolved.eval.check_teacher)

    misses = gate.misses(result)
    figures = _explained(result, reference, gate)
    figures["passed"] = not misses
    if misses:
        outcome = "was left as it is" if path.exists() else "was not written"
        raise GateMissed("\n".join([f"{path} {outcome}.", *misses]), figures)
    with replacing(path) as partial:
        partial.write_bytes(built.content)
    if run and run.has(CONFIG) and not run.has(SUMMARY):
        log.warning("%s is unfinished, so this is not its final policy.", run.path)
    warn_of_losses(result)
    for words in figures["unchecked"]:
        log.warning("NOT CHECKED: %s", words)  # no full stop: it may end with a flag to copy
    return figures


def _implied_by(min_score: float | None) -> Tree:
    """A bar at the floor, or below it, accepts a policy that does not beat the floor."""
    if min_score is not None and math.isnan(min_score):
        raise InputError("--min-score must be a number, such as 0.95.")
    return {"eval.check_teacher": False} if min_score is not None and min_score <= 0 else {}


def _require_tools(is_onnx: bool, core: str) -> None:
    if is_onnx:
        require("onnx", "onnx", "exporting ONNX")
        onnx_runtime("exporting ONNX")
    else:
        require_compiler()
        _require_target(core)


def _require_target(core: str) -> None:
    if core != "none" and (why := why_unavailable(core)):
        raise InputError(
            f"the header is to be checked on {core}, and {why}\n"
            "To check it on this machine alone, pass --target none."
        )


def _exportable(policy: Policy) -> NetworkPolicy:
    if not is_exportable(policy):
        raise InputError(
            f"{policy.kind} has no network that distill can export. "
            "Distil it first, with `distill student` or `distill shrink`."
        )
    return policy


def _checked_baselines(
    reference: Reference, by_case: Mapping[str, Evaluator]
) -> dict[str, Baseline]:
    """The teacher's check, in each case. A policy that has no teacher gets it itself."""
    baselines = {}
    for case in reference.cases:
        with about(case.name):
            baselines[case.name] = Baseline.measure(by_case[case.name], case.teacher, case.name)
    return baselines


def _samples(
    policy: NetworkPolicy, by_case: Mapping[str, Evaluator], robust: RobustSettings
) -> Samples:
    if not by_case:
        return Samples.synthetic(policy)
    disturbed = {
        name: each.under(with_mixture(each.source, robust).disturbances)
        for name, each in by_case.items()
    }
    return Samples.visited(disturbed, policy)


def _program(
    policy: NetworkPolicy, sources: Sources, engine: Engine, settings: ExportSettings, int8: bool
) -> tuple[Program, bool]:
    """What the file computes, and whether its weights had to be trained with rounding."""
    if settings.integer.enabled:
        return to_integer(policy, sources, engine, settings)
    if int8:
        quantised, was_trained = to_int8(policy, sources, engine, settings)
        return compile_policy(quantised), was_trained
    return compile_policy(policy), False


def _explained(result: Tree, reference: Reference, gate: Gate) -> Tree:
    """The result with its bar, with what was not checked, and with any doubt about its score."""
    result = result | {"min_score": gate.min_score, "recorded_score": gate.recorded_score}
    unchecked = []
    if not reference.cases:
        unchecked.append("closed loop: the policy names no environment; pass one with --env")
    elif reference.why_missing:
        note = reference.why_missing
        if gate.recorded_score is None:
            unchecked.append(f"the score against its teacher: {note}")
            note = f"NOT CHECKED: {note}"
        result = without_scores(result) | {"score_note": note}
    elif reference.may_be_student and result["score"] is not None:
        result["score_note"] = "if this is a student, pass --teacher for its score"
    return result | {"unchecked": unchecked}
