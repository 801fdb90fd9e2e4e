"""An exported file in memory, with what runs it on this machine."""

from dataclasses import dataclass

from distill.arrays import Array
from distill.export.building.samples import Samples
from distill.export.controller.onnx_file import OnnxController
from distill.export.controller.program import ControllerProgram
from distill.export.controller.steps import SimulatedSteps
from distill.export.integer.program import IntegerProgram
from distill.export.integer.reference import IntegerInterpreter
from distill.export.onnx.runner import OnnxRunner
from distill.export.program import Program
from distill.export.runners import CController, CRunner
from distill.export.torchscript.runner import TorchScriptRunner

Host = OnnxRunner | TorchScriptRunner | CRunner


@dataclass(frozen=True)
class BuiltController:
    program: ControllerProgram
    runner: CController | OnnxController
    steps: SimulatedSteps
    largest_error: float  # of its targets, over those steps


@dataclass(frozen=True)
class Built:
    program: Program
    content: bytes
    host: Host | None  # runs its network; None for a header, if there is no compiler
    c_name: str | None = None
    controller: BuiltController | None = None

    @property
    def runner(self) -> Host | IntegerInterpreter | None:
        """What plays it, from floats to floats. An integer file has the same bits as this."""
        if isinstance(self.program, IntegerProgram):
            return IntegerInterpreter(self.program)
        return self.host

    def arguments(self, samples: Samples) -> tuple[Array, Array]:
        """The observations and states, in the type that the file's own function takes."""
        observations, program = self.program.policy.view(samples.observations), self.program
        if isinstance(program, IntegerProgram):
            return program.to_integers(observations), program.state_to_integers(samples.states)
        return observations, samples.states
