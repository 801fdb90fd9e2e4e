"""A `Task` as a Gymnasium environment, for wrappers, video and other tools."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from distill.arrays import Array, Tree
from distill.envs.mujoco.camera import Camera
from distill.envs.mujoco.task import MujocoTask
from distill.envs.mujoco.terrain_camera import TerrainCamera
from distill.envs.mujoco.terrain_robot import TerrainRobot
from distill.envs.spaces import unflatten
from distill.envs.task import Task
from distill.envs.task_envs import TaskEnvs
from distill.errors import InputError
from distill.state import Stateful


class TaskEnv(gymnasium.Env, Stateful):
    """One copy. `make_task` gives a new task each time, for any number of copies."""

    def __init__(
        self, name: str, task: Task, make_task: Callable[[], Task], render_mode: str | None = None
    ) -> None:
        self.envs, self.make_task, self.render_mode = (
            TaskEnvs(name, task, 1),
            make_task,
            render_mode,
        )
        self.observation_space = self.envs.observation_space
        self.action_space, self.time_limit = self.envs.action_space, self.envs.time_limit
        modes = ["rgb_array", *["human"] * isinstance(task, MujocoTask)]
        self.metadata = {"render_modes": modes, "render_fps": round(1 / task.dt)}
        if render_mode not in (None, *modes):
            raise InputError(f"{name} does not render as {render_mode!r}. Use --video FILE.mp4.")
        self.model, self.camera = task.model if isinstance(task, MujocoTask) else None, None
        if isinstance(task, MujocoTask) and render_mode and type(task).render is Task.render:
            self.camera = TerrainCamera(task) if isinstance(task, TerrainRobot) else Camera(task)
            self.mujoco_renderer = self.camera.renderer

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Tree]:
        if seed is not None or self._np_random is None:
            super().reset(seed=seed)
            self.envs.task._seed([self.np_random_seed])
        return unflatten(self.observation_space, self.envs.restart(np.arange(1))[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Tree]:
        step = self.envs.advance(np.array([action], self.action_space.dtype))
        if self.render_mode == "human":
            self.render()
        info = {key: values[0] for key, values in self.envs.task.info().items()}
        ends = bool(step.terminated[0]), bool(step.truncated[0])
        return (
            unflatten(self.observation_space, step.reached[0]),
            float(step.rewards[0]),
            *ends,
            info,
        )

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self.camera.render(self.render_mode) if self.camera else self.envs.task.render()

    def close(self) -> None:
        self.envs.close()
        if self.camera:
            self.camera.renderer.close()

    def snapshot(self) -> Tree:
        return self.envs.snapshot()

    def restore(self, saved: Tree) -> None:
        self.envs.restore(saved)


class TaskVectorEnv(VectorEnv):
    """All copies at once. One that finishes is reset within the same step."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, envs: TaskEnvs) -> None:
        self.envs, self.num_envs = envs, envs.count
        self.single_observation_space = envs.observation_space
        self.single_action_space = envs.action_space
        self.observation_space = batch_space(envs.observation_space, envs.count)
        self.action_space = batch_space(envs.action_space, envs.count)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Tree]:
        super().reset(seed=seed)
        first = int(self.np_random.integers(2**62)) if seed is None else seed
        return self._batch(self.envs.reset(range(first, first + self.num_envs))), {}

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, Tree]:
        step = self.envs.advance(np.asarray(actions, self.single_action_space.dtype))
        done, values = step.terminated | step.truncated, self.envs.task.info().items()

        def info_of(copies: Array) -> Tree:
            return {k: v for key, x in values for k, v in ((key, np.array(x)), (f"_{key}", copies))}

        info, final_info = info_of(~done), info_of(done)
        step = self.envs.restart_finished(step)
        if done.any():
            final = np.full(self.num_envs, None)
            for i in np.flatnonzero(done):
                final[i] = self._batch(step.reached[i])
            info |= {"final_obs": final, "_final_obs": done}
            info |= {"final_info": final_info, "_final_info": done}
        return self._batch(step.observations), step.rewards, step.terminated, step.truncated, info

    def close_extras(self, **options: Any) -> None:
        self.envs.close()

    def _batch(self, flat: Array) -> Any:
        return unflatten(self.single_observation_space, flat)
