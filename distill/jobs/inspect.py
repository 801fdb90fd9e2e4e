"""Say what a policy is."""

from distill.arrays import Tree
from distill.envs.spaces import outline
from distill.jobs.load import PolicyLike, load_policy


def inspect(policy: PolicyLike) -> Tree:
    loaded = load_policy(policy)
    return {
        "format": loaded.format,
        "files": loaded.files,
        "env": loaded.env,
        "observations": outline(loaded.observation_space),
        "actions": outline(loaded.action_space),
        "parameters": loaded.parameters,
        **loaded.details(),
    }
