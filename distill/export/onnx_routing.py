"""Which elements of the observation each input of an exported ONNX file takes."""

import shlex
from itertools import islice

from gymnasium.spaces import Dict

from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.signature import Signature
from distill.policies.view import describe_view, members


def elements_of(policy: Policy) -> tuple[int, ...]:
    """Those of the flat observation that the policy takes, in its order."""
    columns = getattr(policy, "columns", None)
    return tuple(
        range(flat_size(policy.observation_space)) if columns is None else columns.tolist()
    )


def places_in(signature: Signature, policy: Policy) -> list[int]:
    """Where each of the policy's inputs lies among the file's, once those are joined."""
    places = {element: place for place, element in enumerate(signature.elements)}
    return [places[element] for element in elements_of(policy)]


def observed_words(signature: Signature, policy: NetworkPolicy) -> list[str] | None:
    """The file's elements as --observe writes them; None for the whole observation, in order."""
    if signature.elements == elements_of(policy):
        return policy.view_words
    return describe_view(signature.elements, policy.observation_space)


def known_inputs(policy: NetworkPolicy, like: Signature | None) -> dict[str, tuple[int, ...]]:
    """The names that stand for certain elements: a Dict's keys, and the teacher's inputs."""
    space = policy.observation_space
    keys = {path[1:]: tuple(span) for path, _, span in members(space) if path}
    return (keys if isinstance(space, Dict) else {}) | (like.elements_by_input if like else {})


def route(
    words: list[str], known: dict[str, tuple[int, ...]], policy: NetworkPolicy
) -> dict[str, tuple[int, ...]]:
    """Each input's elements. Those with unknown names take the policy's other elements in turn."""
    view, flag = elements_of(policy), f"--input-names {shlex.quote(','.join(words))}"
    if len(words) == 1 and "=" not in words[0] and len(known.get(words[0], ())) != len(view):
        return {words[0]: view}
    sizes, routes, seen = dict[str, int](), {}, set(view)
    for word in words:
        name, _, size = word.rpartition("=") if "=" in word else (word, "", len(known[word]))
        sizes[name] = int(size) if name and str(size).isdecimal() and len(str(size)) < 9 else 0
        if name in known:  # all of its elements, or only those that the policy observes
            part = tuple(each for each in known[name] if each in seen)
            routes[name] = part if sizes[name] == len(part) else known[name]
            if sizes[name] != len(routes[name]):
                raise InputError(f"{flag} must give {name} its size, {len(known[name])}.")
    named = [each for elements in routes.values() for each in elements]
    unique = set(named)
    if len(unique) < len(named):
        raise InputError(f"{flag} takes some elements twice. Leave one name out, or rename it.")
    rest = [each for each in view if each not in unique]
    if rest and len(routes) == len(sizes):
        missing = ",".join(describe_view(tuple(rest), policy.observation_space))
        raise InputError(
            f"{flag} leaves out the elements {missing}, which the policy observes. "
            "Add an input for them, or use other names."
        )
    if (
        sum(n for name, n in sizes.items() if name not in routes) != len(rest)
        or 0 in sizes.values()
    ):
        raise InputError(
            f"{flag} must give sizes that add up to the {len(named) + len(rest)} "
            "numbers that the policy takes."
        )
    others = iter(rest)
    return {name: routes.get(name) or tuple(islice(others, n)) for name, n in sizes.items()}
