"""Which teachers a student gets, each with its environment, and how its run records them."""

import glob
import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from distill import user_code
from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.importers.choose_teacher import FROM_PYTHON, choose_teacher
from distill.importers.load import PolicyLike, absolute_name, load_with_env, preview
from distill.names import as_macro
from distill.policies.assumptions import refuse_unused
from distill.policies.cases import Case, Cases, HeldOut, about
from distill.policies.policy import Policy
from distill.runs.moves import is_same_or_moved
from distill.settings.cases import AS_ONE, entry_settings, recorded_entry
from distill.settings.schema import MAX_TEACHERS, Table
from distill.settings.task_files import absolute_task

log = logging.getLogger(__name__)

Teachers = PolicyLike | Sequence[PolicyLike] | None
Environments = EnvLike | Sequence[EnvLike] | None
Loader = Callable[..., tuple[Policy, EnvSource]]  # as `load_with_env`


def choose_cases(
    teacher: Teachers, env: Environments, chosen: Table, load: Loader = load_with_env
) -> tuple[Cases, Table]:
    """The cases, and the chosen settings with them written in. `load` opens each teacher."""
    if teacher is None and chosen.get("teachers") and chosen.get("student.teacher"):
        raise InputError("student.teacher and teachers are both set. Put that one among those.")
    named = chosen.get("teachers") or chosen.get("student.teacher") or None
    entries, held_out = _entries(named if teacher is None else teacher), chosen.get("held_out")
    if teacher is not None and (listed := chosen.get("teachers")):
        entries, chosen = _over_a_config(entries, listed, chosen)
    if len(entries) > 1 or held_out or any(each.keys() - {"teacher"} for each in entries):
        return _several(entries, _entries(held_out or None), env, chosen, load)
    only, (env,) = entries[0]["teacher"] if entries else None, for_each(env, [""], "--env")
    policy, source, chosen = choose_teacher(only, env, chosen | {"teachers": ()}, load=load)
    return Cases([Case(source, policy)]), chosen


def expanded(teachers: Any) -> list[Any]:
    """One teacher or a list of them, as a list in which each pattern has become its files."""
    found = []
    for each in _as_list(teachers):
        name = os.path.expanduser(each) if isinstance(each, str | os.PathLike) else ""  # noqa: PTH111
        if not re.search(r"[*?[]", name) or _names_a_file(name):
            found.append(each)
        elif matches := sorted(_matches(name), key=_in_natural_order):
            found += matches
        else:
            raise InputError(f"no file or folder matches the pattern {name}. Check its folder.")
    return found


def _names_a_file(name: str) -> bool:
    """A folder's name may hold brackets too. An SB3 model may be named without its .zip."""
    files = (name, f"{name}.zip", user_code.file_of(name))
    return any(map(os.path.exists, files))  # which never raises


def for_each(given: Any, names: Sequence[str], flag: str) -> list[Any]:
    """For each case, what was given for it, or None."""
    if len(values := _as_list(given)) not in (0, len(names)):
        wanted = f"one for each of {', '.join(names)}, in that order" if names[0] else "one"
        times = "once" if len(values) == 1 else f"{len(values)} times"
        raise InputError(f"{flag} is given {times}. Name {wanted}.")
    return values or [None] * len(names)


def envs_for(env: Environments, own: dict[str, str]) -> list[EnvLike | None]:
    """For each case, the --env that applies to it. `own` has each one's environment, or "".

    A single --env is for the cases that have no other, and for all if that leaves none.
    """
    if len(given := _as_list(env)) != 1 or len(own) == 1:
        return for_each(env, list(own), "--env")
    name = given[0] if isinstance(given[0], str | os.PathLike) else "<python>"
    name = user_code.absolute_name(absolute_task(os.fspath(name)))
    applies = [not e or is_same_or_moved(user_code.absolute_name(e), name) for e in own.values()]
    return [given[0] if each or not any(applies) else None for each in applies]


def _over_a_config(
    entries: list[Table], listed: Sequence[str | Table], chosen: Table
) -> tuple[list[Table], Table]:
    """--teacher names a config's own teachers again, which keep their entries; or else others."""
    tables = [each for each in listed if isinstance(each, dict)]
    names = [each.get("teacher") for each in entries]
    names = [
        absolute_name(os.fspath(n)) if isinstance(n, str | os.PathLike) else FROM_PYTHON
        for n in names
    ]
    if is_same_or_moved([each.get("teacher") for each in tables], names):
        return [table | entry for table, entry in zip(tables, entries, strict=True)], chosen
    is_firsts = tables and tables[0].get("env") == chosen.get("env")  # as a run records it
    return entries, {key: value for key, value in chosen.items() if key != "env" or not is_firsts}


def _several(
    entries: list[Table], held_out: list[Table], env: Environments, chosen: Table, load: Loader
) -> tuple[Cases, Table]:
    if not entries or not all(each.get("teacher") for each in entries):
        raise InputError("each entry of teachers needs a teacher, and held_out needs teachers.")
    if len(entries) + len(held_out) > MAX_TEACHERS:
        raise InputError(f"a run takes up to {MAX_TEACHERS} teachers, with those held out.")
    if chosen.get("student.normalizer"):
        raise InputError("--normalizer is one teacher's. Give it in that entry of [[teachers]].")
    every, last = [*entries, *held_out], len(entries)
    names, is_told = _names(every), bool(chosen.get("student.case_input"))
    if len(_as_list(env)) > 1:  # which pair with the teachers, and not with those held out
        envs = [*for_each(env, names[:last], "--env"), *[None] * len(held_out)]
    else:
        envs = _sharing_one_env(env, dict(zip(names, every, strict=True)), chosen)
    shared = {k: v for k, v in chosen.items() if k != "env"} | AS_ONE | {"student.teacher": ""}
    _refuse_overridden(chosen.get("env_kwargs", {}), every)
    taught, unseen, recorded = list[Case](), list[HeldOut](), list[Table]()
    for name, entry, given in zip(names, every, envs, strict=True):
        is_held_out = len(taught) == last
        with about(name, warnings=True):
            told = _case_told(entry, names[:last], is_told and is_held_out)
            case, written = _load(name, entry, given, shared, taught, load)
        recorded.append(written | ({"case": told} if told else {}))
        if twin := is_held_out and next((c for c in taught if c.source == case[0]), None):
            raise InputError(
                f"{name} is held out, but {twin.name} trains in the same environment. Take one of "
                "them out, or give it other env_kwargs."
            )
        if is_held_out:
            unseen.append(HeldOut(*case, told))
        else:
            taught.append(Case(*case))
    cases = Cases(taught, unseen, is_told)
    refuse_unused(chosen.get("assume", {}), *(t.assumptions for t in cases.teachers.values()))
    if not is_told:
        _warn_of_one_environment(taught)
    lists = {"teachers": tuple(recorded[:last]), "held_out": tuple(recorded[last:])}
    # The first case's environment chooses the preset.
    return cases, chosen | lists | {"env": recorded[0]["env"], "student.teacher": ""}


def _refuse_overridden(arguments: Table, entries: list[Table]) -> None:
    """An entry's own value comes first, so the student would not train where the user asked."""
    own = [entry_settings({"env_kwargs": each.get("env_kwargs", {})}) for each in entries]
    for key, value in arguments.items():
        if all(each["env_kwargs"].get(key, value) != value for each in own):
            raise InputError(
                f"env_kwargs.{key} would have no effect, since each entry of teachers has its "
                "own. Change it in those entries, or leave it out."
            )


def _sharing_one_env(
    env: Environments, entries: dict[str, Table], chosen: Table
) -> list[EnvLike | None]:
    """For each entry, --env or else the config's `env`, unless the entry's own is another."""
    if (shared := chosen.get("env") if env is None else env) is None:
        return [None] * len(entries)
    own = {}
    for name, entry in entries.items():
        if "env" in entry and env is not None:
            own[name] = str(entry["env"])
        elif "env" not in entry and entry.get("teacher"):
            with about(name):
                settings = entry_settings({k: v for k, v in entry.items() if k != "teacher"})
            teacher = preview(entry["teacher"], chosen | settings)
            own[name] = (teacher and teacher.env) or ""
    given = dict(zip(own, envs_for(shared, own), strict=True))
    return [given.get(name) for name in entries]


def _load(
    name: str, entry: Table, env: EnvLike | None, shared: Table, taught: list[Case], load: Loader
) -> tuple[tuple[EnvSource, Any, str, str | None], Table]:
    """A case's fields, and its entry as the run records it."""
    teacher = entry.get("teacher")
    own = entry_settings({key: value for key, value in entry.items() if key != "teacher"})
    added = {key: shared.get(key, {}) | own.get(key, {}) for key in ("env_kwargs", "assume")}
    chosen = shared | own | added
    if teacher:
        optional = shared.get("assume", ())
        policy, source, chosen = choose_teacher(teacher, env, chosen, optional, load)
        own["assume"] = own.get("assume", {}) | policy.assumptions.settled
        policy.refuse_if_generative("a run with several teachers")
    else:  # a held-out environment is the first teacher's, but for what its entry changes
        policy, first = None, taught[0].source
        source = EnvSource.of(env or own.get("env") or first.given or first.name, chosen)
        if source.name == first.name:
            wrappers = tuple(chosen.get("env_wrappers", first.wrappers))
            kwargs = first.kwargs | source.kwargs
            source = replace(first, kwargs=kwargs, wrappers=wrappers).randomized(chosen)
        chosen |= source.as_settings()
    written = recorded_entry(name, chosen, own.get("assume", {}))
    return (source, policy, name, written.get("teacher")), written


def _case_told(entry: Table, names: list[str], is_needed: bool) -> str:
    if not is_needed and "case" in entry:
        raise InputError("`case` is for an entry of held_out, with student.case_input. Remove it.")
    if is_needed and entry.get("case") not in names:
        raise InputError(
            "the student takes its case as an input, so this entry of held_out must say which it "
            f'is told there, as in case = "{names[0]}". The cases are {", ".join(names)}.'
        )
    return str(entry.get("case", ""))


def _warn_of_one_environment(cases: list[Case]) -> None:
    for i, case in enumerate(cases):
        if twin := next((each for each in cases[:i] if each.source == case.source), None):
            log.warning(
                "%s and %s have the same environment, so nothing that the student observes tells "
                "them apart. To give it the case as an input, add --set student.case_input=true.",
                twin.name,
                case.name,
            )
            return


def _entries(given: Any) -> list[Table]:
    entries: list[Table] = []
    for each in _as_list(given):
        entry = each if isinstance(each, dict) else {"teacher": each}
        if isinstance(entry.get("teacher"), int | float | list | tuple | dict):
            raise InputError(f"a teacher is a file's name, and not {entry['teacher']!r}.")
        entries += [entry | {"teacher": t} for t in expanded(entry.get("teacher"))] or [entry]
    return entries


def _names(entries: list[Table]) -> list[str]:
    """Each entry's own name; or else its teacher's, or the folder in which its path differs."""
    paths = [_parts(each) for each in entries]
    names: dict[str, str] = {}
    for entry, parts in zip(entries, paths, strict=True):
        alike = [each for each in paths if each[-1] == parts[-1] and each != parts]
        unique = (p for i, p in enumerate(parts[::-1], 1) if any(o[-i:][0] != p for o in alike))
        word = re.sub(r"[^A-Za-z0-9_.-]+", "_", next(unique, parts[-1]))[-56:].strip("_.-")
        entry_settings({"name": (name := entry.get("name", word or "case"))})
        numbered = chain([name], (f"{name}-{n}" for n in count(2)))
        free = next(each for each in numbered if as_macro(each) not in names)
        if "name" in entry and free != name:
            raise InputError(f"two cases are named {name}, or nearly so. Rename one.")
        names[as_macro(free)] = free
    return list(names.values())


def _parts(entry: Table) -> tuple[str, ...]:
    named = entry.get("teacher") or entry.get("env") or "held-out"
    if not isinstance(named, str | os.PathLike):
        return (getattr(named, "__name__", type(named).__name__),)
    *folders, last = Path(os.fspath(named).replace(":", "/")).parts or ("",)
    return (*folders, re.sub(r"\.[A-Za-z]\w*$", "", last))


def _matches(pattern: str) -> list[str]:
    """The folders with which the pattern begins are taken literally, as far as they exist."""
    folder = next((each for each in Path(pattern).parents if os.path.isdir(each)), Path())  # noqa: PTH112
    rest = str(Path(pattern).relative_to(folder))
    return [str(folder / name) for name in glob.glob(rest, root_dir=folder)]  # noqa: PTH207


def _in_natural_order(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _as_list(given: Any) -> list[Any]:
    if isinstance(given, list | tuple) and not given:
        raise InputError("a list of teachers or environments is empty. Name at least one.")
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
