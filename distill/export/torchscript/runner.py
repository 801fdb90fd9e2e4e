"""Running an exported TorchScript file as its users will, through `torch.jit.load`."""

import io

import torch

from distill.arrays import Array, Floats
from distill.export.program import Program
from distill.export.timing import microseconds_per_call
from distill.export.torchscript.module import to_torchscript, without_deprecations


class TorchScriptRunner:
    name = "TorchScript"

    def __init__(self, program: Program) -> None:
        self.program, self.model = program, to_torchscript(program)
        with without_deprecations():
            self.module = torch.jit.load(io.BytesIO(self.model))

    def act(self, observations: Floats, state: Floats) -> tuple[Array, Floats]:
        program, self.module.memory = self.program, torch.tensor(state)
        outputs = self.module(torch.tensor(program.as_inputs(observations))).numpy()
        actions = program.interface.actions(program.policy, outputs.reshape(len(state), -1))
        return actions, self.module.memory.numpy()

    def microseconds(self, observations: Floats, state: Floats) -> float:
        inputs = torch.tensor(self.program.as_inputs(observations[:1]))
        self.module.reset()
        return microseconds_per_call(lambda: self.module(inputs))
