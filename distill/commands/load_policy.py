"""Loading the policy that a command is given, with the guesses about its file settled."""

from collections.abc import Callable, Mapping
from typing import Any

from distill.envs.source import EnvLike, EnvSource
from distill.evaluation.settling import Values, settled
from distill.importers.load import PolicyLike, load_for
from distill.policies.assumptions import refuse_unused
from distill.policies.policy import Policy
from distill.runs.folder import StrPath
from distill.settings.resolve import chosen_settings
from distill.settings.schema import Settings
from distill.torch_defaults import own_defaults


@own_defaults()
def load_policy(
    policy: PolicyLike,
    env: EnvLike | None = None,
    *,
    normalizer: StrPath | None = None,
    network: str | Callable[[int, int], Any] | None = None,
    assume: Mapping[str, Any] | None = None,
) -> Policy:
    """Open a policy in any form. `env` gives the spaces where the policy's file does not.

    `assume` gives what else the file leaves unsaid, such as {"activation": "elu"}. What is still
    open then is settled by playing the alternatives in `env`, or else is a warning.
    `network` is the function that a student with a network of your own was trained with.
    """
    source = None if env is None else EnvSource.of(env)
    given = chosen_settings(Settings, flags={"assume": assume, "assume.network": network}).get(
        "assume", {}
    )

    def read(values: Values) -> Policy:
        loaded = load_for(policy, source, normalizer, {**given, **values})
        refuse_unused(given, loaded.assumptions)
        return loaded

    loaded = settled(read, lambda _: source, {}, writes=False)
    loaded.source = loaded.source or source
    return loaded
