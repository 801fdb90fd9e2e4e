"""The signature of an ONNX file that is called exactly as its teacher's file is."""

import numpy as np
from msgspec.structs import replace

from distill.export.interface import Interface, Output
from distill.export.onnx.names import action_tensor, state_shapes
from distill.export.onnx.writing import independent_part
from distill.policies.network_policy import NetworkPolicy
from distill.policies.signature import BATCH, Signature, StateTensor, Tensor


def in_place_of(
    theirs: Signature, teachers: Interface, policy: NetworkPolicy, ours: Interface
) -> Signature:
    """The teacher's signature, changed only where the student leaves no choice."""
    tensors, sizes = dict(theirs.tensors), dict(theirs.observations)
    if (ours.elements, ours.takes_indices) != (teachers.elements, teachers.takes_indices):
        sizes = _sizes_of_inputs(replace(theirs, elements=teachers.elements), teachers, ours)
        for name, size in sizes.items():
            if theirs.observations.get(name) != size or teachers.takes_indices:
                tensors[name] = _flat(tensors[name], size)
    if ours.output is Output.ACTION and not _can_hold(tensors[theirs.action], policy):
        tensors[theirs.action] = action_tensor(policy)
    states = _states(theirs, policy)
    for each in states:
        if each not in theirs.states:
            tensors[each.input] = Tensor(each.shape)
    others = theirs.others
    if others.order:
        added = [each.output for each in states if each.output not in others.order]
        others = replace(others, order=(*others.order, *added))
    return replace(
        theirs,
        observations=sizes,
        states=states,
        tensors=tensors,
        elements=ours.elements,
        others=others,
    )


def without_lost_outputs(signature: Signature) -> Signature:
    """Such as the teacher's value or σ, which a student does not have."""
    others = signature.others
    kept = [each.name for each in independent_part(others).output]
    given = {*signature.output_names, *others.sampled, *kept}
    order = tuple(name for name in others.order if name in given)
    return replace(signature, others=replace(others, order=order))


def _sizes_of_inputs(theirs: Signature, teachers: Interface, ours: Interface) -> dict[str, int]:
    """Each of the teacher's inputs keeps the elements that the student takes.

    One that is left with none is ignored. If the student takes more, the first input has it all.
    """
    taken = set(ours.elements)
    if teachers.takes_indices or not taken <= set(theirs.elements):
        return {next(iter(theirs.observations)): len(ours.elements)}
    kept = {name: len(taken & set(each)) for name, each in theirs.elements_by_input.items()}
    return {name: size for name, size in kept.items() if size}


def _flat(tensor: Tensor, size: int) -> Tensor:
    shape = (BATCH, size) if BATCH in tensor.shape else (size,)
    return Tensor(shape, tensor.dtype if np.dtype(tensor.dtype).kind == "f" else "float32")


def _can_hold(tensor: Tensor, policy: NetworkPolicy) -> bool:
    dtype, own = np.dtype(tensor.dtype), policy.action_space.dtype
    truncates = dtype.kind != "f" and own is not None and own.kind == "f"
    return tensor.size == action_tensor(policy).size and not truncates


def _states(theirs: Signature, policy: NetworkPolicy) -> tuple[StateTensor, ...]:
    """The student's state lies at the start of the teacher's tensors, if those have room for it."""
    are_floats = all(theirs.tensors[each.input].dtype == "float32" for each in theirs.states)
    room = sum(each.size for each in theirs.states) if are_floats else 0
    if policy.state_size <= room:
        return theirs.states
    names = [(each.input, each.output) for each in theirs.states]
    taken = {*theirs.tensors, *theirs.all_outputs}
    if not names:
        prefix = "student_" if taken & {"state_in", "state_out"} else ""
        names = [(f"{prefix}state_in", f"{prefix}state_out")]
    shapes = state_shapes(policy, [name for name, _ in names], theirs)
    return tuple(StateTensor(*pair, shape) for pair, shape in zip(names, shapes, strict=True))
