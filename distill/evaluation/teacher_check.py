"""The check before training: signs that a teacher is set up wrongly, with their likely causes."""

import logging

import numpy as np
from gymnasium import Space

from distill.arrays import Array, Floats
from distill.envs.base import Envs
from distill.envs.names import in_words, names_of
from distill.envs.robot.file import RobotFile
from distill.envs.spaces import is_only_a_clip
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.robot_check import task_changes, warn_if_it_fails, warn_of_a_narrow_term
from distill.evaluation.score import is_ahead
from distill.importers.chain_policy import ChainPolicy
from distill.importers.function import CodePolicy
from distill.importers.onnx.policy import OnnxPolicy
from distill.policies import fitting
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Forward, Policy

log = logging.getLogger(__name__)

_FAR_SIGMAS, _FAR_SHARE = 6.0, 0.25  # an input is suspect if it is this far out this often
_CLIPPED_SHARE = 0.25  # an action is suspect if the box clips it this often
_NEARLY_ONE, _ROUNDING = 0.95, 1e-3
_WATCHED_STEPS = 200


class TeacherCheck:
    """Wraps the teacher's `forward`, and records a sample of its inputs and outputs."""

    def __init__(self, teacher: Policy, forward: Forward) -> None:
        self.teacher, self.forward = teacher, forward
        self.seen: list[tuple[Floats, Floats, Floats]] = []

    def __call__(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        if len(self.seen) >= _WATCHED_STEPS:
            return self.forward(observations, state, rng)
        inputs = observations[:8].copy(), state[:8].copy()
        parameters, state = self.forward(observations, state, rng)
        self.seen.append((*inputs, parameters[:8].copy()))
        return parameters, state

    def verify(self, evaluator: Evaluator, played: Episodes, floor: Array) -> None:
        """`played` are the teacher's episodes, and `floor` the returns that score 0."""
        self.warn(evaluator.envs, evaluator.source.task_file, played, floor)

    def warn(
        self,
        envs: Envs,
        file: RobotFile | None,
        played: Episodes,
        random_returns: Array | None = None,
    ) -> None:
        """`file` is the environment's task file, if it has one."""
        observations, state, parameters = map(np.concatenate, zip(*self.seen, strict=True))
        teacher, space, returns = self.teacher, envs.observation_space, played.returns
        _check_memory(teacher, observations, state)
        sigmas, names = _standardised(teacher, observations, state), _input_names(teacher, space)
        changed = task_changes(teacher, file) if file else None
        # Known changes say more than inputs that a fall has taken out of range.
        suspects = "" if changed else _warn_of_far_inputs(np.abs(sigmas), names)
        has_units = not is_only_a_clip(envs.action_space)
        if units := has_units and _wrong_units(teacher, observations, state, parameters):
            log.warning(
                "%s If its actions are right as they are, say so with --assume actions=raw.", units
            )
        if file is not None and changed != "":
            inputs = suspects or warn_of_a_narrow_term(names, sigmas)
            if warn_if_it_fails(file, played, changed, inputs):
                return
        if random_returns is not None and not is_ahead(returns, random_returns):
            log.warning(
                "the teacher does no better than random actions (%.5g against %.5g). Likely: %s.",
                returns.mean(),
                random_returns.mean(),
                "the scale of its actions" if units else _likely_cause(teacher, envs.name),
            )


def _wrong_units(
    teacher: Policy, observations: Floats, state: Floats, parameters: Floats
) -> str | None:
    """Signs that the teacher's outputs are not in the action box's units, where that is unknown."""
    actions, assumptions = teacher.actions, teacher.assumptions
    if (
        not isinstance(actions, BoxActions)
        or assumptions.known.get(fitting.ACTIONS) != fitting.RAW
        or fitting.ACTIONS in assumptions.given
    ):
        return None
    limit = fitting.clip_limit(assumptions)
    outputs = actions.scaled(actions.family.mode(parameters)).clip(-limit, limit)
    low, high = actions.space.low.ravel(), actions.space.high.ravel()
    box = f"{low.min():.3g} to {high.max():.3g}"
    is_unit_box = np.allclose(low, -1) and np.allclose(high, 1)
    if actions.space.is_bounded() and not is_unit_box:
        extremes = outputs
        if isinstance(teacher, OnnxPolicy | ChainPolicy):  # large inputs saturate a last tanh
            far = teacher.forward(np.float32(100) * observations[::8], state[::8])[0]
            extremes = np.vstack([outputs, actions.scaled(actions.family.mode(far))])
        # A policy in the units of a box such as 0 to 1 also reaches 1, but stays within the box.
        is_wider = low.min() < -1 - _ROUNDING or high.max() > 1 + _ROUNDING
        is_outside = ((extremes < low - _ROUNDING) | (extremes > high + _ROUNDING)).any()
        if (is_wider or is_outside) and _NEARLY_ONE < np.abs(extremes).max() < 1 + _ROUNDING:
            return (
                f"the teacher's actions stay within ±1, and the action box runs from {box}. "
                "Likely: it lacks the rescaling to the box that it had in training, which "
                "--assume actions=normalized applies."
            )
    clipped = ((outputs < low - _ROUNDING) | (outputs > high + _ROUNDING)).mean(0)
    if clipped.max() > _CLIPPED_SHARE:
        return (
            f"the action box, {box}, clips element {clipped.argmax()} of the teacher's action in "
            f"{clipped.max():.0%} of steps; its outputs run from {outputs.min():.3g} to "
            f"{outputs.max():.3g}. Likely: it was trained with a wider box, or with a tanh, scale "
            "or offset after its output."
        )
    return None


def _check_memory(teacher: Policy, observations: Floats, state: Floats) -> None:
    if isinstance(teacher, CodePolicy):
        rows = observations[-8:], state[-8:]
        if not np.allclose(teacher.forward(*rows)[0], teacher.forward(*rows)[0], atol=1e-3):
            log.warning(
                "%s gives different actions for the same observation. If it keeps a memory, "
                "such as an integral, its labels are wrong: calls come from many episodes in turn. "
                "Keep that memory in the state of an object with `predict`.",
                teacher.name,
            )


def _warn_of_far_inputs(sigmas: Floats, names: list[str]) -> str:
    """Returns those inputs in words, if there are any."""
    if not len(far := np.flatnonzero((sigmas > _FAR_SIGMAS).mean(0) > _FAR_SHARE)):
        return ""
    log.warning(
        "the teacher's inputs %s lie far outside its stored statistics (up to %.3g σ). Likely: %s.",
        words := in_words(names, far.tolist()),
        sigmas[:, far].max(),
        "another scale, sign or order of terms than in its training"
        if names
        else "the statistics of another run (--normalizer), or another version of the "
        "environment, or other arguments or wrappers than in its training",
    )
    return words


def _standardised(teacher: Policy, observations: Floats, state: Floats) -> Floats:
    """Its inputs in σ from their stored means; NaN where that says nothing."""
    if not (
        isinstance(teacher, NetworkPolicy) and (normaliser := teacher.network.normaliser).is_set
    ):
        return np.zeros((len(observations), 0), np.float32)
    inputs = teacher.features(observations, state)[0][:, : teacher.network.inputs]
    sigmas = (inputs - normaliser.mean.cpu().numpy()) * normaliser.scale.cpu().numpy()
    if teacher.network.is_mlp:  # an input without weights, such as a zeroed force, does no harm
        sigmas[:, ~teacher.network.linears[0].weight.any(0).cpu().numpy()] = np.nan
    return sigmas


def _input_names(teacher: Policy, space: Space) -> list[str]:
    """Of the inputs that `_standardised` gives, if they have names. A history has none."""
    names = np.array(names_of(space))
    if not (
        len(names) and isinstance(teacher, NetworkPolicy) and teacher.network.normaliser.is_set
    ):
        return []
    return teacher.view(names).tolist() if teacher.network.inputs == teacher.observed else []


def _likely_cause(teacher: Policy, env: str) -> str:
    if teacher.env not in (None, env):
        return f"it was trained on {teacher.env}, not on {env}"
    if guesses := teacher.assumptions.guesses.values():
        return "a wrong guess (" + ", ".join(f"{each.key}={each.value}" for each in guesses) + ")"
    if isinstance(teacher, CodePolicy):
        return "a wrong sign, unit or order of observations in the function"
    if teacher.format == "distill":
        return "it was not trained for long enough"
    if not teacher.format.startswith("stable-baselines3"):
        return "other observations than in its training: their order, scale or normalisation"
    if not isinstance(teacher, NetworkPolicy) or not teacher.network.normaliser.is_set:
        return (
            "it was trained on normalised observations, and has lost its statistics (--normalizer)"
        )
    return "the wrong statistics or activation, or a missing wrapper; see `distill inspect`"
