"""A task file as one plain MuJoCo loop, written from its description and sharing no code."""

import tomllib
from collections import deque

import mujoco
import numpy as np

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

    def reset(self):
        model, data, start = self.model, self.data, self.keys["start"]
        mujoco.mj_resetData(model, data)
        if "keyframe" in start:
            data.qpos[:] = model.key(start["keyframe"]).qpos
        else:
            data.qpos[self.qpos] = start["angles"]
        data.qvel[:6] = self.rng.uniform(-start["speed"], start["speed"], 6)
        self.default, self.action, self.steps = data.qpos[self.qpos], np.zeros(len(self.qpos)), 0
        self.draw_command()
        mujoco.mj_forward(model, data)
        self.frames = [deque(maxlen=term.get("history", 1)) for term in self.keys["observation"]]
        return self.observe()

    def draw_command(self):
        ranges = (self.keys["command"][name] for name in ("x", "y", "yaw"))
        self.command = np.array([self.rng.uniform(*each) for each in ranges])

    def step(self, action):
        keys, data, gains = self.keys, self.data, self.keys["action"]
        target = self.default + np.multiply(gains["scale"], action.astype(float))
        for _ in range(round(1 / keys["control_hz"] / self.model.opt.timestep)):
            data.ctrl[self.actuators] = target
            if "kp" in gains:
                torque = gains["kp"] * (target - data.qpos[self.qpos])
                torque -= gains["kd"] * data.qvel[self.dofs]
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
        for term, frames in zip(self.keys["observation"], self.frames, strict=True):
            bound = np.array(term.get("clip", np.inf))
            frame = np.clip(np.multiply(self.read(term), term.get("scale", 1)), -bound, bound)
            frames.extend([frame] * (1 if frames else frames.maxlen))
        return np.concatenate([np.ravel(frames) for frames in self.frames])

    def read(self, term):
        data = self.data
        if term["term"] == "sensor":
            return data.sensor(term["name"]).data
        if term["term"] == "clock":
            angle = 2 * np.pi * term["hz"] * self.steps / self.keys["control_hz"]
            return [WAVES[wave](angle) for wave in term["waves"]]
        return {
            "linear_velocity": self.in_base(data.qvel[:3]),
            "angular_velocity": data.qvel[3:6],
            "gravity": self.in_base([0, 0, -1]),
            "joint_positions": data.qpos[self.qpos] - self.default,
            "joint_velocities": data.qvel[self.dofs],
            "last_action": self.action,
            "command": self.command,
        }[term["term"]]
