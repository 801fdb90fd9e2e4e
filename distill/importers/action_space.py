"""The chosen environment's actions, for readers whose files do not say what their outputs mean."""

from gymnasium import Space

from distill.envs.traits import traits_of
from distill.importers.policy_file import Options


def chosen_action_space(options: Options) -> Space | None:
    if options.source is None:
        return None
    return traits_of(options.source).action_space
