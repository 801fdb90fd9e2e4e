"""The errors that users are meant to see. Each message names the cause and the remedy."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """Bad input: a setting, a file or an environment that cannot be used. Exit status 2."""


class RunError(RuntimeError):
    """Work that started but could not go on. Exit status 1."""


class GateMissed(RunError):
    """A result fell short of what was asked, so nothing was written. Exit status 1.

    `figures` are what was measured, as `--json` prints them.
    """

    def __init__(self, message: str, figures: dict[str, Any]) -> None:
        super().__init__(message)
        self.figures = figures


class LeaderStopped(RunError):
    """Raised on the other ranks when rank 0 ends the job. `status` is rank 0's exit status."""

    def __init__(self, status: int) -> None:
        super().__init__("rank 0 ended the job; its output says why.")
        self.status = status


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence, with a leading space, that suggests the nearest choice; "" if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def listed(names: Sequence[str], most: int) -> str:
    """The first names with commas between them, and "…" if there are more."""
    shown = ", ".join(names[:most])
    return f"{shown}, …" if len(names) > most else shown


def counted(count: int, singular: str, plural: str = "") -> str:
    """Such as "1 rank" and "2 ranks"."""
    return f"{count} {singular if count == 1 else plural or f'{singular}s'}"
