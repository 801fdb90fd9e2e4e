"""`shrink --keep 0.95` on three RL Zoo agents and three robots, and the Zoo's first exports.

Exports are scored on 300 episodes that the search never saw.
"""

from stable_baselines3 import PPO

from benchmarks.check.robots import lay_out
from benchmarks.common import (
    SEEDS,
    ZOO,
    header,
    job,
    row,
    selected,
    warm_kernels,
)
from benchmarks.robots import TASKS, TEACHERS
from distill.envs.source import EnvSource
from distill.export.timing import microseconds_per_call
from distill.reports.search import shape_words

AGENTS = ("ppo/HalfCheetah-v3", "trpo/Hopper-v3", "trpo/Walker2d-v3")
ROBOTS = {"go1": ["--no-robust"], "g1": ["--no-robust"], "go2": []}
FRESH = ("--episodes", 300, "--set", "eval.seed=100000")


def own_predict_microseconds(teacher):
    """Stable-Baselines3's `predict`, on a network of the teacher's shape."""
    facts = job("inspect", teacher).summary
    model = PPO(
        "MlpPolicy",
        EnvSource(facts["env"]).make(),
        policy_kwargs={"net_arch": facts["layers"][1:-1]},
        device="cpu",
    )
    observation = model.observation_space.sample()
    return microseconds_per_call(lambda: model.predict(observation, deterministic=True))


def searches(name, *flags):
    """A row for each seed. Gives the first one's summary."""
    summaries = []
    for seed in SEEDS:
        process = job("shrink", *flags, "--seed", seed, may_miss=True)
        found = process.summary
        (frames, offered), lacks = found["frames"], list(found["unused_sensors"])
        if frames < offered:
            lacks.append(f"{offered - frames} of {offered} frames")
        row(
            *(name, seed, f"{found['teacher_parameters']:,} → {found['parameters']:,}"),
            shape_words(found["hidden"]) + ("†" if found["finetuned"] else ""),
            ", ".join(lacks),
            f"{found['return_mean']:,.0f} / {found['teacher_return_mean']:,.0f}",
            f"{found['early_ends']} / {found['teacher_early_ends']} in {found['episodes']}",
            f"{found['score']:.3f}" + ("" if found["passed"] else ", not confirmed"),
            f"{process.seconds:.0f}",
        )
        summaries.append(found)
    return summaries[0]


def main():
    warm_kernels()
    header(
        *("Teacher", "Seed", "Parameters", "Hidden († fine-tuned)", "Does without"),
        *("Return, student / teacher", "Falls", "Score", "Seconds, whole process"),
    )
    runs = {
        agent: searches(agent, "--teacher", ZOO / f"{agent}_1")
        for agent in filter(selected, AGENTS)
    }
    for robot in filter(selected, ROBOTS):
        teacher, task = (TEACHERS[robot], TASKS[robot]) if robot == "go1" else lay_out(robot)
        searches(robot, "--teacher", teacher, "--env", task, *ROBOTS[robot])
    print()
    header(
        *("Student of", "Largest error, C; ONNX", "Score", "Bytes of weights"),
        *("C µs", "ONNX Runtime µs", "Teacher's `predict` µs"),
    )
    for agent, found in runs.items():
        export = ["export", found["run"], "--min-score=0"]
        exact = job(*export, "--out", "p.h", *FRESH).summary
        onnx = job(*export, "--out", "p.onnx", "--episodes", 50).summary
        row(
            agent,
            f"{exact['max_error']:.0e}; {onnx['max_error']:.0e}",
            f"{exact['score']:.3f}",
            f"{exact['weight_bytes']:,}",
            f"{exact['microseconds']:.2f}",
            f"{onnx['microseconds']:.0f}",
            f"{own_predict_microseconds(ZOO / f'{agent}_1'):.0f}",
        )
