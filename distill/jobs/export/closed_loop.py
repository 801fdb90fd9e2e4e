"""Playing an exported file in its environment, beside the policy that it came from."""

from collections.abc import Callable, Sequence

from distill.arrays import Array, Floats, Tree
from distill.export.runners import Runner
from distill.jobs.arena import Arena
from distill.jobs.baseline import Baseline
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.training.episodes import through_sensors


def closed_loop(arena: Arena, runner: Runner, policy: NetworkPolicy, teacher: Policy) -> Tree:
    """The file's score and the policy's, on the same episodes."""
    space = policy.action_space

    def player(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        state = policy.initial_state(len(seeds))

        def act(observations: Floats) -> Array:
            actions, state[:] = runner.act(policy.view(observations), state)
            return actions.reshape(len(seeds), *(space.shape or ())).astype(space.dtype)

        return act

    played, own = arena.play(through_sensors(player, policy.sensors)), arena.play_policy(policy)
    baseline = Baseline.beside(arena, own if teacher is policy else arena.play_policy(teacher))
    return {
        **baseline.judge(played.returns),
        "score_against": "the policy" if teacher is policy else "its teacher",
        "episodes": len(played.returns),
        **played.describe(),
        **own.describe("policy_"),
        "policy_score": baseline.judge(own.returns)["score"],
    }
