"""The settings beside an rsl_rl checkpoint: Isaac Lab's params/agent.yaml or Genesis's cfgs.pkl."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from distill.files import MIB, check_readable, reading
from distill.importers.inert_pickle import plain, read_pickle
from distill.importers.reading import MAX_VALUES, read_yaml

MAX_PICKLE_BYTES = 4 * MIB


def find_settings(checkpoint: Path) -> Path | None:
    files = (checkpoint.parent / name for name in ("params/agent.yaml", "cfgs.pkl"))
    return next(filter(Path.is_file, files), None)


def read_settings(file: Path) -> Any:
    """The configuration that rsl_rl's runner was given."""
    return read_yaml(file) if file.suffix == ".yaml" else _read_genesis(file)


def starts_episodes_together(files: Iterable[str]) -> bool:
    """Whether a policy's files say that its training did not cut first episodes at random."""
    for file in map(Path, files):
        if file.name == "agent.yaml" and file.is_file():
            settings = read_yaml(file)
            return isinstance(settings, dict) and settings.get("init_at_random_ep_len") is False
    return False


def _read_genesis(file: Path) -> Any:
    """cfgs.pkl is a list of dicts, of which the first is the environment's."""
    check_readable(file, MAX_PICKLE_BYTES)
    with reading(file, "Genesis's list of settings"):
        content = plain(read_pickle(file.read_bytes()), MAX_VALUES)
        if not isinstance(content, list):
            raise TypeError("it holds no list")
        tables = [each for each in content if isinstance(each, dict)]
        sections = {"actor", "policy", "student"}
        agent = next((each for each in reversed(tables) if each.keys() & sections), {})
        return {"clip_actions": tables[0].get("clip_actions")} | agent
