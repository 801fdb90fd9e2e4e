"""Choosing the examples that a C header's self-test checks.

Another compiler or processor may differ in a float's last bit. The examples keep clear of every
threshold at which that would change the action, so the tolerance can be tight.
"""

from collections.abc import Iterator

import numpy as np

from distill.arrays import Array, Floats
from distill.export.building.samples import Samples
from distill.export.c_header import SelfTestExamples
from distill.export.controller.program import ControllerProgram
from distill.export.controller.steps import SimulatedSteps
from distill.export.integer.program import IntegerProgram
from distill.export.program import Program
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Acted

_EXAMPLES, _CANDIDATE_EPISODES, _VARIATION = 8, 512, 0.02
_TOLERANCE = 1e-4
_CONTROL_STEPS, _COUNTS = 6, 32  # of an integer action
_NEAR = 3e-4  # of a log-probability or an action: far above float32's error
_CLIPPED_PENALTY, _NEGLIGIBLE_PENALTY = 1e-3, 1e-6


def examples(policy: NetworkPolicy, samples: Samples) -> SelfTestExamples:
    """The self-test's observations, with actions computed by the policy and not by the header."""
    if policy.state_size:
        best = _play(policy, _episode_starts(samples))[1].argmin()
        observations = np.array([step[best].copy() for step in _episode_starts(samples)])
        actions = _play(policy, iter(observations[:, None]))[0][:, 0]
    else:
        (actions,), penalties = _play(policy, iter([samples.observations]))
        picks = penalties.argsort(kind="stable")[:_EXAMPLES]
        observations, actions = samples.observations[picks], actions[picks]
    box = policy.actions
    unit = min(1.0, float(np.abs(box.scale).max())) if isinstance(box, BoxActions) else 1.0
    tolerance = _TOLERANCE * max(unit, float(np.abs(actions).max()))
    return SelfTestExamples(policy.view(observations), actions, tolerance)


def controller_steps(
    steps: SimulatedSteps, controller: ControllerProgram, program: Program
) -> SelfTestExamples:
    """The simulator's readings and targets."""
    episode = steps.one_episode(_CONTROL_STEPS)
    tolerance = _TOLERANCE * max(1.0, float(np.abs(episode.targets).max()))
    if isinstance(program, IntegerProgram):  # a reading's last bit may change its rounding
        scales = program.action_scale * controller.robot.file.joint_control.scale
        tolerance += _COUNTS * float(np.abs(scales).max())
    return SelfTestExamples(episode.readings[:, 0], episode.targets[:, 0], tolerance)


def _episode_starts(samples: Samples) -> Iterator[Floats]:
    """Step by step, the start of one episode and many slight variations of it."""
    rng = np.random.default_rng(0)
    for observation in samples.episode_start:
        others = rng.choice(samples.observations, _CANDIDATE_EPISODES)
        others[0] = observation
        yield observation + _VARIATION * (others - observation)


def _play(policy: NetworkPolicy, steps: Iterator[Floats]) -> tuple[Array, Array]:
    """Actions [time, episode, m], and each episode's penalty: the lowest makes the best test."""
    state, actions, penalties = None, [], []
    for observations in steps:
        state = policy.initial_state(len(observations)) if state is None else state
        acted = policy.act(observations, state)
        actions.append(acted.actions.reshape(len(observations), -1).astype(float))
        penalties.append(_action_penalty(policy, acted))
        state = acted.state
    return np.array(actions), np.maximum(np.sum(penalties, axis=0), _NEGLIGIBLE_PENALTY)


def _action_penalty(policy: NetworkPolicy, acted: Acted) -> Array:
    """A penalty for near ties, and a small one for clipped actions, which hide a wrong output."""
    actions = policy.actions
    if not isinstance(actions, BoxActions):
        groups = np.split(acted.distribution, actions.family.starts[1:], axis=1)
        gaps = np.hstack([np.diff(np.sort(group)[:, -2:]) for group in groups])
        return np.exp(-gaps / _NEAR).sum(1)
    low, high = actions.limits
    penalty = _CLIPPED_PENALTY * ((acted.unclipped <= low) | (acted.unclipped >= high)).mean(1)
    if actions.space.dtype.kind != "f":
        is_tie = actions(acted.unclipped - _NEAR) != actions(acted.unclipped + _NEAR)
        penalty += is_tie.reshape(len(penalty), -1).sum(1)
    return penalty
