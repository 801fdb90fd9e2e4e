"""Signs, in a sample of a policy's steps, that it is not being run as it was in training."""

from contextlib import suppress

import numpy as np
from gymnasium import Space

from distill.arrays import Array, Floats
from distill.envs.spaces import is_only_a_clip
from distill.errors import InputError
from distill.importers.chain_policy import ChainPolicy
from distill.importers.onnx.policy import OnnxPolicy
from distill.importers.torchscript.graph import GraphPolicy
from distill.names import in_words, names_of, terms
from distill.policies import fitting
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy

_FAR_SIGMAS, _FAR_SHARE = 6.0, 0.25  # an input is suspect if it is this far out this often
_NARROW_SIGMAS = 0.1  # of the stored σ
_CLIPPED_SHARE = 0.25  # an action is suspect if the box clips it this often
_NEARLY_ONE, _ROUNDING = 0.95, 1e-3
_REPEATED_CALLS = 256


def has_hidden_memory(policy: Policy, observations: Floats, state: Floats) -> bool:
    """Whether its actions change when the same observations come in another order."""
    rows = np.unique(np.linspace(0, len(observations) - 1, _REPEATED_CALLS).astype(int))
    first = policy.forward(observations[rows], state[rows])[0]
    again = policy.forward(observations[rows[::-1]], state[rows[::-1]])[0]
    return not np.allclose(first, again[::-1], atol=_ROUNDING)


def has_unknown_units(policy: Policy) -> bool:
    """Whether nothing but a default says that its outputs are in the action box's units."""
    assumptions = policy.assumptions
    return (
        isinstance(policy.actions, BoxActions)
        and assumptions.known.get(fitting.ACTIONS) == fitting.RAW
        and fitting.ACTIONS not in assumptions.given
        and not is_only_a_clip(policy.action_space)
    )


def may_lack_rescaling(policy: Policy) -> bool:
    """Whether its units are unknown, and rescaling ±1 to the action box would change them."""
    actions = policy.actions
    if not (has_unknown_units(policy) and isinstance(actions, BoxActions)):
        return False
    box = actions.space
    return box.is_bounded() and not (np.allclose(box.low, -1) and np.allclose(box.high, 1))


def stays_within_one(policy: Policy, observations: Floats, state: Floats) -> bool:
    """Whether its outputs reach ±1 and never pass it, though the box has other bounds."""
    outputs, low, high = _outputs_and_bounds(policy, observations, state)
    if isinstance(
        policy, OnnxPolicy | ChainPolicy | GraphPolicy
    ):  # large inputs saturate a last tanh
        with suppress(InputError):  # an input of bytes or indices cannot be so large
            far = _outputs_and_bounds(policy, np.float32(100) * observations[::8], state[::8])[0]
            outputs = np.vstack([outputs, far])
    # A policy in the units of a box such as 0 to 1 also reaches 1, but stays within the box.
    is_wider = low.min() < -1 - _ROUNDING or high.max() > 1 + _ROUNDING
    is_outside = ((outputs < low - _ROUNDING) | (outputs > high + _ROUNDING)).any()
    return bool((is_wider or is_outside) and _NEARLY_ONE < np.abs(outputs).max() < 1 + _ROUNDING)


def often_clipped(
    policy: Policy, observations: Floats, state: Floats, role: str = "policy"
) -> str | None:
    """Sentences on an output that the action box often clips, if there is one."""
    outputs, low, high = _outputs_and_bounds(policy, observations, state)
    clipped = ((outputs < low - _ROUNDING) | (outputs > high + _ROUNDING)).mean(0)
    if clipped.max() <= _CLIPPED_SHARE:
        return None
    return (
        f"the action box, {low.min():.3g} to {high.max():.3g}, clips element {clipped.argmax()} of "
        f"the {role}'s action in {clipped.max():.0%} of steps; its outputs run from "
        f"{outputs.min():.3g} to {outputs.max():.3g}. Likely: it was trained with a wider box, or "
        "with a tanh, scale or offset after its output."
    )


def _outputs_and_bounds(
    policy: Policy, observations: Floats, state: Floats
) -> tuple[Array, Array, Array]:
    """Its actions before the box clips them, and the box's lower and upper bounds."""
    actions, limit = policy.actions, fitting.clip_limit(policy.assumptions)
    assert isinstance(actions, BoxActions)
    unclipped = policy.choose(policy.forward(observations, state)[0], None)
    outputs = actions.scaled(unclipped).clip(-limit, limit)
    return outputs, actions.space.low.ravel(), actions.space.high.ravel()


class InputStatistics:
    """A policy's inputs in σ from their stored means. It has none if it stores no statistics."""

    def __init__(self, policy: Policy, space: Space, observations: Floats, state: Floats) -> None:
        self.sigmas = np.zeros((len(observations), 0), np.float32)
        self.names: list[str] = []  # a history's inputs have none
        if not (isinstance(policy, NetworkPolicy) and policy.network.normaliser.is_set):
            return
        network = policy.network
        inputs = policy.features(observations, state)[0][:, : network.inputs]
        mean, scale, _ = (buffer.cpu().numpy() for buffer in network.normaliser.buffers())
        self.sigmas = (inputs - mean) * scale
        if network.is_mlp:  # an input without weights, such as a zeroed force, does no harm
            self.sigmas[:, ~network.linears[0].weight.any(0).cpu().numpy()] = np.nan
        if names_of(space) and network.inputs == policy.observed:
            self.names = policy.view(np.array(names_of(space))).tolist()

    def far_inputs(self, role: str) -> str | None:
        """Sentences on the inputs that often lie far from their means, if there are any."""
        sizes = np.abs(self.sigmas)
        far = np.flatnonzero((sizes > _FAR_SIGMAS).mean(0) > _FAR_SHARE)
        if not len(far):
            return None
        cause = (
            "another scale, sign or order of terms than in its training"
            if self.names
            else "the statistics of another run (--normalizer), or another version of the "
            "environment, or other arguments or wrappers than in its training"
        )
        listed = in_words(self.names, far.tolist())
        return (
            f"the {role}'s inputs ({listed}) lie far outside its stored statistics "
            f"(up to {sizes[:, far].max():.3g} σ). Likely: {cause}."
        )

    def narrow_term(self, role: str) -> str | None:
        """Sentences on a robot's term that varies far less than in training, if one does."""
        spans = terms(self.names).items()
        spreads = {term: self.sigmas[:, span].std(0).max() for term, span in spans}
        narrow = [term for term in spreads if spreads[term] < _NARROW_SIGMAS and term != "gravity"]
        if len(narrow) != 1 or narrow == ["command"]:  # the robot may simply stand, or lie
            return None
        return (
            f"the {role}'s input {narrow[0]} varies only {spreads[narrow[0]]:.2g} times as much "
            "as in its stored statistics. Likely: too small a scale on that term."
        )
