"""Losses, and offline cloning, at equal steps and updates: scores of 3 seeds."""

from benchmarks.common import grid, header, jobs, row, selected, sets, spread_of

# Steps, the episodes that a recording needs for as many, and a size at which students differ.
TASKS = {
    "Reacher-v5": (50_000, 1000, "8"),
    "Hopper-v5": (50_000, 50, "16,16"),
    "HalfCheetah-v5": (100_000, 100, "32,32"),
}


def main():
    header("Teacher", "Steps", "Hidden", "`ts`", "`st`", "Huber", "Offline", "Offline, noisy")
    for env in filter(selected, TASKS):
        steps, episodes, hidden = TASKS[env]
        record = ["record", f"pretrained:{env}", "--episodes", episodes, "--out"]
        jobs([[*record, "plain.npz"], [*record, "noisy.npz", "--stochastic"]], threads=[])
        student = ["student", "--steps", steps, "--hidden", hidden]
        online = [*student, "--teacher", f"pretrained:{env}"]
        ways = {
            "ts": [*online, "--kl", "ts"],
            "st": [*online, "--kl", "st"],
            "huber": [*online, *sets("student.loss=huber")],
            "offline": [*student, "--dataset", "plain.npz"],
            "noisy": [*student, "--dataset", "noisy.npz"],
        }
        scores = (spread_of(runs, "score", ".3f") for runs in grid(ways).values())
        row(env, f"{steps:,}", hidden, *scores)
