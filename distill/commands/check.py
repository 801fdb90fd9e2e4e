"""Play a robot's policy under steady commands; and if it fails, look for the mistake."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distill import outputs
from distill.arrays import Tree
from distill.checking.description import Description
from distill.checking.film import film_commands
from distill.checking.result import result_json
from distill.checking.verdict import judge, unfitted
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.evaluation.settling import Values
from distill.evaluation.video import check_video_path
from distill.files import write_text
from distill.importers.detect import find_model
from distill.importers.load import PolicyLike, load_for
from distill.policies.assumptions import refuse_unused
from distill.policies.policy import Policy
from distill.problem.environments import source_for
from distill.runs.folder import StrPath
from distill.settings.flags import Command, flag_settings
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import RobotCheckSettings, Table
from distill.settings.task_files import is_task_file
from distill.torch_defaults import own_defaults
from distill.training.engine import open_engine

log = logging.getLogger(__name__)

_EPISODES = 10  # with random commands; the steady ones add over 70
_FAILS = (
    "# The policy does not work as this file describes it. `distill check` says how it fails.\n"
)


@own_defaults()
def check(
    policy: PolicyLike,
    env: StrPath | None = None,
    *,
    model: StrPath | None = None,
    out: StrPath | None = None,
    video: StrPath | None = None,
    overwrite: bool = False,
    seed: int | str | None = None,
    assume: Mapping[str, Any] | None = None,
    threads: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Tree:
    """Play the policy in the task file `env`, or in one made from its maker's files and `model`.

    `works` says whether it follows its commands as described. If not, `mends` has the changes that
    make it do so, where some were found. `out` gets the task file that was made, or mended.
    """
    flags = flag_settings(Command.CHECK, locals())
    chosen = chosen_settings(RobotCheckSettings, None, settings, flags)
    for key in chosen:
        if key.partition(".")[0] in ("env", "env_wrappers", "sensors", "randomize", "case"):
            raise InputError(f"{key} does not apply: `check` plays the task file as it is.")
    resolved = resolve(RobotCheckSettings, {"eval.episodes": _EPISODES} | chosen)
    path = None if out is None else Path(out).expanduser()
    description = _describe(policy, env, model, path, chosen)
    file, source = description.file, EnvSource.of_robot(description.file)
    for target, kind in ((path, outputs.TASK_FILE), (video, outputs.VIDEO)):
        if target is not None:
            outputs.check_output(
                Path(target), kind, policy, description.sources, overwrite=overwrite
            )
    if video is not None:
        check_video_path(Path(video))
    for completion in file.loaded.completions:
        log.info("In %s, distill %s.", file.loaded.path.name, completion)
    if description.disagreement:
        log.warning("%s", description.disagreement)

    def read(values: Values) -> Policy:
        return load_for(policy, source, None, {**resolved.assume, **values})

    loaded = unfitted(read, file, chosen)
    refuse_unused(resolved.assume, loaded.assumptions)
    with open_engine(resolved.threads, fused=resolved.optim.fused) as engine:
        examination, mending = judge(description, loaded, engine, resolved)
        mend = mending.mend if mending else None
        if path is not None and (mend or model is not None):
            warning = "" if mend or examination.works else _FAILS
            write_text(path, warning + description.text_of(mend, path.parent))
            outputs.note_written(path, outputs.TASK_FILE)
        elif path is not None:
            why = "It needs no mend" if examination.works else "No mend was found"
            log.info("%s, so %s is not written.", why, path)
            path = None
        if video is not None:
            shown = file.with_keys(mend.keys) if mend and not examination.table else file
            film_commands(shown, loaded, engine, resolved.eval.seed, Path(video))
            outputs.note_written(Path(video), outputs.VIDEO)
    files = {"files": list(map(str, description.sources)), "out": path and str(path)}
    return result_json(file.keys, examination, mending) | files


def _describe(
    policy: PolicyLike, env: StrPath | None, model: StrPath | None, out: Path | None, chosen: Table
) -> Description:
    given, terms = chosen.get("env_kwargs", {}), chosen.get("terms", {})
    path = None
    if isinstance(policy, str | os.PathLike) and find_model(Path(policy).expanduser()).is_file():
        path = find_model(Path(policy).expanduser())
    if model is not None:
        if env is not None:
            raise InputError("--model makes a task file, and --env names one. Give one of them.")
        if path is None:
            raise InputError(
                f"--model takes a policy's file, with its maker's config beside it, and {policy} "
                "is no file. Check the path, or name a task file with --env."
            )
        place = out or Path("robot.toml")
        return Description.from_makers_files(path, Path(model).expanduser(), place, terms, given)
    if terms:
        raise InputError("terms.* is for --model. In a task file, write the term itself.")
    if env is None:
        own = load_for(policy, None, None, chosen.get("assume")).source
        if own is None:
            raise InputError(
                "name the policy's task file with --env. Or, if its maker's config lies beside it, "
                "name the robot's MJCF or URDF with --model."
            )
        source = source_for(own, None, chosen)
        env, given = source.name, source.kwargs
    name = os.fspath(env)
    if not is_task_file(name):
        remedy = (
            "Pass it as --model"
            if name.lower().endswith((".xml", ".urdf"))
            else "Use `distill evaluate`"
        )
        raise InputError(f"`check` is for a robot's task file, and {name} is not one. {remedy}.")
    return Description.from_task_file(name, given, path)
