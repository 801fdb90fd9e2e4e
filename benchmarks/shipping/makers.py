"""Robots' own programs, written from their makers' configs. They share no code with distill."""

import warnings

import mujoco
import numpy as np
import onnxruntime
import torch
import yaml


class RlSar:
    def __init__(self, policy):
        files = policy.parents[1] / "base.yaml", policy.with_name("config.yaml")
        base, own = (next(iter(yaml.safe_load(each.read_text()).values())) for each in files)
        self.c = c = base | own
        self.motors, self.angles = c["joint_mapping"], np.array(c["default_dof_pos"])
        self.kp, self.kd, self.most = c["rl_kp"], c["rl_kd"], np.array(c["torque_limits"])
        self.scale, self.frames = np.array(c["action_scale"]), [np.zeros(45)] * 6

    def observe(self, turning, gravity, command, angles, rates, action):
        c = self.c
        terms = {
            "ang_vel": turning * c["ang_vel_scale"],
            "gravity_vec": gravity,
            "commands": command * c["commands_scale"],
            "dof_pos": (angles - self.angles) * c["dof_pos_scale"],
            "dof_vel": rates * c["dof_vel_scale"],
            "actions": action,
        }
        self.frames.insert(0, np.concatenate([terms[name] for name in c["observations"]]))
        return np.concatenate([self.frames[age] for age in c["observations_history"] or [0]])


class Unitree:
    def __init__(self, policy):
        text = (policy.parents[1] / "params/deploy.yaml").read_text()
        self.c = c = yaml.safe_load(text.replace("!!python/object/apply:builtins.slice", ""))
        self.motors, self.angles = c["joint_ids_map"], np.array(c["default_joint_pos"])
        self.kp, self.kd = (np.array(c[key])[self.motors] for key in ("stiffness", "damping"))
        self.scale, self.most = np.array(c["actions"]["JointPositionAction"]["scale"]), np.inf
        self.frames = {}

    def observe(self, turning, gravity, command, angles, rates, action):
        terms = {
            "base_ang_vel": turning,
            "projected_gravity": gravity,
            "velocity_commands": command,
            "joint_pos_rel": angles - self.angles,
            "joint_vel_rel": rates,
            "last_action": action,
        }
        for name, term in self.c["observations"].items():
            frame = terms[name] * term["scale"]
            earlier = self.frames.get(name, [frame] * term["history_length"])
            self.frames[name] = [*earlier[1:], frame]
        return np.concatenate([np.ravel(each) for each in self.frames.values()])


def network_in(path):
    """As those programs call it. An ONNX input has the shape that the file declares."""
    if path.suffix == ".pt":
        with warnings.catch_warnings(action="ignore"):
            module = torch.jit.load(path)
        return lambda obs: module(torch.tensor(obs[None], dtype=torch.float32))[0].detach().numpy()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    (given,) = session.get_inputs()
    return lambda obs: session.run(None, {given.name: np.float32(obs).reshape(given.shape)})[0][0]


def makers_program(runner, network, model):
    """A function that runs one control step of 20 ms."""
    joints = model.actuator_trnid[runner.motors, 0]
    qpos, dofs, action = model.jnt_qposadr[joints], model.jnt_dofadr[joints], np.zeros(len(joints))

    def step(data, command):
        rotation = np.zeros(9)
        mujoco.mju_quat2Mat(rotation, data.qpos[3:7])
        readings = data.qvel[3:6].copy(), -rotation[6:], command, data.qpos[qpos], data.qvel[dofs]
        action[:] = network(runner.observe(*readings, action.copy()))
        for _ in range(round(0.02 / model.opt.timestep)):
            errors = runner.angles + runner.scale * action - data.qpos[qpos]
            torques = runner.kp * errors - runner.kd * data.qvel[dofs]
            data.ctrl[runner.motors] = torques.clip(-runner.most, runner.most)
            mujoco.mj_step(model, data)

    return step
