"""Writes the data sets here with other libraries, which the tests do not need.

Run it once in an environment with each of these; it writes what that library can:
lerobot 0.3.3 (format v2.1), lerobot 0.4.4 (v3.0), minari 0.4.3, and D4RL 1.1.

    python tests/datasets/libraries/make.py lerobot|minari|d4rl
"""

import shutil
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
LENGTHS = (5, 3, 4)
JOINTS = ["shoulder.pos", "elbow.pos", "grip.pos"]


def steps():
    """What every data set holds, in part: the steps of all its episodes, end to end."""
    rows = np.arange(sum(LENGTHS))[:, None]
    return {
        "state": np.sin(rows + np.arange(3) / 3).astype(np.float32),
        "goal": np.cos(rows + np.arange(4) / 5).astype(np.float32).reshape(-1, 2, 2),
        "picture": (rows * 7 + np.arange(192)).astype(np.uint8).reshape(-1, 8, 8, 3),
        "action": np.cos(rows * [0.5, 0.9]).astype(np.float32),
    }


def episodes():
    return np.split(np.arange(sum(LENGTHS)), np.cumsum(LENGTHS)[:-1])


def lerobot():
    from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset

    root, data = HERE / f"lerobot-{CODEBASE_VERSION}", steps()
    shutil.rmtree(root, ignore_errors=True)
    axes = ["height", "width", "channels"]
    features = {
        "observation.state": {"dtype": "float32", "shape": (3,), "names": JOINTS},
        "observation.environment_state": {"dtype": "float32", "shape": (2, 2), "names": None},
        "observation.images.wrist": {"dtype": "image", "shape": (8, 8, 3), "names": axes},
        "observation.images.top": {"dtype": "video", "shape": (64, 64, 3), "names": axes},
        "action": {"dtype": "float32", "shape": (2,), "names": {"motors": ["left", "right"]}},
        "next.done": {"dtype": "bool", "shape": (1,), "names": None},
    }
    dataset = LeRobotDataset.create("distill/test", 10, features, root, video_backend="pyav")
    for rows in episodes():
        for row in rows:
            frame = {
                "observation.state": data["state"][row],
                "observation.environment_state": data["goal"][row],
                "observation.images.wrist": data["picture"][row],
                "observation.images.top": np.zeros((64, 64, 3), np.uint8),
                "action": data["action"][row],
                "next.done": np.array([row >= rows[-2]]),
            }
            if CODEBASE_VERSION == "v2.1":
                dataset.add_frame(frame, task="reach")
            else:
                dataset.add_frame(frame | {"task": "reach"})
        dataset.save_episode()
    if CODEBASE_VERSION != "v2.1":
        dataset.finalize()
    for path in [*root.iterdir(), *(root / "meta").iterdir()]:
        if path.name not in ("data", "meta", "info.json"):  # the others are never opened
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def minari():
    from gymnasium.spaces import Box, Dict
    from minari.dataset.minari_storage import MinariStorage

    root, data = HERE / "minari-0.4", steps()
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    space = Dict(state=Box(-1, 1, (3,)), goal=Box(-1, 1, (2, 2)))
    storage = MinariStorage.new(root / "data", space, Box(-1, 1, (2,)))
    for rows in episodes():
        seen = [*rows, rows[0]]
        episode = {
            "observations": {key: data[key][seen] for key in space},
            "actions": data["action"][rows],
            "rewards": np.zeros(len(rows)),
            "terminations": rows == rows[-1],
            "truncations": np.zeros(len(rows), bool),
        }
        storage.update_episodes([episode])


def d4rl():
    from d4rl.utils.dataset_utils import DatasetWriter

    writer, data = DatasetWriter(goal=True), steps()
    for rows in episodes():
        for row in rows:
            state, action, goal = (data[key][row] for key in ("state", "action", "goal"))
            writer.append_data(state, action, 0.0, row == rows[-1], goal)
    writer.write_dataset(HERE / "d4rl.hdf5")


if __name__ == "__main__":
    {"lerobot": lerobot, "minari": minari, "d4rl": d4rl}[sys.argv[1]]()
