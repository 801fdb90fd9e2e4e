"""Record a policy's episodes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from distill import outputs
from distill.arrays import Array, Floats, Tree
from distill.datasets.demonstrations import Demonstrations
from distill.datasets.recording import RecordedReturns, Recording, save_recording
from distill.envs.base import Step
from distill.envs.source import EnvLike
from distill.errors import InputError
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.play import policy_player
from distill.files import replacing
from distill.importers.load import PolicyLike, with_sensors
from distill.maths.returns import returns_to_go
from distill.policies.assumptions import refuse_unused
from distill.policies.policy import Policy
from distill.problem.playing import load_to_play, sources_of
from distill.reports.statistics import statistics_json
from distill.runs.folder import StrPath
from distill.seeds import RECORDING_SEED
from distill.settings.flags import Command, flag_settings
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import EvalSettings, RecordSettings
from distill.torch_defaults import own_defaults
from distill.training.engine import open_engine


@own_defaults()
def record(
    policy: PolicyLike,
    out: StrPath,
    env: EnvLike | None = None,
    *,
    episodes: int | str | None = None,
    seed: int | str | None = None,
    stochastic: bool = False,
    normalizer: StrPath | None = None,
    network: str | Callable[[int, int], Any] | None = None,
    assume: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    threads: int | str | None = None,
    overwrite: bool = False,
) -> Tree:
    """Write `episodes` (50) episodes to FILE.npz, or their observations alone to FILE.dat."""
    flags, path = flag_settings(Command.RECORD, locals()), Path(out).expanduser()
    chosen: Tree = {"eval.seed": RECORDING_SEED} | chosen_settings(
        RecordSettings, None, settings, flags
    )
    outputs.check_output(path, outputs.RECORDING, policy, normalizer, chosen, overwrite=overwrite)
    loaded = load_to_play(policy, env, chosen, normalizer)
    refuse_unused(chosen.get("assume", {}), loaded.assumptions)
    (case, source), *others = sources_of(loaded, env, chosen).items()
    if others:
        raise InputError(f"a recording is of one case. Name it, as in --set case={case}.")
    loaded = loaded.in_case(case)
    loaded.refuse_if_generative("record")
    outputs.check_output(path, outputs.RECORDING, loaded, source.kwargs, overwrite=overwrite)
    resolved = resolve(RecordSettings, chosen | {"env": source.name})
    with open_engine(resolved.threads, fused=resolved.optim.fused) as engine:
        with Evaluator(source, engine, resolved) as evaluator:
            loaded = with_sensors(loaded.fitted_to(evaluator.envs), chosen)
            data, rewards, recorded = _play(evaluator, loaded, stochastic, resolved.ppo.gamma)
        if path.suffix.lower() == ".dat":
            with replacing(path) as partial:
                np.savetxt(partial, data.observations, "%.9g")
        else:
            scoring = EvalSettings()
            with Evaluator(source, engine, resolved, scoring.episodes, scoring.seed) as evaluator:
                scored = evaluator.play_policy(loaded)
            played = RecordedReturns(
                scoring.seed,
                scored.returns.tolist(),
                loaded.parameters,
                scored.lengths.tolist(),
                scored.ended_early.tolist(),
                scored.action_changes.tolist(),
            )
            save_recording(Recording(data, rewards, source, played), path)
    outputs.note_written(path, outputs.RECORDING)
    return {
        "file": str(path),
        "env": source.name,
        "episodes": len(recorded.returns),
        "steps": len(rewards),
        "seed": resolved.eval.seed,
        **statistics_json(recorded),
    }


def _play(
    evaluator: Evaluator, policy: Policy, stochastic: bool, gamma: float
) -> tuple[Demonstrations, Floats, Episodes]:
    """The data, its rewards, and its episodes."""
    forward, latest, steps = evaluator.engine.forward(policy), list[Floats](), list[list[Array]]()

    def watched(
        observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        distributions, state = forward(observations, state, rng)
        latest[:] = [policy.as_label(distributions)]
        return distributions, state

    def observer(numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
        columns = (numbers, observations, actions, latest[0], step.rewards)
        steps.append([column[numbers >= 0] for column in columns])

    played = evaluator.play(policy_player(policy, watched, stochastic), observer)
    numbers, *columns = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(numbers, kind="stable")
    observations, actions, distributions, rewards = (column[order] for column in columns)
    episodes = zip(np.split(rewards, played.lengths.cumsum()[:-1]), played.terminated, strict=True)
    values = np.concatenate([returns_to_go(each, ended, gamma) for each, ended in episodes])
    starts = np.diff(numbers[order], prepend=-1) != 0
    data = Demonstrations(
        policy.observation_space,
        policy.actions,
        observations,
        actions,
        distributions,
        starts,
        values.astype(np.float32),
    )
    return data, rewards.astype(np.float32), played
