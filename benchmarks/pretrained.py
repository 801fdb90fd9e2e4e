"""Each pretrained teacher's return, on seeds that were not used to choose it."""

from benchmarks.common import header, jobs, mean_return, row, selected
from distill.runs.places import pretrained_teachers

SEED = 100_000
EPISODES = {"Reacher-v5": 10_000, "Pendulum-v1": 4000}  # short ones, whose start decides much


def play(envs):
    commands = (
        ("evaluate", f"pretrained:{env}", "--seed", SEED, "--episodes", EPISODES.get(env, 1000))
        for env in envs
    )
    return jobs(commands, threads=("--set", "threads=1"))


def main():
    header("Teacher", "Episodes", "Return, ± its 95% margin", "Early ends", "Action rate")
    for played in play(filter(selected, pretrained_teachers())):
        count = len(played["returns"])
        row(
            played["env"],
            f"{count:,}",
            mean_return(played["return_mean"], played["return_std"], count),
            f"{played['early_ends']:,}",
            f"{played['action_rate']:.2g}",
        )
