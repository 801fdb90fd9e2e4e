"""Drawing the first copy of a MuJoCo task."""

import copy
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

from distill.envs.mujoco.task import MujocoTask
from distill.robots.ground import are_fixed

_WIDTH, _HEIGHT = 640, 480
_SHOWN_GROUPS = 3  # MuJoCo draws geom groups 0 to 2


class Camera:
    """The model's camera named `track`, or else one that follows its moving bodies."""

    elevation, azimuth = -15.0, 120.0

    def __init__(self, task: MujocoTask, model: Any = None) -> None:
        """`model` is drawn in place of the task's own."""
        self.task, self.model = task, copy.copy(model or task.model)
        model, self.data = self.model, mujoco.MjData(self.model)
        self.moving = np.flatnonzero(~are_fixed(model))  # bodies
        geoms = np.isin(model.geom_bodyid, self.moving)
        if not (model.geom_group[geoms] < _SHOWN_GROUPS).any():  # it has only collision shapes
            model.geom_group[geoms] = 0
        # A model without its meshes may have few shapes at all, so its masses are drawn as boxes.
        is_bare = 2 * len(set(model.geom_bodyid[geoms])) < len(self.moving)
        options = {mujoco.mjtVisFlag.mjVIS_INERTIA: is_bare}
        quality = model.vis.quality  # without a GPU, a large shadow map is slow
        quality.shadowsize = min(quality.shadowsize, 2048)
        view = {"lookat": self._look(), "elevation": self.elevation, "azimuth": self.azimuth}
        reach = np.linalg.norm(self.data.xipos[self.moving] - view["lookat"], axis=1).max(initial=0)
        view["distance"] = 3.5 * (reach + model.geom_rbound[geoms].max(initial=0.1))
        self.renderer = MujocoRenderer(
            model, self.data, view, _WIDTH, _HEIGHT, visual_options=options
        )
        self.renderer.camera_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")

    def render(self, mode: str) -> Any:
        centre = self._look()
        viewer = self.renderer.viewer
        if viewer is not None:
            viewer.cam.lookat[:] += 0.2 * (centre - viewer.cam.lookat)  # smoothly
        return self.renderer.render(mode)

    def _look(self) -> Any:
        """Bring the data up to date, and give the centre of what moves."""
        self._copy_state()
        mujoco.mj_forward(self.model, self.data)
        return self.data.xipos[self.moving].sum(0) / max(1, len(self.moving))

    def _copy_state(self) -> None:
        self.task.sim.get_data(0, self.data)
