"""Building a C header, and checking it on this machine and on a target."""

import numpy as np

from distill.arrays import Array
from distill.errors import RunError
from distill.export.building import self_test
from distill.export.building.agreement import allowed_share, require_agreement
from distill.export.building.built import Built, BuiltController
from distill.export.building.samples import Samples
from distill.export.c_header import SelfTestExamples, WithSelfTest, to_c
from distill.export.controller.program import ControllerProgram
from distill.export.controller.steps import SimulatedSteps
from distill.export.integer.operations import HIGHEST, LOWEST
from distill.export.integer.program import IntegerProgram
from distill.export.integer.reference import IntegerInterpreter
from distill.export.program import Program
from distill.export.runners import CController, CRunner, find_compiler
from distill.export.target import TargetController, TargetRunner
from distill.runs.shapes import TargetCost
from distill.settings.schema import TargetSettings

_EMULATED, _EXTREME = 32, 32  # examples of each kind
_EMULATED_STEPS = 12
_ALLOWED_ON_TARGET = 0.25  # another core's last bit may tip a tie, even among so few examples


def build_header(
    program: Program, samples: Samples, c_name: str, controller: ControllerProgram | None = None
) -> Built:
    """If it can be compiled here, it has passed its self-test."""
    steps = SimulatedSteps.recorded(controller, program) if controller else None
    robot = None
    if controller and steps:
        robot = WithSelfTest(controller, self_test.controller_steps(steps, controller, program))
    header, compiler = header_of(program, samples, c_name, robot), find_compiler()
    if compiler is None:
        return Built(program, header.encode(), None, c_name)
    host, checked = CRunner(compiler, header, program, c_name), None
    if controller and steps:
        whole = CController(host)
        error = steps.largest_error(whole, allowed_share(program))
        checked = BuiltController(controller, whole, steps, error)
    if not host.passes_self_test():
        raise RunError(
            "the header fails its own self-test, so it was not written. Please report it."
        )
    built = Built(program, header.encode(), host, c_name, checked)
    if isinstance(program, IntegerProgram):
        _require_same_bits(host, program, *_with_extremes(*built.arguments(samples)))
    return built


def header_of(
    program: Program, samples: Samples, c_name: str, robot: WithSelfTest | None = None
) -> str:
    examples = self_test.examples(program.policy, samples)
    if not isinstance(program, IntegerProgram):
        return to_c(program, c_name, examples, robot)
    observations = program.to_integers(examples.observations)
    observations[-1] = np.resize([HIGHEST, LOWEST, LOWEST], observations.shape[1])
    reference, state, actions = IntegerInterpreter(program), program.policy.initial_state(1), []
    for observation in observations:
        action, state = reference.act_int(observation[None], state)
        actions.append(action[0])
    return to_c(program, c_name, SelfTestExamples(observations, np.array(actions), 0), robot)


def check_on_target(built: Built, samples: Samples, target: TargetSettings) -> TargetCost:
    """Raises unless the emulated core gives the right outputs. Returns what an action costs."""
    assert built.c_name is not None
    program, few = built.program, samples.first(_EMULATED)
    runner = TargetRunner(target.name, built.content.decode(), program, built.c_name)
    if isinstance(program, IntegerProgram):
        _require_same_bits(runner, program, *_with_extremes(*built.arguments(few)))
    else:
        actions, states = runner.act(*built.arguments(few))
        require_agreement(
            runner.name,
            actions,
            states,
            program.policy,
            few.first(len(actions)),
            _ALLOWED_ON_TARGET,
        )
    return runner.cost(target.clock_mhz)


def check_controller_on_target(built: Built, target: TargetSettings) -> TargetCost | None:
    """As `check_on_target`, for one control step with its network."""
    controller = built.controller
    if controller is None:
        return None
    assert built.c_name is not None
    sizes = built.program.action_size, controller.runner.state_size
    runner = TargetController(target.name, built.content.decode(), built.c_name, *sizes)
    controller.steps.one_episode(_EMULATED_STEPS).largest_error(runner, _ALLOWED_ON_TARGET)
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
