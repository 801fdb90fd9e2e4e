"""Building an exported file, and checking it on this machine and on a target."""

from dataclasses import dataclass

import numpy as np

from distill.arrays import Array
from distill.errors import RunError
from distill.export.building import self_test
from distill.export.building.agreement import require_agreement
from distill.export.building.samples import Samples
from distill.export.c_header import SelfTestExamples, to_c
from distill.export.integer.operations import HIGHEST, LOWEST
from distill.export.integer.program import IntegerProgram
from distill.export.integer.reference import IntegerInterpreter
from distill.export.program import Program
from distill.export.runners import CRunner, OnnxRunner, find_compiler
from distill.export.target import TargetRunner
from distill.policies.signature import Signature
from distill.runs.shapes import TargetCost
from distill.settings.schema import TargetSettings

_EMULATED, _EXTREME = 32, 32  # examples of each kind


@dataclass(frozen=True)
class Built:
    program: Program
    content: bytes
    host: OnnxRunner | CRunner | None  # the file itself on this machine, if there is a compiler
    c_name: str | None = None

    @property
    def runner(self) -> OnnxRunner | CRunner | IntegerInterpreter | None:
        """What plays it, from floats to floats. An integer file has the same bits as this."""
        return (
            IntegerInterpreter(self.program)
            if isinstance(self.program, IntegerProgram)
            else self.host
        )

    def arguments(self, samples: Samples) -> tuple[Array, Array]:
        """The observations and states, as the file's own function takes them."""
        observations, program = self.program.policy.view(samples.observations), self.program
        if isinstance(program, IntegerProgram):
            return program.to_integers(observations), program.state_to_integers(samples.states)
        return observations, samples.states


def build(
    program: Program, samples: Samples, c_name: str | None, signature: Signature | None = None
) -> Built:
    """ONNX, or with a `c_name` a header that has passed its self-test, if it can be compiled."""
    if c_name is None:
        onnx = OnnxRunner(program, signature)
        return Built(program, onnx.model, onnx)
    header = header_of(program, samples, c_name)
    compiler = find_compiler()
    host = CRunner(compiler, header, program, c_name) if compiler else None
    built = Built(program, header.encode(), host, c_name)
    if host and not host.passes_self_test():
        raise RunError(
            "the header fails its own self-test, so it was not written. Please report it."
        )
    if host and isinstance(program, IntegerProgram):
        _require_same_bits(host, program, *_with_extremes(*built.arguments(samples)))
    return built


def header_of(program: Program, samples: Samples, c_name: str) -> str:
    examples = self_test.examples(program.policy, samples)
    if not isinstance(program, IntegerProgram):
        return to_c(program, c_name, examples)
    observations = program.to_integers(examples.observations)
    observations[-1] = np.resize([HIGHEST, LOWEST, LOWEST], observations.shape[1])
    reference, state, actions = IntegerInterpreter(program), program.policy.initial_state(1), []
    for observation in observations:
        action, state = reference.act_int(observation[None], state)
        actions.append(action[0])
    return to_c(program, c_name, SelfTestExamples(observations, np.array(actions), 0))


def check_on_target(built: Built, samples: Samples, target: TargetSettings) -> TargetCost:
    """Raises unless the emulated core gives the right outputs. Returns what an action costs."""
    assert built.c_name is not None
    program, few = built.program, samples.first(_EMULATED)
    runner = TargetRunner(target.name, built.content.decode(), program, built.c_name)
    if isinstance(program, IntegerProgram):
        _require_same_bits(runner, program, *_with_extremes(*built.arguments(few)))
    else:
        actions, states = runner.act(*built.arguments(few))
        # Another core's last bit may tip a tie, even among so few examples.
        require_agreement(
            runner.name, actions, states, program.policy, few.first(len(actions)), 0.25
        )
    return runner.cost(target.clock_mhz)


def _with_extremes(observations: Array, states: Array) -> tuple[Array, Array]:
    """After the first real example come some at the ends of int16, where sums are largest."""
    rng = np.random.default_rng(0)
    extreme = (
        rng.choice([LOWEST, HIGHEST], (_EXTREME, each.shape[1])) for each in (observations, states)
    )
    return np.insert(observations, 1, next(extreme), 0), np.insert(states, 1, next(extreme), 0)


def _require_same_bits(
    runner: CRunner | TargetRunner, program: IntegerProgram, observations: Array, states: Array
) -> None:
    results, expected = (
        runner.act(observations, states),
        IntegerInterpreter(program).act_int(observations, states),
    )
    if not all(np.array_equal(a, b[: len(a)]) for a, b in zip(results, expected, strict=True)):
        raise RunError(
            f"the header's integers differ from the reference's in {runner.name}, so it was not "
            "written. This is a fault in distill or in the compiler: please report it."
        )
