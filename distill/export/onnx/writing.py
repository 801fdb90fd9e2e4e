"""A `Graph` as the bytes of an ONNX model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distill.export.graph import INTERNAL, Graph, Node
from distill.extras import require
from distill.policies.signature import BATCH, OWN_KEYS, OtherOutputs, Signature, Tensor

LOWEST_OPSET, HIGHEST_OPSET = 9, 22  # the first with Where; the last in ONNX Runtime 1.22
_SLICE_TAKES_INPUTS = 10  # from this opset on; before it, its bounds are attributes


def serialised(
    graph: Graph,
    signature: Signature,
    outputs: Mapping[str, Tensor],
    own_keys: Mapping[str, str],
    about: str = "",
) -> bytes:
    """`outputs` are those that `graph` gives. `own_keys` join the signature's metadata."""
    onnx, opset = require("onnx", "onnx", "exporting ONNX"), signature.opset or LOWEST_OPSET
    helper = onnx.helper

    def declared(name: str, tensor: Tensor) -> Any:
        shape = [signature.batch or BATCH if dim == BATCH else dim for dim in tensor.shape]
        return helper.make_tensor_value_info(name, _kind(onnx, tensor.dtype), shape)

    graph.keep_only(outputs)
    nodes = [_node(onnx, each, opset) for each in graph.nodes]
    constants = dict(graph.constants)
    for each in graph.nodes:
        constants |= _slice_bounds(each, opset)
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    given = {name: declared(name, tensor) for name, tensor in outputs.items()}
    kept = independent_part(signature.others)
    nodes += kept.node
    initializers += kept.initializer
    given |= {each.name: each for each in kept.output}
    for number, node in enumerate(nodes):  # converters tell nodes apart by their names
        node.name = f"{node.op_type}_{number}"
    inputs = [declared(name, signature.tensors[name]) for name in signature.all_inputs]
    in_order = [given[name] for name in signature.all_outputs]
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph(nodes, "policy", inputs, in_order, initializers),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="distill",
        doc_string=about,
    )
    own = {OWN_KEYS + key: text for key, text in own_keys.items() if text}
    helper.set_model_props(model, signature.metadata | own)
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def independent_part(others: OtherOutputs) -> Any:
    """The graph of those of a teacher's outputs that depend on no observation."""
    return require("onnx", "onnx", "exporting ONNX").load_from_string(others.independent).graph


def _node(onnx: Any, node: Node, opset: int) -> Any:
    inputs, attributes = [*node.inputs, *_slice_bounds(node, opset)], dict(node.attributes)
    if node.operator == "Cast":
        attributes["to"] = _kind(onnx, attributes["to"])
    if node.operator == "Slice":
        attributes = _bounds(node) if opset < _SLICE_TAKES_INPUTS else {}
    return onnx.helper.make_node(node.operator, inputs, [node.output], **attributes)


def _bounds(node: Node) -> dict[str, list[int]]:
    return {"starts": [node.attributes["start"]], "ends": [node.attributes["stop"]], "axes": [1]}


def _slice_bounds(node: Node, opset: int) -> dict[str, Any]:
    """The further inputs of a Slice, by name."""
    if node.operator != "Slice" or opset < _SLICE_TAKES_INPUTS:
        return {}
    return {f"{INTERNAL}{key}_{n}": np.array([n], np.int64) for key, (n,) in _bounds(node).items()}


def _kind(onnx: Any, dtype: str) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
