"""Export a policy; the file is written only once it has passed its checks."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from distill.arrays import Tree
from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.evaluation.conditions import with_mixture
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.sizing import sized
from distill.export.c_header import identifier
from distill.export.integer.lowering import refuse_unsupported
from distill.export.integer.program import IntegerProgram
from distill.export.integer.scales import refuse_wrong_lengths
from distill.export.onnx_names import Names, signature_for
from distill.export.program import compile_policy, is_exportable
from distill.export.runners import OnnxRunner
from distill.export.target import why_unavailable
from distill.extras import require
from distill.files import prepare_output, replacing
from distill.importers.load import PolicyLike, load_for, source_for, with_sensors
from distill.jobs.export import proof
from distill.jobs.export.build import Built, build, check_on_target
from distill.jobs.export.closed_loop import annotated, closed_loop
from distill.jobs.export.names import describe_names, signature_of
from distill.jobs.export.quantising import to_int8, to_integer
from distill.jobs.reference import Reference, recorded, run_of, with_recorded_conditions
from distill.policies.assumptions import refuse_unused
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import CONFIG, StrPath
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import ExportSettings, Table
from distill.training.engine import open_engine

log = logging.getLogger(__name__)

_FLOAT_TOLERANCE, _SCORE_TOLERANCE = 1e-5, 0.02


def export_policy(
    policy: PolicyLike,
    out: StrPath,
    env: EnvLike | None = None,
    *,
    teacher: PolicyLike | None = None,
    name: str | None = None,
    input_names: Names = None,
    output_names: Names = None,
    int8: bool = False,
    integer: bool = False,
    target: str | None = None,
    robust: bool = False,
    episodes: int | str | None = None,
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
    flags = {"eval.episodes": episodes, "assume": assume, "target.name": target}
    flags |= {"robust.enabled": robust or None, "integer.enabled": integer or None}
    chosen: Tree = {"eval.episodes": 100} | chosen_settings(ExportSettings, None, settings, flags)
    given = {"name": name, "input_names": input_names, "output_names": output_names, "int8": int8}
    _refuse_other_formats_flags(is_onnx, given, resolved := resolve(ExportSettings, chosen), chosen)
    if is_onnx:
        require("onnxruntime", "onnx", "exporting ONNX")
    c_name, integer = None if is_onnx else identifier(path, name), resolved.integer.enabled
    env = chosen.get("env") if env is None else env
    asked = None if env is None else EnvSource.of(env, chosen)
    original = load_for(policy, asked, normalizer, chosen.get("assume"))
    if (run := run_of(original)) and run.has(CONFIG):  # so that its score is on the run's scale
        chosen = {"eval.floor": run.settings.eval.floor} | chosen
        chosen = recorded(run, "integer") | chosen if integer else chosen
    chosen = with_recorded_conditions(run, chosen)
    resolved = resolve(ExportSettings, chosen)
    original.refuse_if_generative("export")
    will_play = original.source or asked or int8 or integer or robust or teacher is not None
    source = source_for(original.source, asked, chosen) if will_play else None
    original = _exportable(original)
    if integer:
        refuse_unsupported(original)
        refuse_wrong_lengths(original, resolved.integer)
    unchecked = []
    with open_engine(resolved.threads) as engine, ExitStack() as cleanup:
        evaluator, was_trained, reference = None, False, Reference()
        if source is None:
            unchecked.append("closed loop: the policy names no environment; pass one with --env")
        else:
            evaluator = cleanup.enter_context(Evaluator(source, engine, resolved))
            original = _exportable(with_sensors(original.fitted_to(evaluator.envs), chosen))
            reference = Reference.find(original, teacher, source, evaluator.envs, resolved.assume)
            if reference.why_missing:
                unchecked.append(f"the score against its teacher: {reference.why_missing}")
        against = reference.teacher or original
        refuse_unused(resolved.assume, original.assumptions, against.assumptions)
        signature = signature_for(original, input_names, output_names, signature_of(against))
        program = compile_policy(original)
        if evaluator is None or source is None:
            samples = proof.Samples.synthetic(original)
        else:
            who = "teacher" if reference.teacher else "policy"
            resolved = replace(
                resolved, robust=sized(resolved.robust, against, source, engine, resolved, who)
            )
            mixture = with_mixture(source, resolved.robust).disturbances
            samples = proof.Samples.visited(evaluator.under(mixture), original)
            if integer:
                program, was_trained = to_integer(original, source, engine, resolved)
            elif int8:
                exported, was_trained = to_int8(original, source, engine, resolved)
                program = compile_policy(exported)
        built = build(program, samples, c_name, signature)
        result = {
            "file": str(path),
            "format": "onnx" if is_onnx else "c",
            "name": c_name,
            "env": source.name if source else None,
            "inputs": original.observed,
            "observes": original.view_words,
            "state_size": original.state_size,
            "int8": int8,
            "integer": integer,
            "trained_in_int8": was_trained,
            "parameters": original.parameters,
            "bytes": len(built.content),
            "weight_bytes": program.weight_bytes,
            "guesses": program.guesses,
            "score": None,
            "microseconds": None,
            **(describe_names(signature, original, against) if is_onnx else {}),
            **(program.scales() if isinstance(program, IntegerProgram) else {}),
        }
        if built.host is None:
            what = "everything" if built.runner is None else "the header on this machine"
            unchecked.append(
                f"{what}: there is no C compiler for this machine; install one, or set CC"
            )
        else:
            result |= _timings(built, original, against, samples)
        if (core := resolved.target.name) != "none":
            if why := why_unavailable(core):
                unchecked.append(f"{core}: {why}")
            result["target"] = None if why else check_on_target(built, samples, resolved.target)
        if built.runner is not None:
            result |= _compare(built, original, samples)
            if evaluator is not None:
                result |= closed_loop(evaluator, built.runner, original, against, resolved.robust)
    with replacing(path) as partial:
        partial.write_bytes(built.content)
    _warn_of_losses(result)
    for words in unchecked:
        log.warning("NOT CHECKED: %s", words)  # no full stop: it may end with a flag to copy
    return annotated(result, reference) | {"unchecked": unchecked}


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
    runners, has_onnx = [built.host], find_spec("onnx") and find_spec("onnxruntime")
    if built.c_name and built.host is built.runner and has_onnx:
        runners.append(OnnxRunner(built.program))
    times = {each.name: each.microseconds(*built.arguments(samples)) for each in runners}
    first = samples.observations[0]
    times["the policy's predict"] = proof.predict_microseconds(original, first)
    if teacher is not original:
        times["the teacher's predict"] = proof.predict_microseconds(teacher, first)
    return {"microseconds": times[built.host.name], "timings": times}


def _warn_of_losses(result: Tree) -> None:
    rounds = next((flag for flag in ("int8", "integer") if result[flag]), None)
    if not rounds and result.get("max_error", 0) > _FLOAT_TOLERANCE:
        log.warning(
            "the file's actions differ from the policy's by up to %.1e. Large actions or weights "
            "magnify float32's rounding.",
            result["max_error"],
        )
    scored = [each for each in result.get("conditions", [result]) if each["score"] is not None]
    worst = max(scored, key=lambda each: each["policy_score"] - each["score"], default=None)
    if worst and (loss := worst["policy_score"] - worst["score"]) > _SCORE_TOLERANCE:
        log.warning(
            "the file scores %.3f below the policy%s. More --episodes will show if that is "
            "chance%s.",
            loss,
            f" ({worst['description']})" if "description" in worst else "",
            f"; if it is not, leave out --{rounds}" * bool(rounds),
        )
