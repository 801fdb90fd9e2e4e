"""Finding one agent's policy and preprocessors among the state dicts that skrl saves."""

import re
from pathlib import Path
from typing import Any

from distill.arrays import Floats
from distill.errors import InputError
from distill.importers.policy_file import PolicyFile
from distill.importers.settings_file import NONE
from distill.importers.skrl.config import OBSERVATION, STATE
from distill.policies.assumptions import Assumptions

POLICY, Q_NETWORK = "policy", "q_network"  # the roles of the models that act
_MODULE = re.compile(
    r"(target_)?(policy|q_network|critic(_[12])?)|value|discriminator|\w+_preprocessor|\w*optimizer"
)
_OWN_WEIGHTS = re.compile(r"log_std_parameter|\w+_container\.\d+\.weight")


def has_modules(file: PolicyFile) -> bool:
    return _is_agent(file) or _is_model(file.table()) or bool(_agents(file))


def read_modules(
    file: PolicyFile, assumptions: Assumptions
) -> tuple[str, dict[str, dict[str, Floats]], list[Path]]:
    """The policy's role, the agent's modules by name, and the files that they are from."""
    path, keys = file.path, list[str]()
    if _is_model(file.table()):
        return _separate_modules(file, assumptions)
    if not _is_agent(file):
        agents = _agents(file)
        reason = f"{path} holds several agents."
        keys = agents[:1]
        if len(agents) > 1:
            keys = [assumptions.require("agent", agents[0], reason, agents, play=False)]
    role = POLICY if file.table(*keys, POLICY) else Q_NETWORK
    modules = {
        name: file.torch.tensors(file.table(*keys, name))
        if name in (role, OBSERVATION, STATE)
        else {}
        for name in file.table(*keys)
    }
    return role, modules, [path]


def _is_model(weights: dict[Any, Any]) -> bool:
    return any(_OWN_WEIGHTS.fullmatch(str(name)) for name in weights)


def _is_agent(file: PolicyFile, *keys: str) -> bool:
    weights = file.table(*keys, POLICY) or file.table(*keys, Q_NETWORK)
    if not any(str(name).endswith(".weight") for name in weights):
        return False
    modules = set(map(str, file.table(*keys)))
    is_tutorial = modules <= {POLICY, "optimizer"}  # skrl's agents also have a critic or a target
    return _is_model(weights) or (not is_tutorial and all(map(_MODULE.fullmatch, modules)))


def _agents(file: PolicyFile) -> list[str]:
    """The names in a checkpoint of several agents, as IPPO and MAPPO save."""
    names = [name for name in file.table() if isinstance(name, str)]
    return names if len(names) <= 1000 and all(_is_agent(file, name) for name in names) else []


def _separate_modules(
    file: PolicyFile, assumptions: Assumptions
) -> tuple[str, dict[str, dict[str, Floats]], list[Path]]:
    """With store_separately, each module has a file such as policy_800.pt or best_policy.pt."""
    path, role = file.path, Q_NETWORK if Q_NETWORK in file.path.name else POLICY
    if re.search("value|critic|discriminator", path.name) and role not in path.name:
        raise InputError(f"{path} seems to be one of skrl's critics. Name the policy's file.")
    modules, files = {role: file.torch.tensors(file.table())}, [path]
    for name in (OBSERVATION, STATE):
        other = path.with_name(path.name.replace(role, name))
        if other != path and other.is_file():
            found = PolicyFile(other)
            modules[name] = found.torch.tensors(found.table())
            files.append(other)
    if len(files) == 1:
        reason = (
            f"{path} holds a model without its agent, and no preprocessor's file lies beside it. "
            "It is taken to have had no observation statistics."
        )
        assumptions.guess("statistics", NONE, reason, (NONE,))
    return role, modules, files
