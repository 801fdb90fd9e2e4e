"""A controller's own operations as C statements. `$` stands for the header's prefix."""

import numpy as np

from distill.export.c_code import STATE, Vector, index, number, part
from distill.export.c_emitters import CTarget
from distill.export.controller import operations as control
from distill.export.controller.program import ControllerProgram
from distill.export.operations import Combine, Pick
from distill.export.program import Program

_NOTHING = Vector("", 0)


class ControllerCTarget(CTarget):
    def whole(self, controller: ControllerProgram, program: Program) -> None:
        """The body of the control function."""
        observation = self._store(self.emit(controller.before, _NOTHING)).array
        action = self._declare(program.action_size)
        memory = "&state->network, " if program.policy.state_size else ""
        self.body.append(f"$act({memory}{observation}, {action});")
        self.emit(controller.after, Vector(f"{action}[i]", program.action_size, action))

    def read(self, op: control.Read, _: Vector) -> Vector:
        return part(f"sensors->{op.field}", 0, op.size)

    def recall(self, op: control.Recall, _: Vector) -> Vector:
        return part(STATE, op.state_at, op.state_at + op.size)

    def fixed(self, op: control.Fixed, _: Vector) -> Vector:
        return Vector(self._each("constant", op.values), len(op.values))

    def join(self, op: control.Join, _: Vector) -> Vector:
        return self.combined(Combine("join"), [self.emit(each, _NOTHING) for each in op.parts])

    def level_if_invalid(self, op: control.LevelIfInvalid, x: Vector) -> Vector:
        count = self._declare(1, "int", zeroed=True)
        self._loop(0, x.size, f"{count}[0] += $is_invalid(&{x.element});")
        return self._store(Vector(f"{count}[0] ? (float)(i == 0) : {x.element}", x.size))

    def gravity(self, op: control.Gravity, x: Vector) -> Vector:
        return self._of_quaternion("$gravity", x)

    def euler_angles(self, op: control.EulerAngles, x: Vector) -> Vector:
        return self._of_quaternion("$euler_angles", x)

    def waves(self, op: control.Waves, command: Vector) -> Vector:
        size, count, period = len(op.leads), f"{STATE}[{op.state_at}]", number(op.period)
        wave = f"$sine({count} / {period} + {self._each('leads', op.leads)})"
        if op.stopped is not None:
            x = self._store(command).array
            squared = f"{x}[0] * {x}[0] + {x}[1] * {x}[1] + {x}[2] * {x}[2]"
            moves = f"{squared} > {number(np.square(np.float32(op.stops_below)))}"
            wave = f"{moves} ? {wave} : {self._each('stopped', op.stopped)}"
        waves = self._store(Vector(wave, size))
        self.body.append(f"{count} += {number(op.stride)};")
        self.body.append(f"if ({count} >= {period}) {count} -= {period};")
        return waves

    def append_earlier(self, op: control.AppendEarlier, x: Vector) -> Vector:
        begun, size = f"{STATE}[{op.state_at}]", x.size + len(op.newer)
        earlier = part(STATE, op.state_at + 1, op.state_at + 1 + len(op.newer))
        out = self._declare(size)
        result = Vector(f"{out}[i]", size, out)
        self._copy(x, out)
        if op.first is not None:
            self.body.append(f"if ({begun} < 0.5f)")
            self._copy(self.pick(Pick(op.first), result), STATE, op.state_at + 1)
            self.body[-1] = f"    {self.body[-1]}"
        self.body.append(f"{begun} = 1.0f;")
        self._copy(earlier, out, x.size)
        self._copy(self.pick(Pick(op.newer), result), STATE, op.state_at + 1)
        return result

    def smooth(self, op: control.Smooth, x: Vector) -> Vector:
        last, most = f"{STATE}[{index(op.state_at)}]", self._each("change", op.largest_change)
        change = f"$clip({x.element} - {last}, -{most}, {most})"
        self._loop(0, x.size, f"{last} += {number(op.share)} * {change};")
        return Vector(last, x.size)

    def give_targets(self, op: control.GiveTargets, x: Vector) -> Vector:
        position, velocity = "target", "0.0f"
        if op.takes_velocity.any():
            is_wheel = self._each("is_wheel", op.takes_velocity.astype(np.uint8))
            position, velocity = f"{is_wheel} ? 0.0f : target", f"{is_wheel} ? target : 0.0f"
        both = f"""
            const float target = {x.element};
            target_positions[i] = {position};
            target_velocities[i] = {velocity};"""
        self._loop(0, x.size, both)
        return x

    def _of_quaternion(self, function: str, x: Vector) -> Vector:
        quaternion, out = self._store(x).array, self._declare(3)
        self.body.append(f"{function}({quaternion}, {out});")
        return Vector(f"{out}[i]", 3, out)
