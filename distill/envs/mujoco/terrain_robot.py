"""A robot whose episodes can be moved onto slopes, stairs and rough ground."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distill.arrays import Array
from distill.envs.base import CROSSED
from distill.envs.mujoco.robot import RobotTask
from distill.robots.task_file import RobotFile
from distill.robots.terrain import Shape, Terrain
from distill.robots.tiles import LIFT


class TerrainRobot(RobotTask):
    """An episode starts in the model's own scene, and stays there unless it is given a terrain."""

    terrain_rows: Array

    def __init__(self, file: RobotFile) -> None:
        super().__init__(file)
        assert file.site is not None
        self.site = file.site

    def load_model(self) -> Any:
        return self.file.terrain_model

    def setup(self) -> None:
        self._keep("terrain_rows", 4)
        self._own_tiles = slice(-len(self.site.tiles.half_sizes), None)
        super().setup()

    @property
    def terrain(self) -> Terrain:
        return Terrain.of(self.terrain_rows, self.site.tiles.landing)

    def step(self, actions: Array) -> None:
        if self._is_lifted.any():
            positions, quaternions = self.site.poses(self.terrain, self._position[:, :2])
            self.sim.mocap_pos[:, self._own_tiles] = positions
            self.sim.mocap_quat[:, self._own_tiles] = quaternions
        super().step(actions)

    def info(self) -> Mapping[str, Array]:
        across = self.site.in_frame_of(self.terrain, self._position[:, None, :2])[:, 0, 0]
        return {**super().info(), CROSSED: across}

    @property
    def _is_lifted(self) -> Array:
        return self.terrain_rows[:, 0] != Shape.FLAT

    def _lay(self, terrain: Array) -> None:
        ids = np.flatnonzero(terrain[:, 0] != Shape.FLAT)
        self.terrain_rows[ids] = terrain[ids]
        self._position[ids, 2] += LIFT
        if self.file.follows_feet:
            self.foot_positions[ids, :, 2] += LIFT
            self.ground_height[ids] += LIFT

    def _ground_heights(self, places: Array) -> Array:
        heights = self.site.origin[2] + LIFT + self.site.heights(self.terrain, places)
        in_scene = ~self._is_lifted
        heights[in_scene] = self.file.scene.heights(places[in_scene], self._position[in_scene, 2:])
        return heights

    def _base_heights(self) -> Array:
        """Over the mean of the ground where its feet may be, so that one high block is no fall."""
        underfoot = self._position[:, None, :2] + self.site.underfoot
        ground = self.site.heights(self.terrain, underfoot).mean(1)
        return self._position[:, 2] - LIFT * self._is_lifted - ground
