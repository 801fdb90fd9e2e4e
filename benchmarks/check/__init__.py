"""`check` on eight published robots: described rightly, and with one mistake at a time."""

import statistics
import tomllib
from functools import cache

import tomli_w

import distill
from benchmarks.check.mistakes import MISTAKES
from benchmarks.check.robots import ROBOTS, lay_out
from benchmarks.common import header, job, row, selected, spread
from distill.envs.source import EnvSource

SEEDS = (1, 2, 3, 4, 5)
# A mistake does harm if it costs this share of the reward, or this share of episodes then fall.
HARM = 0.1
MENDED = 0.95  # of the right file's reward, with no more falls than it has


def played(policy, task, episodes):
    """The reward of a step, for which the steps after a fall count as 0; and the falls."""
    try:
        settings = {"eval.check_teacher": False}
        result = distill.evaluate(policy, task, episodes=episodes, seed=500, settings=settings)
    except distill.InputError:  # no episode can start
        return 0.0, episodes
    keys = EnvSource.of(task).task_file.keys
    return result.return_mean / (keys.control_hz * keys.episode_seconds), result.early_ends


@cache
def rightly(name):
    return played(*lay_out(name), 20)


def rewards():
    header("Robot", "Reward of a step", "Reference", "Difference", "Falls in 100")
    for name, robot in ROBOTS.items():
        reward, falls = played(*lay_out(name), 100)
        row(name, f"{reward:.3f}", robot.reference, f"{reward / robot.reference - 1:+.1%}", falls)


def right():
    header("Robot", "Works, of 5 seeds", "Mends offered", "Seconds, whole process")
    for name in ROBOTS:
        policy, task = lay_out(name)
        runs = [job("check", policy, "--env", task, "--seed", s, may_miss=True) for s in SEEDS]
        works, mends = (sum(bool(run.summary[key]) for run in runs) for key in ("works", "mends"))
        row(name, works, mends, spread((run.seconds for run in runs), ".0f"))


def spoilt(name, number, spoil):
    _, task = lay_out(name)
    table = tomllib.loads(task.read_text())
    table["action"].setdefault("joints", EnvSource.of(task).task_file.joints.names)
    spoil(table)
    (path := task.with_name(f"mistake-{number}.toml")).write_text(tomli_w.dumps(table))
    return path


def single_mistakes():
    header("Robot", "Mistake", "× reward", "Outcome", "× reward, mended", "Seconds", "The mend")
    outcomes, seconds = [], []
    for number, (name, kind, words, spoil) in enumerate(MISTAKES):
        (policy, _), path = lay_out(name), spoilt(name, number, spoil)
        (best, usual_falls), (reward, falls) = rightly(name), played(policy, path, 20)
        out = path.with_name(f"mended-{number}.toml")
        run = job("check", policy, "--env", path, "--out", out, may_miss=True)
        outcome, share, mend = "passes" if run.summary["works"] else "no mend", "", ""
        if run.summary["mends"]:
            after, falls_after = played(policy, out, 20)
            is_mended = after >= MENDED * best and falls_after <= usual_falls
            outcome, share = "mended" if is_mended else "partly mended", f"{after / best:.2f}"
            mend = run.summary["mends"][0]["why"]
        if reward < (1 - HARM) * best or falls - usual_falls >= HARM * 20:
            outcomes.append(outcome)
            seconds.append(run.seconds)
        else:
            outcome = f"harmless; {outcome}"
        row(
            name,
            f"{kind}: {words}",
            f"{reward / best:.2f}",
            outcome,
            share,
            f"{run.seconds:.0f}",
            mend,
        )
    print(
        f"\nOf {len(MISTAKES)} mistakes, {len(outcomes)} do harm. The median takes "
        f"{statistics.median(seconds):.0f} s, and {outcomes.count('mended')} are mended."
    )


def main():
    for table in (rewards, right, single_mistakes):
        if selected(table.__name__):
            table()
            print()
