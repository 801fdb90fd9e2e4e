"""This checkout beside the first release, in turns, on a cheap environment."""

import io
import os
import resource
import subprocess
import tarfile
from pathlib import Path
from unittest.mock import patch

import distill
from benchmarks.common import SEEDS, header, job, row, sets, spread, warm_kernels

ROOT, FIRST = Path(__file__).resolve().parents[1], "b3a54e1"
PENDULUM = ["train-teacher", "--env", "Pendulum-v1", *sets("optim.epochs=2", "optim.minibatch=256")]


def in_turns(measure):
    """The first release's results, and ours, for each seed."""
    if not Path(FIRST).exists():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", FIRST])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(FIRST, filter="data")
    results = {Path(FIRST).resolve(): [], ROOT: []}
    for seed in SEEDS:
        for tree, found in results.items():
            with patch.dict(os.environ, PYTHONPATH=str(tree)):
                if not found:
                    warm_kernels()
                found.append(measure(seed))
    return results.values()


def with_cpu_seconds(*arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return job(*arguments), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compared(theirs, ours, key):
    ratios = (their[key] / our[key] for their, our in zip(theirs, ours, strict=True))
    return *(spread((each[key] for each in side), ".1f") for side in (theirs, ours)), spread(
        ratios, ".1f"
    )


def pendulum():
    """300k steps on one thread. CPU seconds are of a whole process, less one of one iteration."""
    header("Copies × steps", f"CPU seconds: {FIRST}", "Now", "Ratio", "Collecting", "Updating")
    for envs, steps in ((4, 1024), (64, 64)):
        words = [*PENDULUM, *sets(f"rollout.envs={envs}", f"rollout.steps={steps}"), "--threads", 1]

        def measure(seed, words=words):
            (whole, long), (_, short) = (
                with_cpu_seconds(*words, "--seed", seed, "--steps", n) for n in (300_000 + 4096, 1)
            )
            metrics = distill.Run(Path(whole.summary["run"])).metrics
            phases = {key: metrics[f"{key}_seconds"][1:].sum() for key in ("collect", "update")}
            return {"cpu": long - short, **phases}

        theirs, ours = in_turns(measure)
        phases = (spread((each[key] for each in ours), ".2f") for key in ("collect", "update"))
        row(f"{envs} × {steps:,}", *compared(theirs, ours, "cpu"), *phases)


def main():
    pendulum()
