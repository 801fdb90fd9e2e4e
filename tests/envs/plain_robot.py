"""A task file as one plain MuJoCo loop, written from its description and sharing no code."""

import tomllib

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

WAVES = {"sin": np.sin, "cos": np.cos, "-sin": lambda x: -np.sin(x), "-cos": lambda x: -np.cos(x)}


class PlainRobot:
    def __init__(self, path, seed):
        self.keys = keys = tomllib.loads(path.read_text())
        self.model = model = mujoco.MjModel.from_xml_path(str(path.parent / keys["model"]))
        model.opt.timestep = keys.get("timestep", model.opt.timestep)
        self.data, self.rng = mujoco.MjData(model), np.random.default_rng(seed)
        in_order = [model.joint(joint).name for joint in model.actuator_trnid[:, 0]]
        names = keys["action"].get("joints", in_order)
        self.actuators = [in_order.index(name) for name in names]
        self.qpos = [model.joint(name).qposadr[0] for name in names]
        self.dofs = [model.joint(name).dofadr[0] for name in names]
        if "armature" in keys["action"]:
            model.dof_armature[self.dofs] = keys["action"]["armature"]
            mujoco.mj_setConst(model, self.data)

    def reset(self):
        model, data, start = self.model, self.data, self.keys["start"]
        mujoco.mj_resetData(model, data)
        if "keyframe" in start:
            data.qpos[:] = model.key(start["keyframe"]).qpos
        else:
            data.qpos[self.qpos] = start["angles"]
        data.qvel[:6] = self.rng.uniform(-start["speed"], start["speed"], 6)
        self.default, self.action, self.steps = data.qpos[self.qpos], np.zeros(len(self.qpos)), 0
        self.is_wheel = np.broadcast_to(self.keys["action"].get("kp", 1), len(self.qpos)) == 0
        self.target = self.default * ~self.is_wheel
        self.draw_command()
        mujoco.mj_forward(model, data)
        self.frames = []  # the newest first
        return self.observe()

    def draw_command(self):
        ranges = (self.keys["command"][name] for name in ("x", "y", "yaw"))
        self.command = np.array([self.rng.uniform(*each) for each in ranges])
        share = self.keys["command"].get("standing")
        if share and self.rng.random() < share:
            self.command = np.zeros(3)

    def step(self, action):
        keys, data, gains = self.keys, self.data, self.keys["action"]
        action = np.clip(action.astype(float), gains.get("lower", -99), gains.get("upper", 99))
        wanted = gains.get("offset", self.default * ~self.is_wheel) + gains.get("scale", 1) * action
        wanted = np.clip(wanted, gains.get("target_lower", -99), gains.get("target_upper", 99))
        most = gains.get("rate_limit", np.inf) / keys["control_hz"]
        wanted = np.clip(wanted, self.target - most, self.target + most)
        every = round(1 / gains.get("filter_hz", keys["control_hz"]) / self.model.opt.timestep)
        for number in range(round(1 / keys["control_hz"] / self.model.opt.timestep)):
            if number % every == 0:
                self.target = wanted + gains.get("filter", 0) * (self.target - wanted)
            data.ctrl[self.actuators] = self.target
            if "kp" in gains:
                torque = gains["kp"] * (self.target - data.qpos[self.qpos])
                torque += gains["kd"] * (self.target * self.is_wheel - data.qvel[self.dofs])
                torque = torque.clip(
                    -gains.get("torque_limit", 1e9), gains.get("torque_limit", 1e9)
                )
                data.ctrl[self.actuators] = torque / self.model.actuator_gear[self.actuators, 0]
            mujoco.mj_step(self.model, data)
        self.action, self.steps = action, self.steps + 1
        planar = self.in_base(data.qvel[:3])[:2] - self.command[:2]
        yaw = data.qvel[5] - self.command[2]
        reward = np.exp(-planar @ planar / 0.25) + 0.5 * np.exp(-(yaw**2) / 0.25)
        tilt = np.degrees(np.arccos(min(1, self.in_base([0, 0, 1])[2])))
        fell = data.qpos[2] < keys["fall"]["height"] or tilt > keys["fall"]["tilt_degrees"]
        if self.steps % round(keys["command"]["seconds"] * keys["control_hz"]) == 0:
            self.draw_command()
        is_over = self.steps >= keys["episode_seconds"] * keys["control_hz"]
        return self.observe(), reward, fell, is_over

    def in_base(self, vector):
        inverse, result = np.zeros(4), np.zeros(3)
        mujoco.mju_negQuat(inverse, self.data.qpos[3:7])
        mujoco.mju_rotVecQuat(result, np.array(vector, float), inverse)
        return result

    def observe(self):
        terms, history, frame = self.keys["observation"], self.keys.get("history", {}), []
        for term in terms:
            bound = np.array(term.get("clip", np.inf))
            frame.append(np.clip(np.multiply(self.read(term), term.get("scale", 1)), -bound, bound))
        before = [0 * each for each in frame] if history.get("starts_as_zeros") else frame
        self.frames = [frame, *(self.frames or [before] * 9)][:10]
        pieces, block, last_ages = [], 0, None
        for i, term in enumerate(terms):
            ages = term.get("history", 1)
            if isinstance(ages, int):
                ages = list(range(ages))[:: 1 if history.get("newest_first") else -1]
            block += not (history.get("whole_frames") and ages == last_ages)
            pieces += [((block, place, i), self.frames[age][i]) for place, age in enumerate(ages)]
            last_ages = ages
        return np.concatenate([values for _, values in sorted(pieces, key=lambda each: each[0])])

    def read(self, term):
        data = self.data
        if term["term"] == "sensor":
            return data.sensor(term["name"]).data
        if term["term"] == "constant":
            return term["values"]
        if term["term"] == "euler_angles":
            angles = Rotation.from_quat(data.qpos[3:7], scalar_first=True).as_euler("xyz")
            by_name = dict(zip(("roll", "pitch", "yaw"), angles, strict=True))
            return [by_name[name] for name in term.get("elements", by_name)]
        if "stopped" in term and np.linalg.norm(self.command) <= term.get("stops_below", 0):
            return term["stopped"]
        if term["term"] == "clock":
            angle = 2 * np.pi * term["hz"] * self.steps / self.keys["control_hz"]
            return [WAVES[wave](angle) for wave in term["waves"]]
        return {
            "linear_velocity": self.in_base(data.qvel[:3]),
            "angular_velocity": data.qvel[3:6],
            "gravity": self.in_base([0, 0, -1]),
            "joint_positions": (data.qpos[self.qpos] - self.default) * ~self.is_wheel,
            "joint_velocities": data.qvel[self.dofs],
            "last_action": self.action,
            "command": self.command,
        }[term["term"]]
