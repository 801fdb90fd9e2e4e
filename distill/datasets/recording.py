"""The file that `distill record` writes."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.datasets.arrays import finite_rows, is_numpy, read_arrays
from distill.datasets.demonstrations import Demonstrations
from distill.envs import spaces
from distill.envs.source import EnvSource
from distill.files import reading, replacing
from distill.policies.actions import rebuild_actions
from distill.policies.file import describe_source, rebuild_source
from distill.runs.migrations import migrate_recording
from distill.sharing import with_texts_withheld
from distill.storage import FORMAT_VERSION, check_format, put_arrays, take_arrays
from distill.stored_paths import from_stored, is_stored_path, to_stored

_HEADER, _KIND = "distill", "recording"


class RecordedReturns(msgspec.Struct, frozen=True):
    """The recorded policy's returns on the episodes that students are scored on."""

    seed: int
    returns: list[float]
    parameters: int | None
    # One entry for each episode, as in `Episodes`; all empty where only the returns are known.
    lengths: list[int]
    ended_early: list[bool]
    action_changes: list[float]

    def __post_init__(self) -> None:
        sizes = {len(each) for each in (self.lengths, self.ended_early, self.action_changes)}
        if sizes not in ({0}, {len(self.returns)}):
            raise ValueError("its figures for each episode differ in number")


@dataclass(frozen=True)
class Recording:
    data: Demonstrations
    rewards: Floats
    source: EnvSource | None
    played: RecordedReturns


def save_recording(recording: Recording, path: Path) -> None:
    data, described = recording.data, dict[str, Array]()
    tree = {
        **_stored_source(recording.source, path),
        "observations": spaces.describe(data.observation_space),
        "actions": data.action_map.describe(),
        "played": msgspec.to_builtins(recording.played),
    }
    header = {
        "format": f"distill-{_KIND}",
        "version": FORMAT_VERSION,
        "tree": take_arrays(tree, f".{_HEADER}", described),
    }
    arrays = {
        "observations": data.observations,
        "actions": data.actions,
        "distributions": data.distributions,
        "values": data.values,
        "rewards": recording.rewards,
        "episode_starts": data.starts,
        _HEADER: np.array(json.dumps(header)),
    }
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays, **described)  # type: ignore[arg-type]


def _stored_source(source: EnvSource | None, path: Path) -> Tree:
    """A recording is handed on, and must name its environment well enough to play in it.

    So numbers and the project's files stay among the arguments, and any other text is withheld.
    """
    stored = to_stored(describe_source(source), path.parent, is_private=True)
    return with_texts_withheld(stored, keeps=is_stored_path)


def is_recording(path: Path) -> bool:
    # Other formats have limits of their own, and may be folders.
    return (
        path.is_file()
        and zipfile.is_zipfile(path)
        and is_numpy(path)
        and _HEADER in read_arrays(path, ())[1]
    )


def read_recording(path: Path) -> Recording:
    arrays = read_arrays(path)[0]
    with reading(path, f"a distill {_KIND}"):
        header = json.loads(str(arrays[_HEADER]))
        check_format(path, _KIND, header)
        tree = migrate_recording(put_arrays(header["tree"], arrays), int(header["version"]))
        space, action_map = spaces.rebuild(tree["observations"]), rebuild_actions(tree["actions"])
        names = ("observations", "actions", "distributions", "episode_starts", "values", "rewards")
        columns = [finite_rows(path, name, arrays[name]) for name in names]
        rows, family = len(columns[0]), action_map.family
        widths = (spaces.flat_size(space), family.size, family.width, 1, 1, 1)
        for name, column, width in zip(names, columns, widths, strict=True):
            if column.shape != (rows, width):
                raise ValueError(f"{name} has the shape {column.shape}, not {(rows, width)}")
        observations, actions, distributions, starts, values, rewards = columns
        starts = (starts[:, 0] != 0) | (np.arange(rows) == 0)
        data = Demonstrations(
            space, action_map, observations, actions, distributions, starts, values[:, 0]
        )
        played = msgspec.convert(tree["played"], RecordedReturns)
        source = rebuild_source(from_stored(tree, path.resolve().parent))
        return Recording(data, rewards[:, 0], source, played)
