"""Telling a robot's task file from the other names of environments."""

from pathlib import Path

QUADRUPED = "quadruped"  # the robot that comes with distill


def is_task_file(name: str) -> bool:
    return name == QUADRUPED or name.lower().endswith(".toml")


def task_path(name: str) -> Path:
    if name == QUADRUPED:
        return Path(__file__).parent.parent / "robots" / "quadruped.toml"
    return Path(name).expanduser()


def absolute_task(name: str) -> str:
    """`name`, with a task file's path made absolute."""
    return str(task_path(name).resolve()) if is_task_file(name) and name != QUADRUPED else name
