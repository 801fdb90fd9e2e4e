"""Drawing a robot on its terrain, of which the simulation holds only the part within reach."""

from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from distill.envs.mujoco.camera import Camera
from distill.envs.mujoco.terrain_robot import TerrainRobot
from distill.robots.ground import add_chequers, are_fixed
from distill.robots.terrain import Shape
from distill.robots.tiles import SLABS, UP

_NAME = "distill_drawn"
_SEEN_REACHES = 5  # how far the terrain is drawn, as a multiple of the robot's reach
_HIDDEN_GROUP = 5
_SHADES = (0.55, 0.7, 0.62)  # of steps and blocks in turn, so that their edges show


class TerrainCamera(Camera):
    """It draws a model of its own, with more of the terrain, and without the robot's own scene."""

    task: TerrainRobot
    elevation, azimuth = -20.0, 75.0

    def __init__(self, task: TerrainRobot) -> None:
        self.tiles = replace(task.site.tiles, reach=_SEEN_REACHES * task.site.tiles.reach)
        super().__init__(task, self._drawn_model(task))
        self.renderer.camera_id = -1  # the model's own is placed for level ground

    def _drawn_model(self, task: TerrainRobot) -> Any:
        spec, model = task.file.loaded.spec.copy(), task.file.model
        for geom, is_fixed in zip(spec.geoms, are_fixed(model)[model.geom_bodyid], strict=True):
            if is_fixed:
                geom.group = _HIDDEN_GROUP
        add_chequers(spec, _NAME)
        for number, geom in enumerate(self.tiles.add_to(spec, _NAME)):
            geom.contype = geom.conaffinity = 0
            if number < SLABS:
                geom.material, geom.rgba = _NAME, [1, 1, 1, 1]
            else:
                geom.rgba = [*_SHADES[number % len(_SHADES)] * np.array([1, 0.9, 0.75]), 1]
        for light in spec.lights:
            light.active = False
        spec.body(model.body(task.file.base_body).name or "world").add_light(
            type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
            mode=mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM,
            pos=[0, -1, 3],
            dir=[0, 0.3, -1],
            diffuse=[0.6, 0.6, 0.6],
        )
        drawn = spec.compile()
        drawn.stat.extent = 4 * task.site.tiles.reach  # it would include the boxes' parking places
        return drawn

    def _copy_state(self) -> None:
        task, data, count = self.task, self.data, len(self.tiles.half_sizes)
        terrain, base = task.terrain, slice(task.file.base_qpos, task.file.base_qpos + 3)
        data.qpos[:] = task.qpos[0]
        if terrain.shape[0] == Shape.FLAT:  # as at an episode's start: stairs with no rise
            terrain = replace(terrain, shape=np.full_like(terrain.shape, Shape.STAIRS))
        else:
            data.qpos[base] -= UP
        positions, quaternions = task.site.poses(terrain, task.qpos[:, base][:, :2], self.tiles)
        data.mocap_pos[-count:], data.mocap_quat[-count:] = positions[0] - UP, quaternions[0]
