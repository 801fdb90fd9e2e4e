"""A finished policy that a command plays: its file, its environments and its run's disturbances."""

import logging
from dataclasses import replace
from itertools import combinations
from typing import Any, cast

from distill.case_names import naming_case
from distill.envs.source import EnvLike, EnvSource, Sources
from distill.envs.traits import traits_of
from distill.errors import InputError, did_you_mean
from distill.evaluation.settling import Values, settled
from distill.importers.load import PolicyLike, load_for
from distill.policies.masks import MASKS
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.problem.arguments import Environments
from distill.problem.environments import envs_for, source_for
from distill.runs.folder import CONFIG, Run, StrPath
from distill.settings.resolve import flatten
from distill.settings.schema import Table
from distill.settings.sections import refuse_keys_of_off_sections

log = logging.getLogger(__name__)


def load_to_play(
    policy: PolicyLike,
    env: Environments,
    chosen: Table,
    normalizer: StrPath | None,
    writes: bool = True,
) -> Policy:
    """The policy, with its guesses settled. If its file lacks its spaces, --env gives those.

    Unless the command `writes` nothing, a guess that stays open is refused.
    """
    env = chosen.get("env") if env is None else env
    first = env[0] if isinstance(env, list | tuple) and env else env
    asked = None if first in (None, [], ()) else EnvSource.of(cast(EnvLike, first), chosen)

    def read(values: Values) -> Policy:
        return load_for(policy, asked, normalizer, {**chosen.get("assume", {}), **values})

    def source_of(loaded: Policy) -> EnvSource | None:
        if asked is None and loaded.source is None:
            return None
        return next(iter(sources_of(loaded, env, chosen).values()))

    return settled(read, source_of, chosen, writes=writes)


def sources_of(policy: Policy, env: Environments, chosen: Table) -> Sources:
    """Each environment that the policy was made for, with what the user changes of it."""
    stored: dict[str, Any] = policy.case_sources or {"": policy.source}
    case = chosen.get("case")
    if case:
        if case not in stored:
            known = (
                f"Its cases are {', '.join(stored)}." if policy.case_sources else "Leave it out."
            )
            raise InputError(
                f"the policy has no case {case!r}.{did_you_mean(case, stored)} {known}"
            )
        stored = {case: stored[case]}
    env, sources = chosen.get("env") if env is None else env, {}
    given = envs_for(env, {name: each.name if each else "" for name, each in stored.items()})
    for (name, source), asked in zip(stored.items(), given, strict=True):
        with naming_case(name):
            found = source_for(
                source, None if asked is None else EnvSource.of(asked, chosen), chosen
            )
        sources[name] = replace(found, gives_masks=_is_played_with_masks(policy))
    for one, other in combinations(sources, 2):
        if sources[one] == sources[other] and _differ(stored[one], stored[other]):
            log.warning(
                "with these settings, %s and %s are played in the same environment. To change one "
                "case alone, add --set case=%s.",
                *(one, other, one),
            )
            break
    return sources


def _is_played_with_masks(policy: Policy) -> bool:
    """A network that was trained without them is played, and exported, as it was trained."""
    takes_them = policy.observes_masks or MASKS in policy.assumptions.known
    return takes_them or not isinstance(policy, NetworkPolicy)


def _differ(one: EnvSource, other: EnvSource) -> bool:
    return one.as_settings() != other.as_settings()


def fitted_to_all(policy: Policy, sources: Sources) -> Policy:
    """The policy in its environments' spaces, which are the same in each case."""
    for name, source in sources.items():
        with naming_case(name):
            fitted = policy.in_case(name).fitted_to(traits_of(source))
    return policy if policy.cases else fitted


def recorded_section(run: Run | None, section: str) -> Table:
    """The run's settings in the section `robust` or `integer`, if it had that flag."""
    stored = flatten(run.settings) if run and run.has(CONFIG) else {}
    keys = [key for key in stored if key.startswith(f"{section}.") and stored[f"{section}.enabled"]]
    return {key: stored[key] for key in keys}


def with_recorded_conditions(run: Run | None, chosen: Table) -> Table:
    """The chosen settings, over those of `robust` that the run was trained with, if it was."""
    merged = recorded_section(run, "robust") | chosen
    refuse_keys_of_off_sections([key for key in chosen if key.startswith("robust.")], merged)
    return merged
