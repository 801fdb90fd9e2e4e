"""The task file that `check` plays: the user's own, or one made from a maker's files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from msgspec import to_builtins
from msgspec.structs import replace

from distill.arrays import Tree
from distill.checking.draft import Draft
from distill.checking.mistakes import Mend, in_order
from distill.errors import InputError
from distill.files import read_text
from distill.importers.robot_configs.config import RobotConfig
from distill.importers.robot_configs.differences import Difference, differences
from distill.importers.robot_configs.find import find_config
from distill.robots import writing
from distill.robots.schema import TaskFile, parse
from distill.robots.task_file import RobotFile


@dataclass(frozen=True)
class Description:
    file: RobotFile
    text: str  # of its TOML, without any env_kwargs
    sources: list[Path]  # the files that it was read from
    makers: Mend | None = None  # the values of a config beside the policy, where they differ
    disagreement: str | None = None  # sentences on that

    @classmethod
    def from_makers_files(
        cls, policy: Path, model: Path, path: Path, terms: dict[str, str], given: Tree
    ) -> "Description":
        """`path` is where the task file is to lie."""
        config = find_config(policy)
        if config is None:
            raise InputError(
                f"nothing beside {policy} describes its observation and its joints. distill reads "
                "rl_sar's config.yaml, Unitree's params/deploy.yaml, and the ONNX metadata of "
                "mjlab and BeyondMimic. For another robot, write a task file "
                "(`distill manual task-files`), and check it with --env."
            )
        draft = Draft(config, model, path, terms, given)
        return cls(draft.file, draft.text, [*config.files, model])

    @classmethod
    def from_task_file(cls, name: str, given: Tree, policy: Path | None) -> "Description":
        file = RobotFile.read(name, given, {})
        text, sources = read_text(file.path), [file.path, file.loaded.path]
        with suppress(
            InputError
        ):  # the user named a task file, so a config that is no use is no error
            config = find_config(policy) if policy else None
            found = differences(config, file) if config else []
            if config and found:
                heading = f"{file.label} disagrees with {config.files[0]}:"
                words = "\n  - ".join([heading, *map(str, found)])
                # Every command warns of metadata that disagrees.
                said = None if config.files[0] == policy else words
                return cls(file, text, sources, _makers_values(config, file, found), said)
        return cls(file, text, sources)

    def text_of(self, mend: Mend | None, folder: Path) -> str:
        """The file with the mend, if there is one, as it must be to lie in `folder`."""
        document = tomlkit.parse(self.text)
        was = parse(document.unwrap(), {})
        keys = _moved(mend.keys if mend else self.file.keys, self.file.path.parent, folder)
        mended = {key for key, _, _ in changes(self.file.keys, mend.keys)} if mend else set()
        for key, _, value in changes(was, keys):
            comment = "mended" if key in mended else ""
            if key == "observation":
                writing.change_terms(document, was.observation, keys.observation)
            else:
                writing.set_value(document, key, value, comment)
        heading = f"Mended by `distill check`: {mend.words}." if mend else ""
        return (heading and f"# {writing.one_line(heading)}\n") + tomlkit.dumps(document)


def changes(was: TaskFile, now: TaskFile) -> Iterator[tuple[str, object, object]]:
    """Each key that differs, with both values."""
    before, after = writing.dotted(was), writing.dotted(now)
    return ((key, before[key], after[key]) for key in before if before[key] != after[key])


def _makers_values(config: RobotConfig, file: RobotFile, found: list[Difference]) -> Mend | None:
    """The user's file, with the maker's value wherever the two differ."""
    try:
        stated = Draft(config, file.loaded.path, file.path, {}, {}).file
    except InputError:  # such as for a term that only the user's file can supply
        return None
    if set(stated.joints.names) != set(file.joints.names):
        return None
    keys, theirs = in_order(file, stated.joints.names), writing.dotted(stated.keys)
    if stated.joints.names == file.joints.names:
        keys = file.keys
    values = {each.key: theirs[each.key] for each in found if each.key in theirs}
    # These belong with a value that changes.
    if "start.angles" in values:
        values["start.keyframe"] = None
    if "control_hz" in values:
        values["timestep"] = stated.keys.timestep
    if values.keys() & {"action.lower", "action.upper"}:
        values |= {key: theirs[key] for key in ("action.limit", "action.lower", "action.upper")}
    if values.keys() & {"action.kp", "action.kd"}:
        values |= {key: theirs[key] for key in ("action.kp", "action.kd")}
    if any(each.key.startswith("observation") for each in found):
        own = {term.term: term for term in keys.observation}
        terms = [
            replace(term, noise=own.get(term.term, term).noise, name=own.get(term.term, term).name)
            for term in stated.keys.observation
        ]
        values |= {"observation": to_builtins(terms), "history.newest_first": False}
    words = f"take the values of {config.files[0].name}"
    return Mend(words, parse(to_builtins(keys), values))


def _moved(keys: TaskFile, source: Path, folder: Path) -> TaskFile:
    """With its relative paths, which start from `source`, starting from `folder`."""
    if source.resolve() == folder.resolve():
        return keys

    def code(name: str) -> str:
        return writing.moved_code(name, source, folder)

    terms = [replace(term, term=code(term.term)) for term in keys.observation]
    reward = {code(name): weight for name, weight in keys.reward.items()}
    model = keys.model
    if not Path(model).is_absolute():
        model = writing.relative(source / model, folder)
    return replace(keys, model=model, observation=terms, reward=reward)
