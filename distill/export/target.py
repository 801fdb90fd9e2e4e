"""A header on a microcontroller's instruction set: its outputs, and what one action costs."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from distill.arrays import Array, Floats
from distill.export.cores import CORES, CrossCompiler
from distill.export.program import Program
from distill.runs.shapes import TargetCost

if TYPE_CHECKING:
    from distill.export.emulator import Call

_MOST_INSTRUCTIONS = 3_000_000  # emulated in all, once one call has ended
_INSTALL = "pip install ziglang unicorn pyelftools"


def why_unavailable(core: str) -> str | None:
    if not (find_spec("unicorn") and find_spec("elftools")):
        return f"there is no emulator; install the `target` extra: {_INSTALL}"
    if CrossCompiler.find(CORES[core]) is None:
        return f"there is no cross compiler; install {CORES[core].programs[0]}, or: {_INSTALL}"
    return None


class _EmulatedFunction:
    """One function of a header, linked with only what it needs."""

    def __init__(self, core: str, header: str, prefix: str, function: str) -> None:
        from distill.export.emulator import Emulator  # it needs the extra

        self.core, self.prefix = CORES[core], prefix
        compiler = CrossCompiler.find(self.core)
        assert compiler is not None
        main = f'#define {prefix.upper()}_API\n#include "policy.h"\n'
        elf = compiler.link({"policy.h": header, "main.c": main}, f"{prefix}_{function}")
        self.emulator, self.compiler = Emulator(self.core, elf), compiler.name
        self.instructions, self.stack_bytes = 0, 0

    def call(self, buffers: list[bytes]) -> "Call":
        call = self.emulator.call(buffers)
        self.instructions = max(self.instructions, call.instructions)
        self.stack_bytes = max(self.stack_bytes, call.stack_bytes)
        return call

    def cost(self, clock_mhz: float = 0) -> TargetCost:
        """The most that one call has taken so far."""
        least = self.instructions / self.core.issue_width / clock_mhz if clock_mhz else None
        linked = [f for f in self.emulator.functions if not f.startswith(f"{self.prefix}_")]
        return TargetCost(
            name=self.core.name,
            compiler=self.compiler,
            flash_bytes=self.emulator.flash_bytes,
            stack_bytes=self.stack_bytes,
            instructions=self.instructions,
            library_functions=linked,
            clock_mhz=clock_mhz or None,
            least_microseconds=least,
        )


class TargetRunner(_EmulatedFunction):
    def __init__(self, core: str, header: str, program: Program, name: str) -> None:
        super().__init__(core, header, name, program.act_name)
        self.program, self.name = program, f"an emulated {core}"

    def act(self, observations: Array, state: Array) -> tuple[Array, Array]:
        """As `CRunner.act`. If the policy is costly, it gives only the first rows."""
        program, actions, states, spent = self.program, [], [], 0
        for observation, memory in zip(program.as_inputs(observations), state, strict=True):
            before = [each.astype(program.value_dtype).tobytes() for each in (memory, observation)]
            blank = np.zeros(program.action_size, program.action_dtype).tobytes()
            call = self.call([*filter(None, before), blank])
            action = np.frombuffer(call.buffers[-1], program.action_dtype)
            actions.append(np.array([call.result], action.dtype) if program.is_discrete else action)
            states.append(
                np.frombuffer(call.buffers[0] if len(memory) else b"", program.value_dtype)
            )
            spent = spent + call.instructions
            if spent > _MOST_INSTRUCTIONS:
                break
        return np.array(actions), np.array(states)


class TargetController(_EmulatedFunction):
    def __init__(self, core: str, header: str, name: str, joints: int, state_size: int) -> None:
        super().__init__(core, header, name, "control")
        self.name = f"the controller on an emulated {core}"
        self.joints, self.state_size = joints, state_size

    def control(self, readings: Floats, state: Floats) -> tuple[Floats, Floats]:
        targets, states, blank = [], [], bytes(4 * self.joints)
        for sensors, memory in zip(readings, state, strict=True):
            after, _, *given = self.call(
                [memory.tobytes(), sensors.tobytes(), blank, blank]
            ).buffers
            targets.append(np.frombuffer(b"".join(given), np.float32))
            states.append(np.frombuffer(after, np.float32))
        return np.array(targets), np.array(states)
