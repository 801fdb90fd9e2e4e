"""The order of a skrl model's layers, and what lies between them, from settings or --assume."""

import re
from pathlib import Path

import numpy as np

from distill.arrays import Floats
from distill.errors import InputError
from distill.importers import mlp
from distill.importers.chain import Chain
from distill.importers.mlp import USE_A_FUNCTION, Layer, StateDict
from distill.importers.settings_file import check_agreement, not_found
from distill.importers.skrl.config import (
    CATEGORICAL,
    MULTICATEGORICAL,
    Config,
    Model,
)
from distill.policies.assumptions import Assumptions
from distill.settings.schema import MAX_LAYERS, Activation

Step = Layer | dict[str, Floats]  # a linear layer, or a cell's weights under torch's names
_MAX_MODULES = 4 * MAX_LAYERS


def layer_names(tensors: StateDict, is_described: bool, assumptions: Assumptions) -> list[str]:
    """The policy's linear layers and cell, in the order of calls. The others are dropped."""
    every = list(
        dict.fromkeys(
            name.rpartition(".")[0]
            for name, array in tensors.remaining.items()
            if name.endswith((".weight", ".weight_ih_l0")) and array.ndim == 2
        )
    )
    if len(every) > _MAX_MODULES:
        raise ValueError(f"it has more than the limit of {_MAX_MODULES} layers")
    critic = "value_(layer|net)" if is_described else ".*(value|critic)"
    names = [name for name in every if not re.match(critic, name)]
    sigma = next((name for name in names if re.search("std|sigma", name)), None)
    if sigma:
        raise InputError(f"{tensors.path} computes σ in its layer {sigma}. {USE_A_FUNCTION}")
    if not is_described:
        if _is_sequential(names):
            given = assumptions.default("layers", ",".join(names))
        else:
            reason = (
                f"{tensors.path} does not say how its model calls its layers. They are taken to "
                "be one chain in the file's order, with the activation after each hidden linear "
                "layer and nothing else between them."
            )
            given = assumptions.guess("layers", ",".join(names), reason)
        names = [name.strip() for name in (given or "").split(",") if name.strip()]
        if not set(names) <= set(every) or len(set(names)) < len(names):
            raise InputError(f"--assume layers must list some of {','.join(every)}, once each.")
    dropped = set(every) - set(names)
    tensors.remaining = {
        name: array
        for name, array in tensors.remaining.items()
        if name.rpartition(".")[0] not in dropped
    }
    return names


def _is_sequential(names: list[str]) -> bool:
    """Whether the names prove the order: one nn.Sequential, or an instantiator's shared model."""
    if len(names) > 1 and names[-1] == "policy_layer" and "_container." in names[0]:
        names = names[:-1]
    prefix = names[0].rpartition(".")[0] if names else ""
    return names == [f"{prefix}.{2 * number}" for number in range(len(names))]


def pop_linear(tensors: StateDict, name: str) -> Layer:
    size = len(tensors.remaining[f"{name}.weight"])
    tensors.remaining.setdefault(f"{name}.bias", np.zeros(size, np.float32))
    return tensors.pop_linear(name)


def assumed_model(
    path: Path, steps: list[Step], distribution: str, assumptions: Assumptions
) -> Model:
    """For a model that no settings describe, such as one written by hand."""
    hidden = sum(isinstance(step, Layer) for step in steps[:-1])
    missing = f"{not_found(path)} So its activation is unknown."
    activations: list[Activation] = []
    if hidden:
        activations = [mlp.activation_of(None, None, assumptions, "elu", missing)] * hidden
    model = Model([], [*activations, "identity"])
    if distribution not in (CATEGORICAL, MULTICATEGORICAL):
        reason = (
            f"{path} does not say whether its model ends in a tanh (output_activation=tanh) or a "
            "factor (output_scale=2). Its last layer's outputs are taken as they are."
        )
        last = assumptions.guess("output_activation", "identity", reason, ("identity", "tanh"))
        model.output_activation = mlp.activation_named(last, path)
        model.scale = assumptions.number("output_scale", float) or 1.0
    return model


def check_model(
    model: Model,
    config: Config,
    path: Path,
    steps: dict[str, Step],
    assumptions: Assumptions,
) -> None:
    """Refuse settings that describe other layers than these."""
    found = [len(step.bias) if isinstance(step, Layer) else "a cell" for step in steps.values()]
    widths = dict(enumerate(found))
    stated = [size or widths.get(number, "actions") for number, size in enumerate(model.sizes)]
    check_agreement(config.file, path, "their layers", stated, found)
    # An activation takes up an index, so these show whether skrl left it out.
    indices = [name.rpartition(".")[2] for name in steps][: len(model.indices)]
    what = "the indices of their layers, and so in their activations"
    check_agreement(config.file, path, what, " ".join(map(str, model.indices)), " ".join(indices))
    assumptions.ignore(model.unknown, config.file)


def chain_of(steps: list[Step], model: Model) -> Chain:
    chain, activations = Chain(), iter(model.activations)
    for step in steps:
        if isinstance(step, Layer):
            chain.linear(*step)
            chain.activate(next(activations))
            continue
        for number in range(sum(name.startswith("weight_hh") for name in step)):
            suffix = f"_l{number}"
            chain.recur({k.removesuffix(suffix): v for k, v in step.items() if k.endswith(suffix)})
    chain.activate(model.output_activation)
    chain.multiply(model.scale)
    return chain
