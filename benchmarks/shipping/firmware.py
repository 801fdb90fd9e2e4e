"""A robot's header, compiled and called as its firmware would."""

import copy
import ctypes
import re
import subprocess
from pathlib import Path

import mujoco
import numpy as np

from benchmarks.shipping.episodes import in_base

_CONSTANTS = ("kp", "kd", "torque_limit")


class Firmware:
    def __init__(self, header):
        name, text = header.stem, header.read_text()
        source = [
            f'#define {name.upper()}_API\n#include "{header.resolve()}"',
            f"const int joints = {name.upper()}_JOINTS, state_bytes = sizeof({name}_controller);",
            *(f"const float *const {each} = {name}_{each};" for each in _CONSTANTS),
        ]
        Path(f"{name}.c").write_text("\n".join(source))
        command = ["cc", "-O2", "-shared", "-fPIC", f"{name}.c", "-o", f"{name}.so"]
        subprocess.run(command, check=True)
        library = ctypes.CDLL(str(Path(f"{name}.so").resolve()))
        self.joints, size = (
            ctypes.c_int.in_dll(library, n).value for n in ("joints", "state_bytes")
        )
        self.kp, self.kd, self.torque_limit = (
            np.array(ctypes.POINTER(ctypes.c_float).in_dll(library, each)[: self.joints])
            for each in _CONSTANTS
        )
        members = re.search(rf"struct {{([^}}]*)}} {name}_sensors", text)[1]
        self.fields, self.state = (
            re.findall(r"float (\w+)", members),
            ctypes.create_string_buffer(size),
        )
        self._reset, self._control = library[f"{name}_controller_reset"], library[f"{name}_control"]
        assert library[f"{name}_self_test"]() == 0

    def reset(self):
        self._reset(self.state)

    def control(self, readings):
        """The target positions and velocities, from readings by their names."""
        sensors = np.concatenate([readings[name] for name in self.fields], dtype=np.float32)
        targets = np.zeros((2, self.joints), np.float32)
        self._control(self.state, *(each.ctypes for each in (sensors, *targets)))
        return targets

    @property
    def last_action(self):
        return np.frombuffer(self.state, np.float32, self.joints).copy()


def raw_readings(model, data, command, joints):
    """`joints` are the ids of those that are driven, in the order of their actuators."""
    sensors = (model.sensor(i).name for i in range(model.nsensor))
    return {
        "quaternion": data.qpos[3:7],
        "angular_velocity": data.qvel[3:6],
        "linear_velocity": in_base(data, data.qvel[:3]),
        "command": command,
        "joint_positions": data.qpos[model.jnt_qposadr[joints]],
        "joint_velocities": data.qvel[model.jnt_dofadr[joints]],
        **{f"sensor_{name}": data.sensor(name).data for name in sensors if name},
    }


def with_only_the_pd_law(firmware, file):
    """The model without its actuators, and a function that runs one control step."""
    model = copy.copy(file.model)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
    joints = model.actuator_trnid[np.sort(file.joints.actuators), 0]
    qpos, dofs, most = model.jnt_qposadr[joints], model.jnt_dofadr[joints], firmware.torque_limit
    firmware.reset()

    def step(data, command):
        positions, velocities = firmware.control(raw_readings(model, data, command, joints))
        for _ in range(file.substeps):
            torques = firmware.kp * (positions - data.qpos[qpos])
            torques += firmware.kd * (velocities - data.qvel[dofs])
            data.qfrc_applied[dofs] = torques.clip(-most, most)
            mujoco.mj_step(model, data)

    return model, step
