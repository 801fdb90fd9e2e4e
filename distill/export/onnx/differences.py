"""How an ONNX file is called differently from the one that it takes the place of."""

import shlex
from collections.abc import Iterator

from distill.export.replaced import Replaced
from distill.policies.masks import MASKS
from distill.policies.signature import BATCH, Signature, Tensor


def lost_outputs(ours: Signature, theirs: Signature) -> list[str]:
    """Those beside the action and the state."""
    kept = {*ours.all_outputs, *theirs.output_names}
    return [name for name in theirs.all_outputs if name not in kept]


def differences(ours: Signature, replaced: Replaced, has_own_names: bool) -> Iterator[str]:
    """What a program that calls the teacher's file must know before it calls this one."""
    theirs, whose = replaced.signature, replaced.words
    assert theirs is not None
    added = [each for each in ours.states if each.input not in theirs.input_names]
    if has_own_names and (ours.input_names, ours.output_names) != (
        theirs.input_names,
        theirs.output_names,
    ):
        yield f"The names in {whose} differ. To use those, pass {_flags_for(theirs)}, or no names."
    elif added:
        yield (
            f"Unlike {whose}, it has memory. Give {added[0].input} zeros at an episode's start, "
            f"and then the last {added[0].output}."
        )
    tensors = {each.input: Tensor(each.shape) for each in theirs.states} | theirs.tensors
    for name, tensor in ours.tensors.items():
        here, there = _declared(tensor, ours), _declared(tensors.get(name, tensor), theirs)
        # A run of an earlier release does not have its teacher's batch.
        if name in tensors and (here != there if theirs.batch else tensor != tensors[name]):
            paired = [each.output for each in ours.states if each.input == name]
            names = f"{name} has" if not paired else f"{name}, like {paired[0]}, has"
            yield f"{names} {here} here, and {there} in {whose}."
    renamed = theirs.input_names if has_own_names else ()
    missing = [name for name in theirs.all_inputs if name not in (*ours.all_inputs, *renamed)]
    if missing:
        yield f"This file does not take {', '.join(missing)}, as {whose} does."
    elif MASKS in replaced.policy.assumptions.known:
        yield f"It takes the action masks of {whose}, but ignores them."
    lost = lost_outputs(ours, theirs)
    if lost:
        yield f"It lacks {', '.join(lost)}, so a program that reads such an output will fail."
        if any(theirs.all_outputs.index(name) < len(ours.all_outputs) for name in lost):
            yield "The later outputs move up, so read them by name."
    if theirs.opset and ours.opset and ours.opset > theirs.opset:
        yield f"Its opset is {ours.opset}, which is newer than the {theirs.opset} of {whose}."


def _declared(tensor: Tensor, signature: Signature) -> Tensor:
    batch = signature.batch if isinstance(signature.batch, int) else BATCH
    return Tensor(tuple(batch if dim == BATCH else dim for dim in tensor.shape), tensor.dtype)


def _flags_for(signature: Signature) -> str:
    inputs, sizes = signature.input_names, signature.observations
    if len(sizes) > 1:
        inputs = [f"{name}={sizes[name]}" if name in sizes else name for name in inputs]
    quoted = (shlex.quote(",".join(names)) for names in (inputs, signature.output_names))
    return "--input-names {} --output-names {}".format(*quoted)
