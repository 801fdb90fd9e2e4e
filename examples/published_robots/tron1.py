"""TRON1's two networks as one policy: distill check tron1.py:Policy --env tron1.toml"""

from pathlib import Path

import numpy as np

import distill

FRAME, HISTORY = 30, 300  # numbers; the command follows the history


class Policy:
    def __init__(self):
        self.encoder = distill.load_policy(Path(__file__).with_name("encoder.onnx"))
        self.actor = distill.load_policy(Path(__file__).with_name("policy.onnx"))

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        estimate, _ = self.encoder.predict(observation[:, :HISTORY])
        newest_frame_and_command = observation[:, HISTORY - FRAME :]
        return self.actor.predict(np.hstack([estimate, newest_frame_and_command]))
