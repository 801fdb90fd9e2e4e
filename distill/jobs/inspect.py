"""Say what a policy is."""

from typing import Any

from distill.arrays import Tree
from distill.envs.spaces import outline
from distill.importers.load import PolicyLike, load_policy


def inspect(policy: PolicyLike, env: str | None = None, **options: Any) -> Tree:
    loaded = load_policy(policy, env, **options)
    source = loaded.source
    return {
        "format": loaded.format,
        "files": loaded.files,
        "env": loaded.env,
        **({"env_kwargs": source.kwargs} if source and source.kwargs else {}),
        **({"env_wrappers": list(map(str, source.wrappers))} if source and source.wrappers else {}),
        "observations": outline(loaded.observation_space),
        "actions": outline(loaded.action_space),
        "parameters": loaded.parameters,
        **loaded.details(),
        "assumed": [*loaded.assumed, *map(str, loaded.assumptions.guesses.values())],
    }
