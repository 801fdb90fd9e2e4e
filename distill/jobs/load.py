"""From what a user names to a policy, and to the environment to run it in."""

import os
from pathlib import Path

from distill.envs.source import EnvFactory, EnvSource
from distill.errors import InputError, did_you_mean
from distill.policies.file import read_policy
from distill.policies.policy import Policy
from distill.runs.folder import POLICY, StrPath
from distill.runs.places import PRETRAINED, pretrained_teachers

PolicyLike = StrPath | Policy
EnvLike = str | EnvFactory


def load_policy(policy: PolicyLike, env: EnvLike | None = None) -> Policy:
    """Open a run folder, a policy file or `pretrained:ENV`. `env` serves files that name none."""
    if isinstance(policy, Policy):
        return policy
    loaded = read_policy(_locate(os.fspath(policy)))
    if loaded.source is None and env is not None:
        loaded.source = EnvSource.of(env)
    return loaded


def source_for(policy: Policy, env: EnvLike | None) -> EnvSource:
    """The environment that the user chose, or else the one that the policy names."""
    if env is not None:
        return EnvSource.of(env)
    if policy.source is None:
        raise InputError("the policy's file names no environment. Pass one with --env.")
    return policy.source


def _locate(name: str) -> Path:
    if name.startswith(PRETRAINED):
        teachers, env = pretrained_teachers(), name.removeprefix(PRETRAINED)
        if env not in teachers:
            raise InputError(
                f"there is no pretrained teacher for {env!r}.{did_you_mean(env, teachers)} "
                f"There are: {', '.join(teachers)}."
            )
        return teachers[env].policy_path
    path = Path(name).expanduser()
    if not path.is_dir():
        return path
    if not (path / POLICY).exists():
        raise InputError(f"{path} holds no {POLICY}. Name a run's folder or a policy file.")
    return path / POLICY
