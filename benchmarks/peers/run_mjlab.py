"""Runs where mjlab and distill's wheel are installed. It answers requests in lines of JSON."""

import json
import os
import sys
import time
from copy import deepcopy
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from runpy import run_path

answers = os.fdopen(os.dup(1), "w")
os.dup2(os.open("mjlab.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)  # both print a great deal

import torch  # noqa: E402
from mjlab.rl import MjlabOnPolicyRunner  # noqa: E402
from mjlab.tasks.registry import load_rl_cfg  # noqa: E402
from mjlab.utils.os import dump_yaml  # noqa: E402
from rsl_rl.runners import DistillationRunner  # noqa: E402

import distill  # noqa: E402

TASK, TEACHER = "Mjlab-Cartpole-Swingup", "logs/teacher/model.pt"
make = run_path(sys.argv[1])["make"]
env = make(TASK, 128)


def agent():
    return asdict(load_rl_cfg(TASK)) | {"logger": "tensorboard", "upload_model": False}


def train(runner, config, simulator, folder, iterations, teacher=None):
    """Saves what mjlab's and Isaac Lab's own scripts do. Returns the seconds of training."""
    dump_yaml(Path(folder, "params/agent.yaml"), config)
    runner = runner(simulator, deepcopy(config), folder, "cpu")
    if teacher:
        runner.load(teacher)
    started = time.perf_counter()
    runner.learn(iterations, init_at_random_ep_len=True)
    runner.save(f"{folder}/model.pt")
    return time.perf_counter() - started


def teacher(copies, iterations):
    if not Path(TEACHER).exists():
        torch.manual_seed(1)
        train(MjlabOnPolicyRunner, agent(), make(TASK, copies), "logs/teacher", iterations)
    return {name: version(name) for name in ("mjlab", "rsl-rl-lib", "mujoco", "torch", "distill")}


def our_teacher(copies, steps, seed):
    return distill.train_teacher(make(TASK, copies), steps=steps, seed=seed).summary


def shrink(seed):
    started = time.perf_counter()
    run = distill.shrink(TEACHER, env=env, seed=seed)
    searched = time.perf_counter()
    exported = distill.export_policy(run, f"cartpole{seed}.h", env, episodes=128)
    return {"search": run.summary, "seconds": searched - started, "export": exported}


def ours(hidden, steps, seed):
    run = distill.train_student(TEACHER, env, hidden=hidden, steps=steps, seed=seed)
    return run.summary | {
        key: run.metrics[key].sum() for key in ("copy_seconds", "simulator_seconds")
    }


def theirs(hidden, steps, seed, rollout, algorithm):
    torch.manual_seed(seed)
    config, folder = agent(), f"logs/student-{time.time_ns()}"
    keys = ("class_name", "hidden_dims", "activation", "obs_normalization", "distribution_cfg")
    actor = {key: config["actor"][key] for key in keys}
    student = actor | {"hidden_dims": hidden, "activation": "tanh", "obs_normalization": True}
    student["distribution_cfg"] = actor["distribution_cfg"] | {"init_std": 0.1}
    config = {key: value for key, value in config.items() if key not in ("actor", "critic")}
    config |= {"teacher": actor, "student": student, "num_steps_per_env": rollout}
    config |= {"obs_groups": {"student": ["actor"], "teacher": ["actor"]}}
    config |= {"algorithm": {"class_name": "Distillation", **algorithm}}
    with torch.inference_mode():
        env.reset()
    iterations = round(steps / (rollout * env.num_envs))
    seconds = train(DistillationRunner, config, env, folder, iterations, TEACHER)
    played = distill.evaluate(f"{folder}/model.pt", env, episodes=128)
    return {"seconds": seconds, "return_mean": played.return_mean}


JOBS = {job.__name__: job for job in (teacher, our_teacher, shrink, ours, theirs)}
for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps(JOBS[request.pop("job")](**request)), file=answers, flush=True)
