"""Every method on a GPU, against the same run on the CPU."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import distill
from tests.helpers import QUICK, ROOT, assert_same_run, crash_at, spawn, weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

RECORDING = str(ROOT / "tests/released/v1/recording.npz")  # of Pendulum-v1
GRAPHS = {"algo": "gcpn", "env_kwargs": {"max_nodes": 6, "property": "density"}}
PIXELS = f"{__file__}:Pixels"
teacher, student = distill.train_teacher, distill.train_student
RUNS = {
    "ppo": (teacher, "Hopper-v5", {"optim.weight_decay": 1e-3, "eval.every": 512}),
    "discrete": (teacher, "CartPole-v1", {"ppo.value_clip": 0.2}),
    "shared trunk": (teacher, "Pendulum-v1", {"ppo.shared_trunk": True}),
    "lstm": (teacher, "CartPole-v1", {"policy.memory": "lstm"}),
    "pixels": (teacher, PIXELS, {}),
    "a2c": (teacher, "CartPole-v1", {"algo": "a2c", "optim.epochs": 1}),
    "trpl": (teacher, "Reacher-v5", {"algo": "trpl", "trpl.regression_epochs": 1}),
    "trpl, full": (teacher, "Reacher-v5", {"algo": "trpl", "policy.covariance": "full"}),
    "wasserstein": (teacher, "Reacher-v5", {"algo": "trpl", "trpl.projection": "wasserstein"}),
    "frobenius": (
        teacher,
        "Reacher-v5",
        {"algo": "trpl", "trpl.projection": "frobenius", "policy.sigma": "state"},
    ),
    "papi": (teacher, "Reacher-v5", {"algo": "trpl", "trpl.projection": "papi"}),
    "options": (teacher, "Pendulum-v1", {"algo": "ppoc"}),
    "motion": (teacher, "Pendulum-v1", {"demos": RECORDING, "motion.hidden": 8}),
    "graphs": (teacher, "Graphs-v0", GRAPHS | {"demos": "graphs.g6", "gcpn.ppo_start": 1}),
    "own method": (teacher, "CartPole-v1", {"algo": f"{ROOT}/examples/awr.py:Awr"}),
    "student": (student, "Reacher-v5", {}),
    "reverse KL": (student, "CartPole-v1", {"student.kl": "st", "student.beta": 0.5}),
    "history": (student, "Pendulum-v1", {"policy.history": 2, "sensors.noise": 0.01}),
    "gru": (student, "Pendulum-v1", {"policy.memory": "gru"}),
    "fine-tuning": (student, "Pendulum-v1", {"finetune.steps": 512}),
    "fine-tuned gru": (student, "Pendulum-v1", {"finetune.steps": 512, "policy.memory": "gru"}),
    "cloning": (student, "Pendulum-v1", {"dataset.file": RECORDING}),
}


class Pixels(gymnasium.Env):
    observation_space = Box(0, 255, (16, 16, 3), np.uint8)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.image = self.np_random.integers(0, 255, (16, 16, 3), dtype=np.uint8)
        return self.image, {}

    def step(self, action):
        return self.image, float(action == (self.image[0, 0, 0] > 128)), True, False, {}


def train(name, steps, **options):
    Path("graphs.g6").write_text("Dhc\nEhEG\nC~\nBw\n")
    function, env, chosen = RUNS[name]
    # Adam's usual eps turns the rounding of a tiny gradient into a whole step.
    steady = {"optim.eps": 1e-3, "optim.fused": False, "log.checkpoint_seconds": 0}
    return function(env=env, steps=steps, settings=QUICK | steady | chosen, **options)


@pytest.mark.parametrize("name", RUNS)
def test_a_gpu_gives_the_weights_that_the_cpu_does(name):
    on_gpu, on_cpu = (train(name, 512, device=device, out=device) for device in ("cuda", "cpu"))
    assert on_gpu.summary["update"] == "torch (cuda)"
    for key, array in weights(on_cpu).items():
        np.testing.assert_allclose(weights(on_gpu)[key], array, rtol=1e-4, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", [name for name in RUNS if name != "cloning"])
def test_a_resumed_run_on_a_gpu_equals_an_unbroken_one(name):
    with pytest.raises(ZeroDivisionError):
        train(name, 1024, device="cuda", out="broken", callback=crash_at(3))
    resumed, whole = distill.resume("broken"), train(name, 1024, device="cuda", out="whole")
    if name == "pixels":  # an environment of the user's own starts afresh
        assert resumed.summary["steps"] == 1024
    else:
        assert_same_run(resumed, whole)


@pytest.mark.parametrize("name", ["ppo", "lstm", "student"])
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_another_device(name, first, then):
    summary = distill.resume(train(name, 512, device=first), steps=1024, device=then).summary
    assert (summary["steps"], summary["update"]) == (1024, f"torch ({then})")


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_a_search_on_a_gpu_finds_a_student_that_exports(memory):
    quick = {"shrink.episodes": 8, "eval.episodes": 20, "shrink.efforts": 1}
    quick |= {"finetune.steps": 2048}
    options = {"keep": 0.5, "steps": 4096, "hidden": "8", "memory": memory, "settings": quick}
    run = distill.shrink("pretrained:CartPole-v1", device="cuda", **options)
    assert run.summary["passed"]
    distill.export_policy(run, "policy.h", episodes=2)
    assert "policy_act" in Path("policy.h").read_text()


def test_a_gpu_that_is_not_there_is_refused(cli):
    device = f"cuda:{torch.cuda.device_count()}"
    cli("train-teacher", "--device", device).refused(device, "--device cpu")


@pytest.mark.parametrize("mode", ["gather", "allreduce"])
def test_more_ranks_than_gpus_stop_with_the_cause(mode):
    ranks = ["--workers", torch.cuda.device_count() + 1, "--set", f"team.mode={mode}"]
    process = spawn("train-teacher", "--steps", 4096, "--device", "cuda", *ranks)
    _, err = process.communicate(timeout=120)
    assert process.returncode == 1 and "one GPU" in err and "Traceback" not in err, err
