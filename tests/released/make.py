"""python -m tests.released.make: small runs of each kind, in a new format version's folder.

An existing folder is never touched.
"""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete

import distill
from distill.commands.record import record
from distill.envs.spaces import flatten, unflatten
from distill.policies.file import save_policy
from distill.settings.task_files import QUADRUPED, task_path
from distill.storage import FORMAT_VERSION
from tests.envs.stand_in import Drift
from tests.helpers import ROOT
from tests.pictures import Blink

HERE = Path(__file__).resolve().parent
TINY = {
    "rollout": {"envs": 2, "steps": 16},
    "optim.epochs": 1,
    "eval.episodes": 4,
    "eval.check_teacher": False,
    "ppo.critic_hidden": 2,
    "policy.hidden": 2,
}
SIMULATOR = partial(Drift, num_envs=2)
# Other tools' networks, as a student's run keeps them: each has parts that ours never do.
IMPORTED = {
    "rl_games/lstm-after": {},
    "rl_games/gru-before": {},
    "rsl_rl/v6-beta": {},
    "rsl_rl/v6-sac": {},
    "brax/ppo.pkl": {"activation": "swish", "normalize_observations": "true"},
}


OWN_NETWORK = "layer_norm.py:network"


def stored_policy(name):
    return distill.load_policy(name, network=OWN_NETWORK if str(name) == "own" else None)


def actions(policy, observations):
    state, taken = None, []
    for flat in observations:
        whole = unflatten(policy.observation_space, np.float32(flat))
        observation, case = whole if policy.cases else (whole, None)
        observation, mask = (
            observation if str(policy.env).endswith("Doors") else (observation, None)
        )
        action, state = policy.predict(observation, state, case=case, action_masks=mask)
        taken.append(action.tolist())
    return taken


def train_each_kind():
    def teacher(out, env, **settings):
        distill.train_teacher(env, steps=64, out=out, settings=TINY | settings)

    def student(train, out, settings, **options):
        settings = TINY | {"student.buffer": 48} | settings
        train(steps=64, out=out, settings=settings, **options)

    record("pretrained:Pendulum-v1", "recording.npz", episodes=1)
    teacher("ppo", "Hopper-v5", **{"eval.every": 32, "log.keep_every": 64, "randomize.mass": 0.1})
    teacher("lstm", "CartPole-v1", **{"policy.memory": "lstm"})
    teacher("trpl", "Reacher-v5", algo="trpl", **{"policy.covariance": "full"})
    teacher("ppoc", "Pendulum-v1", algo="ppoc")
    teacher("motion", "Pendulum-v1", demos="recording.npz", **{"motion.hidden": 2})
    graphs = {"max_nodes": 4, "property": "density"}
    teacher("gcpn", "Graphs-v0", algo="gcpn", env_kwargs=graphs)
    robot = {"policy.history": 1, "sensors": {"observe": "0:2", "noise": 0.01, "delay": 1}}
    student(distill.train_student, "student", robot, teacher="ppoc", finetune=64)
    student(distill.train_student, "cloned", {}, dataset="recording.npz", memory="gru")
    search = {"shrink": {"episodes": 2, "seconds": 0.001}}
    student(distill.shrink, "shrink", search, teacher="pretrained:Pendulum-v1")
    image, small = Box(0, 255, (8, 8, 1), np.uint8, seed=0), {"policy.channels": 2}
    with distill.SegmentTrainer(
        image, Discrete(2), hidden=2, out="segments", settings=small
    ) as trainer:
        play_a_segment(trainer)


def play_a_segment(trainer):
    segment, space = trainer.segment(), trainer.policy.observation_space
    for _ in range(3):
        segment.reward(segment.act(space.sample()))
    segment.end(space.sample(), terminated=True)
    return trainer.update([segment])


def train_a_robot(task=QUADRUPED, robust=None, **keys):
    terms = [{"term": "gravity", "history": 2}, {"term": "command"}, {"term": "joint_positions"}]
    settings = TINY | {"env_kwargs": {"episode_seconds": 0.5, "observation": terms, **keys}}
    distill.train_teacher(task, steps=64, out="teacher", settings=settings)
    del settings["ppo.critic_hidden"]
    settings |= {"student.buffer": 48, "sensors.observe": "gravity.t,joint_positions"}
    settings |= {"robust": robust} if robust else {}
    distill.train_student(
        "teacher", steps=64, robust=bool(robust), out="student", settings=settings
    )


def train_robustly():
    sizes = {"push": 0.1, "push_seconds": 0.1, "mass": 0.1, "friction": 0.1, "delay": 1.5}
    sizes |= {"action_noise": 0.05, "sensor_noise": 0.05}
    settings = TINY | {"robust": sizes, "student": {"buffer": 48, "smoothness": 0.1}}
    del settings["ppo.critic_hidden"]
    distill.train_teacher("Hopper-v5", steps=64, out="teacher", settings=TINY)
    distill.train_student("teacher", robust=True, steps=64, out="student", settings=settings)


def train_with_several_teachers():
    for name, g in (("light", 6.0), ("heavy", 12.0)):
        settings = TINY | {"env_kwargs.g": g}
        distill.train_teacher("Pendulum-v1", steps=64, out=name, settings=settings)
    settings = TINY | {"student.buffer": 48, "policy.history": 1}
    settings |= {"held_out": [{"name": "between", "env_kwargs": {"g": 9.0}}]}
    del settings["ppo.critic_hidden"]
    distill.train_student(["light", "heavy"], steps=64, out="student", settings=settings)
    settings |= {"student.case_input": True, "held_out": []}
    distill.train_student(["light", "heavy"], steps=64, out="told", settings=settings)


def search_with_the_reward():
    settings = {"student.buffer": 512, "optim.epochs": 40, "ppo.critic_hidden": 8}
    settings |= {"shrink": {"episodes": 16, "efforts": 1, "keep": 0.9}, "eval.episodes": 100}
    options = {"hidden": [8], "steps": 2048, "finetune": 6144, "settings": settings}
    for out, form in {"shrink": {}, "shrink-integer": {"target": "cortex-m0plus"}}.items():
        distill.shrink("pretrained:Reacher-v5", out=out, integer=bool(form), **form, **options)


def search_for_inputs():
    """Its winner uses two of the four terms that its exports take."""
    settings = {
        "student.buffer": 512,
        "optim.epochs": 60,
        "shrink.episodes": 8,
        "eval.episodes": 80,
    }
    shutil.copy(HERE.parent / "search/aim.py", ".")
    options = {"keep": 0.9, "hidden": [4], "steps": 2048, "finetune": 0, "settings": settings}
    distill.shrink("aim.py:aim", "aim.py:Aim", out="shrink", **options)


def train_in_a_simulator():
    settings = TINY | {"rollout": {"steps": 16}}
    distill.train_teacher(SIMULATOR(), steps=64, out="teacher", settings=settings)
    del settings["ppo.critic_hidden"]
    settings |= {"student.buffer": 48}
    distill.train_student("teacher", SIMULATOR(), steps=64, out="student", settings=settings)


def save_imported():
    for name, assume in IMPORTED.items():
        policy = distill.load_policy(HERE.parent / "importers/libraries" / name, assume=assume)
        save_policy(policy, Path(f"{name.replace('/', '-').removesuffix('.pkl')}.safetensors"))


def train_in_a_project():
    """Its runs name a task file, and each other, by relative paths."""
    for file in task_path(QUADRUPED).parent.glob("quadruped.*"):
        shutil.copy(file, ".")
    train_a_robot("quadruped.toml")


def train_on_pictures():
    settings = TINY | {"policy.channels": [2], "rollout.backend": "serial"}
    distill.train_teacher(Blink, steps=64, out="teacher", settings=settings)
    train_a_student(
        "teacher", Blink, settings={"policy.channels": [2], "rollout.backend": "serial"}
    )


def train_a_student(teacher, env=None, out="student", settings=None, **options):
    tiny = {key: value for key, value in TINY.items() if key != "ppo.critic_hidden"}
    settings = tiny | {"student.buffer": 48} | (settings or {})
    distill.train_student(teacher, env, steps=64, out=out, settings=settings, **options)


def experiment():
    for name in ("layer_norm.py", "jensen_shannon.py"):
        shutil.copy(ROOT / "examples" / name, ".")
    train_a_student("pretrained:CartPole-v1", out="sweep", kl=["ts", "st"])
    settings = {key: value for key, value in TINY.items() if not key.endswith("hidden")}
    settings |= {"student.buffer": 48, "student.loss": "jensen_shannon.py:loss"}
    options = {"network": OWN_NETWORK, "steps": 64, "out": "own", "settings": settings}
    distill.train_student("pretrained:CartPole-v1", **options)


def train_with_masks():
    shutil.copy(HERE.parent / "jobs/doors.py", ".")
    distill.train_teacher("doors.py:Doors", steps=64, out="teacher", settings=TINY)
    train_a_student("teacher", "doors.py:Doors")


def train_on_ground():
    """A teacher that sees the ground, and its blind student."""
    scan = {"term": "height_scan", "size": [0.4, 0.2], "resolution": 0.2}
    terms = [{"term": "gravity"}, {"term": "command"}, {"term": "joint_positions"}, scan]
    task = {"env_kwargs": {"episode_seconds": 0.5, "observation": terms, "obstacles": False}}
    distill.train_teacher(QUADRUPED, steps=64, out="teacher", settings=TINY | task)
    sizes = dict.fromkeys(("push", "mass", "friction", "delay", "action_noise", "sensor_noise"), 0)
    sizes |= {"stairs_up": 0.02, "stairs_down": 0.02, "rough": 0.02, "slope": 3}
    sizes |= {"standing": 0.1, "reversing": 1}
    train_a_student("teacher", settings={"robust": sizes}, without="height_scan")


def clone_a_minari_recording():
    record("pretrained:Pendulum-v1", "pendulum-v0", episodes=1)
    train_a_student(None, dataset="pendulum-v0")


def search_with_several_teachers():
    teacher = "pretrained:Pendulum-v1"
    cases = [{"name": f"g{g}", "teacher": teacher, "env_kwargs": {"g": g}} for g in (9, 10)]
    settings = {"teachers": cases, "student.buffer": 512, "ppo.critic_hidden": 8}
    settings |= {"shrink": {"episodes": 8, "efforts": 1}, "eval.episodes": 40}
    options = {"keep": 0.8, "hidden": [8], "steps": 2048, "finetune": 6144, "settings": settings}
    distill.shrink(out="shrink", **options)


def write_expected_actions():
    expected = {}
    shutil.rmtree(".distill", ignore_errors=True)
    for file in [*Path().rglob(".lock"), *Path().glob("*/shrink.png")]:
        file.unlink()
    runs = (file.parent for file in Path().rglob("config.toml"))
    for path in sorted([*runs, *Path().glob("*.safetensors")]):
        policy = stored_policy(path)
        (space := policy.observation_space).seed(0)
        observations = [flatten(space, space.sample())[0].round(2).tolist() for _ in range(3)]
        expected[str(path)] = [observations, actions(policy, observations)]
    Path("actions.json").write_text(json.dumps(expected) + "\n")
    shutil.rmtree("__pycache__", ignore_errors=True)


if __name__ == "__main__":
    for suffix, makers in {
        "": (train_each_kind, save_imported),
        "-robot": (train_a_robot,),
        "-robust": (train_robustly,),
        "-robust-robot": (
            partial(train_a_robot, robust={"push": 0.1, "delay": 1}, action={"limit": 3}),
        ),
        "-teachers": (train_with_several_teachers,),
        "-search": (search_with_the_reward,),
        "-inputs": (search_for_inputs,),
        "-simulator": (train_in_a_simulator,),
        "-image": (train_on_pictures,),
        "-project": (train_in_a_project,),
        "-stacked-frames": (train_on_pictures,),
        "-experiments": (experiment,),
        "-masks": (train_with_masks,),
        "-ground": (train_on_ground,),
        "-minari": (clone_a_minari_recording,),
        "-cases": (search_with_several_teachers,),
    }.items():
        folder = HERE / f"v{FORMAT_VERSION}{suffix}"
        # Each version has the plain folder. Of the others, one version is enough.
        if not (folder.exists() or (suffix and any(HERE.glob(f"v*{suffix}")))):
            folder.mkdir()
            os.chdir(folder)
            for make in (*makers, write_expected_actions):
                make()
