"""Sample from a generative policy, such as one that builds molecules."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from distill import outputs
from distill.arrays import Array, Floats, Tree
from distill.envs.base import Step
from distill.errors import InputError
from distill.evaluation.evaluator import Evaluator
from distill.importers.load import PolicyLike
from distill.policies.assumptions import refuse_unused
from distill.policies.network_policy import NetworkPolicy
from distill.problem.playing import load_to_play, sources_of
from distill.runs.folder import StrPath
from distill.settings.flags import Command, flag_settings
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import Settings
from distill.torch_defaults import own_defaults
from distill.training.engine import open_engine


@own_defaults()
def generate(
    policy: PolicyLike,
    out: StrPath,
    *,
    count: int | str = 100,
    seed: int | str | None = None,
    draw: StrPath | None = None,
    env: str | None = None,
    normalizer: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    threads: int | str | None = None,
    overwrite: bool = False,
) -> Tree:
    """Write `count` samples to FILE.csv, and `draw` the best distinct ones to FILE.png."""
    flags = flag_settings(Command.GENERATE, locals())
    path, picture = Path(out).expanduser(), None if draw is None else Path(draw).expanduser()
    written = [(path, outputs.SAMPLES)]
    if picture is not None:
        written.append((picture, outputs.DRAWING))
    chosen, finals = chosen_settings(Settings, None, settings, flags), dict[int, Floats]()
    resolved = resolve(Settings, {"rollout.backend": "serial"} | chosen)
    loaded = load_to_play(policy, env, chosen, normalizer)
    refuse_unused(resolved.assume, loaded.assumptions)
    source = next(iter(sources_of(loaded, env, chosen).values()))
    if not (isinstance(loaded, NetworkPolicy) and loaded.is_generative):
        raise InputError(
            "this policy builds no graphs or molecules. See `distill manual other-methods`."
        )
    for file, kind in written:
        outputs.check_output(file, kind, loaded, source.kwargs, chosen, overwrite=overwrite)

    def keep_finals(numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
        for i in np.flatnonzero((step.terminated | step.truncated) & (numbers >= 0)):
            finals[numbers[i]] = step.reached[i]

    with open_engine(resolved.threads) as engine, Evaluator(source, engine, resolved) as evaluator:
        evaluator.play(evaluator.player(loaded), keep_finals)
    in_order = np.array([finals[number] for number in sorted(finals)])
    facts: Tree = {"file": str(path), "drawing": picture and str(picture), "env": source.name}
    facts |= loaded.write_samples(source, in_order, path, picture)
    for file, kind in written:
        outputs.note_written(file, kind)
    return facts
