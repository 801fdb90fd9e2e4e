"""Running an exported ONNX file as a robot's program does: with tensors of the declared shapes."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from distill.arrays import Array, Floats
from distill.export.onnx.model import to_onnx
from distill.export.onnx.names import carried, signature_for
from distill.export.program import Program
from distill.export.timing import microseconds_per_call
from distill.extras import onnx_runtime
from distill.policies.signature import BATCH, Shape, Signature, Tensor

_SERVES_ALL = 11  # the opset


class Session:
    """Takes and gives any number of rows, whatever batch the file has."""

    def __init__(self, model: bytes, signature: Signature) -> None:
        runtime = onnx_runtime("checking an ONNX export")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs = {name: signature.tensors[name] for name in signature.all_inputs}
        self.batch = signature.batch if isinstance(signature.batch, int) else None
        if any(BATCH not in signature.tensors[name].shape for name in signature.observations):
            self.batch = 1

    def run(self, rows: Mapping[str, Array], outputs: Mapping[str, Shape]) -> list[Array]:
        """An input that is left out is all zeros."""
        count, names = len(next(iter(rows.values()))), list(outputs)
        results = zip(*(self.session.run(names, feed) for feed in self.feeds(rows)), strict=True)
        found = []
        for calls, shape in zip(map(np.array, results), outputs.values(), strict=True):
            if BATCH in shape:
                calls = np.moveaxis(calls, 1 + shape.index(BATCH), 1)
            found.append(calls.reshape(len(calls) * (self.batch or count), -1)[:count])
        return found

    def feeds(self, rows: Mapping[str, Array]) -> list[dict[str, Array]]:
        count = len(next(iter(rows.values())))
        batch = self.batch or count
        calls = -(-count // batch)
        tensors = {
            name: _in_calls(rows.get(name, np.zeros(1)), tensor, calls, batch)
            for name, tensor in self.inputs.items()
        }
        return [{name: each[i, ...] for name, each in tensors.items()} for i in range(calls)]


def _in_calls(rows: Array, tensor: Tensor, calls: int, batch: int) -> Array:
    """[call, the tensor's own axes]. The last batch is filled with repeats."""
    shape = [dim if isinstance(dim, int) else 1 for dim in tensor.shape if dim != BATCH]
    if BATCH not in tensor.shape:
        return np.resize(rows, (calls, *shape)).astype(tensor.dtype)
    batches = np.resize(rows, (calls, batch, *shape))
    return np.ascontiguousarray(
        np.moveaxis(batches, 1, 1 + tensor.shape.index(BATCH)), tensor.dtype
    )


class OnnxRunner:
    name = "ONNX Runtime"

    def __init__(self, program: Program, signature: Signature | None = None) -> None:
        signature = signature or replace(signature_for(program.policy), opset=_SERVES_ALL)
        self.program, self.signature, self.model = program, signature, to_onnx(program, signature)
        self.session = Session(self.model, signature)
        self._states = carried(signature, program.policy.state_size)

    def act(self, observations: Floats, state: Floats) -> tuple[Array, Floats]:
        action, program = self.signature.action, self.program
        wanted = {action: self.signature.tensors[action].shape}
        wanted |= {each.output: each.shape for each in self._states}
        outputs, *after = self.session.run(self._rows(observations, state), wanted)
        actions = program.interface.actions(program.policy, outputs)
        return actions, np.hstack([*after, state])[:, : state.shape[1]]

    def microseconds(self, observations: Floats, state: Floats) -> float:
        (feed,) = self.session.feeds(self._rows(observations[:1], state[:1]))
        return microseconds_per_call(lambda: self.session.session.run(None, feed))

    def _rows(self, observations: Floats, state: Floats) -> dict[str, Array]:
        sizes = self.signature.observations | {each.input: each.size for each in self._states}
        joined = np.hstack([self.program.as_inputs(observations), state])
        joined = np.pad(joined, ((0, 0), (0, sum(sizes.values()) - joined.shape[1])))
        return dict(
            zip(sizes, np.hsplit(joined, np.cumsum(list(sizes.values()))[:-1]), strict=True)
        )
