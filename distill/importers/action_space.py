"""The chosen environment's actions, for readers whose files do not say what their outputs mean."""

from gymnasium import Space

from distill.envs.make import make_envs
from distill.importers.candidate import Options


def chosen_action_space(options: Options) -> Space | None:
    if options.source is None:
        return None
    with make_envs(options.source, 1) as envs:
        return envs.action_space
