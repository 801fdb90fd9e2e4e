"""An ONNX file's names, batch, opset and metadata: as asked, or else as its teacher has them."""

from msgspec.structs import replace

from distill.errors import InputError
from distill.export.controller.robot import Robot
from distill.export.interface import Interface, elements_of
from distill.export.onnx import mjlab
from distill.export.onnx.model import lowest_opset
from distill.export.onnx.names import signature_for
from distill.export.onnx.writing import HIGHEST_OPSET
from distill.export.replaced import Replaced, makers_names
from distill.export.request import ANY_BATCH, Request
from distill.importers.onnx.policy import OnnxPolicy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.signature import BATCH, Signature, Tensor


def named_as_asked(
    request: Request, policy: NetworkPolicy, replaced: Replaced, elements: tuple[int, ...]
) -> Signature:
    """A tensor with the name of one of the teacher's has that one's layout."""
    like = _layout_of(replaced)
    return signature_for(policy, request.input_names, request.output_names, like, elements)


def with_batch_and_opset(
    signature: Signature, request: Request, policy: NetworkPolicy, batch: int | str | None
) -> Signature:
    """`batch` is the default. The signature's own opset and other outputs are its teacher's."""
    lowest, others = lowest_opset(policy, request.int8), signature.others
    if request.opset is not None and request.opset < lowest:
        raise InputError(f"this policy needs an --opset of at least {lowest}.")
    asked, batch = request.batch, batch or BATCH
    if asked == ANY_BATCH:
        signature, asked = _with_batch_axes(signature), batch if isinstance(batch, str) else BATCH
    elif asked is not None:
        asked = 1
    # The nodes that are taken over from the teacher are written for its batch and its opset.
    theirs = signature.opset or 0
    if (
        asked in (None, batch)
        and request.opset in (None, theirs)
        and lowest <= theirs <= HIGHEST_OPSET
    ):
        lowest = theirs if others.independent else lowest
    else:
        others = replace(others, independent=b"")
    return replace(signature, batch=asked or batch, opset=request.opset or lowest, others=others)


def with_metadata(
    signature: Signature, replaced: Replaced, interface: Interface, robot: Robot | None
) -> tuple[Signature, str]:
    """The teacher's, or else mjlab's for a robot. Also a note on what those keys cannot state."""
    theirs, note = replaced.signature, ""
    if theirs and theirs.format == "onnx" and replaced.interface:
        metadata = theirs.metadata
        if mjlab.TERMS_KEY in metadata and interface.elements != replaced.interface.elements:
            metadata = {
                key: text for key, text in metadata.items() if not mjlab.is_of_observation(key)
            }
            note = f"It leaves out the metadata on the observation of {replaced.words}."
            if robot:
                names = makers_names(robot, mjlab.config_in(theirs.metadata))
                keys, note = mjlab.observation_keys(robot, interface.elements, names)
                metadata |= keys
        return replace(signature, metadata=metadata), note
    if robot is None:
        return signature, ""
    (joints, of_joints), (terms, note) = (
        mjlab.joint_keys(robot),
        mjlab.observation_keys(robot, interface.elements),
    )
    return replace(signature, metadata=joints | terms), f"{note} {of_joints}".strip()


def _layout_of(replaced: Replaced) -> Signature | None:
    """The teacher's signature, with the elements that each of its inputs takes, where known."""
    signature, teacher = replaced.signature, replaced.policy
    if signature is None or signature.format != "onnx":
        return None
    if replaced.takes_other_values:
        signature = replace(signature, tensors={})
    elements = elements_of(teacher)
    fits = len(elements) == sum(signature.observations.values())
    if isinstance(teacher, OnnxPolicy):  # indices are not elements, and a lone image stays as it is
        fits &= not teacher.takes_indices and (
            len(signature.observations) > 1 or not teacher.takes_images
        )
    return replace(signature, elements=elements) if fits else signature


def _with_batch_axes(signature: Signature) -> Signature:
    tensors = dict(signature.tensors)
    for name in (*signature.input_names, signature.action):
        if BATCH not in tensors[name].shape:
            tensors[name] = Tensor((BATCH, *tensors[name].shape), tensors[name].dtype)
    states = tuple(replace(each, shape=tensors[each.input].shape) for each in signature.states)
    return replace(signature, tensors=tensors, states=states)
