"""What a policy's files leave unsaid: the user's word on it, or else a guess that is warned of."""

import logging
import shlex
from collections.abc import Collection, Mapping

import msgspec

from distill.arrays import Tree
from distill.errors import InputError, did_you_mean

log = logging.getLogger(__name__)


class Guess(msgspec.Struct, frozen=True):
    key: str
    value: str
    reason: str  # one or more sentences: what is unknown, and what was taken in its place

    def __str__(self) -> str:
        flag = shlex.quote(f"{self.key}={self.value}")
        return f"{self.reason} If that is right, say so with --assume {flag}."


class Assumptions:
    """One policy's. Readers ask it for every fact that can change the policy's actions."""

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self.given = dict(given or {})  # by --assume
        self.known: dict[str, str | None] = {}  # the keys that apply, with the values in force
        self.guesses: dict[str, Guess] = {}
        self._warned: set[str] = set()

    def guess(self, key: str, value: str, reason: str, choices: Collection[str] = ()) -> str:
        """The user's value for `key`; without one, `value`, which stays a warning."""
        if (given := self.lookup(key, choices)) is not None:
            return given
        self.known[key], self.guesses[key] = value, Guess(key, value, reason)
        return value

    def lookup(self, key: str, choices: Collection[str] = ()) -> str | None:
        """The user's value for `key`, if there is one. This also makes `key` one that applies."""
        value = self.given.get(key)
        if value is not None and choices and value not in choices:
            raise InputError(
                f"--assume {key} cannot be {value!r}.{did_you_mean(value, choices)} "
                f"Choose one of {', '.join(choices)}."
            )
        self.known[key] = self.known.get(key) if value is None else value
        return value

    def state(self, key: str, value: str, source: object) -> str:
        """`value`, which the file `source` gives. The user may repeat it, but not contradict it."""
        if self.lookup(key) not in (None, value):
            raise InputError(
                f"--assume {key}={self.given[key]} contradicts {source}, which has {value}. "
                "Leave it out, or mend that file."
            )
        self.known[key] = value
        return value

    def confirmed(self, given: Mapping[str, str], name: str) -> "Assumptions":
        """A copy for a policy that is already built, whose guesses `given` can only confirm."""
        twin = Assumptions(given)
        twin.known = dict(self.known)
        for key, value in self.known.items():
            if given.get(key, value) != value:
                raise InputError(
                    f"--assume {key}={given[key]} comes too late: {name} was made with "
                    f"{value or 'another value'}. Start again from the original policy file."
                )
        twin.guesses = {key: each for key, each in self.guesses.items() if key not in given}
        return twin

    def warn(self) -> None:
        """Of each guess, once."""
        for key in self.guesses:
            if key not in self._warned:
                self._warned.add(key)
                log.warning("%s", self.guesses[key])

    def describe(self) -> Tree:
        return {"known": self.known, "guesses": msgspec.to_builtins(list(self.guesses.values()))}

    @classmethod
    def rebuild(cls, description: Tree) -> "Assumptions":
        rebuilt = cls()
        rebuilt.known = msgspec.convert(description["known"], dict[str, str | None])
        guesses = msgspec.convert(description["guesses"], list[Guess])
        rebuilt.guesses = {each.key: each for each in guesses}
        return rebuilt


def refuse_unused(given: Mapping[str, str], *policies: Assumptions) -> None:
    """A misspelt key must not pass for one that settled something."""
    known = list(dict.fromkeys(key for each in policies for key in each.known))
    for key in given:
        if key not in known:
            apply = f"Those that do: {', '.join(known)}." if known else "Leave it out."
            raise InputError(
                f"--assume {key} does not apply to this policy.{did_you_mean(key, known)} {apply}"
            )
