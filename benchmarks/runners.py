"""TRPL and PPOC beside PPO, after 1M steps: median and range of 3 seeds."""

from benchmarks.common import grid, header, row, selected, sets, spread_of
from benchmarks.methods import METHODS

TASKS = ("Hopper-v5", "HalfCheetah-v5")


def flags(env, name):
    """Hopper's preset is tuned for PPO alone, so there all get a plainer recipe."""
    if env != "Hopper-v5":
        return METHODS[name]
    shared = ("rollout.envs=32", "rollout.steps=128", "ppo.gae_lambda=0.97", "ppo.critic_lr=0")
    own = {"PPO": ["optim.minibatch=128", "optim.lr=3e-4"], "PPOC": ["optim.minibatch=128"]}
    return METHODS[name] + sets(*shared, *own.get(name, ()))


def main():
    header("Method", *TASKS)
    for name in filter(selected, ("PPO", "PPOC", *(n for n in METHODS if n.startswith("TRPL")))):
        runs = grid(
            {
                env: ["train-teacher", "--env", env, "--steps", "1M", *flags(env, name)]
                for env in TASKS
            }
        )
        row(name, *(spread_of(runs[env], "return_mean", ",.0f") for env in TASKS))
