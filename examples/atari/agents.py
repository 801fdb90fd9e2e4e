"""Teachers for Atari: the A3C agents of github.com/greydanus/baby-a3c (Apache-2.0).

Save its model.80.tar of Pong as pong.tar, or of Breakout as breakout.tar. Then:

distill student --teacher examples/atari/agents.py:Pong --env examples/atari/games.py:pong
"""

import os
from pathlib import Path

import torch
from torch import nn

FOLDER = Path(os.environ.get("ATARI_AGENTS", "."))  # of those files


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        weights = torch.load(FOLDER / self.file, weights_only=True)
        self.conv1 = nn.Conv2d(1, 32, 3, stride=2, padding=1)
        self.conv2, self.conv3, self.conv4 = (nn.Conv2d(32, 32, 3, 2, 1) for _ in range(3))
        self.gru = nn.GRUCell(32 * 5 * 5, 256)
        self.actor_linear = nn.Linear(256, len(weights["actor_linear.bias"]))
        self.load_state_dict({name: weights[name] for name in self.state_dict()})
        self.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def predict(self, observation, state, episode_start, deterministic):
        maps = torch.from_numpy(observation)[:, None] / 255
        for convolution in (self.conv1, self.conv2, self.conv3, self.conv4):
            maps = nn.functional.elu(convolution(maps), inplace=True)
        state = self.gru(maps.flatten(1), state)
        return torch.distributions.Categorical(logits=self.actor_linear(state)), state


class Pong(Agent):
    file = "pong.tar"


class Breakout(Agent):
    file = "breakout.tar"
