"""Which of an ONNX graph's further outputs a student's file can give too."""

from typing import Any

from distill.importers.onnx.graph import ModelGraph
from distill.importers.onnx.runtime import Runtime
from distill.policies.signature import OtherOutputs

_MOST_BYTES = 32 * 2**20  # a run's copy of its teacher holds them


def other_outputs(onnx: Any, graph: ModelGraph, runtime: Runtime) -> OtherOutputs:
    declared = {each.name: each for each in graph.model.graph.output}
    if list(declared) == [runtime.output, *runtime.pairs.values()]:
        return OtherOutputs()
    action_type = declared[runtime.output].type
    sampled = tuple(
        name
        for name in runtime.other_outputs
        if "action" in name.lower()
        and graph.sampling_operator(name)
        and _outline(declared[name].type) == _outline(action_type)
    )
    fed = {*(port.name for port in runtime.observations), *runtime.pairs}
    independent = [
        declared[name]
        for name in runtime.other_outputs
        if not fed & graph.needed_for(name, {}) and all(map(_stands_alone, graph.ancestors(name)))
    ]
    return OtherOutputs(tuple(declared), sampled, _model_of(onnx, graph, independent, runtime))


def _outline(kind: Any) -> tuple[int, list[int]]:
    """The type and the sizes of all axes but the first. Exporters name open axes at random."""
    tensor = kind.tensor_type
    return tensor.elem_type, [dim.dim_value for dim in tensor.shape.dim[1:]]


def _stands_alone(node: Any) -> bool:
    """Whether it is a standard operator with no graph inside it."""
    has_graph = any(each.g.node or each.graphs for each in node.attribute)
    return node.domain in ("", "ai.onnx") and not has_graph


def _model_of(onnx: Any, graph: ModelGraph, outputs: list[Any], runtime: Runtime) -> bytes:
    if not outputs:
        return b""
    needed = set[str]().union(*(graph.needed_for(each.name, {}) for each in outputs))
    nodes = [node for node in graph.nodes if needed.intersection(node.output) - {""}]
    constants = [each for each in graph.model.graph.initializer if each.name in needed]
    part = onnx.ModelProto(graph=onnx.helper.make_graph(nodes, "kept", [], outputs, constants))
    onnx.load_external_data_for_model(part, str(runtime.path.parent))
    return bytes(part.SerializeToString()) if part.ByteSize() <= _MOST_BYTES else b""
