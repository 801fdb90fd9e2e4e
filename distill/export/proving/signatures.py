"""What an export's result says of its ONNX names, and of how they differ from its teacher's."""

import shlex

from msgspec.structs import replace

from distill.arrays import Tree
from distill.export.onnx_names import flags_for
from distill.export.onnx_routing import elements_of, observed_words
from distill.importers.onnx.policy import OnnxPolicy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.signature import Signature, Tensor
from distill.policies.view import describe_view


def signature_of(teacher: Policy) -> Signature | None:
    """The teacher's, with the elements that it takes in the environment that it is fitted to."""
    signature = teacher.signature
    if signature is None:
        return None
    if _takes_other_values(teacher):
        signature = replace(signature, tensors={})
    elements = elements_of(teacher)
    fits = len(elements) == sum(signature.observations.values())
    if isinstance(teacher, OnnxPolicy):  # indices are not elements, and a lone image stays as it is
        fits &= not teacher.takes_indices and (
            len(signature.observations) > 1 or not teacher.takes_images
        )
    return replace(signature, elements=elements) if fits else signature


def describe_names(signature: Signature, policy: NetworkPolicy, teacher: Policy) -> Tree:
    """`teacher` is the policy itself where it has none, which may have come from ONNX too."""
    theirs = signature_of(teacher)
    whose = "the file that it was read from" if teacher is policy else "its teacher"
    return {
        "inputs": len(signature.elements),
        "observes": observed_words(signature, policy),
        "input_names": signature.input_names,
        "output_names": signature.output_names,
        "state_shapes": {each.input: list(each.shape) for each in signature.states},
        "teacher_input_names": theirs and theirs.input_names,
        "teacher_output_names": theirs and theirs.output_names,
        "names_note": " ".join(_differences(signature, policy, theirs, teacher, whose)) or None
        if theirs
        else None,
    }


def _differences(
    ours: Signature, policy: NetworkPolicy, theirs: Signature, teacher: Policy, whose: str
) -> list[str]:
    """What a program that calls the teacher's file must know before it calls this one."""
    notes, taken = [], elements_of(teacher)
    if (ours.input_names, ours.output_names) != (theirs.input_names, theirs.output_names):
        notes.append(f"The names in {whose} differ. To use those, pass {flags_for(theirs)}.")
    if _takes_other_values(teacher):
        notes.append(f"This file takes flat floats, with discrete values one-hot, unlike {whose}.")
    elif ours.elements != taken and ours.elements_by_input != theirs.elements_by_input:
        space = policy.observation_space
        own, other = (",".join(describe_view(each, space)) for each in (ours.elements, taken))
        notes.append(
            f"This file takes the observation's elements {own}, and {whose} takes {other}. "
            f"A student with --observe {shlex.quote(other)} takes the same."
        )
    tensors = {each.input: Tensor(each.shape) for each in theirs.states} | theirs.tensors
    notes += [
        f"{name} has {tensor} here, and {tensors[name]} in {whose}."
        for name, tensor in ours.tensors.items()
        if tensors.get(name, tensor) != tensor
    ]
    others = [name for name in tensors if name not in (*theirs.input_names, theirs.action)]
    if others:
        notes.append(f"This file does not take {', '.join(others)}, as {whose} does.")
    return notes


def _takes_other_values(teacher: Policy) -> bool:
    return isinstance(teacher, OnnxPolicy) and (teacher.takes_images or teacher.takes_indices)
