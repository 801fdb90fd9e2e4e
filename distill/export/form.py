"""The form of an exported file: its format, what it takes and gives, and any controller."""

from dataclasses import dataclass, replace

from distill.errors import InputError
from distill.export.controller.lowering import lower_controller
from distill.export.controller.onnx_file import controller_signature
from distill.export.controller.program import ControllerProgram
from distill.export.controller.robot import Robot, robot_in
from distill.export.interface import Interface, interface_for
from distill.export.onnx.choosing import named_as_asked, with_batch_and_opset, with_metadata
from distill.export.onnx.drop_in import in_place_of, without_lost_outputs
from distill.export.replaced import Replaced
from distill.export.request import Format, Request
from distill.policies.network_policy import NetworkPolicy
from distill.policies.signature import Signature
from distill.problem.problem import Problem


@dataclass(frozen=True)
class Form:
    format: Format
    interface: Interface  # of the network
    c_name: str | None = None  # the prefix of a header's names
    signature: Signature | None = None  # of an ONNX file
    robot: Robot | None = None
    controller: ControllerProgram | None = None
    note: str = ""  # why a robot's header has no controller, or what its metadata leaves out

    @property
    def has_float16(self) -> bool:
        """In an input or the output, as its teacher has."""
        tensors = self.signature.tensors.values() if self.signature else ()
        return any(each.dtype == "float16" for each in tensors)

    @classmethod
    def of(
        cls, request: Request, policy: NetworkPolicy, problem: Problem | None, replaced: Replaced
    ) -> "Form":
        robot, why_not = robot_in(problem.sources.values() if problem else ())
        if request.controller and robot is None:
            why_not = why_not or "it has no robot's task file. Name one with --env"
            raise InputError(f"the policy has no controller, since {why_not}.")
        theirs, kind = replaced.signature, request.format
        is_alike = theirs is not None and theirs.format == kind.value
        replaces_it = is_alike and not (request.has_names or request.controller)
        interface = interface_for(
            policy, replaced.interface, replaces_it, request.full_input, request.used_input
        )
        if kind is Format.C:
            controller = lower_controller(robot, policy, interface.elements) if robot else None
            note = why_not and f"It has no controller, since {why_not}."
            return cls(kind, interface, request.c_name, None, robot, controller, note)
        if kind is Format.TORCHSCRIPT:
            return cls(kind, interface, robot=robot)
        if robot and request.controller:
            controller = lower_controller(robot, policy, interface.elements)
            signature = controller_signature(controller, policy.state_size)
            signature = with_batch_and_opset(signature, request, policy, batch=1)
            return cls(kind, interface, None, signature, robot, controller)
        if theirs and replaced.interface and replaces_it:
            signature = in_place_of(theirs, replaced.interface, policy, interface)
        else:
            signature = named_as_asked(request, policy, replaced, interface.elements)
            interface = replace(interface, elements=signature.elements)
        batch = theirs.batch if theirs and is_alike else None
        signature = with_batch_and_opset(
            signature, request, policy, batch or (1 if robot else None)
        )
        signature, note = with_metadata(without_lost_outputs(signature), replaced, interface, robot)
        return cls(kind, interface, None, signature, robot, None, note)
