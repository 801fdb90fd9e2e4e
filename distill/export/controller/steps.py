"""Steps of the simulated robot, with which a controller is compared, and tests itself."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from distill.arrays import Array, Flags, Floats
from distill.envs.mujoco.robot import RobotTask
from distill.envs.task import Generators
from distill.envs.task_envs import TaskEnvs
from distill.errors import RunError
from distill.export.controller.program import ControllerProgram
from distill.export.controller.simulated import SimulatorsTargets, readings_of
from distill.export.integer.program import IntegerProgram
from distill.export.integer.reference import IntegerInterpreter
from distill.export.program import Program

_COPIES, _STEPS = 8, 64  # the steps are beyond those that fill any history
_TILT, _LIFT = 0.05, 0.05  # at most, in a quaternion's x and y; and in metres
TOLERANCE = 1e-3  # of a target, or of 1 if that is more: an error beyond it is a fault


class ControllerRunner(Protocol):
    """Plays a controller. Its state starts as zeros, and begins with the last action."""

    name: str
    state_size: int

    def control(self, readings: Floats, state: Floats) -> tuple[Floats, Floats]:
        """[copy, the target positions and then the velocities], and the next state."""


@dataclass(frozen=True)
class SimulatedSteps:
    """Each array is [step, copy, …]."""

    starts: Flags
    readings: Floats
    actions: Array
    targets: Array

    @classmethod
    def recorded(cls, controller: ControllerProgram, program: Program) -> "SimulatedSteps":
        """The policy acts on the simulator's observations. Nothing of the controller runs."""
        policy, file = (
            program.policy.in_case(next(iter(program.policy.cases), "")),
            controller.robot.file,
        )
        state, due = policy.initial_state(_COPIES), SimulatorsTargets(controller, _COPIES)
        task, steps = _TurnedRobot(file), []
        with TaskEnvs(file.label, task, _COPIES) as envs:
            observations = envs.reset(range(_COPIES))
            for _ in range(_STEPS + controller.robot.observation.layout.depth):
                starts = task.elapsed == 0
                state[starts] = 0
                if isinstance(program, IntegerProgram):
                    actions, state = IntegerInterpreter(program).act(
                        policy.view(observations), state
                    )
                else:
                    _, _, actions, state = policy.act(observations, state)
                actions = file.joint_control.limited(actions)
                readings = readings_of(task, controller, observations, policy)
                steps.append((starts, readings, actions, due(actions, starts)))
                observations = envs.step(actions).observations
        columns: list[Array] = [np.array(each) for each in zip(*steps, strict=True)]
        return cls(*columns)

    def one_episode(self, most: int) -> "SimulatedSteps":
        """The first steps of the one whose readings are the least alike, and so test the most."""
        copy = int(np.argmax([len(np.unique(each)) for each in self.readings[0]]))
        length = [*self.starts[1:most, copy], True].index(True) + 1
        arrays: list[Array] = [self.starts, self.readings, self.actions, self.targets]
        return SimulatedSteps(*(each[:length, [copy]] for each in arrays))

    def largest_error(self, runner: ControllerRunner, allowed: float) -> float:
        """Of its targets. Raises if those, or its actions, are wrong in more than this share."""
        state = np.zeros((self.starts.shape[1], runner.state_size), np.float32)
        joints, errors, wrong = self.actions.shape[2], [], []
        for starts, readings, actions, targets in zip(
            self.starts, self.readings, self.actions, self.targets, strict=True
        ):
            state[starts] = 0
            given, state = runner.control(readings, state)
            errors.append(np.abs(given - targets).max())
            wrong.append(differ(given, targets) | differ(state[:, :joints], actions))
            state[:, :joints] = actions  # the readings cannot answer its own, so errors would grow
        if np.mean(wrong) > allowed:
            raise disagreement(runner, f"in {np.mean(wrong):.1%} of {np.size(wrong):,} steps")
        return float(max(errors))


def differ(given: Array, due: Array) -> Flags:
    """For each copy."""
    return np.asarray(~(np.abs(given - due) <= TOLERANCE * np.maximum(1, np.abs(due))).all(1))


def disagreement(runner: ControllerRunner, where: str) -> RunError:
    return RunError(
        f"{runner.name} disagrees with the simulator {where}, so it was not written. "
        "This is a fault in distill: please report it."
    )


class _TurnedRobot(RobotTask):
    """It starts tilted and facing any way, since a level robot would hide a wrong rotation."""

    def start(self, ids: Array, rng: Generators) -> None:
        super().start(ids, rng)
        at = self.file.base_qpos
        turn = np.hstack([np.ones((len(ids), 1)), rng.uniform(-1, 1, 3) * (_TILT, _TILT, 2)])
        turns = Rotation.from_quat(turn, scalar_first=True)
        own = Rotation.from_quat(self.qpos[ids, at + 3 : at + 7], scalar_first=True)
        self.qpos[ids, at + 3 : at + 7] = (turns * own).as_quat(scalar_first=True)
        self.qpos[ids, at + 2] += _LIFT
