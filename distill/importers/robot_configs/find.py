"""Finding a maker's files from the policy's path, and their joints in a model."""

from pathlib import Path
from typing import Any

from distill.errors import InputError, listed
from distill.extras import require
from distill.files import reading
from distill.importers.onnx import reader as onnx_reader
from distill.importers.policy_file import PolicyFile
from distill.importers.robot_configs import mjlab, rl_sar, unitree
from distill.importers.robot_configs.config import RobotConfig, Stated
from distill.robots.joints import driven_joints


def find_config(policy: Path) -> RobotConfig | None:
    """A runner's own file comes before the metadata, since it is what the robot is given."""
    return unitree.find(policy) or rl_sar.find(policy) or _from_metadata(policy)


def joints_in(config: RobotConfig, model: Any) -> Stated:
    """The model's names of the policy's joints, in the policy's order."""
    driven, names, indices = list(driven_joints(model)), config.joint_names, config.sdk_indices
    if names and set(names.value) <= set(driven):
        return names
    is_same_robot = indices and len(driven) in (config.sdk_motors, len(indices.value))
    if indices and is_same_robot and max(indices.value) < len(driven):
        return Stated([driven[i] for i in indices.value], indices.origin)
    if indices:
        motors = max(config.sdk_motors, max(indices.value) + 1)
        lacks = f"is for {motors} motors, and the model has {len(driven)}"
    else:
        missing = [name[:80] for name in (names.value if names else ()) if name not in driven]
        lacks = f"names joints that the model does not drive: {listed(missing, 6)}"
    raise InputError(
        f"{config.files[0]} {lacks}. Check --model. If it is the right robot, name the policy's "
        """joints in their order: --set 'env_kwargs.action.joints=["first", "second"]'."""
    )


def _from_metadata(policy: Path) -> RobotConfig | None:
    if not onnx_reader.recognises(PolicyFile(policy)):
        return None
    onnx = require("onnx", "onnx", "reading ONNX")
    with reading(policy, onnx_reader.NAME):
        model = onnx.load(policy, format="protobuf", load_external_data=False)
    return mjlab.read({entry.key: entry.value for entry in model.metadata_props}, policy)
