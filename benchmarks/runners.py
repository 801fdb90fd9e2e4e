"""TRPL and PPOC beside PPO, after 1M steps: median and range of 3 seeds."""

from benchmarks.common import grid, header, row, selected, sets, spread_of

PROJECTIONS = ("kl", "wasserstein", "frobenius", "papi")
METHODS = {
    "PPO": [],
    **{
        f"TRPL, {name}": ["--algo", "trpl", *sets(f"trpl.projection={name}")]
        for name in PROJECTIONS
    },
    "PPOC": ["--algo", "ppoc"],
}
TASKS = ("Hopper-v5", "HalfCheetah-v5")


def flags(env, name):
    """Hopper's preset is tuned for PPO alone, so there all methods get a plainer recipe."""
    if env != "Hopper-v5":
        return METHODS[name]
    shared = ("rollout.steps=128", "ppo.gamma=0.995", "ppo.gae_lambda=0.97", "ppo.critic_lr=0")
    return METHODS[name] + sets(*shared, *["optim.lr=3e-4"] * (name == "PPO"))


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
