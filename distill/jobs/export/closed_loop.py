"""Playing an exported file in its environment, beside the policy that it came from."""

from collections.abc import Callable, Sequence

from distill.arrays import Array, Floats, Tree
from distill.evaluation.baseline import Baseline
from distill.evaluation.episodes import through_sensors
from distill.evaluation.evaluator import Evaluator
from distill.export.runners import Runner
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy


def closed_loop(
    evaluator: Evaluator, runner: Runner, policy: NetworkPolicy, teacher: Policy
) -> Tree:
    """The exported file's score and the policy's, on the same episodes."""
    space = policy.action_space

    def player(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        state = policy.initial_state(len(seeds))

        def act(observations: Floats) -> Array:
            actions, state[:] = runner.act(policy.view(observations), state)
            return actions.reshape(len(seeds), *(space.shape or ())).astype(space.dtype)

        return act

    played = evaluator.play(through_sensors(player, policy.sensors))
    own = evaluator.play_policy(policy)
    teachers = own if teacher is policy else evaluator.play_policy(teacher)
    baseline = Baseline.beside(evaluator, teachers)
    return {
        **baseline.score_summary(played.returns),
        "score_against": "the policy" if teacher is policy else "its teacher",
        "episodes": len(played.returns),
        **played.describe(),
        **own.describe("policy_"),
        "policy_score": baseline.score_summary(own.returns)["score"],
    }
