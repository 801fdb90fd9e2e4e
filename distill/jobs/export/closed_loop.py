"""Playing an exported file in its environment, beside the policy that it came from."""

from collections.abc import Callable, Sequence

from distill.arrays import Array, Floats, Tree
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import CALM, conditions_of, play_in, worst_case
from distill.evaluation.episodes import Player, through_sensors
from distill.evaluation.evaluator import Evaluator
from distill.export.runners import Runner
from distill.jobs.reference import Reference
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.settings.schema import RobustSettings


def file_player(runner: Runner, policy: NetworkPolicy) -> Player:
    """Plays the file that was exported from `policy`, through that policy's sensors."""
    space = policy.action_space

    def player(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        state = policy.initial_state(len(seeds))

        def act(observations: Floats) -> Array:
            actions, state[:] = runner.act(policy.view(observations), state)
            return actions.reshape(len(seeds), *(space.shape or ())).astype(space.dtype)

        return act

    return through_sensors(player, policy.sensors)


def closed_loop(
    evaluator: Evaluator,
    runner: Runner,
    policy: NetworkPolicy,
    teacher: Policy,
    robust: RobustSettings,
) -> Tree:
    """The exported file's score and the policy's, on the same episodes."""
    conditions = conditions_of(robust)
    played = play_in(evaluator, file_player(runner, policy), conditions)
    own = play_in(evaluator, evaluator.player(policy), conditions)
    teachers = (
        own if teacher is policy else play_in(evaluator, evaluator.player(teacher), conditions)
    )
    baseline = Baseline.beside(evaluator, teachers[CALM])
    result = {
        **baseline.score_summary(played[CALM].returns),
        "score_against": "the policy" if teacher is policy else "its teacher",
        "episodes": len(played[CALM].returns),
        **played[CALM].describe(),
        **own[CALM].describe("policy_"),
        "policy_score": baseline.score_summary(own[CALM].returns)["score"],
    }
    if robust.enabled:
        result |= worst_case(baseline, played, teachers)
        before = worst_case(baseline, own, teachers)
        result["policy_score"] = before.get("score")
        for row, other, each in zip(result["conditions"], before["conditions"], own, strict=True):
            row |= own[each].describe("policy_") | {"policy_score": other["score"]}
    return result


def annotated(result: Tree, reference: Reference) -> Tree:
    """The result, with a note where its score is not against the student's teacher."""
    if "return_mean" not in result:
        return result
    if reference.why_missing:
        result = _unscored(result) | {"score_note": f"NOT CHECKED: {reference.why_missing}"}
        if "conditions" in result:
            result["conditions"] = list(map(_unscored, result["conditions"]))
    elif reference.may_be_student and result["score"] is not None:
        note = (
            f"{result['score']:.3f} against the policy itself, which shows only what exporting "
            "lost. If it is a student, pass --teacher for its score against its teacher."
        )
        return result | {"score_note": note}
    return result


def _unscored(figures: Tree) -> Tree:
    scores = ("score", "score_interval", "score_against", "policy_score", "worst_condition")
    return {
        key: None if key in scores or key.startswith("teacher_") else value
        for key, value in figures.items()
        if key not in ("idle_score", "random_score")
    }
