"""Finding the YAML file of settings that a checkpoint was trained with, and reading from it."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from distill.arrays import Tree
from distill.errors import InputError
from distill.files import MIB, read_text
from distill.policies.assumptions import Assumptions

SETTINGS, NONE = "settings", "none"  # the key of --assume that names the file, and no file


def find_settings(
    checkpoint: Path, subfolder: str, words: Collection[str], assumptions: Assumptions
) -> Path | None:
    """The file that --assume names, or Isaac Lab's, or else the YAML that has all of `words`.

    It lies beside the checkpoint, or one folder up if the checkpoint is in its `subfolder`.
    """
    given = assumptions.lookup(SETTINGS)
    if given is not None:
        return None if given == NONE else Path(given)
    folders = [checkpoint.parent]
    parent = checkpoint.parent.resolve()
    if parent.name == subfolder:
        folders.append(folders[0].parent if folders[0].name == subfolder else parent.parent)
    for folder in folders:
        file = folder / "params" / "agent.yaml"
        if file.is_file():
            return file
        files = sorted((*folder.glob("*.yaml"), *folder.glob("*.yml")))
        found = [file for file in files if mentions(file, words)]
        found = [file for file in found if file.stem == checkpoint.stem] or found
        if len(found) > 1:
            raise InputError(
                f"several files may hold the settings of {checkpoint}, such as {found[-1]}. "
                f"Name its own with --assume {SETTINGS}=FILE."
            )
        if found:
            return found[0]
    return None


def not_found(checkpoint: Path) -> str:
    return (
        f"no params/agent.yaml or other YAML beside {checkpoint} describes its network "
        f"(--assume {SETTINGS}=FILE names one)."
    )


def check_agreement(
    file: Path | None, checkpoint: Path, what: str, stated: object, found: object
) -> None:
    """Refuse settings that describe another network. `stated` is None if they do not say."""
    if stated not in (None, found):
        raise InputError(
            f"{file} and {checkpoint} differ in {what}: {str(stated)[:80]} and {found}. Name the "
            f"settings of its own run with --assume {SETTINGS}=FILE, or pass {SETTINGS}={NONE}."
        )


def section(table: Tree, key: str) -> Tree:
    return setting(table, key, dict[Any, Any], {})


def setting(table: Tree, key: str, kind: Any, default: Any = None) -> Any:
    if table.get(key) is None:
        return default
    try:
        return msgspec.convert(table[key], kind, strict=False)  # YAML reads 1e2 as text
    except msgspec.ValidationError as error:
        raise ValueError(f"{key}: {error}") from None


def mentions(file: Path, words: Collection[str]) -> bool:
    with suppress(InputError, OSError):  # another tool's file may be vast, or not text
        text = read_text(file, MIB // 4)
        return all(word in text for word in words)
    return False
