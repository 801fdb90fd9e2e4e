"""Runs that are killed at random moments, or whose disk fills, and are then resumed.

Each must end with the weights and metrics of an unbroken run. The disk is a tmpfs of 8 MiB in a
private mount namespace, which needs Linux's `unshare`.
"""

import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import torch

import distill
from benchmarks.common import header, row
from tests.helpers import QUICK, assert_same_run

SETTINGS = QUICK | {"log.checkpoint_seconds": 0}  # so that many faults land in a save
KINDS = {
    "PPO, Hopper": (distill.train_teacher, {"env": "Hopper-v5", "steps": 4096}),
    "PPO with an LSTM, CartPole": (
        distill.train_teacher,
        {"env": "CartPole-v1", "steps": 2048, "memory": "lstm"},
    ),
    "student, Reacher": (distill.train_student, {"env": "Reacher-v5", "steps": 6144}),
    "fine-tuned student, Reacher": (
        distill.train_student,
        {"env": "Reacher-v5", "steps": 2048, "finetune": 2048},
    ),
}
KILLS, FILLS = 25, 25  # of each kind


def train(kind, out, callback=None):
    function, options = KINDS[kind]
    return function(out=out, settings=SETTINGS, threads=1, callback=callback, **options)


def finish(kind, folder, unbroken):
    """As a user would: resume, or repeat the command if it had not yet made a run."""
    has_run = (folder / "config.toml").exists()
    assert_same_run(distill.resume(folder) if has_run else train(kind, folder), unbroken)
    shutil.rmtree(folder)


def stage(folder):
    names = {path.name for path in folder.glob("*")}
    if any(name.endswith(".partial") for name in names):
        return "in a save"
    return "between saves" if "checkpoint.safetensors" in names else "before the first save"


def kills():
    rng, folder = random.Random(0), Path("killed")
    header("Run", "Kills, all resumed exactly", "When")
    for kind in KINDS:
        unbroken, stages = train(kind, None), Counter()
        started = time.perf_counter()
        train(kind, None)
        seconds = time.perf_counter() - started
        while stages.total() < KILLS:
            child = multiprocessing.get_context("fork").Process(target=train, args=(kind, folder))
            child.start()
            child.join(rng.uniform(0, 1.2 * seconds))
            child.kill()
            child.join()
            assert child.exitcode in (0, -9)
            if child.exitcode:
                stages[stage(folder)] += 1
            finish(kind, folder, unbroken)
        row(kind, stages.total(), ", ".join(f"{n} {when}" for when, n in stages.most_common()))


def fills():
    """In the namespace. Another file takes all but a random part of the disk, at a random time."""
    rng, filler, folder = random.Random(0), Path("disk/filler"), Path("disk/run")
    header("Run", "Full disks, all resumed exactly", "Could not write")

    def fill(room):
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        os.truncate(filler, max(0, filler.stat().st_size - room))

    for kind in KINDS:
        unbroken, files = train(kind, None), Counter()
        while files.total() < FILLS:
            when, room = rng.randrange(8), rng.choice([0, 1, 2, 3, 8, 16, 32]) * 4096
            if not when:
                fill(room)
            try:
                train(kind, folder, lambda now, at=when, n=room: now.number == at and fill(n))
            except distill.RunError as error:
                assert "No space left" in str(error), error
                files[Path(str(error).partition(": ")[0].split()[-1]).stem] += 1
            filler.unlink()
            finish(kind, folder, unbroken)
        row(kind, files.total(), ", ".join(f"{n} {name}" for name, n in files.most_common()))


def main():
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    kills()
    print(flush=True)
    Path("disk").mkdir()
    script = 'mount -t tmpfs -o size=8m tmpfs disk && exec "$0" -m benchmarks.faults'
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable]
    subprocess.check_call(command, env=environment)


if __name__ == "__main__":
    fills()
