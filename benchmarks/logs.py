"""Logs in other formats: the student against that of our own recording of the same episodes, and
the CPU time and memory that reading takes as the rows grow tenfold.

Minari writes its own. h5py writes D4RL's layout, and pyarrow LeRobot's.
"""

import json
import logging
import multiprocessing
import os
import shutil
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from minari.data_collector import EpisodeBuffer
from safetensors.numpy import load_file

import distill
from benchmarks.common import header, row, selected
from distill.commands.record import record
from distill.datasets.user_data import read_user_data
from distill.settings.schema import DatasetSettings

ENV, TEACHER, EPISODES = "Hopper-v5", "pretrained:Hopper-v5", 50
ROWS, LENGTH, REPEATS = (100_000, 1_000_000), 4000, 3


def write_minari(storage):
    def write(name, steps):
        buffers = []
        for rows in np.split(np.arange(len(steps["starts"])), np.flatnonzero(steps["starts"])[1:]):
            buffers.append(
                EpisodeBuffer(
                    observations=steps["observations"][[*rows, rows[-1]]].astype(np.float64),
                    actions=steps["actions"][rows],
                    rewards=steps["rewards"][rows],
                    terminations=np.zeros(len(rows), bool),
                    truncations=rows == rows[-1],
                )
            )
        minari.create_dataset_from_buffers(name, buffers, gymnasium.make(ENV), data_format=storage)

    return write


def write_d4rl(name, steps):
    ends = np.roll(steps["starts"], -1)
    arrays = {key: steps[key] for key in ("observations", "actions", "rewards")}
    arrays |= {"terminals": np.zeros_like(ends), "timeouts": ends}
    with h5py.File(name, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, compression="gzip")


def write_lerobot(name, steps):
    """As v2.1 has it, with a file for each episode."""
    Path(name, "meta").mkdir(parents=True)
    Path(name, "meta/info.json").write_text(json.dumps({"codebase_version": "v2.1"}))
    (folder := Path(name, "data/chunk-000")).mkdir(parents=True)
    episodes = np.split(np.arange(len(steps["starts"])), np.flatnonzero(steps["starts"])[1:])
    for number, rows in enumerate(episodes):
        columns = {"episode_index": np.full(len(rows), number), "frame_index": rows - rows[0]}
        for column, key in (("observation.state", "observations"), ("action", "actions")):
            values = steps[key][rows]
            columns[column] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        pq.write_table(pa.table(columns), folder / f"episode_{number:06d}.parquet")


WRITERS = {
    "Minari, HDF5": write_minari("hdf5"),
    "Minari, Arrow": write_minari("arrow"),
    "Minari, Parquet": write_minari("parquet"),
    "D4RL": write_d4rl,
    "LeRobot": write_lerobot,
}


def student(path):
    run = distill.train_student(TEACHER, ENV, dataset=path, steps=50_000, seed=1, threads=1)
    return load_file(Path(run) / "policy.safetensors"), run.summary["score"]


def cost_of_reading(path, first):
    """CPU seconds, and the megabytes by which the peak memory grows. In a new process, on Linux."""
    logging.disable()
    read_user_data(Path(first), DatasetSettings(), None)  # which imports the libraries
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, started = psutil.Process().memory_info().rss, time.process_time()
    read_user_data(Path(path), DatasetSettings(), None)
    seconds = time.process_time() - started
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds, (int(peak) * 1024 - before) / 1e6


def least_cost(path, first):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.logs"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return np.min(list(pool.map(cost_of_reading, [path] * REPEATS, [first] * REPEATS)), axis=0)


def random_steps(rows):
    rng = np.random.default_rng(0)
    return {
        "observations": rng.normal(size=(rows, 11)),
        "actions": rng.uniform(-1, 1, (rows, 3)).astype(np.float32),
        "rewards": rng.normal(size=rows),
        "starts": np.arange(rows) % LENGTH == 0,
    }


def main():
    logging.disable()
    warnings.simplefilter("ignore")
    os.environ["MINARI_DATASETS_PATH"] = str(Path.cwd())
    # A log holds actions and no σ. So does the recording of a teacher that is a function.
    teacher = distill.load_policy(TEACHER)
    record(lambda seen: teacher.predict(seen)[0], "ours.npz", ENV, episodes=EPISODES, threads=1)
    steps = dict(np.load("ours.npz"))
    steps["starts"] = steps["episode_starts"]
    ours, score = student("ours.npz")
    sizes = " → ".join(f"{rows:,}" for rows in ROWS)
    header("Format", "Score", "The same weights", f"CPU seconds, {sizes} rows", "Peak memory, MB")
    row("Our recording", f"{score:.3f}", "", "", "")
    for number, name in enumerate(filter(selected, WRITERS)):
        write = WRITERS[name]
        write(logged := f"logged{number}-v0", steps)
        theirs, score = student(logged)
        is_same = all(np.array_equal(ours[key], theirs[key]) for key in ours)
        write(tiny := f"tiny{number}-v0", random_steps(LENGTH))
        costs = []
        for rows in ROWS:
            write(path := f"rows{rows}-{number}-v0", random_steps(rows))
            costs.append(least_cost(path, tiny))
            (shutil.rmtree if Path(path).is_dir() else os.unlink)(path)
        (seconds, memory), (more_seconds, more_memory) = costs
        row(
            name,
            f"{score:.3f}",
            "yes" if is_same else "no",
            f"{seconds:.2f} → {more_seconds:.2f} (×{more_seconds / seconds:.1f})",
            f"{memory:.0f} → {more_memory:.0f} (×{more_memory / memory:.1f})",
        )
