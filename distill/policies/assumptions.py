"""Facts that a policy's files lack. Each is given by --assume, or is a guess to be settled."""

import logging
import math
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy

import msgspec

from distill.arrays import Tree
from distill.case_names import with_case_name
from distill.errors import InputError, did_you_mean
from distill.policies.activations import own_name

log = logging.getLogger(__name__)


class Guess(msgspec.Struct, frozen=True):
    key: str
    value: str
    reason: str  # one or more sentences: what is unknown, and what was taken in its place

    def __str__(self) -> str:
        return f"{self.reason} If that is right, say so with {as_flags({self.key: self.value})}."


class Undecided(InputError):
    """A file that cannot be read without a fact for which no value is the likely one."""

    def __init__(self, message: str, key: str = "", alternatives: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.key, self.alternatives = key, alternatives


def as_flags(values: Mapping[str, str]) -> str:
    return " ".join(f"--assume {shlex.quote(f'{key}={value}')}" for key, value in values.items())


class Assumptions:
    """One policy's assumptions. Importers ask here for each fact that can change its actions."""

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self.given = _in_own_names(given or {})  # by --assume
        self.known: dict[str, str | None] = {}  # the keys that apply, with the values in force
        self.guesses: dict[str, Guess] = {}
        self.notes: dict[str, str] = {}  # by key: why a value that needs no settling was taken
        # For a guess that can be tested by playing: every value that it may have, its own first.
        self.alternatives: dict[str, list[str]] = {}
        self.settled: dict[str, str] = {}  # those of `given` that were found by playing

    def guess(
        self,
        key: str,
        value: str,
        reason: str,
        choices: Collection[str] = (),
        others: Iterable[str] = (),
    ) -> str:
        """The user's value for `key`; without one, `value`, recorded as a guess.

        The alternatives to play are the `choices`; or `others`, where a user may give any text.
        """
        given = self.lookup(key, choices)
        if given is not None:
            return given
        self.known[key], self.guesses[key] = value, Guess(key, value, reason)
        alternatives = list(dict.fromkeys([value, *choices, *others]))
        if len(alternatives) > 1:
            self.alternatives[key] = alternatives
        return value

    def note(self, key: str, value: str, reason: str, choices: Collection[str] = ()) -> str:
        """As `guess`, for a library's own convention or a fact that changes only σ."""
        given = self.lookup(key, choices)
        if given is not None:
            return given
        self.known[key] = value
        self.notes[key] = reason
        return value

    def require(
        self, key: str, usual: str, reason: str, choices: Collection[str] = (), play: bool = True
    ) -> str:
        """The user's value for `key`. Without one the file is not read: no guess is safe.

        `play` is false where the choices are all right, and the user must say which is meant.
        """
        given = self.lookup(key, choices)
        if given is not None:
            return given
        listed = f" The choices are {', '.join(choices)}." if choices else ""
        message = f"{reason} Say which it is, as in {as_flags({key: usual})}.{listed}"
        if play and len(choices) > 1:
            first = own_name(usual) if key == "activation" else usual
            raise Undecided(message, key, list(dict.fromkeys([first, *choices])))
        raise InputError(message)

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

    def default(self, key: str, value: str | None, choices: Collection[str] = ()) -> str | None:
        """The user's value for `key`; without one, `value`, which needs no mention."""
        self.known[key] = self.lookup(key, choices) or value
        return self.known[key]

    def number(self, key: str, kind: Callable[[str], float]) -> float | None:
        """The user's value for `key`, if there is one, as a positive int or float."""
        text = self.lookup(key)
        if text is None:
            return None
        try:
            value = kind(text)
            if 0 < value < math.inf:
                return value
        except ValueError:
            pass
        words = "whole number" if kind is int else "number"
        raise InputError(f"--assume {key} must be a positive {words}, not {text!r}.")

    def ignore(self, settings: Sequence[str], source: object) -> None:
        """Guess that these unknown `settings` in the file `source` do not affect the actions."""
        if not settings:
            return
        names = ",".join(sorted(settings))
        reason = (
            f"{source} has settings that distill does not know: {names}. "
            "They are taken to have no effect on its actions."
        )
        given = self.guess("ignore", names, reason)
        left = sorted(set(settings) - {name.strip() for name in given.split(",")})
        if left:
            raise InputError(
                f"--assume ignore={given} leaves out {', '.join(left)}. "
                f"Pass --assume {shlex.quote(f'ignore={names}')}."
            )

    def state(self, key: str, value: str, source: object) -> str:
        """Record a `value` that the file `source` gives. --assume must not contradict it."""
        if self.lookup(key) not in (None, value):
            raise InputError(
                f"--assume {key}={self.given[key]} contradicts {source}, which has {value}. "
                "Leave it out, or mend that file."
            )
        self.known[key] = value
        return value

    def confirmed(
        self, given: Mapping[str, str], name: str, still_open: Collection[str] = ()
    ) -> "Assumptions":
        """A copy with `given` added, for a policy that is built: only `still_open` may change."""
        given = _in_own_names(given)
        copied = Assumptions(self.given | given)
        copied.known = dict(self.known)
        for key, value in self.known.items():
            if key not in still_open and given.get(key, value) != value:
                raise InputError(
                    f"--assume {key}={given[key]} comes too late: {name} was made with "
                    f"{value or 'another value'}. Start again from the original policy file."
                )
        copied.guesses = {key: each for key, each in self.guesses.items() if key not in given}
        copied.notes, copied.settled = dict(self.notes), dict(self.settled)
        for key in self.alternatives.keys() & set(still_open) - given.keys():
            copied.alternatives[key] = self.alternatives[key]
        return copied

    def copy(self) -> "Assumptions":
        """A copy that can take further guesses."""
        return deepcopy(self)

    def warn(self) -> None:
        """For a command that writes nothing, and so can go on with its guesses."""
        for guess in self.guesses.values():
            log.warning("%s", with_case_name(str(guess)))

    def describe(self) -> Tree:
        return {"known": self.known, "guesses": msgspec.to_builtins(list(self.guesses.values()))}

    @classmethod
    def rebuild(cls, description: Tree) -> "Assumptions":
        rebuilt = cls()
        rebuilt.known = msgspec.convert(description["known"], dict[str, str | None])
        guesses = msgspec.convert(description["guesses"], list[Guess])
        rebuilt.guesses = {each.key: each for each in guesses}
        return rebuilt


def _in_own_names(given: Mapping[str, str]) -> dict[str, str]:
    return {key: own_name(value) if key == "activation" else value for key, value in given.items()}


def refuse_unused(given: Mapping[str, str], *policies: Assumptions) -> None:
    """Refuse an --assume key that applies to none of the policies: it may be misspelt."""
    known = list(dict.fromkeys(key for each in policies for key in each.known))
    for key in given:
        if key not in known:
            apply = f"Those that do: {', '.join(known)}." if known else "Leave it out."
            raise InputError(
                f"--assume {key} does not apply to this policy.{did_you_mean(key, known)} {apply}"
            )
