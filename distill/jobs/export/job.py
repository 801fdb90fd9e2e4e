"""Export a policy; the file is written only once it has passed its checks."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from distill.arrays import Tree
from distill.errors import InputError
from distill.evaluation.conditions import with_mixtures
from distill.evaluation.evaluator import evaluators
from distill.evaluation.sizing import sized
from distill.export.c_header import identifier
from distill.export.integer.lowering import refuse_unsupported
from distill.export.integer.program import IntegerProgram
from distill.export.integer.scales import refuse_wrong_lengths
from distill.export.onnx_names import Names, signature_for
from distill.export.program import compile_policy, is_exportable
from distill.export.target import why_unavailable
from distill.extras import onnx_runtime
from distill.files import prepare_output, replacing
from distill.importers.choose_cases import Environments, Teachers
from distill.importers.load import PolicyLike, with_sensors
from distill.jobs.export import proof
from distill.jobs.export.build import Built, build, check_on_target
from distill.jobs.export.closed_loop import annotated, closed_loop
from distill.jobs.export.names import describe_names, signature_of
from distill.jobs.export.quantising import to_int8, to_integer
from distill.jobs.reference import (
    Reference,
    fitted_to_all,
    load_to_play,
    recorded,
    run_of,
    sources_of,
    with_recorded_conditions,
)
from distill.policies.assumptions import refuse_unused
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import CONFIG, HEADER, SUMMARY, StrPath
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import ExportSettings, Table, TargetSettings
from distill.training.engine import open_engine

log = logging.getLogger(__name__)

_FLOAT_TOLERANCE, _SCORE_TOLERANCE = 1e-5, 0.02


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

    `teacher` is the policy to score against, where a student's run holds no copy of it. `name` is
    the prefix of a header's C names; by default it comes from the file's name. `input_names` and
    `output_names` name an ONNX file's tensors: the observation or the action, then any state.
    With `robust`, or for a run that was trained with it, the checks cover disturbed episodes too.
    `integer` writes a header without floating point, and `target` measures one on that core.
    """
    path = Path(out).expanduser()
    prepare_output(path, (".onnx", ".h"))
    is_onnx = path.suffix.lower() == ".onnx"
    flags = {"eval.episodes": episodes, "assume": assume, "target.name": target, "threads": threads}
    flags |= {"robust.enabled": robust or None, "integer.enabled": integer or None}
    chosen: Tree = {"eval.episodes": 100} | chosen_settings(ExportSettings, None, settings, flags)
    given = {"name": name, "input_names": input_names, "output_names": output_names, "int8": int8}
    _refuse_other_formats_flags(is_onnx, given, resolved := resolve(ExportSettings, chosen), chosen)
    if is_onnx:
        onnx_runtime("exporting ONNX")
    c_name, integer = None if is_onnx else identifier(path, name), resolved.integer.enabled
    if "case" in chosen:
        raise InputError("an export is checked in all of its cases. Leave out the setting `case`.")
    original = load_to_play(policy, env, chosen, normalizer)
    if (run := run_of(original)) and run.has(CONFIG):  # so that its score is on the run's scale
        if not run.has(SUMMARY):
            log.warning("%s is unfinished, so this is not its final policy.", run.path)
        chosen = {"eval.floor": run.settings.eval.floor} | chosen
        chosen = recorded(run, "integer") | chosen if integer else chosen
        if recorded(run, "integer") and not (integer or is_onnx):
            log.warning(
                "the search confirmed %s, in integers. For such a header, add --integer.",
                run.path / HEADER,
            )
    chosen = with_recorded_conditions(run, chosen)
    resolved = resolve(ExportSettings, chosen)
    original.refuse_if_generative("export")
    is_named = env is not None or "env" in chosen or teacher is not None
    will_play = original.source or is_named or int8 or integer or robust
    sources = sources_of(original, env, chosen) if will_play else {}
    original = _exportable(original)
    if integer:
        refuse_unsupported(original)
        refuse_wrong_lengths(original, resolved.integer)
    with open_engine(resolved.threads) as engine, evaluators(sources, engine, resolved) as by_case:
        was_trained, reference, unchecked = False, Reference(), []
        if not sources:
            unchecked.append("closed loop: the policy names no environment; pass one with --env")
        else:
            original = _exportable(with_sensors(fitted_to_all(original, by_case), chosen))
            reference = Reference.find(original, teacher, by_case, resolved.assume)
            if reference.why_missing:
                unchecked.append(f"the score against its teacher: {reference.why_missing}")
        teachers = [case.teacher for case in reference.cases if reference.has_teachers]
        refuse_unused(resolved.assume, *(each.assumptions for each in (original, *teachers)))
        against = teachers[0] if len(teachers) == 1 else original
        signature = signature_for(original, input_names, output_names, signature_of(against))
        program = compile_policy(original)
        if not sources:
            samples = proof.Samples.synthetic(original)
        else:
            sizes = sized(resolved.robust, reference.cases, engine, resolved, reference.who)
            resolved, mixtures = replace(resolved, robust=sizes), with_mixtures(sources, sizes)
            disturbed = {name: by_case[name].under(mixtures[name].disturbances) for name in sources}
            samples = proof.Samples.visited(disturbed, original)
            if integer:
                program, was_trained = to_integer(original, sources, engine, resolved)
            elif int8:
                exported, was_trained = to_int8(original, sources, engine, resolved)
                program = compile_policy(exported)
        built = build(program, samples, c_name, signature)
        result = {
            "file": str(path),
            "env": next((each.name for each in sources.values()), None),
            "int8": int8,
            "trained_in_int8": was_trained,
            **_describe(built, original),
            **(describe_names(signature, original, against) if is_onnx else {}),
        }
        result |= _measure(built, original, against, samples, resolved.target, unchecked)
        if built.runner is not None and sources:
            result |= closed_loop(by_case, built.runner, original, reference, resolved.robust)
    with replacing(path) as partial:
        partial.write_bytes(built.content)
    _warn_of_losses(result)
    for words in unchecked:
        log.warning("NOT CHECKED: %s", words)  # no full stop: it may end with a flag to copy
    return annotated(result, reference) | {"unchecked": unchecked}


def _describe(built: Built, original: NetworkPolicy) -> Tree:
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


def _measure(
    built: Built,
    original: NetworkPolicy,
    teacher: Policy,
    samples: proof.Samples,
    target: TargetSettings,
    unchecked: list[str],
) -> Tree:
    """The file's times, costs and errors. What could not be measured is added to `unchecked`."""
    result: Tree = {}
    if built.host is None:
        what = "everything" if built.runner is None else "the header on this machine"
        unchecked.append(f"{what}: there is no C compiler for this machine; install one, or set CC")
    else:
        result |= _timings(built, original, teacher, samples)
    if target.name != "none":
        if why := why_unavailable(target.name):
            unchecked.append(f"{target.name}: {why}")
        result["target"] = None if why else check_on_target(built, samples, target)
    return result | ({} if built.runner is None else _compare(built, original, samples))


def _exportable(policy: Policy) -> NetworkPolicy:
    if not is_exportable(policy):
        raise InputError(
            f"{policy.kind} has no network that distill can export. "
            "Distil it first, with `distill student` or `distill shrink`."
        )
    return policy


def _refuse_other_formats_flags(
    is_onnx: bool, given: Tree, settings: ExportSettings, chosen: Table
) -> None:
    is_integer, has_target = settings.integer.enabled, settings.target.name != "none"
    if is_onnx and given["name"] is not None:
        raise InputError("--name is the prefix of a C header's names. Leave it out for ONNX.")
    if not is_onnx and (given["input_names"], given["output_names"]) != (None, None):
        raise InputError("--input-names and --output-names are for ONNX. For a header, use --name.")
    if is_onnx and (is_integer or has_target):
        raise InputError("--integer and --target are for a C header. Write one with --out FILE.h.")
    if is_integer and given["int8"]:
        raise InputError("--integer has int8 weights already, and --int8 keeps floats. Choose one.")
    for section, applies in {"integer": is_integer, "target": has_target}.items():
        for key in () if applies else chosen.keys() - {"integer.enabled", "target.name"}:
            if key.startswith(f"{section}."):
                raise InputError(f"{key} has no effect without --{section}.")


def _compare(built: Built, original: NetworkPolicy, samples: proof.Samples) -> Tree:
    """Raises unless the file acts as it should, and gives its error against `original`."""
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


def _warn_of_losses(result: Tree) -> None:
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
            "the file scores %.3f below the policy%s. More --episodes will show if that is "
            "chance%s.",
            loss,
            f" ({worst['where']})" if worst["where"] else "",
            f"; if it is not, leave out --{rounds}" * bool(rounds),
        )
