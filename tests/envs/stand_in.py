"""Stand-ins for a simulator with rsl_rl's VecEnv interface, which offer no more than that does."""

import torch


class Groups:
    """As little of a TensorDict as may be relied on."""

    def __init__(self, **groups):
        self._groups = groups

    def keys(self):
        return iter(self._groups)

    def __getitem__(self, key):
        return self._groups[key]


class Timers:
    """Copy i's episodes last LENGTHS[i] steps, and each step's reward is the action.

    It has no reset(), and begins in the middle of its episodes. It reuses its tensors.
    """

    LENGTHS = (2, 3, 5, 10)
    num_envs, num_actions, max_episode_length, device = 4, 1, 10, "cpu"

    def __init__(self, time_outs=True, final_obs=False):
        self.has_time_outs, self.has_final_obs = time_outs, final_obs
        self.episode_length_buf, self.lengths = torch.ones(4, dtype=int), torch.tensor(self.LENGTHS)
        self.time, self.extras = torch.ones(4, 1), {}

    def get_observations(self):
        self.time[:, 0] = self.episode_length_buf
        return Groups(policy=self.time, critic=Groups(length=self.lengths))

    def step(self, actions):
        self.episode_length_buf += 1
        dones = self.episode_length_buf >= self.lengths
        if self.has_time_outs:
            self.extras["time_outs"] = self.episode_length_buf >= self.max_episode_length
        if self.has_final_obs and dones.any():
            self.extras["final_obs"] = Groups(policy=self.episode_length_buf[:, None].float())
        self.episode_length_buf[dones] = 0
        return self.get_observations(), actions[:, 0], dones.long(), self.extras


class ResettingTimers(Timers):
    def reset(self):
        self.episode_length_buf[:] = 0
        return self.get_observations(), {}


class Drift:
    """A point that is steered to the origin against a wind, which only the critic's group has."""

    num_actions, max_episode_length, device, clip_actions = 1, 20, "cpu", 100.0
    built = 0

    def __init__(self, num_envs=32, wind=0.5):
        Drift.built += 1
        self.num_envs, self.strongest, self.is_closed = num_envs, wind, False
        self.generator = torch.Generator().manual_seed(0)
        self.episode_length_buf = torch.zeros(num_envs, dtype=int)
        self.x, self.wind = torch.zeros(2, num_envs, 1)
        self.reset()

    def reset(self):
        self._start(torch.ones(self.num_envs, dtype=bool))

    def get_observations(self):
        return Groups(critic=torch.cat([self.wind, self.x], 1), actor=self.x)

    def step(self, actions):
        self.x = self.x + 0.2 * (actions.clamp(-3, 3) + self.wind)
        self.episode_length_buf += 1
        rewards, fell = torch.exp(-3 * self.x[:, 0].abs()), self.x[:, 0].abs() > 2
        time_outs = self.episode_length_buf >= self.max_episode_length
        self._start(dones := fell | time_outs)
        return self.get_observations(), rewards, dones, {"time_outs": time_outs}

    def close(self):
        self.is_closed = True

    def _start(self, copies):
        x, wind = 2 * torch.rand(2, self.num_envs, 1, generator=self.generator) - 1
        self.x = torch.where(copies[:, None], x, self.x)
        self.wind = torch.where(copies[:, None], self.strongest * wind, self.wind)
        self.episode_length_buf[copies] = 0
