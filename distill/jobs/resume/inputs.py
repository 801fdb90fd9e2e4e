"""The environment and teacher of a resumed run, which must be those that it began with."""

import logging
from collections.abc import Collection
from contextlib import closing

import gymnasium
from gymnasium.vector import VectorEnv

from distill import user_code
from distill.envs.make import INCIDENTAL, make_envs
from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.importers.chain_policy import ChainPolicy
from distill.importers.choose_teacher import choose_teacher
from distill.importers.load import PolicyLike
from distill.importers.same_teacher import refuse_another_teacher
from distill.policies.file import read_policy
from distill.policies.policy import Policy
from distill.runs.folder import POLICY, TEACHER, Run
from distill.runs.moves import PYTHON_OBJECT, is_same_or_moved
from distill.settings.resolve import flatten, resolve
from distill.settings.schema import Settings, StudentSettings, Table
from distill.stored_paths import is_missing

log = logging.getLogger(__name__)


def same_env(settings: Settings, given: EnvLike | None) -> tuple[EnvSource | None, Settings]:
    """The environment, and the settings with absolute paths to its files."""
    chosen = flatten(settings)
    if given is None and not settings.env:  # a student of a data set
        return None, settings
    source = EnvSource.of(settings.env if given is None else given, chosen)
    named = source.as_settings()
    if given is not None and _is_known_as(settings.env, source):
        named["env"] = settings.env  # which the command line can resume too
    return source, resolve(type(settings), chosen | named)


def refuse_other_spaces(run: Run, source: EnvSource) -> None:
    if run.has(POLICY):
        with make_envs(source, 1) as envs:
            read_policy(run.policy_path).fitted_to(envs)


def same_teacher(
    run: Run,
    trained: Table,
    settings: StudentSettings,
    source: EnvSource | None,
    given: PolicyLike | None,
    optional: Collection[str] = (),
) -> Policy | None:
    """The run's own copy comes first. A student of a data set may have no teacher."""
    student, chosen = settings.student, flatten(settings)
    if source is None or (given is None and not student.teacher):
        if given is not None or student.teacher:
            raise InputError("a teacher needs an environment to be played in. Pass one with --env.")
        return None
    env = source.name if source.given is None else source.given
    is_renamed = given is not None or any(
        chosen[key] != trained[key] for key in ("student.teacher", "student.normalizer")
    )
    if is_renamed or not run.has(TEACHER):
        if given is None:
            refuse_if_gone("teacher", student.teacher, "--teacher")
        teacher = choose_teacher(given, env, chosen, optional)[0]
        if isinstance(teacher, ChainPolicy) and not run.has(TEACHER):
            teacher = teacher.as_original()  # the run began with it in ONNX Runtime, in other units
        with make_envs(source, 1) as envs:
            is_known = refuse_another_teacher(run, teacher, envs)
        then = trained["student.teacher"]
        # Equal actions on a sample cannot prove that two functions are the same.
        is_code = user_code.is_code_reference(then) and not run.has(TEACHER)
        if (is_code or not is_known) and then and not is_same_or_moved(then, student.teacher):
            raise InputError(
                f"the run was trained with the teacher {then}, and not {student.teacher}. "
                "Name that one, or start a new run."
            )
        return teacher
    return choose_teacher(run.path / TEACHER, env, chosen | {"student.normalizer": ""}, optional)[0]


def refuse_if_gone(what: str, name: str, flag: str) -> None:
    if is_missing(name):
        raise InputError(f"the run's {what}, {name}, is gone. Give its new place with {flag}.")


def _is_known_as(name: str, source: EnvSource) -> bool:
    """Whether a Python object is the environment of that name. Refused if it clearly is not."""
    if not name or name.startswith(PYTHON_OBJECT):
        return False
    if name.rpartition(":")[2] == getattr(source.given, "__name__", None):
        return True
    if name in gymnasium.registry and (theirs := _made_from(source)):
        if theirs != _made_from(EnvSource(name, source.kwargs)):
            raise InputError(
                f"this environment is {theirs[0]} with the arguments {theirs[1]}, but the run was "
                f"trained with {name} and its env_kwargs. Give that one, or start a new run."
            )
        return True
    log.warning("%s is taken to be %s, which the run was trained with.", source.name, name)
    return False


def _made_from(source: EnvSource) -> tuple[str, Table] | None:
    """Its registered id and its arguments, if it has a spec."""
    if isinstance(source.given, VectorEnv):
        spec = source.given.spec
    else:
        with closing(source.make(num_envs=1)) as env:
            spec = env.spec
    if spec is None:
        return None
    return spec.id, {key: value for key, value in spec.kwargs.items() if key not in INCIDENTAL}
