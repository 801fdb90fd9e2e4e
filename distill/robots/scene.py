"""The fixed surroundings in a robot's own model, as rays that point down find them."""

import copy
from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array
from distill.robots.ground import are_fixed, solid_surroundings

_SEEN = np.array([1, 0, 0, 0, 0, 0], np.uint8)  # the geom groups that a ray meets
_DOWN = np.array([0.0, 0.0, -1.0])
_SCAN_FROM = 20.0  # metres above the base, as in Isaac Lab
_DEEPEST = 100.0  # metres below a point, where the ray from it meets nothing


class Scene:
    def __init__(self, model: Any, base: int) -> None:
        around = solid_surroundings(model, base)
        fixed = around[are_fixed(model)[model.geom_bodyid[around]]]
        # Rays meet what is drawn. Here that is all that is solid, and planes have no edge.
        self.model = model = copy.copy(model)
        model.geom_group[:], model.geom_matid[:], model.geom_rgba[:] = 1, -1, 1
        model.geom_group[fixed] = 0
        is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        model.geom_size[is_plane, :2] = 0
        self.data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, self.data)
        is_level = is_plane & (self.data.geom_xmat[:, 8] > 1 - 1e-9)
        self.level: float | None = None  # the floor's height, if there is nothing else
        if len(fixed) and is_level[fixed].all():
            self.level = float(self.data.geom_xpos[fixed, 2].max())

    def below(self, point: Array) -> tuple[int | None, float]:
        """The geom under a point, if there is one, and the height at which it is met."""
        geom = np.zeros(1, np.int32)
        distance = mujoco.mj_ray(self.model, self.data, point, _DOWN, _SEEN, True, -1, geom)
        if distance < 0:
            return None, float(point[2] - _DEEPEST)
        return int(geom[0]), float(point[2] - distance)

    def heights(self, places: Array, bases: Array) -> Array:
        """Of the ground at places [copies, n, 2], for bases at these heights [copies, 1]."""
        if self.level is not None:
            return np.full(places.shape[:-1], self.level)
        points = np.dstack([places, np.broadcast_to(bases + _SCAN_FROM, places.shape[:-1])])
        heights = [self.below(point)[1] for point in points.reshape(-1, 3)]
        return np.reshape(heights, points.shape[:-1])
