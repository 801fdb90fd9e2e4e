"""A terrain in MuJoCo: a few boxes, which are moved to wherever the robot is.

A whole staircase would take hundreds of boxes, and a height field has no upright faces. The boxes
are mocap bodies, so each copy has its own terrain as a part of its state.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array
from distill.robots.ground import CONTACT_FIELDS
from distill.robots.terrain import BLOCK, TREAD, Shape, Terrain

# A terrain lies this far above the model's own floor, which is then never in the way downhill.
LIFT = 1000.0
UP = np.array([0, 0, LIFT])
_HALF_DEPTH = 0.3  # of every box; twice this is more than any step's rise
SLABS = 3  # the landing, and a ramp on each side of it
_PAIR_FIELDS = "condim friction solref solreffriction solimp margin gap"


@dataclass(frozen=True)
class Tiles:
    """The boxes that make a terrain right for `reach` metres around a point."""

    landing: float  # as in `Terrain`
    reach: float

    @cached_property
    def half_sizes(self) -> Array:
        """[boxes, 3]: the slabs, then the steps, then the blocks."""
        wide, steps = self._half_slab, math.ceil(2 * self.reach / TREAD) + 1
        slabs = [(self.landing, wide), (wide, wide), (wide, wide)]
        sizes = slabs + [(TREAD / 2, wide)] * steps + [(BLOCK / 2, BLOCK / 2)] * len(self._squares)
        return np.column_stack([sizes, np.full(len(sizes), _HALF_DEPTH)])

    @cached_property
    def parked(self) -> Array:
        """Where the boxes wait, apart from all else, while they are no part of the terrain."""
        return np.outer(LIFT + 10 * self.reach * np.arange(len(self.half_sizes)), [0, 0, 1])

    def add_to(self, spec: Any, prefix: str) -> list[Any]:
        """Returns the geoms. Their bodies become the model's last mocap bodies."""
        geoms = []
        for number, (size, place) in enumerate(zip(self.half_sizes, self.parked, strict=True)):
            body = spec.worldbody.add_body(name=f"{prefix}_{number}", mocap=True, pos=place + UP)
            geom = body.add_geom(name=f"{prefix}_{number}", type=mujoco.mjtGeom.mjGEOM_BOX)
            geom.size, geom.group = size, 0
            geoms.append(geom)
        return geoms

    def poses(self, terrain: Terrain, around: Array) -> tuple[Array, Array]:
        """Each box's centre [copies, boxes, 3] and its pitch, in the terrain's frame.

        `around` is [copies, 2].
        """
        x, y = around[:, :1], around[:, 1:]
        is_rough, is_slope = terrain.shape == Shape.ROUGH, terrain.shape == Shape.SLOPE
        tops = np.tile(self.parked, (len(around), 1, 1))  # the middle of each box's upper face
        pitches = np.zeros(tops.shape[:2])

        def place(boxes: slice, applies: Array, *coordinates: Any) -> None:
            for axis, values in enumerate(coordinates):
                np.copyto(tops[:, boxes, axis], values, where=applies)

        # Slabs move by whole metres, so that their texture stands still in a film.
        across, first_block = np.rint(y), len(self.half_sizes) - len(self._squares)
        place(slice(0, 1), is_slope | (terrain.shape == Shape.STAIRS), 0.0, across, 0.0)
        place(slice(1, 2), is_rough, np.rint(x), across, 0.0)
        if is_slope.any():
            sides, angles = np.array([-1.0, 1.0]), np.arctan(terrain.size)
            along = np.rint((sides * x - self.landing) / np.cos(angles) - self._half_slab)
            along = along.clip(min=0) + self._half_slab
            distances = sides * (self.landing + along * np.cos(angles))
            place(slice(1, SLABS), is_slope, distances, across, along * np.sin(angles))
            pitches[:, 1:SLABS] = -sides * angles * is_slope
        first = np.floor(terrain.beyond_landing(x - self.reach) / TREAD)
        middles = first + 0.5 + np.arange(first_block - SLABS)
        distances = middles * TREAD + np.sign(middles) * self.landing
        heights = terrain.size * np.ceil(np.abs(middles))
        place(slice(SLABS, first_block), terrain.shape == Shape.STAIRS, distances, across, heights)
        if is_rough.any():
            squares = self._raised_squares(around)
            shares, centres = terrain.block_shares(squares), squares * BLOCK
            applies, blocks = is_rough & (shares > 0), slice(first_block, None)
            place(blocks, applies, centres[..., 0], centres[..., 1], terrain.size * shares)
        tops[..., 0] -= _HALF_DEPTH * np.sin(pitches)
        tops[..., 2] -= _HALF_DEPTH * np.cos(pitches)
        return tops, pitches

    @property
    def _half_slab(self) -> float:
        return 1.3 * self.reach + 0.5  # with room for a ramp's tilt, and for whole metres

    @cached_property
    def _squares(self) -> Array:
        """Half of the squares of a window: those with an even second index."""
        side = 2 * math.ceil((2 * self.reach / BLOCK + 1) / 2)
        return np.array([(i, j) for i in range(side) for j in range(0, side, 2)])

    def _raised_squares(self, around: Array) -> Array:
        squares = np.rint((around[:, None] - self.reach) / BLOCK).astype(int) + self._squares
        squares[..., 1] += 1 - squares.sum(-1) % 2
        return squares


def touch_as(spec: Any, floor: Any, geoms: list[Any]) -> None:
    """Give these geoms the contacts of the geom `floor`: its friction, its pairs, its sensors."""
    for geom in geoms:
        for field in CONTACT_FIELDS:
            setattr(geom, field, getattr(floor, field))
    for pair in list(spec.pairs):
        if floor.name and floor.name in (pair.geomname1, pair.geomname2):
            other = pair.geomname2 if pair.geomname1 == floor.name else pair.geomname1
            for geom in geoms:
                added = spec.add_pair(geomname1=geom.name, geomname2=other)
                for field in _PAIR_FIELDS.split():
                    setattr(added, field, getattr(pair, field))
    for exclude in list(spec.excludes):
        if floor.parent.name in (exclude.bodyname1, exclude.bodyname2):
            is_first = exclude.bodyname1 == floor.parent.name
            other = exclude.bodyname2 if is_first else exclude.bodyname1
            for geom in geoms:
                spec.add_exclude(bodyname1=geom.parent.name, bodyname2=other)
    _widen_contact_sensors(spec, floor)


def _widen_contact_sensors(spec: Any, floor: Any) -> None:
    """A contact sensor can name only one geom or body, so one that named the floor takes any."""
    kinds = mujoco.mjtObj
    of_floor = [(kinds.mjOBJ_GEOM, floor.name)]
    of_floor += [(kind, floor.parent.name) for kind in (kinds.mjOBJ_BODY, kinds.mjOBJ_XBODY)]
    for sensor in spec.sensors:
        if sensor.type == mujoco.mjtSensor.mjSENS_CONTACT:
            for side in ("obj", "ref"):
                if (getattr(sensor, f"{side}type"), getattr(sensor, f"{side}name")) in of_floor:
                    setattr(sensor, f"{side}type", kinds.mjOBJ_UNKNOWN)
                    setattr(sensor, f"{side}name", "")
