"""Finding the actor's linear layers in a plain state dict, by their names and shapes."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from distill.errors import InputError
from distill.importers.mlp import USE_A_FUNCTION, Layer, StateDict
from distill.policies.assumptions import Assumptions
from distill.settings.schema import MAX_LAYERS

Shapes = dict[str, tuple[int, ...]]  # (outputs, inputs), by the layer's name
_MAX_LINEAR = 8 * MAX_LAYERS  # in the file, with those of critics and target networks


def _words(pattern: str) -> re.Pattern[str]:
    """Matches a whole word of a name such as actor_mean.0.weight."""
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])", re.IGNORECASE)


_ACTOR = _words("actor|policy|pi")
_CRITIC = _words("(?<!actor_)critics?|values?|vf?|target|targ|old")
_Q_FUNCTION = _words("qf?|qnet")  # a critic beside an actor, but the policy in DQN
SIGMA = _words("(log_?)?(stds?|stddev|sigma)")


def is_weight(name: str) -> bool:
    return name.rpartition(".")[2] == "weight"


def pop_actor(tensors: StateDict, assumptions: Assumptions, is_ordered: bool) -> dict[str, Layer]:
    """The actor's layers by name, in order. The tensors of other networks are dropped.

    `is_ordered` says whether the file keeps the order in which the layers were defined.
    """
    shapes = _linear_layers(tensors)
    has_actor = any(map(_ACTOR.search, shapes))
    critics = {
        name
        for name in (*tensors.remaining, *shapes)
        if _CRITIC.search(name) or (has_actor and _Q_FUNCTION.search(name))
    }
    # Refuse convolutions and the like before asking for what would not help.
    kernels = [name for name, values in tensors.remaining.items() if values.ndim > 2]
    unknown = [name for name in kernels if name not in critics]
    if unknown or not shapes:
        listed = ", ".join(name[:80] for name in [*(unknown or tensors.remaining)][:3])
        raise InputError(
            f"{tensors.path} seems to hold the weights of a network that is not a chain of linear "
            f"layers ({listed or 'none'}). {USE_A_FUNCTION}"
        )
    if len(shapes) > _MAX_LINEAR:
        raise ValueError(f"it has more than the limit of {_MAX_LINEAR} linear layers")
    likely = [name for name in shapes if name not in critics]
    names = _choose(likely, shapes, tensors, assumptions, is_ordered)
    _ask_about_gaps(names, tensors.path, assumptions)
    actor = {name: Layer(*map(tensors.remaining.pop, _parts(name))) for name in names}

    # A module with other linear layers, and none of the actor's, is another network.
    own = {module for name in names for module in _modules(name)}
    others = {module for name in shapes for module in _modules(name)} - own
    takes_a_critic = not critics.isdisjoint(names)  # then that name marks no other network
    for name in list(tensors.remaining):
        if others.intersection(_modules(name)) or (name in critics and not takes_a_critic):
            del tensors.remaining[name]
    return actor


def _choose(
    likely: list[str],
    shapes: Shapes,
    tensors: StateDict,
    assumptions: Assumptions,
    is_ordered: bool,
) -> list[str]:
    """The layers that --assume actor=… names, or else the `likely` ones if they are one network."""
    path = tensors.path
    listed = ", ".join(f"{name[:80]} ({n} → {m})" for name, (m, n) in list(shapes.items())[:16])
    reason = f"{path} does not show which of its layers are the actor, in which order: {listed}."
    stored = sorted(likely, key=lambda name: list(tensors.remaining).index(_parts(name)[0]))
    first = [name for name in likely if name.startswith("0.")]  # the first item of a saved tuple
    if first != likely and _is_chain(first, shapes) and "0.action_scale" in tensors.remaining:
        chosen = assumptions.default("actor", "0")  # as CleanRL's DDPG and TD3 save it
    elif not _is_one_network(likely, shapes):
        example = ",".join(stored) if _is_one_network(stored, shapes) else "FIRST,SECOND,LAST"
        chosen = assumptions.require("actor", example, reason)
    elif is_ordered and stored != likely and _is_chain(stored, shapes):
        other = f"They are taken by number, though they are stored as {','.join(stored)[:400]}."
        others = [",".join(stored)]
        chosen = assumptions.guess("actor", ",".join(likely), f"{reason} {other}", others=others)
    elif not is_ordered and len(set(map(_stem, likely))) > 1:
        chosen = assumptions.guess("actor", ",".join(likely), f"{reason} They are taken by name.")
    else:
        chosen = assumptions.lookup("actor")
    if chosen is None:
        return likely
    modules = [module.strip() for module in chosen.split(",")]
    found = [[name for name in shapes if module in _modules(name)] for module in modules]
    names = [name for each in found for name in each]
    if not all(found) or not _is_chain(names, shapes) or len(set(names)) < len(names):
        raise InputError(
            f"--assume actor={chosen} does not name a chain of layers. {path} has {listed}."
        )
    return names


def _ask_about_gaps(names: list[str], path: Path, assumptions: Assumptions) -> None:
    """An nn.Sequential numbers its modules, so the numbers show those that have no weights."""
    numbered = [re.fullmatch(r"(.*\.)?(\d{1,9})", name) for name in names]
    steps = {int(b[2]) - int(a[2]) for a, b in pairwise(numbered) if a and b and a[1] == b[1]}
    if steps not in (set(), {1}, {2}):  # an nn.ModuleList's go up by 1
        reason = (
            f"the numbers of the layers in {path} ({', '.join(names)[:200]}) do not leave one "
            "place between each two. What lies there is taken to be the activation, and otherwise "
            "only dropout or the like. Anything else needs a Python function of your own."
        )
        assumptions.guess("between_layers", "activation", reason, ["activation"])


def _linear_layers(tensors: StateDict) -> Shapes:
    """The shapes of all but σ's, in the file's order, though fc2 comes before fc10."""
    shapes, arrays, stems = {}, tensors.remaining, dict[str, int]()
    for layer in (name.rpartition(".")[0] for name in arrays if is_weight(name)):
        weight, bias = (np.shape(arrays.get(part, ())) for part in _parts(layer))
        if len(weight) == 2 and all(weight) and bias == weight[:1] and not SIGMA.search(layer):
            shapes[layer] = weight
            stems.setdefault(_stem(layer), len(stems))

    def place(layer: str) -> tuple[int, list[int]]:
        return stems[_stem(layer)], [int(digits) for digits in re.findall(r"\d{1,9}", layer)]

    return {layer: shapes[layer] for layer in sorted(shapes, key=place)}


def _is_chain(names: list[str], shapes: Shapes) -> bool:
    return bool(names) and all(shapes[a][0] == shapes[b][1] for a, b in pairwise(names))


def _is_one_network(names: list[str], shapes: Shapes) -> bool:
    """A later module that takes as many inputs as the first may be a second network."""
    return _is_chain(names, shapes) and not any(
        a.rpartition(".")[0] != b.rpartition(".")[0] and shapes[b][1] == shapes[names[0]][1]
        for a, b in pairwise(names)
    )


def _parts(layer: str) -> tuple[str, str]:
    return f"{layer}.weight".lstrip("."), f"{layer}.bias".lstrip(".")


def _stem(layer: str) -> str:
    """The name without its last number: the same for net.0 and net.2, or for fc1 and fc2."""
    return layer.rstrip("0123456789")


def _modules(name: str) -> list[str]:
    """The name, and those of the modules that hold it."""
    parts = name.split(".", 16)
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]
