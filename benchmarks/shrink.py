"""`shrink --keep 0.95` on three RL Zoo agents, with two budgets, and the first seed's exports.

Exports are scored on 300 episodes that the search never saw.
"""

from stable_baselines3 import PPO

from benchmarks.common import (
    SEEDS,
    ZOO,
    header,
    job,
    row,
    selected,
    spread,
    spread_of,
    warm_kernels,
)
from distill.envs.source import EnvSource
from distill.export.timing import microseconds_per_call
from distill.reports.search import shape_words

AGENTS = ("ppo/HalfCheetah-v3", "trpo/Hopper-v3", "trpo/Walker2d-v3")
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


def searches(agent, budget):
    flags = ("--seconds", budget) if budget != "default" else ()
    teacher = ZOO / f"{agent}_1"
    command = ("shrink", "--teacher", teacher, *flags)
    processes = [job(*command, "--seed", seed, may_miss=True) for seed in SEEDS]
    found = [each.summary for each in processes]
    row(
        *(agent, f"{found[0]['teacher_parameters']:,}", budget),
        spread_of(found, "parameters", ","),
        "; ".join(
            shape_words(each["hidden"])
            + "*" * each["finetuned"]
            + " (missed)" * (not each["passed"])
            for each in found
        ),
        spread_of(found, "score", ".3f"),
        spread((each.seconds for each in processes), ".0f"),
    )
    return found[0]


def main():
    warm_kernels()
    header(
        *("Teacher", "Its parameters", "`--seconds`", "Parameters", "Hidden (* fine-tuned)"),
        *("Score", "Seconds, whole process"),
    )
    runs = {}
    for agent in filter(selected, AGENTS):
        searches(agent, 70)
        runs[agent] = searches(agent, "default")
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
