"""A header on a microcontroller's instruction set: its outputs, and what one action costs."""

from importlib.util import find_spec

import numpy as np

from distill.arrays import Array
from distill.export.cores import CORES, CrossCompiler
from distill.export.program import Program
from distill.runs.shapes import TargetCost

_MOST_INSTRUCTIONS = 3_000_000  # emulated in all, once one call has ended
_INSTALL = "pip install ziglang unicorn pyelftools"


def why_unavailable(core: str) -> str | None:
    if not (find_spec("unicorn") and find_spec("elftools")):
        return f"there is no emulator; install the `target` extra: {_INSTALL}"
    if CrossCompiler.find(CORES[core]) is None:
        return f"there is no cross compiler; install {CORES[core].programs[0]}, or: {_INSTALL}"
    return None


class TargetRunner:
    def __init__(self, core: str, header: str, program: Program, name: str) -> None:
        from distill.export.emulator import Emulator  # it needs the extra

        self.core, self.program, self.prefix, self.name = (
            CORES[core],
            program,
            name,
            f"an emulated {core}",
        )
        compiler = CrossCompiler.find(self.core)
        assert compiler is not None
        sources = {
            "policy.h": header,
            "main.c": f'#define {name.upper()}_API\n#include "policy.h"\n',
        }
        self.emulator = Emulator(self.core, compiler.link(sources, f"{name}_{program.act_name}"))
        self.compiler, self.instructions, self.stack_bytes = compiler.name, 0, 0

    def act(self, observations: Array, state: Array) -> tuple[Array, Array]:
        """As `CRunner.act`. If the policy is costly, it gives only the first rows."""
        program, actions, states, spent = self.program, [], [], 0
        for observation, memory in zip(observations, state, strict=True):
            before = [each.astype(program.value_dtype).tobytes() for each in (memory, observation)]
            blank = np.zeros(program.action_size, program.action_dtype).tobytes()
            call = self.emulator.call([*filter(None, before), blank])
            action = np.frombuffer(call.buffers[-1], program.action_dtype)
            actions.append(np.array([call.result], action.dtype) if program.is_discrete else action)
            states.append(
                np.frombuffer(call.buffers[0] if len(memory) else b"", program.value_dtype)
            )
            self.instructions = max(self.instructions, call.instructions)
            self.stack_bytes = max(self.stack_bytes, call.stack_bytes)
            spent = spent + call.instructions
            if spent > _MOST_INSTRUCTIONS:
                break
        return np.array(actions), np.array(states)

    def cost(self, clock_mhz: float = 0) -> TargetCost:
        """The most that one call of `act` has taken so far."""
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
