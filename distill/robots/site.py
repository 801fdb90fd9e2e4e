"""Where a terrain lies in a robot's world, and how much of it the robot can touch at once."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array
from distill.robots.ground import are_fixed, are_solid
from distill.robots.scene import Scene
from distill.robots.terrain import Terrain, turned
from distill.robots.tiles import UP, Tiles

_STRIDE = 0.6  # how far a foot goes from where it stands, as a share of the base's height
_CLEAR_OF_FEET = 0.15  # metres from the feet at the start to the landing's edge
_SENSOR = mujoco.mjtSensor
_OF_PLACES = {
    int(getattr(_SENSOR, f"mjSENS_{name}"))
    for name in ("FRAMEPOS", "SUBTREECOM", "GEOMDIST", "GEOMNORMAL", "GEOMFROMTO")
}
_RING = np.linspace(0, 2 * np.pi, 8, endpoint=False)


@dataclass(frozen=True)
class Site:
    floor: int  # the geom on which the robot starts, whose contacts a terrain takes
    origin: Array  # the point of that floor under the base
    yaw: float  # the way that the robot first faces
    tiles: Tiles
    underfoot: Array  # [points, 2]: a ring around the base, about where its feet stand

    @classmethod
    def of(cls, model: Any, scene: Scene, qpos: Array, base: int, feet: Array) -> "Site | None":
        """None if nothing fixed lies under the robot in the pose `qpos`. `feet` are geoms."""
        data = mujoco.MjData(model)
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        x, y, z = data.xpos[base]
        under = [scene.below(np.array([*data.geom_xpos[foot, :2], z])) for foot in feet]
        found = [each for each in under if each[0] is not None]
        floor, level = min(found, key=lambda each: each[1], default=scene.below(data.xpos[base]))
        if floor is None:
            return None
        own = np.flatnonzero((model.body_rootid[model.geom_bodyid] == base) & are_solid(model))
        extents = np.linalg.norm(data.geom_xpos[:, :2] - [x, y], axis=1) + model.geom_rbound
        stance = extents[feet if len(feet) else own].max(initial=0)
        reach = max(stance + _STRIDE * (z - level), extents[own].max(initial=0))
        yaw = float(np.arctan2(data.xmat[base, 3], data.xmat[base, 0]))
        tiles = Tiles(landing=float(stance + _CLEAR_OF_FEET), reach=float(reach))
        ring = stance * np.column_stack([np.cos(_RING), np.sin(_RING)])
        return cls(floor, np.array([x, y, level]), yaw, tiles, ring)

    def heights(self, terrain: Terrain, points: Array) -> Array:
        """Under the world's points [copies, n, 2], from the height of the landing."""
        return terrain.heights(self.in_frame_of(terrain, points))

    def poses(
        self, terrain: Terrain, around: Array, tiles: Tiles | None = None
    ) -> tuple[Array, Array]:
        """The positions and quaternions of the boxes, around the world's points [copies, 2]."""
        centres, pitches = (tiles or self.tiles).poses(
            terrain, self.in_frame_of(terrain, around[:, None])[:, 0]
        )
        yaws = self.yaw + terrain.heading
        centres[..., :2] = turned(centres[..., :2], yaws)
        cy, sy = np.cos(yaws / 2), np.sin(yaws / 2)
        cp, sp = np.cos(pitches / 2), np.sin(pitches / 2)
        quaternions = np.stack([cy * cp, -sy * sp, cy * sp, sy * cp], -1)
        return centres + self.origin + UP, quaternions

    def in_frame_of(self, terrain: Terrain, points: Array) -> Array:
        return turned(points - self.origin[:2], -(self.yaw + terrain.heading))


def senses_scene(model: Any, name: str | None) -> bool:
    """Whether that sensor measures a place in the model's scene, which a terrain is far above."""
    i = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SENSOR, name or "")
    kind = int(model.sensor_type[i]) if i >= 0 else None
    if kind == _SENSOR.mjSENS_RANGEFINDER:  # which would see past the few boxes
        return True
    if kind not in _OF_PLACES:
        return False
    ends = (
        (model.sensor_objtype[i], model.sensor_objid[i]),
        (model.sensor_reftype[i], model.sensor_refid[i]),
    )
    return any(_is_fixed(model, int(kind), int(number)) for kind, number in ends)


def _is_fixed(model: Any, kind: int, number: int) -> bool:
    """Whether an object belongs to the scene. No object at all stands for the world's frame."""
    if number < 0:
        return True
    bodies = {
        int(mujoco.mjtObj.mjOBJ_GEOM): model.geom_bodyid,
        int(mujoco.mjtObj.mjOBJ_SITE): model.site_bodyid,
        int(mujoco.mjtObj.mjOBJ_CAMERA): model.cam_bodyid,
    }
    body = bodies[kind][number] if kind in bodies else number
    return bool(are_fixed(model)[body])
