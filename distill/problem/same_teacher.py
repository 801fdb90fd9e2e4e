"""Making sure that a student resumes with the teacher that it began with."""

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.envs.spaces import flat_size
from distill.envs.traits import Traits
from distill.errors import InputError
from distill.policies.file import module_arrays, read_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import TEACHER, Run

_MAX_NUMBERS = 100_000  # in the example observations that baseline.json keeps


def example_actions(teacher: Policy, observations: Floats) -> Tree | None:
    """Examples that identify a teacher that cannot be saved. None if it is not deterministic."""
    observations = observations[: max(1, _MAX_NUMBERS // observations.shape[1])]
    actions = _actions(teacher, observations)
    if not (np.isfinite(actions).all() and _are_close(actions, _actions(teacher, observations))):
        return None
    return {"observations": observations.tolist(), "actions": actions.tolist()}


def refuse_another_teacher(run: Run, teacher: Policy, envs: Traits) -> bool:
    """Refuse any teacher but the run's. False if the run kept nothing to compare it with."""
    teacher = teacher.fitted_to(envs, "teacher")
    if run.has(TEACHER):
        is_same = _is_same_network(read_policy(run.path / TEACHER), teacher)
    elif run.teacher_examples:
        examples = run.teacher_examples
        observations = np.array(examples["observations"], np.float32)
        is_same = observations.shape[1] == flat_size(envs.observation_space) and _are_close(
            _actions(teacher, observations), np.array(examples["actions"])
        )
    else:
        return False
    if not is_same:
        raise InputError(
            f"this teacher acts differently from the one that {run.path} was trained with. "
            "Name that one with --teacher, as it was then, or start a new run."
        )
    return True


def _is_same_network(saved: NetworkPolicy, teacher: Policy) -> bool:
    if not isinstance(teacher, NetworkPolicy) or teacher.architecture != saved.architecture:
        return False
    saved_weights, weights = module_arrays(saved.network), module_arrays(teacher.network)
    return all(np.array_equal(saved_weights[name], weights[name]) for name in saved_weights)


def _actions(teacher: Policy, observations: Floats) -> Array:
    actions = teacher.act(observations, teacher.initial_state(len(observations))).actions
    return actions.reshape(len(observations), -1).astype(float)


def _are_close(one: Array, other: Array) -> bool:
    """Whether two arrays of actions agree, allowing for another machine's rounding."""
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-3, atol=1e-4)
