"""What an export's result says of its ONNX names, and of how they differ from its teacher's."""

from distill.arrays import Tree
from distill.envs.spaces import flat_size
from distill.export.onnx_names import flags_for
from distill.importers.onnx.policy import OnnxPolicy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.signature import Signature
from distill.policies.view import describe_view


def describe_names(signature: Signature, policy: NetworkPolicy, teacher: Policy) -> Tree:
    """`teacher` is the policy itself where it has none, which may have come from ONNX too."""
    theirs = teacher.signature
    whose = "the file that it was read from" if teacher is policy else "its teacher"
    return {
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
    notes, taken = [], _elements(teacher)
    if (ours.input_names, ours.output_names) != (theirs.input_names, theirs.output_names):
        notes.append(f"The names in {whose} differ. To use those, pass {flags_for(theirs)}.")
    if isinstance(teacher, OnnxPolicy) and (teacher.takes_images or teacher.takes_indices):
        notes.append(f"This file takes flat floats, with discrete values one-hot, unlike {whose}.")
    elif _elements(policy) != taken:
        space = policy.observation_space
        own, other = (",".join(describe_view(each, space)) for each in (_elements(policy), taken))
        notes.append(
            f"This file takes the observation's elements {own}, and {whose} takes {other}. "
            f"A student with --observe {other} takes the same."
        )
    shapes = {each.input: each.shape for each in theirs.states}
    notes += [
        f"{each.input} has the shape {_text(each.shape)} here, and {_text(shapes[each.input])} in "
        f"{whose}."
        for each in ours.states
        if shapes.get(each.input, each.shape) != each.shape
    ]
    return notes


def _elements(policy: Policy) -> tuple[int, ...]:
    columns = getattr(policy, "columns", None)
    return tuple(
        range(flat_size(policy.observation_space)) if columns is None else columns.tolist()
    )


def _text(shape: tuple[int | str, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"
