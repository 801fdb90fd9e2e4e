"""What an exported file takes and gives, where that is not just its policy's inputs and action.

A file that takes its teacher's place has the teacher's interface, so that no program changes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from distill.arrays import Array
from distill.envs.spaces import as_indices, flat_size, group_sizes
from distill.export import operations as ops
from distill.importers.onnx.policy import OnnxPolicy
from distill.policies.actions import BoxActions
from distill.policies.fitting import are_normalized
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.signature import Gives
from distill.policies.view import members


class Output(Enum):
    ACTION = "the action"
    NORMALIZED = "the action, scaled so that −1 to 1 spans its box"
    LOGITS = "a score for each choice"
    PROBABILITIES = "a probability for each choice"
    LOG_PROBABILITIES = "a log-probability for each choice"


SCORES: dict[Output, Gives] = {
    Output.LOGITS: "",
    Output.PROBABILITIES: "probabilities",
    Output.LOG_PROBABILITIES: "log_probabilities",
}


@dataclass(frozen=True)
class Interface:
    elements: tuple[int, ...]  # of the flat observation, in the order that the file takes them
    output: Output = Output.ACTION
    takes_indices: bool = False  # a discrete value is then one element, and not one-hot
    keeps_axis: bool = field(default=False, compare=False)  # one choice is [batch, 1], not [batch]
    box: BoxActions | None = field(default=None, compare=False)  # that a NORMALIZED output spans

    @classmethod
    def of(cls, policy: Policy) -> "Interface":
        """That of the policy's own action, and of the inputs that its user gave it."""
        return cls(offered_to(policy))

    @classmethod
    def of_file(cls, policy: Policy, action_space: Space | None) -> "Interface":
        """That of the file which it was read from, in an environment with these actions, if any."""
        signature = policy.signature
        assert signature is not None
        action = signature.tensors.get(signature.action)
        keeps_axis = action is not None and len(action.shape) > 1
        interface = cls(elements_of(policy), _output_of(policy), keeps_axis=keeps_axis)
        if set(interface.elements) <= set(signature.elements):  # which only our own files state
            interface = replace(interface, elements=signature.elements)
        if isinstance(policy, OnnxPolicy) and policy.takes_indices:
            columns = range(policy.size) if policy.columns is None else policy.columns.tolist()
            interface = replace(interface, elements=tuple(columns), takes_indices=True)
        is_normalized = are_normalized(policy.assumptions) or signature.gives == "normalized"
        if isinstance(action_space, Box) and is_normalized:
            box = BoxActions.spanning(action_space)
            return replace(interface, output=Output.NORMALIZED, box=box)
        return interface

    def places(self, policy: Policy) -> list[int]:
        """Where each of the policy's inputs lies among the file's."""
        places = {element: place for place, element in enumerate(self.elements)}
        if self.takes_indices:
            columns = _as_one_hot(policy.observation_space)[0]
            return [places[columns[element]] for element in elements_of(policy)]
        return [places[element] for element in elements_of(policy)]

    def before(self, policy: Policy) -> Iterator[ops.Operation]:
        """From the file's inputs to the policy's."""
        places = self.places(policy)
        if places != list(range(len(self.elements))):
            yield ops.Pick(places)
        if self.takes_indices:
            categories = np.array(_as_one_hot(policy.observation_space)[1], np.float32)
            yield ops.OneHot(categories[list(elements_of(policy))])

    def after(self) -> Iterator[ops.Operation]:
        """From the policy's action to the file's output."""
        if self.box:
            yield from (ops.Add(-self.box.offset), ops.Multiply(np.reciprocal(self.box.scale)))
        elif self.output is not Output.ACTION:
            yield ops.GiveScores(SCORES[self.output])

    def inputs(self, policy: Policy, observed: Array, unused: float = 0) -> Array:
        """The file's inputs [batch, n], from the policy's."""
        if self.takes_indices:
            flat = np.zeros((len(observed), flat_size(policy.observation_space)), observed.dtype)
            flat[:, elements_of(policy)] = observed
            return as_indices(policy.observation_space, flat)[:, self.elements]
        if self.elements == elements_of(policy):
            return observed
        inputs = np.full((len(observed), len(self.elements)), unused, observed.dtype)
        inputs[:, self.places(policy)] = observed
        return inputs

    def actions(self, policy: Policy, outputs: Array) -> Array:
        """The flat actions that the file's outputs [batch, m] stand for."""
        if self.output is Output.ACTION:
            return outputs
        if self.box:
            return self.box.scaled(outputs)
        return policy.actions(policy.actions.family.mode(outputs)).reshape(len(outputs), -1)


def interface_for(
    policy: Policy,
    teachers: Interface | None,
    replaces_it: bool,
    full_input: bool,
    used_input: bool = False,
) -> Interface:
    """A file that `replaces_it` has the format of its teacher's, whose interface is `teachers`."""
    own = elements_of(policy) if used_input else offered_to(policy)
    whole = tuple(range(flat_size(policy.observation_space)))
    seen, elements = set(own), whole if full_input else own
    if teachers is None:
        return Interface(elements)
    if teachers.takes_indices:
        places = _as_one_hot(policy.observation_space)[0]
        if replaces_it and len(seen) == len(whole) and set(teachers.elements) == set(places):
            return teachers
    elif seen <= set(teachers.elements):
        if full_input:
            elements = teachers.elements
        elif replaces_it:
            elements = tuple(each for each in teachers.elements if each in seen)
    if replaces_it:
        return replace(teachers, elements=elements, takes_indices=False)
    return Interface(elements)


def elements_of(policy: Policy) -> tuple[int, ...]:
    """Those of the flat observation that the policy takes, in its order."""
    columns = getattr(policy, "columns", None)
    return tuple(
        range(flat_size(policy.observation_space)) if columns is None else columns.tolist()
    )


def offered_to(policy: Policy) -> tuple[int, ...]:
    """The elements that the user gave the policy, of which a search may have kept only some."""
    offered = policy.architecture.offered if isinstance(policy, NetworkPolicy) else None
    return offered or elements_of(policy)


def _output_of(policy: Policy) -> Output:
    signature, space = policy.signature, policy.action_space
    if signature is None:
        return Output.ACTION
    tensor = signature.tensors.get(signature.action)
    has_choices = isinstance(space, Discrete | MultiDiscrete)
    if has_choices and tensor is not None and tensor.size != policy.actions.family.size:
        return next(kind for kind, gives in SCORES.items() if gives == signature.gives)
    return Output.ACTION


def _as_one_hot(space: Space) -> tuple[list[int], list[float]]:
    """For each flat element: its place where discrete values are indices, and its category."""
    places, categories, place = [], [], 0
    for _, member, span in members(space):
        if isinstance(member, Discrete | MultiDiscrete):
            for size, start in zip(group_sizes(member), np.ravel(member.start), strict=True):
                places += [place] * size
                categories += [float(start + i) for i in range(size)]
                place += 1
        elif not isinstance(member, Dict | Tuple):
            places += range(place, place + len(span))
            categories += [np.nan] * len(span)
            place += len(span)
    return places, categories
