"""Say what a policy is."""

from distill.arrays import Tree
from distill.envs.spaces import outline
from distill.jobs.load import PolicyLike, load_policy


def inspect(policy: PolicyLike, env: str | None, normalizer: str | None, assume: Tree) -> Tree:
    loaded = load_policy(policy, env, normalizer=normalizer, assume=assume)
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
