"""The task file that `check` plays: the user's own, or one made from a maker's files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from msgspec.structs import replace

from distill import user_code
from distill.arrays import Tree
from distill.checking.draft import Draft
from distill.checking.mistakes import Mend
from distill.errors import InputError
from distill.files import read_text
from distill.importers.robot_configs.config import RobotConfig
from distill.importers.robot_configs.differences import differences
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
                "mjlab and BeyondMimic. For another robot, write a task file as docs/robots.md "
                "describes, and check it with --env."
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
                words = "\n  - ".join([heading, *(each.words for each in found)])
                # Every command warns of metadata that disagrees.
                said = None if config.files[0] == policy else words
                return cls(file, text, sources, _makers_values(config, file), said)
        return cls(file, text, sources)

    def text_of(self, mend: Mend | None, folder: Path) -> str:
        """The file with the mend, if there is one, as it must be to lie in `folder`."""
        document = tomlkit.parse(self.text)
        was = parse(document.unwrap(), {})
        keys = _moved(mend.keys if mend else self.file.keys, self.file.path.parent, folder)
        mended = {key for key, _, _ in changes(self.file.keys, mend.keys)} if mend else set()
        for key, _, value in changes(was, keys):
            comment = f"mended by `distill check`: {mend.words}" if mend and key in mended else ""
            if key == "observation":
                writing.change_terms(document, was.observation, keys.observation, comment)
            else:
                writing.set_value(document, key, value, comment)
        return tomlkit.dumps(document)


def changes(was: TaskFile, now: TaskFile) -> Iterator[tuple[str, object, object]]:
    """Each key that differs, with both values."""
    before, after = writing.dotted(was), writing.dotted(now)
    return ((key, before[key], after[key]) for key in before if before[key] != after[key])


def _makers_values(config: RobotConfig, file: RobotFile) -> Mend | None:
    try:
        stated = Draft(config, file.loaded.path, file.path, {}, {}).file.keys
    except InputError:  # such as for a term that only the user's file can supply
        return None
    keys = file.keys
    has_rate = "control_hz" in config.values and stated.control_hz != keys.control_hz
    rates = stated if has_rate else keys
    mended = replace(
        keys,
        observation=stated.observation,
        history=stated.history,
        action=replace(stated.action, armature=keys.action.armature or stated.action.armature),
        start=replace(keys.start, angles=stated.start.angles, keyframe=None, on_ground=True),
        control_hz=rates.control_hz,
        timestep=rates.timestep,
    )
    return Mend(f"the values of {config.files[0].name} are right", mended)


def _moved(keys: TaskFile, source: Path, folder: Path) -> TaskFile:
    """With its relative paths, which start from `source`, starting from `folder`."""
    if source.resolve() == folder.resolve():
        return keys

    def path(name: str) -> str:
        return name if Path(name).is_absolute() else writing.relative(source / name, folder)

    def code(name: str) -> str:
        place, _, function = name.rpartition(":")
        is_file = user_code.is_code_reference(name) and place.endswith(".py")
        return f"{path(place)}:{function}" if is_file else name

    terms = [replace(term, term=code(term.term)) for term in keys.observation]
    reward = {code(name): weight for name, weight in keys.reward.items()}
    return replace(keys, model=path(keys.model), observation=terms, reward=reward)
