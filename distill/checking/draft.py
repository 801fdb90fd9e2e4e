"""A task file made from a maker's config and a model, with the origin of each value."""

import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from distill.arrays import Tree
from distill.errors import InputError, counted, listed
from distill.importers.robot_configs.config import MakersTerm, RobotConfig, Stated
from distill.importers.robot_configs.find import joints_in
from distill.robots import writing
from distill.robots.flaws import unstable_pd_loop
from distill.robots.joints import are_velocity_servos, driven_joints
from distill.robots.model import RobotModel
from distill.robots.schema import USUAL_ARMATURE, USUAL_TILT, TaskFile, parse
from distill.robots.task_file import RobotFile

_CHOSEN = "chosen by distill"
_UNLESS_STATED = {
    "control_hz": Stated(50, f"{_CHOSEN}: the usual rate"),
    "episode_seconds": Stated(10, _CHOSEN),
    "obstacles": Stated(False, _CHOSEN),
    "start.on_ground": Stated(True, _CHOSEN),
    "start.speed": Stated(0.2, _CHOSEN),
    "command.x": Stated([-0.5, 1.0], f"{_CHOSEN}; give the ranges of its training"),
    "command.y": Stated([-0.3, 0.3], _CHOSEN),
    "command.yaw": Stated([-0.5, 0.5], _CHOSEN),
    "command.seconds": Stated(5, _CHOSEN),
    "fall.tilt_degrees": Stated(USUAL_TILT, _CHOSEN),
}
_RANGES = ("command.x", "command.y", "command.yaw")
_NEEDS_ITS_LIST = ("action.joints", "action.velocity_joints", *_RANGES)
_SENSOR = "sensor:"


class Draft:
    """`file` is the task, and `text` what a file at `path` must hold to be that task."""

    def __init__(
        self, config: RobotConfig, model: Path, path: Path, terms: Mapping[str, str], given: Tree
    ) -> None:
        """`terms` are the user's meanings of the maker's terms. `given` overrides any value."""
        self.config, self.path = config, path
        self.label = f"the task from {listed(list(map(str, config.files)), 2)}"
        self.terms = _terms(config, terms, path.parent)
        given = writing.by_dotted_key(given)
        if "model" in given:
            raise InputError("--model names the model, so leave out env_kwargs.model.")
        loaded = RobotModel.load(model, bool(given.get("obstacles")))
        self.values = {"model": Stated(writing.relative(model, path.parent), "--model")}
        self.values |= _UNLESS_STATED | config.values
        self.values |= {key: Stated(value, "--set") for key, value in given.items()}
        if "start.keyframe" in given and "start.angles" not in given:
            self.values.pop("start.angles", None)
        if "action.joints" not in given:
            self.values["action.joints"] = joints_in(config, loaded.model)
        self._name_wheels(loaded.model)
        self._fit_timestep(loaded.model.opt.timestep)
        file = self._file(loaded)
        if unstable_pd_loop(file) and not file.model.dof_armature[file.joints.dofs].any():
            why = "the model has none, and its PD loop would be unstable"
            self._choose("action.armature", USUAL_ARMATURE, why)
        if file.start_height > 0:
            self._choose("fall.height", round(file.start_height / 2, 2), "half of the start's")
        self.file = self._file(loaded)

    @property
    def text(self) -> str:
        document = tomlkit.document()
        sources = listed([each.name for each in self.config.files], 2)
        document.add(tomlkit.comment(writing.one_line(f"Made by `distill check` from {sources}.")))
        for each in self.file.loaded.completions:
            document.add(tomlkit.comment(f"In the model, distill {each}."))
        order = list(writing.dotted(TaskFile("", 1, 1, [])))
        keys = sorted(self.values, key=lambda key: order.index(key) if key in order else len(order))
        for key in (key for key in keys if "." not in key and key != "observation"):
            writing.set_value(document, key, *self._entry(key))
        document.add(tomlkit.nl())
        terms = [(term.value, term.origin) for term in self.terms]
        if "observation" in self.values:
            terms = [(table, "--set") for table in self.values["observation"].value]
        writing.set_terms(document, terms)
        for key in (key for key in keys if "." in key):
            writing.set_value(document, key, *self._entry(key))
        return tomlkit.dumps(document)

    def _entry(self, key: str) -> Stated:
        value, origin = self.values[key]
        return Stated(value if key in _NEEDS_ITS_LIST else _one_if_all_alike(value), origin)

    def _choose(self, key: str, value: Any, why: str) -> None:
        self.values.setdefault(key, Stated(value, f"{_CHOSEN}: {why}"))

    def _file(self, loaded: RobotModel) -> RobotFile:
        values = {key: self._entry(key).value for key in self.values}
        try:
            keys = parse({"observation": [term.value for term in self.terms]}, values)
        except InputError as error:
            raise InputError(f"{self.label}: {error}") from None
        return RobotFile(self.path, keys, None, loaded, self.label)

    def _fit_timestep(self, timestep: float) -> None:
        hz = self.values["control_hz"].value
        if isinstance(hz, int | float) and 1e-3 < hz < 1e6:  # any other is refused with the file
            steps = 1 / hz / timestep
            if abs(steps - round(steps)) > 1e-4 * steps:
                why = "the model's does not divide a control step"
                self._choose("timestep", 1 / hz / math.ceil(steps), why)

    def _name_wheels(self, model: Any) -> None:
        config, names = self.config, self.values["action.joints"].value
        if "action.kp" not in config.values or "action.kd" not in config.values:
            return
        kp, kd = (np.array(config.values[key].value) for key in ("action.kp", "action.kd"))
        if not isinstance(names, list) or {kp.size, kd.size} - {1, len(names)}:
            return  # which the task file then refuses
        kp, kd = np.broadcast_to(kp, len(names)), np.broadcast_to(kd, len(names))
        if config.wheels and (config.wheels.value or (kp == 0).any()):
            wheels = [names[i] for i in config.wheels.value if i < len(names)]
            self.values.setdefault("action.velocity_joints", Stated(wheels, config.wheels.origin))
        is_wheel = (kp == kd) & np.isin(names, _may_be_wheels(model))
        if (
            config.may_hide_wheels
            and is_wheel.any()
            and self.values["action.kp"] == config.values["action.kp"]
        ):
            origin = f"{config.values['action.kp'].origin}; 0 for the wheels, {_CHOSEN}"
            self.values["action.kp"] = Stated(np.where(is_wheel, 0, kp).tolist(), origin)


def _may_be_wheels(model: Any) -> list[str]:
    """The joints that turn without end, or that the model drives by velocity."""
    is_by_velocity = are_velocity_servos(model)
    return [
        name
        for name, (actuator, *_) in driven_joints(model).items()
        if is_by_velocity[actuator] or not model.jnt_limited[model.actuator_trnid[actuator, 0]]
    ]


def _terms(config: RobotConfig, supplied: Mapping[str, str], folder: Path) -> list[Stated]:
    names = [term.name for term in config.terms]
    for name in supplied:
        if name not in names:
            raise InputError(
                f"terms.{name}: {config.files[0]} has no such term. It has {listed(names, 24)}."
            )
    unknown = [t.name[:80] for t in config.terms if t.meaning is None and t.name not in supplied]
    if unknown:
        raise InputError(
            f"{config.files[0]} has {counted(len(unknown), 'term')} that distill does not know: "
            f"{listed(unknown, 12)}. Say what each is, as in "
            f"--set {shlex.quote(f'terms.{unknown[0]}=mine.py:function')}. In place of a function "
            f"of your own, you can give {_SENSOR}NAME for a sensor of the model, or a task file's "
            "term such as gravity."
        )
    return [_term(term, supplied.get(term.name), folder) for term in config.terms]


def _term(term: MakersTerm, supplied: str | None, folder: Path) -> Stated:
    meaning, origin = term.meaning or {}, term.origin
    if supplied is not None:
        meaning = {"term": writing.moved_code(supplied, Path(), folder)}
        origin = f"{origin}, as --set says"
        if supplied.startswith(_SENSOR):
            meaning = {"term": "sensor", "name": supplied.removeprefix(_SENSOR)}
    options = {
        key: value if key == "history" else _one_if_all_alike(value)
        for key, value in term.options.items()
    }
    defaults = {"scale": 1, "clip": math.inf, "history": 1}
    stated = {k: v for k, v in options.items() if v != defaults[k]}
    return Stated(meaning | stated, origin)


def _one_if_all_alike(value: Any) -> Any:
    is_alike = isinstance(value, list) and value and all(each == value[0] for each in value)
    return value[0] if is_alike and isinstance(value[0], int | float) else value
