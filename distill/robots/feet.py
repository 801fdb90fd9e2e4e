"""A robot's feet: finding them, and following when each is on the ground."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array, Flags
from distill.errors import InputError
from distill.robots.ground import are_solid, solid_surroundings
from distill.robots.schema import unknown

_SENSOR = "distill_foot_{}"
_NEAREST = 1  # a contact sensor's reduce="mindist"


@dataclass(frozen=True)
class Feet:
    bodies: list[int]
    geoms: Array  # the lowest of each at the start
    groups: Array  # ±1: feet of one sign step together, as in a biped's walk or a trot
    margins: Array  # each bears weight once it is nearer than this to the ground

    def are_down(self, sensordata: Array) -> Flags:
        """From the sensors of `add_contact_sensors`. A contact within a `gap` bears nothing."""
        distances = sensordata[:, -len(self.bodies) :]
        return (distances != 0) & (distances < self.margins)  # 0 where there is no contact


def find_feet(model: Any, qpos: Array, base: int, names: list[str] | None) -> Feet:
    """By default: the bodies that can collide, and that reach lowest in the start pose `qpos`."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    is_own = (model.body_rootid[model.geom_bodyid] == base) & (model.geom_bodyid != base)
    heights, lowest = data.geom_xpos[:, 2], dict[int, int]()
    for geom in sorted(np.flatnonzero(is_own & are_solid(model)), key=lambda geom: heights[geom]):
        lowest.setdefault(int(model.geom_bodyid[geom]), int(geom))
    if names is None:
        ground = heights[list(lowest.values())].min(initial=np.inf)
        near = ground + 0.1 * (data.xpos[base, 2] - ground) if lowest else 0
        bodies = sorted(body for body, geom in lowest.items() if heights[geom] <= near)
    else:
        known = {model.body(body).name: body for body in sorted(lowest)}
        for name in set(names) - known.keys():
            raise unknown("feet", "body of the robot that can collide named", name, list(known))
        bodies = [known[name] for name in dict.fromkeys(names)]
    geoms = np.array([lowest[body] for body in bodies], int)
    x, y, _ = ((data.geom_xpos[geoms] - data.xpos[base]) @ data.xmat[base].reshape(3, 3)).T
    is_left = y > 0
    place_on_side = ((x[:, None] < x) & (is_left[:, None] == is_left)).sum(1)
    margins = np.array([_margin(model, geom, base) for geom in geoms])
    return Feet(bodies, geoms, 1.0 - 2 * ((place_on_side + is_left) % 2), margins)


def _margin(model: Any, geom: int, base: int) -> float:
    """Of its contacts with the ground: its pair's, or else the sum of both geoms' margins."""
    around = solid_surroundings(model, base)
    pairs = np.array([model.pair_geom1, model.pair_geom2])
    is_with_ground = (pairs == geom).any(0) & np.isin(pairs, around).any(0)
    if is_with_ground.any():
        return float(model.pair_margin[is_with_ground].max())
    return float(model.geom_margin[geom] + model.geom_margin[around].max(initial=0))


def add_contact_sensors(spec: Any, feet: Feet) -> None:
    """One for each foot, at the end of the model's `sensordata`."""
    if not feet.bodies:
        raise InputError("feet: none were found for the rewards that need them. Name their bodies.")
    for number, body in enumerate(feet.bodies):
        element = spec.bodies[body]
        element.name = element.name or _SENSOR.format(number)
        spec.add_sensor(
            name=_SENSOR.format(number),
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=mujoco.mjtObj.mjOBJ_BODY,
            objname=element.name,
            intprm=[1 << int(mujoco.mjtConDataField.mjCONDATA_DIST), _NEAREST, 1],
        )
