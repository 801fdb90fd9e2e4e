"""The ground under a robot: adding it, clearing it, and standing the robot on it."""

from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array, Flags
from distill.errors import InputError

_NAME = "distill_ground"
CONTACT_FIELDS = (
    *("condim", "friction", "solref", "solimp", "margin", "gap", "priority"),
    *("contype", "conaffinity"),
)
_STEP, _FURTHEST = 0.02, 20.0  # metres, in looking for the ground


def are_solid(model: Any) -> Flags:
    """Which geoms can collide."""
    is_solid: Flags = (model.geom_contype | model.geom_conaffinity).astype(bool)
    is_solid[[*model.pair_geom1, *model.pair_geom2]] = True
    return is_solid


def are_fixed(model: Any) -> Flags:
    """Which bodies no joint can move."""
    is_fixed: Flags = model.body_dofnum[model.body_weldid] == 0
    return is_fixed


def solid_surroundings(model: Any, base: int) -> Array:
    """The geoms that can collide and are no part of the robot whose base is this body."""
    return np.flatnonzero(are_solid(model) & (model.body_rootid[model.geom_bodyid] != base))


def add_chequers(spec: Any, name: str) -> None:
    """A material of that name, with which a film shows motion over the ground."""
    spec.add_texture(
        name=name,
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=[0.2, 0.3, 0.4],
        rgb2=[0.3, 0.4, 0.5],
        width=64,
        height=64,
    )
    material = spec.add_material(name=name, texuniform=True, texrepeat=[2, 2])
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name


def add_ground(spec: Any, height: float = 0.0) -> Any:
    """A level plane that every solid geom meets."""
    add_chequers(spec, _NAME)
    if not spec.lights:
        spec.worldbody.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, pos=[0, 0, 3])
    every_bit = 2**31 - 1
    return spec.worldbody.add_geom(
        name=_NAME,
        type=mujoco.mjtGeom.mjGEOM_PLANE,
        pos=[0, 0, height],
        size=[0, 0, 1],
        material=_NAME,
        group=0,
        contype=every_bit,
        conaffinity=every_bit,
    )


def clear_obstacles(spec: Any, model: Any, base: int) -> int:
    """Leave level planes alone around the robot. Returns how many geoms it took away.

    If the floor is a box or a height field, a plane with the same contacts takes its place.
    """
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    around = solid_surroundings(model, base)
    is_floor = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (data.geom_xmat[:, 8] > 1 - 1e-9)
    obstacles = [spec.geoms[i] for i in around[~is_floor[around]]]
    under = None if is_floor[around].any() else _floor_under(model, data, base)
    if under is not None:
        floor, top = spec.geoms[under], data.geom_xpos[under, 2]
        if model.geom_type[under] == mujoco.mjtGeom.mjGEOM_BOX:
            top += model.geom_size[under, 2]
        plane = add_ground(spec, top)
        for field in CONTACT_FIELDS:
            setattr(plane, field, getattr(floor, field))
        for pair in spec.pairs:
            for side in ("geomname1", "geomname2"):
                if getattr(pair, side) == floor.name:
                    setattr(pair, side, plane.name)
    names = {geom.name for geom in obstacles}
    for pair in [each for each in spec.pairs if names & {each.geomname1, each.geomname2}]:
        spec.delete(pair)
    for geom in obstacles:  # not deleted, since sensors and keyframes may refer to them
        geom.contype, geom.conaffinity, geom.rgba = 0, 0, [0, 0, 0, 0]
        geom.parent.gravcomp = float(geom.parent.name != "world")  # a loose one stays where it is
    return len(obstacles)


def _floor_under(model: Any, data: Any, base: int) -> int | None:
    """Of the fixed geoms that span the robot's place, the one with the largest area from above."""
    around = solid_surroundings(model, base)
    fixed = around[model.body_weldid[model.geom_bodyid[around]] == 0]
    rotations = np.abs(data.geom_xmat[fixed].reshape(-1, 3, 3))
    extents = (rotations @ model.geom_aabb[fixed, 3:, None])[:, :2, 0]
    spans = (np.abs(data.geom_xpos[fixed, :2] - data.xpos[base, :2]) <= extents).all(1)
    return int(fixed[spans][extents[spans].prod(1).argmax()]) if spans.any() else None


def depth_in_ground(model: Any, data: Any, base: int) -> float:
    """How far the robot reaches into its surroundings at `data.qpos`; 0 if it is clear of them."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    is_own = model.body_rootid[model.geom_bodyid[data.contact.geom]] == base
    return float(-data.contact.dist[is_own.sum(1) == 1].min(initial=0.0))


def put_on_ground(model: Any, data: Any, base: int) -> None:
    """Raise or lower the base in `data.qpos`, until the robot just touches the ground."""
    z = model.jnt_qposadr[model.body_jntadr[base]] + 2

    def touches(height: float) -> bool:
        data.qpos[z] = height
        return depth_in_ground(model, data, base) > 0

    first = float(data.qpos[z])
    starts_inside = touches(first)
    heights = first + np.arange(0, _FURTHEST, _STEP) * (1 if starts_inside else -1)
    crossed = next((each for each in heights if touches(each) != starts_inside), None)
    if crossed is None:
        raise InputError(
            f"start.on_ground: the robot meets no ground within {_FURTHEST:g} m of its start. "
            "Check that its feet can collide with the ground."
        )
    low, high = (crossed - _STEP, crossed) if starts_inside else (crossed, crossed + _STEP)
    while high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (middle, high) if touches(middle) else (low, middle)
    data.qpos[z] = high
