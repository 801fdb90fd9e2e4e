"""The conditions of --robust, each of which is calm or has one disturbance, and scores in them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from distill.arrays import Tree
from distill.envs.disturbances import KINDS, Disturbances
from distill.envs.source import EnvSource
from distill.evaluation.baseline import Baseline
from distill.evaluation.episodes import Episodes, Player
from distill.evaluation.evaluator import Evaluator
from distill.policies.cases import Sources
from distill.settings.schema import RobustSettings

# Training goes past each size, or the score would be taken at the very edge of what was learnt.
SPREAD = 0.5


@dataclass(frozen=True)
class Condition:
    kind: str = "calm"
    size: float = 0.0
    description: str = "calm"
    disturbances: Disturbances | None = field(default=None, compare=False)

    @classmethod
    def of(cls, robust: RobustSettings, kind: str, size: float) -> "Condition":
        disturbances = Disturbances({kind: size}, robust.push_seconds, robust.sensor_sigma)
        return cls(kind, size, _in_words(robust, kind, size), disturbances)


CALM = Condition()
Played = Mapping[Condition, Episodes]


def conditions_of(robust: RobustSettings) -> list[Condition]:
    """Calm first. The sizes must be known by now."""
    return [CALM, *(Condition.of(robust, *each) for each in _sizes(robust).items())]


def with_mixture(source: EnvSource, robust: RobustSettings) -> EnvSource:
    """The environment to train in, where an episode may have any number of the disturbances."""
    if not (sizes := _sizes(robust)):
        return source
    mixture = Disturbances(sizes, robust.push_seconds, robust.sensor_sigma, robust.share, SPREAD)
    return replace(source, disturbances=mixture)


def with_mixtures(sources: Sources, robust: RobustSettings) -> Sources:
    return {name: with_mixture(source, robust) for name, source in sources.items()}


def play_in(evaluator: Evaluator, player: Player, conditions: Iterable[Condition]) -> Played:
    """Only calm episodes warn of being cut off, so that the warning is not repeated."""
    return {
        each: evaluator.play(player)
        if each == CALM
        else evaluator.under(each.disturbances).play_quietly(player)
        for each in conditions
    }


def condition_rows(baseline: Baseline, student: Played, teacher: Played) -> list[Tree]:
    """The floors are those of `baseline`, from calm episodes."""
    rows = []
    for condition, played in student.items():
        score = baseline.with_teacher(teacher[condition]).score(played.returns)
        rows.append(
            {
                "disturbance": condition.kind,
                "size": condition.size,
                "description": condition.description,
                **played.describe(),
                **teacher[condition].describe("teacher_"),
                "score": score and score.value,
                "score_interval": score and score.interval,
            }
        )
    return rows


def worst_case(baseline: Baseline, student: Played, teacher: Played, among: int = 1) -> Tree:
    """Each condition's figures, and the lowest score with its interval, as JSON.

    `among` counts the cases of which the lowest score is wanted in turn.
    """
    rows = condition_rows(baseline, student, teacher)
    scored = [
        (each, row) for each, row in zip(student, rows, strict=True) if row["score"] is not None
    ]
    if rows[0]["score"] is None:
        return {"conditions": rows, "worst_condition": None}
    worst, interval = min(scored, key=lambda pair: pair[1]["score"])[1], None
    if worst["score_interval"]:
        # The least of several upper ends is too low by chance, unless each allows for the others.
        scores = (
            baseline.with_teacher(teacher[each]).score(student[each].returns, among * len(scored))
            for each, _ in scored
        )
        lows, highs = zip(
            *(each.interval for each in scores if each and each.interval), strict=True
        )
        interval = min(lows), min(highs)
    return {
        "conditions": rows,
        "worst_condition": worst["disturbance"],
        "score": worst["score"],
        "score_interval": interval,
    }


def _sizes(robust: RobustSettings) -> dict[str, float]:
    sizes = {kind: getattr(robust, kind) for kind in KINDS if robust.enabled}
    return {kind: float(size) for kind, size in sizes.items() if size}


def _in_words(robust: RobustSettings, kind: str, size: float) -> str:
    percent = f"{100 * size:g}%"
    late = f"{percent} of actions 1 step late"
    return {
        "push": f"pushes of {size:g} m/s every {robust.push_seconds:g} s",
        "mass": f"mass ±{percent}",
        "friction": f"friction ±{percent}",
        "delay": late if size < 1 else f"actions {size:g} step{'s' * (size > 1)} late",
        "action_noise": f"action noise of {percent}",
        "sensor_noise": f"sensor noise of {size:g} σ",
    }[kind]
