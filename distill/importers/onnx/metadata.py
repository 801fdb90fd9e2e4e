"""What distill's ONNX exports record about the policy that they came from."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from gymnasium import Space, spaces

from distill.envs.source import EnvSource
from distill.envs.spaces import flat_size
from distill.policies.assumptions import Guess
from distill.policies.file import rebuild_source
from distill.policies.sensors import Sensors
from distill.policies.signature import OWN_KEYS
from distill.runs.migrations import migrate_onnx_metadata
from distill.settings.schema import MAX_SIZE


@dataclass
class Metadata:
    is_distill_export: bool = False
    source: EnvSource | None = None
    observations: str | None = None  # the outline of the environment's observation space
    observes: str | None = None  # the graph's inputs among those, as --observe writes them
    sensors: Sensors = field(default_factory=Sensors)
    guesses: list[Guess] = field(default_factory=list)  # made in reading the exported policy
    states: dict[str, str] = field(default_factory=dict)  # each state's input, and its output
    names: tuple[str, ...] = ()  # of the elements of the environment's observation
    cases: str = ""  # of which its last inputs give one
    actions: str | None = None  # as for --assume actions
    is_controller: bool = False  # it takes a robot's sensors, and is no policy
    foreign: dict[str, str] = field(default_factory=dict)  # the keys that are not distill's

    @property
    def keys(self) -> str:
        """Those of a Dict observation that the graph takes, as --observe writes them."""
        members = _items((self.observations or "").removeprefix("Dict(").removesuffix(")"))
        return self.observes or ",".join(member.partition(": ")[0] for member in members)


def read_metadata(model: Any) -> Metadata:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    if model.producer_name != "distill":
        return Metadata(source=_named_source(entries), foreign=entries)
    entries = migrate_onnx_metadata(entries, OWN_KEYS)
    foreign = {key: text for key, text in entries.items() if not key.startswith(OWN_KEYS)}
    entries = {key.removeprefix(OWN_KEYS): entries[key] for key in entries.keys() - foreign.keys()}
    source = _named_source(entries)
    guesses = json.loads(entries.get("assumptions", "{}")).get("guesses", [])
    return Metadata(
        True,
        rebuild_source(json.loads(entries["source"])) if "source" in entries else source,
        entries.get("observations"),
        entries.get("observes"),
        msgspec.json.decode(entries.get("sensors", "{}"), type=Sensors),
        msgspec.convert(guesses, list[Guess]),
        msgspec.json.decode(entries.get("states", "{}"), type=dict[str, str]),
        tuple(filter(None, entries.get("all_observation_names", "").split(","))),
        entries.get("cases", ""),
        entries.get("actions"),
        "control_hz" in entries,
        foreign,
    )


def _named_source(entries: dict[str, str]) -> EnvSource | None:
    return EnvSource(entries["env"]) if entries.get("env") else None


def space_of(outline: str, limit: int = MAX_SIZE) -> Space:
    """A space with this outline, of at most `limit` numbers. Its boxes are unbounded."""
    kind, _, inner = outline.removesuffix(")").partition("(")
    if kind in ("Dict", "Tuple"):
        members = []
        for item in _items(inner):
            key, _, part = item.partition(": ") if kind == "Dict" else ("", "", item)
            member = space_of(part, limit)
            members.append((key, member))
            limit -= flat_size(member)
        return spaces.Dict(members) if kind == "Dict" else spaces.Tuple(m for _, m in members)
    text, _, start = inner.partition(", start=")
    is_discrete = kind.endswith("Discrete")
    sizes = np.array(json.loads(text if is_discrete else f"[{text}]"), np.int64)
    numbers = sizes.ravel().tolist()
    if min(numbers, default=1) < 1 or (sum if is_discrete else math.prod)(numbers) > limit:
        raise ValueError(f"its observations are empty, or pass the limit of {MAX_SIZE:,} numbers")
    match kind:
        case "Box":
            return spaces.Box(-np.inf, np.inf, tuple(numbers), np.float32)
        case "MultiBinary":
            return spaces.MultiBinary(numbers)
        case "Discrete":
            return spaces.Discrete(int(sizes), start=int(start or 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(sizes, start=json.loads(start or "null"))
    raise ValueError(f"it observes an unknown space, {kind[:40]}")


def _items(text: str) -> list[str]:
    """Split `text` at the commas that lie outside all brackets."""
    items, depth, start = [], 0, 0
    for mark in re.finditer(r"[()]|, ", text):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if mark[0] == ", " and not depth:
            items.append(text[start : mark.start()])
            start = mark.end()
    return [*items, text[start:]]
