"""Reference graphs, a line each: SMILES for molecules, graph6 for plain graphs."""

import logging
import re
from collections import Counter
from importlib import import_module
from pathlib import Path

from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.files import MIB, read_text
from distill.methods.gcpn import GraphSettings
from distill.methods.gcpn.envs.building import Graph, GraphBuilding, Unusable, graph_env

log = logging.getLogger(__name__)

MAX_BYTES, _LONGEST_LINE = 256 * MIB, 2000


def read_references(
    demos: str, settings: GraphSettings, source: EnvSource
) -> tuple[list[Graph], dict[str, int]]:
    """The graphs that a run learns from. For molecules, RDKit's NCI set is the default."""
    env, found = graph_env(source), (list[Graph](), dict[str, int]())
    if not demos and env.noun == "molecules":
        demos = import_module("distill.methods.gcpn.envs.molecules").NCI
    if demos and (settings.expert_weight or settings.step_weight or settings.final_weight):
        found = read_graphs(Path(demos), env)
    has_reward = settings.ppo_weight and (found[0] or env.goal.name != "none")
    if not (has_reward or (found[0] and settings.expert_weight)):
        raise InputError(
            "there is nothing to learn from. Give graphs with --demos FILE.g6, or a goal with "
            "--set env_kwargs.property=…, and leave their weights in gcpn.* above 0."
        )
    return found


def read_graphs(path: Path, env: GraphBuilding) -> tuple[list[Graph], dict[str, int]]:
    """The graphs that the environment could build, and how many it could not, by reason."""
    graphs, unusable, column = list[Graph](), Counter[str](), 0
    for line in read_text(path, MAX_BYTES).split("\n"):
        cells = [cell.strip('"') for cell in re.split(r"\s*[,;\t]\s*|\s+", line.strip())]
        if not any(cells) or cells[0].startswith(("#", "sep=")):
            continue
        named = [i for i, c in enumerate(cells) if env.notation in c.lower() and "<<" not in c]
        if named and not graphs:  # a header, but not graph6's own >>graph6<<
            column = named[0]
            unusable.clear()  # titles above the header
            continue
        try:
            if column >= len(cells) or not 0 < len(cells[column]) <= _LONGEST_LINE:
                raise Unusable("unreadable")
            graphs.append(env.checked(env.parse(cells[column])))
        except Unusable as reason:
            unusable[str(reason)] += 1
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in unusable.most_common())
    if not graphs:
        why = f" ({reasons})" if reasons else ""
        raise InputError(
            f"{path} has no usable {env.noun}{why}. It needs one a "
            f"line, in {env.notation}, within what env_kwargs allows."
        )
    left_out = f" Left out: {reasons}." if reasons else ""
    log.info("%s: %s %s.%s", path, f"{len(graphs):,}", env.noun, left_out)
    return graphs, dict(unusable)
