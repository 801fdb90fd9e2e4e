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
from distill.errors import InputError, RunError
from distill.evaluation.conditions import with_mixture
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.sizing import sized
from distill.export.c_header import identifier, to_c
from distill.export.onnx_names import Names, signature_for
from distill.export.program import Program, compile_policy, is_exportable
from distill.export.runners import CRunner, OnnxRunner, Runner, find_compiler
from distill.extras import require
from distill.files import prepare_output, replacing
from distill.importers.load import PolicyLike, load_for, source_for, with_sensors
from distill.jobs.export import proof, self_test
from distill.jobs.export.closed_loop import annotated, closed_loop
from distill.jobs.export.int8 import to_int8
from distill.jobs.export.names import describe_names, signature_of
from distill.jobs.reference import Reference, run_of, with_recorded_conditions
from distill.policies.assumptions import refuse_unused
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.signature import Signature
from distill.runs.folder import CONFIG, StrPath
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import CheckSettings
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
    """
    path = Path(out).expanduser()
    prepare_output(path, (".onnx", ".h"))
    if is_onnx := path.suffix.lower() == ".onnx":
        if name is not None:
            raise InputError("--name is the prefix of a C header's names. Leave it out for ONNX.")
        require("onnxruntime", "onnx", "exporting ONNX")
    elif input_names is not None or output_names is not None:
        raise InputError("--input-names and --output-names are for ONNX. For a header, use --name.")
    c_name = None if is_onnx else identifier(path, name)
    flags = {"eval.episodes": episodes, "assume": assume, "robust.enabled": robust or None}
    chosen: Tree = {"eval.episodes": 100} | chosen_settings(CheckSettings, None, settings, flags)
    env = chosen.get("env") if env is None else env
    asked = None if env is None else EnvSource.of(env, chosen)
    original = load_for(policy, asked, normalizer, chosen.get("assume"))
    if (run := run_of(original)) and run.has(CONFIG):  # so that its score is on the run's scale
        chosen = {"eval.floor": run.settings.eval.floor} | chosen
    chosen = with_recorded_conditions(run, chosen)
    resolved = resolve(CheckSettings, chosen)
    original.refuse_if_generative("export")
    will_play = original.source or asked or int8 or robust or teacher is not None
    source = source_for(original.source, asked, chosen) if will_play else None
    original = _exportable(original)
    unchecked = []
    with open_engine(resolved.threads) as engine, ExitStack() as cleanup:
        evaluator, exported, was_trained, reference = None, original, False, Reference()
        if source is None:
            unchecked.append("closed loop: the policy names no environment; pass one with --env")
            samples = proof.Samples.synthetic(original)
        else:
            evaluator = cleanup.enter_context(Evaluator(source, engine, resolved))
            fitted = with_sensors(original.fitted_to(evaluator.envs), chosen)
            original = exported = _exportable(fitted)
            reference = Reference.find(original, teacher, source, evaluator.envs, resolved.assume)
            if reference.why_missing:
                unchecked.append(f"the score against its teacher: {reference.why_missing}")
            who = "teacher" if reference.teacher else "policy"
            sizes = sized(
                resolved.robust, reference.teacher or original, source, engine, resolved, who
            )
            resolved, mixture = (
                replace(resolved, robust=sizes),
                with_mixture(source, sizes).disturbances,
            )
            samples = proof.Samples.visited(evaluator.under(mixture), original)
        against = reference.teacher or original
        refuse_unused(resolved.assume, original.assumptions, against.assumptions)
        signature = signature_for(original, input_names, output_names, signature_of(against))
        if int8 and source:
            exported, was_trained = to_int8(original, source, engine, resolved)
        program = compile_policy(exported)
        content, runner = build(exported, samples, c_name, signature)
        result = {
            "file": str(path),
            "format": "onnx" if is_onnx else "c",
            "name": c_name,
            "env": source.name if source else None,
            "inputs": original.observed,
            "observes": original.view_words,
            "state_size": original.state_size,
            "int8": int8,
            "trained_in_int8": was_trained,
            "parameters": original.parameters,
            "bytes": len(content),
            "weight_bytes": program.weight_bytes,
            "guesses": program.guesses,
            "score": None,
            "microseconds": None,
            **(describe_names(signature, original, against) if is_onnx else {}),
        }
        if runner is None:
            unchecked.append(
                "everything: there is no C compiler for this machine; install one, or set CC"
            )
        else:
            result |= proof.compare(runner, exported, original, samples)
            result |= _timings(runner, program, original, against, samples)
            if evaluator is not None:
                result |= closed_loop(evaluator, runner, original, against, resolved.robust)
    with replacing(path) as partial:
        partial.write_bytes(content)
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


def build(
    exported: NetworkPolicy,
    samples: proof.Samples,
    c_name: str | None,
    signature: Signature | None = None,
) -> tuple[bytes, Runner | None]:
    """The exported file's content, and a runner for it unless a C compiler is missing."""
    program = compile_policy(exported)
    if c_name is None:
        return (onnx := OnnxRunner(program, signature)).model, onnx
    header = to_c(program, c_name, self_test.examples(exported, samples))
    if (compiler := find_compiler()) is None:
        return header.encode(), None
    runner = CRunner(compiler, header, program, c_name)
    if not runner.passes_self_test():
        raise RunError(
            "the header fails its own self-test, so it was not written. Please report it."
        )
    return header.encode(), runner


def _timings(
    runner: Runner, program: Program, original: Policy, teacher: Policy, samples: proof.Samples
) -> Tree:
    runners, observations = [runner], program.policy.view(samples.observations)
    if isinstance(runner, CRunner) and find_spec("onnx") and find_spec("onnxruntime"):
        runners.append(OnnxRunner(program))
    times = {each.name: each.microseconds(observations, samples.states) for each in runners}
    first = samples.observations[0]
    times["the policy's predict"] = proof.predict_microseconds(original, first)
    if teacher is not original:
        times["the teacher's predict"] = proof.predict_microseconds(teacher, first)
    return {"microseconds": times[runner.name], "timings": times}


def _warn_of_losses(result: Tree) -> None:
    if not result["int8"] and result.get("max_error", 0) > _FLOAT_TOLERANCE:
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
            "; if it is not, leave out --int8" * result["int8"],
        )
