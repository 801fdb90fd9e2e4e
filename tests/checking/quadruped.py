"""The pretrained quadruped as another tool would ship it: weights with no names, and a config."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
import yaml
from onnx import helper, numpy_helper

import distill
from tests.envs.robots import JOINTS, robot

ANGLES = [0, 0.8, -1.6] * 4
METADATA = {
    "joint_names": ",".join(JOINTS),
    "joint_stiffness": ",".join(["35.000"] * 12),
    "joint_damping": ",".join(["0.800"] * 12),
    "default_joint_pos": ",".join(map(str, ANGLES)),
    "action_scale": "0.5",
    "command_names": "twist",
    "observation_names": "base_lin_vel,base_ang_vel,projected_gravity,command,joint_pos,joint_vel,"
    "actions,phase",
}


@cache
def _pretrained():
    return distill.load_policy("pretrained:quadruped")


class Nameless:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return _pretrained().predict(observation)


def write_onnx(path="policy.onnx", inputs=50, **metadata):
    """A policy that only stands."""
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])]
        for name, size in (("obs", inputs), ("actions", 12))
    ]
    weights = numpy_helper.from_array(np.zeros((inputs, 12), np.float32), "w")
    node = helper.make_node("MatMul", ["obs", "w"], ["actions"])
    graph = helper.make_graph([node], "policy", *ports, [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata)
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    robot()
    return Path(path)


def write_deploy(**changes):
    """Unitree's layout, for a policy whose first two joints are swapped."""
    terms = ("base_ang_vel", "projected_gravity", "velocity_commands", "joint_pos_rel")
    config = {
        "joint_ids_map": [1, 0, *range(2, 12)],
        "step_dt": 0.02,
        "stiffness": [30, 40, *[35] * 10],
        "damping": [0.8] * 12,
        "default_joint_pos": [0.8, 0, *ANGLES[2:]],
        "actions": {"JointPositionAction": {"scale": [0.5] * 12, "offset": [0.8, 0, *ANGLES[2:]]}},
        "observations": {name: {"params": {}, "history_length": 2} for name in terms},
    }
    Path("params").mkdir(exist_ok=True)
    Path("params/deploy.yaml").write_text(yaml.safe_dump(config | changes, sort_keys=False))
    return write_onnx("exported/policy.onnx", 42)


def write_rl_sar(**changes):
    """A wheel in place of the first hip, and base.yaml two folders up."""
    own = {
        "observations": ["commands", "dof_pos"],
        "observations_history": [2, 0],
        "observations_history_priority": "term",
        "commands_scale": [2, 2, 0.25],
        "rl_kp": [35, 0, *[35] * 10],
        "rl_kd": [0.8] * 12,
        "action_scale": 0.5,
        "wheel_indices": [1],
        "default_dof_pos": [0.8, 0, *ANGLES[2:]],
        "joint_mapping": [1, 0, *range(2, 12)],
    }
    base = {"dt": 0.005, "decimation": 4, "torque_limits": [7, 8, *[9] * 10]}
    base["joint_names"] = [f"{name}_joint" for name in JOINTS]  # a URDF's
    Path("dog/v2/walk").mkdir(parents=True, exist_ok=True)
    Path("dog/base.yaml").write_text(yaml.safe_dump({"dog": base}))
    Path("dog/v2/walk/config.yaml").write_text(yaml.safe_dump({"dog/v2/walk": own | changes}))
    return write_onnx("dog/v2/walk/policy.onnx", 30)
