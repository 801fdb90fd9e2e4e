"""Eight published robots, copied to a folder, each with a task file that describes it rightly."""

import shutil
from pathlib import Path
from typing import NamedTuple

import distill
from benchmarks.common import SHARED

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/published_robots"
_UNITREE_COMMANDS = {"x": [-0.5, 0.8], "y": [-0.3, 0.3], "yaw": [-0.2, 0.2]}


class Robot(NamedTuple):
    policy: str  # within $DISTILL_SHARED, as is the model
    model: str
    reference: float  # its tracking reward of a step, in a separate loop in plain MuJoCo
    example: str = ""  # its task file, where its maker ships no config that distill reads


ROBOTS = {
    "go2": Robot("published/go2/robot_lab/policy.pt", "published/go2/scene.xml", 1.35),
    "go2-himloco": Robot("published/go2/himloco/himloco.pt", "published/go2/scene.xml", 1.38),
    "g1": Robot("published/g1/exported/policy.onnx", "published/g1/scene.xml", 1.41),
    "g1-mjlab": Robot(
        "teachers/public/mjlab-g1/exported/policy.onnx", "published/g1/scene.xml", 1.36
    ),
    "t1": Robot("published/booster-t1/T1.pt", "published/booster-t1/scene.xml", 1.26, "t1"),
    "m20": Robot("published/m20/policy.onnx", "published/m20/scene.xml", 1.37, "m20"),
    "lite3": Robot("published/lite3/policy.onnx", "published/lite3/Lite3.urdf", 1.38, "lite3"),
    "tron1": Robot("published/tron1/policy.onnx", "published/tron1/scene.xml", 1.19, "tron1"),
}


def lay_out(name):
    """The policy's name and its task file. No maker's config is there to give a mistake away."""
    robot, folder = ROBOTS[name], Path(name)
    policy, task = SHARED / robot.policy, folder / "task.toml"
    if not task.exists():
        folder.mkdir(exist_ok=True)
        for file in (*policy.parent.glob("*.onnx*"), policy, SHARED / robot.model):
            shutil.copyfile(file, folder / file.name)
        if robot.example:
            for file in EXAMPLES.glob(f"{robot.example}.*"):
                shutil.copyfile(file, task if file.suffix == ".toml" else folder / file.name)
        else:
            settings = {"env_kwargs.command": _UNITREE_COMMANDS}
            model = folder / Path(robot.model).name
            distill.check(policy, model=model, out=task, settings=settings)
    return f"{folder}/tron1.py:Policy" if name == "tron1" else str(folder / policy.name), task
