"""Small data sets in each of Minari's storages, written by Minari."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage


def write_minari(folder):
    rng = np.random.default_rng(0)
    picture = Box(0, 255, (32, 32), np.uint8)
    space = Dict(picture=picture, arm=Tuple([Discrete(3), Box(-1, 1, (2,))]))
    spec = gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1", g=5.0)).spec
    for name in ("hdf5", "arrow", "parquet"):
        (root := folder / f"minari-{name}").mkdir(parents=True)
        storage = MinariStorage.new(root.absolute() / "data", space, Box(-1, 1), spec, name)
        for steps in (3, 2):
            arm = rng.integers(3, size=steps + 1), rng.random((steps + 1, 2), np.float32)
            frames = rng.integers(9, size=(steps + 1, 32, 32), dtype=np.uint8)
            episode = EpisodeBuffer(
                observations={"picture": frames, "arm": arm},
                actions=rng.random((steps, 1), np.float32),
                rewards=np.ones(steps),
                terminations=np.arange(steps) == steps - 1,
                truncations=np.zeros(steps, bool),
            )
            storage.update_episodes([episode])
