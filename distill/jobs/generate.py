"""Sample graphs from a trained policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.envs.base import Step
from distill.envs.make import graph_env
from distill.errors import InputError
from distill.files import csv_text, prepare_output, replacing, write_text
from distill.jobs.arena import Arena
from distill.jobs.load import PolicyLike, load_with_env
from distill.policies.graph_policy import GraphPolicy
from distill.runs.folder import StrPath
from distill.settings.resolve import choices, resolve
from distill.settings.schema import Settings
from distill.training.engine import open_engine

_DRAWN = 16


def generate(
    policy: PolicyLike,
    out: StrPath,
    *,
    count: int | str = 100,
    seed: int | str | None = None,
    draw: StrPath | None = None,
    env: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Tree:
    """Write `count` samples to FILE.csv, and `draw` the best distinct ones to FILE.png."""
    path, picture = Path(out).expanduser(), None if draw is None else Path(draw).expanduser()
    prepare_output(path, (".csv",))
    if picture is not None:
        prepare_output(picture, (".png",))
    chosen = choices(Settings, None, settings, {"eval.episodes": count, "eval.seed": seed})
    resolved = resolve(Settings, {"rollout.backend": "serial"} | chosen)
    loaded, source = load_with_env(policy, env, chosen)
    if not isinstance(loaded, GraphPolicy):
        raise InputError(
            "this policy builds no graphs. Train one with `distill train-teacher --algo gcpn`."
        )
    world, built = graph_env(source), dict[int, Any]()

    def witness(numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
        for i in np.flatnonzero((step.terminated | step.truncated) & (numbers >= 0)):
            built[numbers[i]] = world.native(world.graph_of(step.reached[i]))

    with open_engine(resolved.threads) as engine, Arena(source, engine, resolved) as arena:
        arena.play(arena.player(loaded), witness)
    natives = [built[number] for number in sorted(built)]
    rows = [(world.text(each), world.measure(each)) for each in natives]
    lines = [(text, f"{value:.6g}") for text, value in rows]
    write_text(path, csv_text([(world.notation, world.goal.name), *lines]))
    distinct = {world.identity(each): number for number, each in enumerate(natives)}
    best = sorted(distinct.values(), key=lambda number: -world.goal.merit(rows[number][1]))[:_DRAWN]
    if picture is not None:
        with replacing(picture) as partial, partial.open("wb") as file:
            world.draw(
                [natives[n] for n in best],
                [f"{world.goal.name} {rows[n][1]:.3f}" for n in best],
                file,
            )
    return {
        "file": str(path),
        "drawing": picture and str(picture),
        "env": source.name,
        "count": len(rows),
        "distinct": len(distinct),
        "property": world.goal.name,
        "mean": float(np.mean([value for _, value in rows])),
        "best": [{world.notation: rows[n][0], world.goal.name: rows[n][1]} for n in best[:3]],
    }
