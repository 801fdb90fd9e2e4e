"""Reading an ONNX file: as distill's own network if it is a chain, or else for ONNX Runtime."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from msgspec.structs import replace

from distill.errors import InputError
from distill.extras import onnx_runtime, require
from distill.files import check_readable, reading
from distill.importers.chain import NotAChain
from distill.importers.chain_policy import ChainPolicy
from distill.importers.mlp import USE_A_FUNCTION
from distill.importers.onnx.graph import ModelGraph
from distill.importers.onnx.metadata import read_metadata
from distill.importers.onnx.other_outputs import other_outputs
from distill.importers.onnx.policy import OnnxPolicy
from distill.importers.onnx.runtime import open_session
from distill.importers.onnx.trace import Tracer
from distill.importers.policy_file import Options, PolicyFile
from distill.importers.reading import MAX_BYTES
from distill.policies.policy import Policy

NAME = "an ONNX model"
_TOLERANCE = 1e-4  # as a share of the largest output, or of 1
_PROBE_SIGMAS = np.repeat([0.1, 1, 3, 30], 4)[:, None]  # the largest reach any clipping
_PROBE_STEPS = 4


def recognises(file: PolicyFile) -> bool:
    """Protobuf whose first field is ir_version. TensorFlow's has its own version there, 1."""
    return file.start.startswith(b"\x08") and not file.start.startswith(b"\x08\x01\x12")


def read(file: PolicyFile, options: Options) -> Policy:
    onnx, _ = require("onnx", "onnx", "reading ONNX"), onnx_runtime("reading ONNX")
    with reading(file.path, NAME):
        model = onnx.load(file.path, format="protobuf", load_external_data=False)
    graph = ModelGraph(model, onnx.shape_inference.infer_shapes)
    if graph.has_loop():
        raise InputError(f"{file.path} has a loop, which might never end. {USE_A_FUNCTION}")
    metadata = read_metadata(model)
    if metadata.is_controller:
        raise InputError(
            f"{file.path} is a robot's whole controller, which takes sensors and not an "
            "observation. Name the run or the policy that it was exported from."
        )
    original = OnnxPolicy(file.path, graph, metadata, options.assumptions)
    original.signature = replace(
        original.runtime.signature,
        opset=graph.opset,
        metadata=metadata.foreign,
        others=other_outputs(onnx, graph, original.runtime),
    )
    policy = _fastest(onnx, original)
    if not original.recorded.is_distill_export:
        policy.metadata = metadata.foreign
    return policy


def _fastest(onnx: Any, original: OnnxPolicy) -> Policy:
    try:
        with np.errstate(all="ignore"):
            return _own_network(onnx, original)
    except Exception as error:  # whatever the cause, ONNX Runtime has run it, and can go on
        original.why_no_chain = " ".join(str(error)[:200].split()) or type(error).__name__
        return original


def _own_network(onnx: Any, original: OnnxPolicy) -> ChainPolicy:
    runtime = original.runtime
    if len(runtime.observations) > 1 or runtime.masks:
        raise NotAChain("it has several inputs")
    if original.takes_images or runtime.observations[0].dtype.kind != "f":
        raise NotAChain("it takes an image or integers")
    if original.recorded.observes:
        raise NotAChain("it takes only part of its environment's observation")
    tracer = Tracer(_simplified(onnx, original))
    if original.state_size and not any(n.op_type in ("GRU", "LSTM") for n in tracer.graph.nodes):
        raise NotAChain(
            "it has state but no GRU or LSTM operator; if it uses a cell such as nn.GRUCell, "
            "export it with nn.GRU or nn.LSTM in the cell's place"
        )
    chain = tracer.trace(runtime.observations[0].name, runtime.output)
    chain.clip(-original.clip, original.clip)
    policy = ChainPolicy(chain)
    if policy.state_size != original.state_size:
        raise NotAChain("its cell's state is not an input and an output")
    error = _largest_error(policy, original)
    policy.observation_space, policy.original = original.observation_space, original
    for name in ("format", "files", "source", "sensors", "signature"):
        setattr(policy, name, getattr(original, name))
    runs_in = f"distill's own network, which was within {error:.0e} of ONNX Runtime as it loaded"
    policy.facts = original.facts | {"runs_in": runs_in}
    policy.remarks = [*original.remarks, *policy.remarks]
    return policy


def _simplified(onnx: Any, original: OnnxPolicy) -> ModelGraph:
    path, *external = original.graph_files
    for file in external:
        check_readable(file, MAX_BYTES)
    with TemporaryDirectory() as folder:
        optimised = Path(folder, "simplified.onnx")
        open_session(path, optimised)
        model = onnx.load(optimised, load_external_data=False)
    onnx.load_external_data_for_model(model, str(path.parent))
    return ModelGraph(model, onnx.shape_inference.infer_shapes)


def _largest_error(policy: ChainPolicy, original: OnnxPolicy) -> float:
    """Between the two on a few steps of random observations. Refused if it is not rounding."""
    mean, scale, _ = (buffer.numpy() for buffer in policy.network.normaliser.buffers())
    rng, count, largest = np.random.default_rng(0), len(_PROBE_SIGMAS), 0.0
    ours, theirs = policy.initial_state(count), original.initial_state(count)
    for _ in range(_PROBE_STEPS):
        observations = rng.normal(mean, _PROBE_SIGMAS / scale).astype(np.float32)
        *_, actions, ours = policy.act(observations, ours)
        *_, expected, theirs = original.act(observations, theirs)
        if actions.shape != expected.shape:
            raise NotAChain("its output has another shape than its last layer's")
        errors = np.abs(actions - expected).reshape(count, -1).max(1)
        errors = errors / np.maximum(1, np.abs(expected).reshape(count, -1).max(1))
        # Rounding grows with the inputs, even where a last tanh keeps the outputs small.
        if not (errors <= _TOLERANCE * np.maximum(1, _PROBE_SIGMAS[:, 0] / 3)).all():
            raise NotAChain(f"as a chain of layers it would be wrong by {errors.max():.1e}")
        largest = max(largest, float(errors[_PROBE_SIGMAS[:, 0] <= 3].max()))
    return largest
