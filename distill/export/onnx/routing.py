"""Which elements of the observation each input of an exported ONNX file takes."""

import shlex
from itertools import islice

from gymnasium import Space
from gymnasium.spaces import Dict

from distill.errors import InputError
from distill.policies.network_policy import NetworkPolicy
from distill.policies.signature import Signature
from distill.policies.view import describe_view, members


def known_inputs(policy: NetworkPolicy, like: Signature | None) -> dict[str, tuple[int, ...]]:
    """The names that stand for certain elements: a Dict's keys, and the teacher's inputs."""
    space = policy.observation_space
    keys = {path[1:]: tuple(span) for path, _, span in members(space) if path}
    return (keys if isinstance(space, Dict) else {}) | (like.elements_by_input if like else {})


def route(
    words: list[str], known: dict[str, tuple[int, ...]], view: tuple[int, ...], space: Space
) -> dict[str, tuple[int, ...]]:
    """Each input's elements. Those with unknown names take the rest of `view` in turn."""
    flag = f"--input-names {shlex.quote(','.join(words))}"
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
        missing = ",".join(describe_view(tuple(rest), space))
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
