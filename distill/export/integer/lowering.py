"""From a float program to an integer one, with ranges from the states that the policy visited."""

from typing import NamedTuple

import numpy as np
import torch

from distill.arrays import Array, Floats
from distill.errors import InputError
from distill.export import operations as ops
from distill.export.integer import arithmetic, scales
from distill.export.integer import operations as integer
from distill.export.integer.arithmetic import BOUNDED, FRACTION, power_of_two
from distill.export.integer.operations import HIGHEST, LOWEST
from distill.export.integer.program import IntegerProgram
from distill.export.integer.scales import HEADROOM
from distill.export.program import Program
from distill.policies.actions import BoxActions
from distill.policies.activations import ACTIVATIONS
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import Activation, IntegerSettings

_NARROWEST_RANGE, _NARROWEST_CELL_RANGE, _GATE_RANGE = 2.0**-6, 8.0, 32.0
_USUAL_LIMIT = 10.0  # of a normalised input
_ZEROS_UNIT = 2.0**-10  # of inputs that are always 0, but whose stored means fill blank frames


class Signal(NamedTuple):
    """A vector: what 1 stands for in each element, and its real values in some visited states."""

    units: Array
    values: Array  # [states, elements]


def refuse_unsupported(policy: NetworkPolicy) -> None:
    network, memory = policy.network, policy.network.memory
    lacking = {
        "convolutions": network.encoder,
        "layer normalisation": memory and memory.layer_norm,
        "a Beta distribution": policy.architecture.sigma == "beta",
        f"a time feature of over {HIGHEST:,} steps": policy.inputs.time_limit > HIGHEST,
        f"over {arithmetic.MOST_INPUTS // 2:,} inputs": network.inputs
        > arithmetic.MOST_INPUTS // 2,
    }
    for what in filter(lacking.get, lacking):
        raise InputError(
            f"--integer does not cover {what}, which this policy has. Leave it out, or distil an "
            "MLP or a recurrent student first."
        )


def lower(program: Program, inputs: Floats, settings: IntegerSettings) -> IntegerProgram:
    """`inputs` are those of the policy's network, with any cell's state, in visited states."""
    policy, action_scale = program.policy, np.zeros(0, np.float32)
    refuse_unsupported(policy)
    scales.refuse_wrong_lengths(policy, settings)
    observation_scale, offset = scales.observation_scale_and_offset(policy, inputs, settings)
    actions = policy.actions
    if isinstance(actions, BoxActions):
        taken = actions(policy.choose(policy.network.infer(inputs), None)).reshape(len(inputs), -1)
        largest = np.abs(taken, dtype=float).max(0)
        action_scale = scales.action_scale(actions, largest, settings.action_scale)
    first, *rest = program.operations
    assert isinstance(first, ops.ReplaceInvalid)
    lowering = _Lowering(policy, inputs, offset.astype(float), action_scale.astype(float))
    lowering.emit(rest, Signal(observation_scale.astype(float), lowering.inputs))
    return IntegerProgram(
        policy,
        lowering.operations,
        observation_scale=observation_scale,
        observation_offset=offset,
        is_constant=lowering.is_constant[scales.newest_frame(policy)],
        action_scale=action_scale,
        fallback=np.broadcast_to(np.float32(first.fallback), policy.observed),
        layer_units=lowering.layer_units,
        input_units=lowering.input_units,
        input_offsets=np.where(lowering.is_constant, lowering.inputs[0], lowering.input_offsets),
        state_units=lowering.state_units,
        state_offsets=lowering.state_offsets,
    )


class _Lowering(ops.Target[Signal]):
    def __init__(
        self, policy: NetworkPolicy, inputs: Floats, offsets: Array, action_scale: Array
    ) -> None:
        self.inputs, self.state = np.hsplit(inputs.astype(float), [policy.network.inputs])
        self.is_constant = scales.constant_inputs(policy, inputs)
        # What 0 stands for. Normalising takes these off, so no later vector has any.
        self.input_offsets, self.state_offsets = offsets, np.zeros(policy.state_size)
        self.action_scale, self.is_normalised = action_scale, policy.network.normaliser.is_set
        self.operations: list[ops.Operation] = []
        self.layer_units: list[tuple[Array, float]] = []
        self.input_units, self.state_units = np.zeros(0), np.ones(policy.state_size)
        self.pending: ops.Dense | None = None  # whose unit depends on the operation after it

    def keep_mask(self, op: ops.KeepMask, x: Signal) -> Signal:
        counts = (op.thresholds - self.input_offsets[op.indices]) / x.units[op.indices]
        thresholds = np.floor(counts).clip(LOWEST, HIGHEST - 1).astype(np.int16)
        self.operations.append(ops.KeepMask(op.indices, thresholds))
        return x

    def apply_mask(self, op: ops.ApplyMask, x: Signal) -> Signal:
        self.operations.append(ops.ApplyMask(LOWEST))
        return x

    def append_history(self, op: ops.AppendHistory, x: Signal) -> Signal:
        history = op.history
        self.operations.append(integer.IntegerHistory(history))
        acted = self.action_scale if len(self.action_scale) else np.ones(history.acted)
        units = [np.tile(x.units, 1 + history.steps), np.tile(acted, history.steps)]
        self.state_units[1 : history.state_size] = np.concatenate(units)[history.observed :]
        self.state_offsets[1 : 1 + history.observed] = self.input_offsets
        self.input_offsets = np.pad(self.input_offsets, (0, history.width - history.observed))
        return Signal(np.concatenate(units), self.inputs)

    def stack_frames(self, op: ops.StackFrames, x: Signal) -> Signal:
        time = [1 / op.inputs.time_limit] if op.inputs.time_limit else []
        units = np.tile([*x.units, *[_ZEROS_UNIT] * op.inputs.zeros, *time], op.inputs.frames)
        frame = np.pad(self.input_offsets, (0, op.inputs.zeros + len(time)))
        self.input_offsets, earlier = np.tile(frame, op.inputs.frames), len(op.blank)
        blank = (op.blank - self.input_offsets[:earlier]) / units[:earlier]
        blank = blank.round().clip(LOWEST, HIGHEST)
        self.state_units[1 : 1 + earlier] = units[:earlier]
        self.state_offsets[1 : 1 + earlier] = self.input_offsets[:earlier]
        self.operations.append(integer.IntegerFrames(op.inputs, blank.astype(np.int16)))
        return Signal(units, self.inputs)

    def normalise(self, op: ops.Normalise, x: Signal) -> Signal:
        """Saturation does the clipping. Inputs of like size get like units, as weights need."""
        centre, gain, limit = (
            np.broadcast_to(getattr(op, n).astype(float), len(x.units))
            for n in ("centre", "gain", "limit")
        )
        values = ((x.values - centre) * gain).clip(-limit, limit)
        reach = HEADROOM * np.abs(values).max(0)
        usual = _USUAL_LIMIT if self.is_normalised else np.where(reach > 0, 0, 1)
        units = np.minimum(limit, np.maximum(reach, usual)) / HIGHEST
        self.input_units = x.units
        slope = np.where(self.is_constant, 0, x.units * gain)
        at_zero = np.where(self.is_constant, values[0], (self.input_offsets - centre) * gain)
        self.operations.append(arithmetic.rescale(slope / units, at_zero / units))
        return Signal(units, values)

    def dense(self, op: ops.Dense, x: Signal) -> Signal:
        if not len(self.input_units):  # the policy does not normalise: its bias takes the offsets
            centre, (gain, limit) = self.input_offsets, np.array([[1], [np.inf]], np.float32)
            x = self.normalise(ops.Normalise(centre, gain, limit), x)
            op = ops.Dense(op.weights, op.bias + op.weights @ centre)
        self.pending = op
        return x

    def activate(self, op: ops.Activate, x: Signal) -> Signal:
        x = self._finish_dense(x, op.function)
        if op.function == "identity":
            return x
        table, unit = arithmetic.lookup(op.function, x.units[0])
        self.operations.append(table)
        return Signal(np.full_like(x.units, unit), _activated(op.function, x.values))

    def replace_invalid(self, op: ops.ReplaceInvalid, x: Signal) -> Signal:
        """It follows the last layer, whose integers are all valid."""
        return self._finish_dense(x, "identity")

    def recurrent_cell(self, op: ops.RecurrentCell, x: Signal) -> Signal:
        outer, self.operations, size = self.operations, [], op.memory.size
        encoded = self.emit(op.encoder, x)
        encoder, layers = tuple(self.operations), []
        if op.encoder and op.memory.encoder_skip:
            encoded = _joined(encoded, x)
        for n, pair in enumerate(zip(op.from_input, op.from_hidden, strict=True)):
            # The state before a step has the same range as that after it.
            h, c = (self.state[:, at - op.state_at :][:, :size] for at in op.offsets(n))
            sides = list(zip(pair, (encoded, Signal(np.full(size, FRACTION), h)), strict=True))
            unit = max(self._unit(*side, _GATE_RANGE, headroom=2) for side in sides)
            new, old = (self._integer_dense(*side, unit) for side in sides)
            reach = np.clip(HEADROOM * np.abs(c).max(initial=0), _NARROWEST_CELL_RANGE, 2**15)
            cell_unit = float(power_of_two(reach / 2**15))
            sigmoid, tanh = (
                arithmetic.lookup("sigmoid", unit)[0],
                arithmetic.lookup("tanh", unit)[0],
            )
            cell = round(-np.log2(cell_unit)), arithmetic.lookup("tanh", cell_unit)[0]
            layers.append(integer.CellLayer(new, old, sigmoid, tanh, *cell, *op.offsets(n)))
            for at, state_unit in zip(op.offsets(n), (FRACTION, cell_unit), strict=True):
                self.state_units[at : at + size] = (
                    state_unit  # a GRU's state ends before the second
                )
            encoded = sides[1][1]
        self.operations = [*outer, integer.IntegerCell(op.memory, encoder, layers)]
        shifted = encoded._replace(units=encoded.units * 2**integer.SKIP_SHIFT)
        return _joined(x, shifted) if op.memory.skip else encoded

    def scale_to_box(self, op: ops.ScaleToBox, x: Signal) -> Signal:
        mean, scale = np.inf if op.max_mean is None else op.max_mean, self.action_scale
        if op.squash:
            table, unit = arithmetic.lookup("tanh", x.units[0])
            self.operations.append(table)
            x, mean = x._replace(units=np.full_like(x.units, unit)), np.tanh(mean)
        self.operations.append(arithmetic.rescale(x.units * op.scale / scale, op.offset / scale))
        # Clipping the mean comes to the same as a narrower box.
        ends = [np.round((op.offset + sign * np.abs(op.scale) * mean) / scale) for sign in (-1, 1)]
        lowest, highest = -_counts_within(-op.low, scale), _counts_within(op.high, scale)
        low, high = (np.clip(each, lowest, highest) for each in ends)
        bounds = (each.clip(LOWEST, HIGHEST).astype(np.int16) for each in (low, high))
        if (lowest > highest).any():
            raise InputError(
                "no multiple of the action's scale lies in its box. Set integer.action_scale."
            )
        self.operations.append(integer.ClampAction(*bounds))
        return x

    def argmax(self, op: ops.Operation, x: Signal) -> Signal:
        self.operations.append(op)
        return x

    threshold = remember_action = argmax

    def _finish_dense(self, x: Signal, function: Activation) -> Signal:
        assert self.pending is not None
        layer, values = self.pending, x.values @ self.pending.weights.T + self.pending.bias
        least = max(_NARROWEST_RANGE, HEADROOM * np.abs(_activated(function, values)).max())
        flat_from = BOUNDED.get(function)
        unit = self._unit(layer, x, flat_from or least, headroom=0 if flat_from else HEADROOM)
        self.operations.append(self._integer_dense(layer, x, unit))
        return Signal(np.full(len(layer.bias), unit), values)

    def _unit(self, layer: ops.Dense, x: Signal, least_range: float, headroom: float) -> float:
        reach = max(least_range, headroom * np.abs(x.values @ layer.weights.T + layer.bias).max())
        return max(float(power_of_two(reach / 2**15)), arithmetic.finest_unit(layer, x.units))

    def _integer_dense(self, layer: ops.Dense, x: Signal, unit: float) -> integer.IntegerDense:
        self.layer_units.append((x.units, unit))
        return arithmetic.integer_dense(layer, x.units, unit)


def _counts_within(bound: Array, scale: Array) -> Array:
    """The most counts whose value, in float32, is at most `bound`: 2,000 of 0.001 within 2."""
    nearest = np.round(np.clip(bound / scale, 2 * LOWEST, 2 * HIGHEST))
    return nearest - (nearest.astype(np.float32) * scale.astype(np.float32) > bound)


def _activated(function: Activation, values: Array) -> Array:
    return ACTIVATIONS[function](torch.tensor(values)).numpy()


def _joined(first: Signal, second: Signal) -> Signal:
    return Signal(*map(np.hstack, zip(first, second, strict=True)))
