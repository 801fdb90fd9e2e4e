"""A model's meshes and textures: finding their files, or doing without those only drawn."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import mujoco
import numpy as np

from distill.errors import InputError, counted

_MESH_FORMATS = (".stl", ".obj", ".msh")  # those that MuJoCo reads
_FOLDERS_ABOVE = 2  # a ROS package keeps its URDF in a folder beside that of its meshes


def find_or_drop_assets(spec: Any, folder: Path) -> list[str]:
    """Returns what it changed, in words. A missing mesh that the physics needs is left in."""
    changes = []
    meshes = _without_a_file(spec.meshes, folder, spec.meshdir, _MESH_FORMATS)
    drawn = [mesh for mesh in meshes if all(_is_only_drawn(spec, g) for g in _geoms(spec, mesh))]
    for mesh in (each for each in meshes if each not in drawn):
        _explain_need(spec, mesh)
    for mesh in drawn:
        for element in (*_geoms(spec, mesh), mesh):
            spec.delete(element)
    if drawn:
        changes.append(f"left out {counted(len(drawn), 'drawn mesh', 'drawn meshes')} with no file")
    textures = _without_a_file(spec.textures, folder, spec.texturedir, (".png", ".ktx"))
    for texture in textures:
        texture.file, texture.content_type = "", ""
        texture.builtin, texture.width, texture.height = mujoco.mjtBuiltin.mjBUILTIN_FLAT, 2, 2
    if textures:
        changes.append(f"made {counted(len(textures), 'texture')} with no file plain")
    return changes


def _explain_need(spec: Any, mesh: Any) -> None:
    """Refuse where MuJoCo's own error would mislead."""
    if PurePosixPath(mesh.file).suffix.lower() not in _MESH_FORMATS:
        raise InputError(
            f"model: the physics needs the mesh {mesh.file[-200:]}, and MuJoCo cannot read its "
            "format. Convert it to STL or OBJ."
        )
    if not any(geom.contype or geom.conaffinity for geom in _geoms(spec, mesh)) and not spec.pairs:
        raise InputError(
            f"model: the mesh {mesh.file[-200:]} is missing, and cannot be left out, since it "
            "gives its body mass. Put the file in its place."
        )


def _without_a_file(
    assets: list[Any], folder: Path, subfolder: str, formats: tuple[str, ...]
) -> list[Any]:
    """The others are given the whole path of their file."""
    missing = []
    for asset in filter(lambda each: each.file, assets):
        asset.name = asset.name or PurePosixPath(asset.file).stem  # as MuJoCo would name it
        found = next(filter(Path.is_file, _places(asset.file, folder, subfolder)), None)
        if found and (found.suffix.lower() in formats or asset.content_type):
            asset.file = str(found.resolve())
        else:
            missing.append(asset)
    return missing


def _places(file: str, folder: Path, subfolder: str) -> Iterator[Path]:
    """Where MuJoCo looks; then for each ending of a path such as package://robot/meshes/hip.stl."""
    yield folder / subfolder / file
    parts = PurePosixPath(file.replace("\\", "/")).parts
    for start in range(len(parts)):
        for base in (folder / subfolder, folder, *folder.resolve().parents[:_FOLDERS_ABOVE]):
            yield base.joinpath(*parts[start:])


def _geoms(spec: Any, mesh: Any) -> list[Any]:
    return [geom for geom in spec.geoms if geom.meshname == mesh.name]


def _is_only_drawn(spec: Any, geom: Any) -> bool:
    """Whether it neither collides nor gives its body any mass."""
    is_paired = any(geom.name in (pair.geomname1, pair.geomname2) for pair in spec.pairs)
    if geom.contype or geom.conaffinity or is_paired:
        return False
    rule, (lowest, highest) = spec.compiler.inertiafromgeom, spec.compiler.inertiagrouprange
    if rule == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO:
        counts = not geom.parent.explicitinertial
    else:
        counts = rule == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    has_mass = geom.density > 0 if np.isnan(geom.mass) else geom.mass > 0
    is_moving = geom.parent.name != "world"
    return not (counts and has_mass and is_moving and lowest <= geom.group <= highest)
