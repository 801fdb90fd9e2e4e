"""Export a policy; the file is written only once it has passed its checks."""

import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from distill.arrays import Tree
from distill.errors import GateMissed, InputError
from distill.evaluation.episode_count import with_episode_count
from distill.evaluation.score import ScoredAgainst
from distill.evaluation.success_gate import check_bar
from distill.export.form import Form
from distill.export.integer.lowering import refuse_unsupported
from distill.export.integer.scales import refuse_wrong_lengths
from distill.export.onnx.names import Names
from distill.export.own_network import lower_own
from distill.export.program import is_exportable
from distill.export.proving.gate import Gate
from distill.export.proving.proof import Export, Proof
from distill.export.proving.result import proof_json, unchecked, warn_of_losses
from distill.export.replaced import Replaced
from distill.export.request import Format, Request
from distill.export.settings import (
    refuse_unused_settings,
    with_the_runs,
)
from distill.export.tools import require_target, require_tools
from distill.files import replacing
from distill.importers.load import PolicyLike, with_sensors
from distill.outputs import EXPORT, check_output
from distill.policies.assumptions import refuse_unused
from distill.policies.network_policy import NetworkPolicy
from distill.policies.own_network import OwnNetworkPolicy
from distill.policies.policy import Policy
from distill.problem.arguments import Environments, Teachers
from distill.problem.for_checking import Checking
from distill.problem.playing import fitted_to_all, load_to_play, sources_of
from distill.problem.record import run_of
from distill.runs.folder import CONFIG, SUMMARY, Run, StrPath
from distill.settings.flags import Command, flag_settings
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import ExportSettings
from distill.torch_defaults import own_defaults
from distill.training.engine import open_engine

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
    batch: int | str | None = None,
    opset: int | None = None,
    full_input: bool = False,
    used_input: bool = False,
    controller: bool = False,
    int8: bool = False,
    integer: bool = False,
    target: str | None = None,
    robust: bool | None = None,
    episodes: int | str | None = None,
    min_score: float | None = None,
    min_success: float | None = None,
    network: str | Callable[[int, int], Any] | None = None,
    overwrite: bool = False,
    threads: int | str | None = None,
    normalizer: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Tree:
    """Write FILE.onnx, FILE.pt (TorchScript) or FILE.h, and return what its checks found.

    Below `min_score` (the run's `keep`, or 0.95) nothing is written, and `GateMissed` is raised.
    So it is if a smaller share of episodes than `min_success` succeed.
    `teacher` is the policy to score against, where a student's run holds no copy of it. `name` is
    the prefix of a header's C names; by default it comes from the file's name.
    A file in its teacher's format is called as the teacher's is. For ONNX, `batch` (1 or "any") and
    `opset` change that, as do `input_names` and `output_names`: the observation or the action, then
    any state. With `full_input` it takes all that the teacher does, whether it uses it or not.
    A search's winner takes all that it was allowed to use, or with `used_input` only what it does.
    `controller` makes a robot's ONNX file take sensors and give joint targets, as its header does.
    With `robust`, or for a run that was trained with it, the checks cover disturbed episodes too.
    `integer` writes a header without floating point, and `target` measures one on that core.
    `overwrite` lets it replace a file that is not one of distill's exports.
    """
    given = chosen_settings(ExportSettings, None, settings, flag_settings(Command.EXPORT, locals()))
    check_bar(min_success)
    path = Path(out).expanduser()
    check_output(path, EXPORT, policy, teacher, normalizer, env, settings, overwrite=overwrite)
    request = Request(
        path,
        name,
        input_names,
        output_names,
        batch,
        opset,
        full_input,
        controller,
        int8,
        used_input,
    )
    is_header = request.format is Format.C
    require_tools(request.format, given.get("target.name", "none"))

    chosen = {"eval.episodes": _EPISODES} | _implied_by(min_score) | given
    loaded = load_to_play(policy, env, chosen, normalizer)
    run = run_of(loaded)
    chosen = with_the_runs(run, chosen, is_header)
    resolved = resolve(ExportSettings, chosen)
    refuse_unused_settings(resolved, given, is_header)
    require_target(resolved.target.name)  # which may be a search's
    loaded.refuse_if_generative("export")
    rounds = int8 or resolved.integer.enabled
    is_named = env is not None or "env" in chosen or teacher is not None
    will_play = loaded.source or is_named or rounds or resolved.robust.enabled
    sources = sources_of(loaded, env, chosen) if will_play else {}
    original, problem, why_no_teacher = _exportable(loaded, resolved, rounds), None, ""
    if sources:
        original = _exportable(
            with_sensors(fitted_to_all(loaded, sources), chosen), resolved, rounds
        )
        checking = Checking(original, sources, teacher, resolved.assume, chosen)
        problem, why_no_teacher = checking.problem_or_itself(ScoredAgainst.POLICY)
    read = [original, *(case.teacher for case in (problem.cases if problem else ()))]
    refuse_unused(resolved.assume, *(each.assumptions for each in read))
    check_output(path, EXPORT, read, overwrite=overwrite)

    replaced = Replaced.by(original, problem)
    form = Form.of(request, original, problem, replaced)
    gate = Gate.of(min_score, min_success, original, run, problem, why_no_teacher, resolved, rounds)
    is_counted = "eval.episodes" in given
    if problem is not None and not is_counted:
        steps = run.settings.steps if run and run.has(CONFIG) else 0
        resolved = with_episode_count(resolved, problem.cases, steps, is_gate=True)
    export = Export(
        original, problem, why_no_teacher, gate, request, replaced, form, resolved, is_counted
    )
    with open_engine(resolved.threads) as engine:
        return _write_if_passed(export.prove(engine), path, run)


def _write_if_passed(proof: Proof, path: Path, run: Run | None) -> Tree:
    figures = proof_json(proof, path)
    if proof.misses:
        outcome = "was left as it is" if path.exists() else "was not written"
        raise GateMissed("\n".join([f"{path} {outcome}.", *proof.misses]), figures)
    with replacing(path) as partial:
        partial.write_bytes(proof.built.content)
    if run and run.has(CONFIG) and not run.has(SUMMARY):
        log.warning("%s is unfinished, so this is not its final policy.", run.path)
    warn_of_losses(proof)
    for words in unchecked(proof.export):
        log.warning("NOT CHECKED: %s", words)  # no full stop: it may end with a flag to copy
    return figures


def _implied_by(min_score: float | None) -> Tree:
    """A bar at the floor, or below it, accepts a policy that does not beat the floor."""
    if min_score is not None and math.isnan(min_score):
        raise InputError("--min-score must be a number, such as 0.95.")
    return {"eval.check_teacher": False} if min_score is not None and min_score <= 0 else {}


def _exportable(policy: Policy, settings: ExportSettings, rounds: bool) -> NetworkPolicy:
    if isinstance(policy, OwnNetworkPolicy):
        if rounds:
            raise InputError(
                "--int8 and --integer do not cover a network of your own. Leave it out."
            )
        lower_own(policy)  # which refuses one that it cannot follow, before any episode is played
        return policy
    if policy.lacks_its_masks:
        raise InputError(
            "this policy takes action masks, which are no input of its network. Distil it first, "
            "with `distill student` or `distill shrink`: a student's file takes the mask."
        )
    if not is_exportable(policy):
        raise InputError(
            f"{policy.kind} has no network that distill can export. "
            "Distil it first, with `distill student` or `distill shrink`."
        )
    if settings.integer.enabled:
        refuse_unsupported(policy)
        refuse_wrong_lengths(policy, settings.integer)
    return policy
