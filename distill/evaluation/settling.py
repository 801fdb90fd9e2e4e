"""Settling what a policy's file leaves open: by playing the alternatives, or else by refusing.

Every command loads its policies through `settled`.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import islice

from distill.envs.source import EnvSource
from distill.envs.traits import traits_of
from distill.errors import InputError
from distill.evaluation import symptoms
from distill.evaluation.contest import (
    EPISODES_IN_A_ROUND,
    PlayOff,
    Reading,
    play_off,
    visited_states,
)
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.robot_check import metadata_disagreement
from distill.importers.function import MEMORY, CodePolicy
from distill.names import names_of
from distill.policies.assumptions import Guess, Undecided, as_flags
from distill.policies.fitting import ACTIONS, NORMALIZED, RAW
from distill.policies.policy import Policy
from distill.seeds import SELECTION_SEED
from distill.settings.resolve import overridden
from distill.settings.schema import EvalSettings, OptimSettings, RolloutSettings, Settings, Table
from distill.training.engine import Engine, open_engine

log = logging.getLogger(__name__)

Values = Mapping[str, str]  # as --assume gives them
_MOST_READINGS = 100
_WATCHED_STEPS = 200
_NO_ENVIRONMENT = "With --env, distill plays the alternatives to find out."


class OpenGuess(InputError):
    """A guess about a policy's file that could change its actions, and that nothing settled."""


def settled(
    read: Callable[[Values], Policy],
    source_of: Callable[[Policy], EnvSource | None],
    chosen: Table,
    *,
    writes: bool,
    role: str = "policy",
) -> Policy:
    """The policy, with each guess that can change its actions settled if playing can do that.

    `read` opens it with these values of --assume beside the user's, and `source_of` gives the
    environment to play it in. A guess that stays open is refused if the command `writes` anything
    that rests on it, and is otherwise a warning.
    """
    with ExitStack() as opened:
        settler = _Settler(read, source_of, chosen, role, opened)
        policy = settler.settle()
    for note in policy.assumptions.notes.values():
        log.info("%s", note[0].upper() + note[1:] if note.startswith("the ") else note)
    if writes:
        refuse_open_guesses(policy, settler.why_open)
    policy.assumptions.warn()
    return policy


def refuse_open_guesses(policy: Policy, why_open: str = "") -> None:
    guesses, alternatives = policy.assumptions.guesses, policy.assumptions.alternatives
    if not guesses:
        return
    lines = ["distill would have to guess, and a wrong guess would change the actions:"]
    for key, guess in guesses.items():
        others = [each for each in alternatives.get(key, ()) if each != guess.value]
        listed = f" It could also be {' or '.join(others[:12])}." if others else ""
        lines.append(f"  - {guess.reason}{listed}")
    if why_open:
        lines.append(why_open)
    flags = as_flags({key: guess.value for key, guess in guesses.items()})
    lines.append(f"Check how it was trained. If the guess is right, go on by adding: {flags}")
    raise OpenGuess("\n".join(lines))


class _Settler:
    def __init__(
        self,
        read: Callable[[Values], Policy],
        source_of: Callable[[Policy], EnvSource | None],
        chosen: Table,
        role: str,
        opened: ExitStack,
    ) -> None:
        self.read, self.source_of, self.role, self.opened = read, source_of, role, opened
        self.settings = Settings(
            threads=chosen.get("threads", 0),
            eval=overridden(EvalSettings(), "eval", chosen),
            rollout=overridden(RolloutSettings(), "rollout", chosen),
            optim=OptimSettings(fused=chosen.get("optim.fused", True)),
        )
        self.why_open = ""  # a sentence on why playing settled nothing
        # A source holds dicts, so it is no key. Nearly always there is one.
        self._evaluators: list[tuple[EnvSource, Evaluator]] = []

    def settle(self) -> Policy:
        try:
            policy = self.read({})
        except Undecided as undecided:
            outcome = self._play_off(self._readings({}))
            if outcome is None:
                raise InputError(f"{undecided}\n{self.why_open}") from None
            return self._watched(_concluded(outcome, {}))
        if not _may_need_settling(policy):
            return policy
        source = self.source_of(policy)
        if source is None:
            if policy.assumptions.alternatives:
                self.why_open = _NO_ENVIRONMENT
            return policy
        disagreement = source.task_file and metadata_disagreement(policy, source.task_file)
        if disagreement:
            log.warning("%s", disagreement)
        likeliest = self._fitted({}, policy, source)
        if likeliest.policy.assumptions.alternatives:
            outcome = self._play_off(self._readings({}))
            if outcome is not None:
                likeliest = _concluded(outcome, likeliest.policy.assumptions.guesses)
        return self._watched(likeliest)

    def _readings(self, values: Values) -> Iterator[Reading]:
        """Every reading that has these values and fits the environment, the likeliest first."""
        alternatives: Sequence[str]
        try:
            policy = self.read(values)
            source = self.source_of(policy)
            if source is None:
                self.why_open = _NO_ENVIRONMENT
                return
            reading = self._fitted(values, policy, source)
        except Undecided as undecided:
            key, alternatives = undecided.key, undecided.alternatives
        except InputError as error:  # with these values it is not a policy for this environment
            self.why_open = self.why_open or f"The alternatives could not be played: {error}"
            return
        else:
            if not reading.policy.assumptions.alternatives:
                yield reading
                return
            key, alternatives = next(iter(reading.policy.assumptions.alternatives.items()))
        for value in alternatives:
            yield from self._readings({**values, key: value})

    def _play_off(self, possible: Iterator[Reading]) -> PlayOff | None:
        readings = list(islice(possible, _MOST_READINGS + 1))
        if not readings:
            return None
        if len(readings) > _MOST_READINGS:
            self.why_open = f"There are over {_MOST_READINGS} alternatives, too many to play."
            return None
        name = readings[0].source.name
        keys = " and ".join(dict.fromkeys(key for each in readings for key in each.values))
        log.info("Playing the %s in %s, to find its %s.", self.role, name, keys)
        outcome = play_off(readings, self._evaluator)
        verdict = "none was clearly the best" if outcome.beats_floor else "none beat the floor"
        self.why_open = f"The alternatives were played in {name}, and {verdict}. {outcome}"
        if outcome.winner is not None:
            self.why_open = ""
        return outcome

    def _watched(self, reading: Reading) -> Policy:
        """Some doubts arise only from seeing the policy act."""
        policy = reading.policy
        is_code = isinstance(policy, CodePolicy)
        if not (is_code or symptoms.may_lack_rescaling(policy)):
            return policy
        seen = visited_states(self._evaluator(reading.source), policy, _WATCHED_STEPS)
        if isinstance(policy, CodePolicy) and symptoms.has_hidden_memory(policy, *seen):
            reason = (
                f"{policy.name} gives different actions for the same observation. If it keeps a "
                "memory, such as an integral, its actions are wrong, since calls come from many "
                "episodes in turn: keep that memory in the state of an object with `predict`. "
                "It is taken to have no memory, and only to be noisy."
            )
            policy.assumptions.guess(MEMORY, "none", reason, ["none"])
        if policy.assumptions.guesses or not symptoms.may_lack_rescaling(policy):
            return policy
        is_bounded = symptoms.stays_within_one(policy, *seen)
        if not (is_bounded or symptoms.often_clipped(policy, *seen)):
            return policy
        values = [{**reading.values, ACTIONS: units} for units in (RAW, NORMALIZED)]
        try:
            both = [self._fitted(each, self.read(each), reading.source) for each in values]
        except InputError:  # a policy that is already built keeps its units
            return policy
        outcome = self._play_off(iter(both))
        assert outcome is not None
        # A user's code gives actions in the box's units unless the user says otherwise.
        if outcome.winner is both[0] or (outcome.winner is both[1] and not is_code):
            return _concluded(outcome, {}).policy
        if outcome.winner is both[1] or (is_bounded and not is_code):
            reason = (
                f"the {self.role}'s outputs do not fill the action box as they are, and may be "
                "meant to be rescaled from ±1 to the box. They are taken as they are."
            )
            policy.assumptions.guess(ACTIONS, RAW, reason, (RAW, NORMALIZED))
            self.why_open = self.why_open or f"It plays better when they are rescaled. {outcome}"
        return policy

    def _fitted(self, values: Values, policy: Policy, source: EnvSource) -> Reading:
        return Reading(values, policy.fitted_to(traits_of(source), self.role), source)

    def _evaluator(self, source: EnvSource) -> Evaluator:
        for each, evaluator in self._evaluators:
            if each == source:
                return evaluator
        evaluator = Evaluator(
            source, self._engine, self.settings, EPISODES_IN_A_ROUND, SELECTION_SEED
        )
        self._evaluators.append((source, self.opened.enter_context(evaluator)))
        return evaluator

    @cached_property
    def _engine(self) -> Engine:
        settings = self.settings
        return self.opened.enter_context(open_engine(settings.threads, fused=settings.optim.fused))


def _may_need_settling(policy: Policy) -> bool:
    if policy.cases or policy.is_generative:  # distill trained it, and no file can reorder it
        return False
    return bool(
        policy.assumptions.guesses
        or not policy.knows_spaces
        or isinstance(policy, CodePolicy)
        or names_of(policy.observation_space)
        or names_of(policy.action_space)
    )


def _concluded(outcome: PlayOff, guesses: Mapping[str, Guess]) -> Reading:
    """The likeliest reading that was not beaten. Where its rivals differ, it is still a guess."""
    first = outcome.contenders[0]
    assumptions, found = first.policy.assumptions, {}
    for key, value in first.values.items():
        values = list(dict.fromkeys(each.values.get(key, value) for each in outcome.contenders))
        if len(values) == 1:
            found[key] = value
            continue
        guess = Guess(key, value, f"nothing in its files gives {key}, so {value} is taken.")
        is_as_guessed = key in guesses and guesses[key].value == value
        assumptions.guesses[key] = guesses[key] if is_as_guessed else guess
        assumptions.alternatives[key] = values
    assumptions.settled.update(found)
    if found:
        log.info("Taking %s. %s", as_flags(found), outcome)
    return first
