"""Record a policy's episodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distill import outputs
from distill.arrays import Array, Floats, Tree
from distill.datasets.demonstrations import Demonstrations
from distill.datasets.minari import writing as minari
from distill.datasets.recording import RecordedReturns, Recording, save_recording
from distill.envs.base import Step
from distill.envs.source import EnvLike
from distill.envs.spaces import integer_bounds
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
    """Write `episodes` (50) episodes to FILE.npz, or their observations alone to FILE.dat.

    A name with a version, such as expert-v0, becomes the folder of a Minari data set.
    """
    flags, path = flag_settings(Command.RECORD, locals()), Path(out).expanduser()
    chosen: Tree = {"eval.seed": RECORDING_SEED} | chosen_settings(
        RecordSettings, None, settings, flags
    )
    _check_output(path, policy, normalizer, chosen, overwrite=overwrite)
    loaded = load_to_play(policy, env, chosen, normalizer)
    refuse_unused(chosen.get("assume", {}), loaded.assumptions)
    (case, source), *others = sources_of(loaded, env, chosen).items()
    if others:
        raise InputError(f"a recording is of one case. Name it, as in --set case={case}.")
    loaded = loaded.in_case(case)
    loaded.refuse_if_generative("record")
    _check_output(path, loaded, source.kwargs, overwrite=overwrite)
    resolved = resolve(RecordSettings, chosen | {"env": source.name})
    with open_engine(resolved.threads, fused=resolved.optim.fused) as engine:
        with Evaluator(source, engine, resolved) as evaluator:
            loaded = with_sensors(loaded.fitted_to(evaluator.envs), chosen)
            recorded = _play(evaluator, loaded, stochastic, resolved.ppo.gamma)
        if minari.is_minari_name(path):
            minari.save_minari(path, recorded.for_minari(resolved.eval.seed), source)
            for file in minari.files_of(path):
                outputs.note_written(file, outputs.MINARI)
        elif path.suffix.lower() == ".dat":
            with replacing(path) as partial:
                np.savetxt(partial, recorded.data.observations, "%.9g")
            outputs.note_written(path, outputs.RECORDING)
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
            rewards = recorded.rewards.astype(np.float32)
            save_recording(Recording(recorded.data, rewards, source, played), path)
    return {
        "file": str(path),
        "env": source.name,
        "episodes": len(recorded.episodes.returns),
        "steps": len(recorded.rewards),
        "seed": resolved.eval.seed,
        **statistics_json(recorded.episodes),
    }


def _check_output(path: Path, *inputs: Any, overwrite: bool) -> None:
    if minari.is_minari_name(path):
        minari.h5py_module()
        files = minari.files_of(path)
        outputs.check_output_folder(path, files, outputs.MINARI, *inputs, overwrite=overwrite)
    elif path.suffix.lower() in outputs.RECORDING.marks:
        outputs.check_output(path, outputs.RECORDING, *inputs, overwrite=overwrite)
    else:
        raise InputError(
            f"cannot write {path}: its name must end in .npz or .dat; or, for the folder of a "
            "Minari data set, in a version, as expert-v0 does."
        )


@dataclass(frozen=True)
class _Played:
    data: Demonstrations
    rewards: Array
    episodes: Episodes
    last_observations: list[Array]  # each episode's, after its last step

    def for_minari(self, first_seed: int) -> list[minari.Episode]:
        ends = self.episodes.lengths.cumsum()
        return [
            minari.Episode(
                self.data.observations[end - length : end],
                self.last_observations[number],
                self.data.actions[end - length : end],
                self.rewards[end - length : end],
                terminated=bool(self.episodes.terminated[number]),
                truncated=not self.episodes.ended_early[number],
                seed=first_seed + number,
            )
            for number, (end, length) in enumerate(zip(ends, self.episodes.lengths, strict=True))
        ]


def _play(evaluator: Evaluator, policy: Policy, stochastic: bool, gamma: float) -> _Played:
    forward, latest, steps = evaluator.engine.forward(policy), list[Floats](), list[list[Array]]()
    has_bytes, reached = bool(integer_bounds(policy.observation_space)[0].any()), dict[int, Array]()

    def watched(
        observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        distributions, state = forward(observations, state, rng)
        latest[:] = [policy.as_label(distributions)]
        return distributions, state

    def observer(numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
        is_running = numbers >= 0
        kept = _as_bytes(observations) if has_bytes else observations
        steps.append(
            [each[is_running] for each in (numbers, kept, actions, latest[0], step.rewards)]
        )
        reached.update(zip(numbers[is_running].tolist(), step.reached[is_running], strict=True))

    played = evaluator.play(policy_player(policy, watched, stochastic), observer)
    numbers, *columns = map(np.concatenate, zip(*steps, strict=True))
    steps.clear()  # frames can fill much of the memory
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
    return _Played(data, rewards, played, [reached[number] for number in sorted(reached)])


@np.errstate(invalid="ignore")
def _as_bytes(observations: Array) -> Array:
    """Pictures in a quarter of the room; but the floats, if any of them is no byte."""
    converted = observations.astype(np.uint8)
    return converted if np.array_equal(converted, observations) else observations
