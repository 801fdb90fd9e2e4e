"""The scales of an integer policy's observations and actions: chosen, or the user's, checked."""

import logging
from collections.abc import Sequence

import numpy as np

from distill.arrays import Array, Flags, Floats
from distill.envs.spaces import continuous
from distill.errors import InputError
from distill.export.integer.arithmetic import power_of_two
from distill.export.integer.operations import HIGHEST
from distill.export.interface import Interface, offered_to
from distill.maths.moments import SIGMA_FLOOR
from distill.names import in_words, names_of
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import IntegerSettings

log = logging.getLogger(__name__)

HEADROOM = 4  # times the largest value that was seen
_MOST_WARNINGS = 4
_FEWEST_COUNTS_PER_SIGMA = 16  # rounding then adds under 2% of σ, as an RMS
_USUAL_SIGMAS = 10  # from the mean, within which a normaliser lets a reading through


def newest_frame(policy: NetworkPolicy) -> slice:
    """Where in the network's inputs the observation itself lies."""
    start = (policy.inputs.frames - 1) * policy.inputs.frame_width(policy.observed)
    return slice(start, start + policy.observed)


def refuse_wrong_lengths(policy: NetworkPolicy, settings: IntegerSettings) -> None:
    if settings.action_scale and not isinstance(policy.actions, BoxActions):
        raise InputError("discrete actions have no scale. Leave out integer.action_scale.")
    offered = len(offered_to(policy))
    for what, name, count in (
        ("observation", "observation_scale", offered),
        ("observation", "observation_offset", offered),
        ("action", "action_scale", policy.actions.family.size),
    ):
        given = len(getattr(settings, name))
        if given not in (0, 1, count):
            raise InputError(
                f"integer.{name} has {given} numbers, and the policy's {what} has {count}. "
                "Give one for each, or one for all."
            )


def constant_inputs(policy: NetworkPolicy, inputs: Floats) -> Flags:
    """Which inputs of the network changed neither in training nor in these rows.

    The normaliser divides those by a tiny σ, so rounding one would look like a vast change.
    """
    columns = inputs[:, : policy.network.inputs]
    low, high = columns.min(0), columns.max(0)
    is_still = high - low <= 4 * np.spacing(np.abs(high))  # a stored mean may differ in a last bit
    was_still = np.abs(policy.network.normaliser.scale.numpy()) * SIGMA_FLOOR > 0.99
    return np.asarray(is_still & was_still)


def observation_scale_and_offset(
    policy: NetworkPolicy, inputs: Floats, settings: IntegerSettings
) -> tuple[Floats, Floats]:
    """`inputs` are those of the network, as it played.

    Chosen scales are powers of two, and at least 1 for whole numbers. A chosen offset is 0 unless
    the input is so far from 0 that its changes would be lost.
    """
    normaliser, frame = policy.network.normaliser, newest_frame(policy)
    mean, gain, limit = (each.numpy()[frame].astype(float) for each in normaliser.buffers())
    seen, offset = inputs[:, frame], _given_offset(policy, settings)
    if settings.observation_scale:
        scale = _for_observed(policy, settings.observation_scale)
        if normaliser.is_set:
            key, names = "integer.observation_scale", policy.observed_names
            remedy = " For a reading far from 0, set integer.observation_offset."
            _refuse_too_fine(np.abs(mean - offset), scale, names, key, "mean", remedy)
        return scale, offset
    low, high = seen.min(0).astype(float), seen.max(0).astype(float)
    is_whole = policy.view(continuous(policy.observation_space).astype(np.float32)) == 0

    def scale_around(centre: Array) -> Array:
        reach = HEADROOM * np.maximum(high - centre, centre - low)
        if normaliser.is_set:
            usual = np.minimum(limit, _USUAL_SIGMAS) / np.abs(gain)
            reach = np.maximum(reach, np.abs(mean - centre) + usual)
        scale = power_of_two(np.where(reach > 0, reach, 1) / HIGHEST)
        return np.where(is_whole, np.maximum(scale, 1), scale)

    if not settings.observation_offset:
        centre, sigma = mean, 1 / np.abs(gain)
        if not normaliser.is_set:
            centre, sigma = (low + high) / 2, seen.std(0, dtype=float)
        plain, fine = scale_around(offset), scale_around(centre)
        is_needed = (sigma > 0) & (sigma < _FEWEST_COUNTS_PER_SIGMA * plain) & (4 * fine <= plain)
        is_needed &= ~constant_inputs(policy, inputs)[frame]
        offset = np.where(is_needed, np.round(centre / fine) * fine, 0).astype(np.float32)
    return scale_around(offset).astype(np.float32), offset


def _given_offset(policy: NetworkPolicy, settings: IntegerSettings) -> Floats:
    return _for_observed(policy, settings.observation_offset or (0,))


def _for_observed(policy: NetworkPolicy, given: Sequence[float]) -> Floats:
    """From one number for all, or one for each element that the policy was offered."""
    offered = offered_to(policy)
    values = np.resize(np.array(given, np.float32), len(offered))
    return values[Interface(offered).places(policy)]


def check_given_scales(
    policy: NetworkPolicy, observed: Floats, actions: Array, settings: IntegerSettings
) -> None:
    """Against rows of the elements that `policy` observes, and of the actions taken on them."""
    names: Sequence[str]
    if settings.action_scale:
        key, names = "integer.action_scale", names_of(policy.action_space)
        largest = np.abs(actions.reshape(len(actions), -1), dtype=float).max(0)
        scale = np.resize(np.array(settings.action_scale, np.float32), len(largest))
        _refuse_too_fine(largest, scale, names, key, "largest value")
        _check_not_too_coarse(largest, scale, names, key)
    if settings.observation_scale:
        key, names = "integer.observation_scale", policy.observed_names
        largest = np.abs(observed - _given_offset(policy, settings), dtype=float).max(0)
        scale = _for_observed(policy, settings.observation_scale)
        _check_not_too_coarse(largest, scale, names, key)
        for i in np.flatnonzero(largest > HIGHEST * scale)[:_MOST_WARNINGS]:
            log.warning(
                "input %s reaches %.4g, and at its %s an int16_t saturates at ±%.4g.",
                *(in_words(names, [i]), largest[i], key, HIGHEST * scale[i]),
            )


def _check_not_too_coarse(largest: Array, scale: Floats, names: Sequence[str], key: str) -> None:
    """A few elements may be below their sensors' resolution, but not all of them."""
    lost = np.flatnonzero((largest > 0) & (largest < scale / 2))
    if not len(lost):
        return
    i = lost[0]
    words = (
        f"at {key}, element {in_words(names, lost.tolist())} would always be 0: the first reaches "
        f"{largest[i]:.4g}, and one count is {scale[i]:.4g}. A scale is the real value of one "
        f"count, so for {scale[i]:.6g} counts to a unit, give {1 / scale[i]:.6g}."
    )
    if len(lost) == (largest > 0).sum():
        raise InputError(words)
    log.warning(words)


def action_scale(actions: BoxActions, largest: Array, given: Sequence[float]) -> Floats:
    """`largest` is each element's, as the policy played."""
    space, names = actions.space, names_of(actions.space)
    if given:
        scale = np.resize(np.array(given, np.float32), len(largest))
        _refuse_too_fine(largest, scale, names, "integer.action_scale", "largest value")
    else:
        bound = np.maximum(np.abs(space.low, dtype=float), np.abs(space.high, dtype=float)).ravel()
        reach = np.minimum(
            bound, np.maximum(HEADROOM * largest, np.abs(actions.offset) + np.abs(actions.scale))
        )
        scale = power_of_two(np.where(reach > 0, reach, 1) / HIGHEST).astype(np.float32)
    if space.dtype.kind == "f":
        return scale
    if given and (scale % 1).any():
        raise InputError("the actions are whole numbers, so integer.action_scale must be one too.")
    return np.maximum(scale, np.float32(1))


def _refuse_too_fine(
    values: Array, scale: Floats, names: Sequence[str], key: str, what: str, remedy: str = ""
) -> None:
    over = np.flatnonzero(values > HIGHEST * scale.astype(float) * (1 + 1e-4))
    if len(over):
        i = over[0]
        raise InputError(
            f"{key} is too fine for element {in_words(names, [i])}: int16_t then reaches "
            f"{HIGHEST * scale[i]:.4g}, and its {what} is {values[i]:.4g}. A scale is the real "
            f"value of one count.{remedy}"
        )
