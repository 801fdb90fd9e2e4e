"""What a task file decides of its teacher's training: the preset, the mirror and the ground."""

import logging
from dataclasses import replace

import msgspec
from msgspec.structs import asdict

from distill.envs.disturbances import Disturbances
from distill.envs.mujoco.symmetry import NoSymmetry
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.methods.ppo.mirror import symmetry_for
from distill.robots.task_file import RobotFile
from distill.settings.presets import BIPED, SEES_GROUND
from distill.settings.schema import Table, TeacherSettings

log = logging.getLogger(__name__)

# The share of training episodes on each kind of ground. The rest are flat.
_CHANCES = {"stairs_up": 0.35, "stairs_down": 0.15, "rough": 0.2, "slope": 0.1}


def robot_preset(file: RobotFile | None) -> Table:
    """Laid over the preset of all task files."""
    if file is None:
        return {}
    has_scan = any(entry.term == "height_scan" for entry in file.keys.observation)
    if has_scan and file.why_no_terrain:
        log.warning("it trains on the model's own ground alone, since %s.", file.why_no_terrain)
    preset = SEES_GROUND if has_scan and file.why_no_terrain is None else {}
    return preset | (BIPED if len(file.feet.bodies) == 2 else {})


def with_possible_mirror(
    settings: TeacherSettings, source: EnvSource, is_asked: bool
) -> TeacherSettings:
    """A preset's mirror is dropped where it cannot apply, and one that `is_asked` is refused."""
    if not settings.mirror:
        return settings
    try:
        symmetry_for(settings, source)
    except NoSymmetry as why:
        if is_asked:
            raise InputError(f"mirror cannot apply, since {why}. Set it to false.") from None
        log.info("It does not learn from mirror images of its steps, since %s.", why)
        return msgspec.structs.replace(settings, mirror=False)
    return settings


def for_training(source: EnvSource, settings: TeacherSettings) -> EnvSource:
    """With the shaping and the ground.

    Sizes are uniform from 0 up, so there is always some ground that the robot can learn on.
    """
    weights, ground = asdict(settings.shaping), settings.ground
    largest = {"sensor_noise": weights.pop("sensor_noise"), "slope": ground.slope}
    largest |= {"rough": ground.rough, "stairs_up": ground.stairs, "stairs_down": ground.stairs}
    source, sizes = source.shaped(weights), {k: size / 2 for k, size in largest.items() if size}
    if not sizes or source.task_file is None:
        return source
    chances = {kind: chance for kind, chance in _CHANCES.items() if kind in sizes}
    if chances and source.task_file.why_no_terrain:
        raise InputError(f"ground.* cannot apply, since {source.task_file.why_no_terrain}.")
    disturbances = Disturbances(sizes, spreads=dict.fromkeys(sizes, 1.0), chances=chances)
    return replace(source, disturbances=disturbances)
