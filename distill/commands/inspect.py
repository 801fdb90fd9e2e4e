"""Say what a policy or a task file is."""

from pathlib import Path
from typing import Any, cast

from distill.arrays import Tree
from distill.commands.load_policy import load_policy
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.envs.spaces import outline
from distill.errors import InputError
from distill.importers.load import PolicyLike
from distill.names import names_of, terms
from distill.reports.task_file import describe_task
from distill.settings.task_files import is_task_file
from distill.torch_defaults import own_defaults


def _in_words(source: EnvSource) -> str:
    arguments = (f"{key}={value}" for key, value in source.kwargs.items())
    return ", ".join([source.name, *arguments, *map(str, source.wrappers)])


@own_defaults()
def inspect(policy: PolicyLike, env: str | None = None, **options: Any) -> Tree:
    if isinstance(policy, str) and is_task_file(policy) and not Path(policy).is_dir():
        if env is not None or options:
            raise InputError(f"{policy} is a task file, and these flags are for a policy.")
        with make_envs(EnvSource.of(policy), 1) as envs:
            return describe_task(cast(Any, envs).task)
    loaded = load_policy(policy, env, **options)
    source, widths = loaded.source, terms(names_of(loaded.observation_space)).items()
    source = None if loaded.case_sources else source
    if_present = {
        "trained_in": {name: _in_words(each) for name, each in loaded.case_sources.items()},
        "cases": list(loaded.cases),  # of which it takes one as an input
        "terms": {term: len(span) for term, span in widths},
        "action_names": ", ".join(names_of(loaded.action_space)),
        "settings": {key: value for key, value in loaded.assumptions.known.items() if value},
    }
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
        **{name: value for name, value in if_present.items() if value},
        "assumed": [
            *loaded.assumed,
            *loaded.assumptions.notes.values(),
            *map(str, loaded.assumptions.guesses.values()),
        ],
    }
