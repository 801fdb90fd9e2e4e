"""Playing an exported file in its environment, beside the policy that it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from distill.arrays import Array, Flags, Floats, Tree
from distill.evaluation.conditions import CALM, conditions_of, play_in
from distill.evaluation.episodes import Act, Player, through_sensors
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.results import CaseResult, summarise
from distill.export.runners import Runner
from distill.jobs.reference import Reference
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import RobustSettings


def file_player(runner: Runner, policy: NetworkPolicy) -> Player:
    """Plays the file that was exported from `policy`, through that policy's sensors."""
    space = policy.action_space

    def player(seeds: Sequence[int]) -> Act:
        state = policy.initial_state(len(seeds))

        def act(observations: Floats, starts: Flags) -> Array:
            state[starts] = 0
            actions, state[:] = runner.act(policy.view(observations), state)
            return actions.reshape(len(seeds), *(space.shape or ())).astype(space.dtype)

        return act

    return through_sensors(player, policy.sensors)


def closed_loop(
    by_case: Mapping[str, Evaluator],
    runner: Runner,
    policy: NetworkPolicy,
    reference: Reference,
    robust: RobustSettings,
) -> Tree:
    """The exported file's score and the policy's, on the same episodes if seeds repeat those."""
    files, originals, conditions = [], [], conditions_of(robust)
    for case in reference.cases:
        evaluator, told = by_case[case.name], policy.told(case.name)
        files.append(result := CaseResult.play(evaluator, case, file_player(runner, told), robust))
        own = result.teacher
        if reference.has_teachers:
            own = play_in(evaluator, evaluator.player(told), conditions)
        originals.append(replace(result, student=own))
    figures = summarise(files)
    others = {each.case.name: each for each in originals}
    for row in (figures, *figures.get("teachers", ())):
        other = others[row.get("name") or row.get("worst_teacher", "")]
        row |= other.student[CALM].describe("policy_") | {"policy_score": other.figures()["score"]}
        pairs = zip(row.get("conditions", ()), other.figures().get("conditions", ()), strict=True)
        for (ours, theirs), played in zip(pairs, other.student.values(), strict=False):
            ours |= played.describe("policy_") | {"policy_score": theirs["score"]}
    against = "its teacher" if reference.has_teachers else "the policy"
    return figures | {"score_against": against}


def annotated(result: Tree, reference: Reference) -> Tree:
    """The result, with a note where its score is not against the student's teacher."""
    if "return_mean" not in result:
        return result
    if reference.why_missing:
        result = _unscored(result) | {"score_note": f"NOT CHECKED: {reference.why_missing}"}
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
    } | {
        key: list(map(_unscored, figures[key]))
        for key in figures.keys() & {"conditions", "teachers"}
    }
