"""A controller's own operations as nodes of a `Graph`. Each field is an input of that name."""

import numpy as np

from distill.export import operations as ops
from distill.export.controller import operations as control
from distill.export.controller.program import ControllerProgram
from distill.export.graph_emitters import GraphTarget
from distill.export.program import Program

POSITIONS, VELOCITIES = "target_positions", "target_velocities"
_TINY = 1e-7  # the least that survives conversion to float16
# Sums of products of a quaternion's elements: these of its rotation matrix, times its length².
_PRODUCTS = ("ww", "xx", "yy", "zz", "xy", "wz", "xz", "wy", "yz", "wx")
_SUMS = {
    "xx": (1, 1, -1, -1, 0, 0, 0, 0, 0, 0),
    "yx": (0, 0, 0, 0, 2, 2, 0, 0, 0, 0),
    "zx": (0, 0, 0, 0, 0, 0, 2, -2, 0, 0),
    "zy": (0, 0, 0, 0, 0, 0, 0, 0, 2, 2),
    "zz": (1, -1, -1, 1, 0, 0, 0, 0, 0, 0),
    "one": (1, 1, 1, 1, 0, 0, 0, 0, 0, 0),
}


class ControllerGraph(GraphTarget):
    def whole(self, controller: ControllerProgram, program: Program, state: str) -> str:
        """Gives the targets, and returns the next state: the controller's, then the network's."""
        size, state = controller.state_size, self.valid_or(state, 0.0)
        self.state = state
        observation, own = self.emit(controller.before, ""), self.next_state
        self.state, self.next_state = self.slice(state, size, size + program.policy.state_size), {}
        action = self.emit(program.operations, observation)
        networks = {size + at: tensor for at, tensor in self.next_state.items()}
        self.state, self.next_state = state, own | networks
        self.emit(controller.after, action)
        return self.state_after()

    def read(self, op: control.Read, _: str) -> str:
        return op.field

    def recall(self, op: control.Recall, _: str) -> str:
        return self.slice(self.state, op.state_at, op.state_at + op.size)

    def fixed(self, op: control.Fixed, _: str) -> str:
        return self.add(ops.Add(op.values), self.zeros(self.state, len(op.values)))

    def join(self, op: control.Join, _: str) -> str:
        return self.joined([self.emit(each, "") for each in op.parts])

    def level_if_invalid(self, op: control.LevelIfInvalid, x: str) -> str:
        count = self._sums(self._as_numbers(self._is_valid(x)), [(1, 1, 1, 1)])
        level = np.array([1, 0, 0, 0], np.float32)
        return self.node("Where", self.node("Greater", count, 3.5), x, level)

    def gravity(self, op: control.Gravity, x: str) -> str:
        up, length = self._rotation(x, "zx", "zy", "zz"), self._rotation(x, "one")
        return self.node("Mul", self.node("Div", up, self.node("Max", length, _TINY)), -1.0)

    def euler_angles(self, op: control.EulerAngles, x: str) -> str:
        node = self.node
        xx, yx, zx, zy, zz = (self._rotation(x, name) for name in ("xx", "yx", "zx", "zy", "zz"))
        level = node("Sqrt", node("Add", node("Mul", zy, zy), node("Mul", zz, zz)))
        return self._atan2(
            self.joined([zy, node("Mul", zx, -1.0), yx]), self.joined([zz, level, xx])
        )

    def waves(self, op: control.Waves, command: str) -> str:
        count, node, period = (
            self.slice(self.state, op.state_at, op.state_at + 1),
            self.node,
            float(op.period),
        )
        later = node("Add", count, float(op.stride))
        is_within = node("Less", later, period)
        self.next_state[op.state_at] = node("Where", is_within, later, node("Sub", later, period))
        turns = node("Add", node("Div", count, period), op.leads)
        waves = node("Sin", node("Mul", turns, 2 * np.pi))
        if op.stopped is None:
            return waves
        squared = self._sums(node("Mul", command, command), [(1, 1, 1)])
        moves = node("Greater", squared, float(np.square(np.float32(op.stops_below))))
        return node("Where", moves, waves, op.stopped)

    def append_earlier(self, op: control.AppendEarlier, x: str) -> str:
        at, node = op.state_at, self.node
        begun = self.slice(self.state, at, at + 1)
        earlier = self.slice(self.state, at + 1, at + 1 + len(op.newer))
        if op.first is not None:
            earlier = node(
                "Where", node("Less", begun, 0.5), self.pick(ops.Pick(op.first), x), earlier
            )
        x = self.joined([x, earlier])
        self.next_state |= {at: node("Max", begun, 1.0), at + 1: self.pick(ops.Pick(op.newer), x)}
        return x

    def smooth(self, op: control.Smooth, x: str) -> str:
        last = self.slice(self.state, op.state_at, op.state_at + op.size)
        change = self._clip(self.node("Sub", x, last), -op.largest_change, op.largest_change)
        self.next_state[op.state_at] = self.node(
            "Add", last, self.node("Mul", change, float(op.share))
        )
        return self.next_state[op.state_at]

    def give_targets(self, op: control.GiveTargets, x: str) -> str:
        self.node("Where", op.takes_velocity, 0.0, x, out=POSITIONS)
        self.node("Where", op.takes_velocity, x, 0.0, out=VELOCITIES)
        return x

    def _rotation(self, quaternion: str, *elements: str) -> str:
        left, right = (
            self.pick(ops.Pick(["wxyz".index(pair[side]) for pair in _PRODUCTS]), quaternion)
            for side in (0, 1)
        )
        return self._sums(self.node("Mul", left, right), [_SUMS[name] for name in elements])

    def _sums(self, x: str, weights: list[tuple[int, ...]]) -> str:
        rows = np.array(weights, np.float32)
        return self.dense(ops.Dense(rows, np.zeros(len(rows), np.float32)), x)

    def _atan2(self, y: str, x: str) -> str:
        node = self.node
        x = node("Where", node("Less", node("Abs", x), _TINY), _TINY, x)
        half_turn = node("Where", node("Less", y, 0.0), -np.pi, np.pi)
        behind = node("Where", node("Less", x, 0.0), half_turn, 0.0)
        return node("Add", node("Atan", node("Div", y, x)), behind)
