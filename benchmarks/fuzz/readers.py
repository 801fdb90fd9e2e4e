"""Each reader: the files to spoil, and a use of what it reads."""

import io
import json
import random
import re
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import torch
import yaml
from rich.console import Console
from safetensors.torch import save_file
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import distill
from benchmarks.check.robots import EXAMPLES
from benchmarks.common import SHARED, ZOO
from benchmarks.fuzz.logs import write_minari
from benchmarks.fuzz.mutations import mutated
from distill.checking.description import Description
from distill.commands.compare import compared
from distill.commands.inspect import inspect
from distill.datasets.detect import open_log
from distill.datasets.minari.environment import source_in
from distill.datasets.recording import is_recording, read_recording
from distill.datasets.user_data import read_user_data
from distill.envs import atari
from distill.envs.source import EnvSource
from distill.envs.spaces import flat_size, unflatten
from distill.export.program import compile_policy
from distill.export.torchscript.module import to_torchscript
from distill.files import reading
from distill.importers.robot_configs import mjlab
from distill.importers.robot_configs.differences import differences
from distill.methods.gcpn.envs.building import graph_env
from distill.methods.gcpn.reference import read_graphs
from distill.methods.motion.reference import read_motion
from distill.problem.record import recorded_entries
from distill.reports import seed_tables, tables, terminal_plot
from distill.reports.curve_files import curves_csv
from distill.reports.curves import gather
from distill.settings.resolve import flatten
from distill.settings.schema import DatasetSettings
from distill.storage import load_tree

RELEASED = Path(__file__).resolve().parents[2] / "tests/released/v1"
LIBRARIES = RELEASED.parents[1] / "importers/libraries"
ISAAC, OWN = SHARED / "teachers/isaac-leatherback", Path("originals")
PUBLIC, INPUTS = SHARED / "teachers/public", SHARED / "inputs"
WRITTEN_BY_LIBRARIES, LOGS = RELEASED.parents[1] / "datasets/libraries", Path("logs")
SEVERAL = RELEASED.with_name("v2-teachers")


def write_atari_agent():
    """A small CnnPolicy, with the Zoo's settings."""
    atari.ale()
    folder, name, sizes = OWN / "atari", "PongNoFrameskip-v4", {"screen_size": 36}
    folder.mkdir(exist_ok=True)
    env = VecFrameStack(make_atari_env(name, wrapper_kwargs=sizes), 2)
    small = {"features_extractor_kwargs": {"features_dim": 8}}
    PPO("CnnPolicy", env, policy_kwargs=small, n_steps=64).save(folder / "pong.zip")
    config = {"env_wrapper": [{"atari_wrappers.AtariWrapper": sizes}], "frame_stack": 2}
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    (folder / "args.yml").write_text(yaml.safe_dump({"env": name}))


def write_originals():
    OWN.mkdir(exist_ok=True)
    rows = np.random.default_rng(0).normal(size=(12, 4)).round(3)
    names = "obs_0,obs_1,obs_2,action_0"
    np.savetxt(OWN / "data.csv", rows, "%g", ",", header=names, comments="")
    european = (OWN / "data.csv").read_text().replace(",", ";").replace(".", ",")
    (OWN / "european.csv").write_text(f"A title\n{european}")
    np.savez(OWN / "data.npz", obs=rows[:, :3], actions=rows[:, 3] > 0, dones=rows[:, 0] > 1)
    np.savetxt(OWN / "motion.dat", rows, "%g")
    np.save(OWN / "motion.npy", rows)
    (OWN / "some.smi").write_text("smiles,name\nCCO,a\nc1ccccc1O,b\nCC(=O)[O-],c\n")
    (OWN / "some.g6").write_text("Ch\nD~{\nEhEG\n")
    write_checkpoints()
    write_logs()
    write_atari_agent()
    (OWN / "exported").mkdir(exist_ok=True)
    lstm = distill.load_policy(RELEASED / "lstm")
    (OWN / "exported/policy.pt").write_bytes(to_torchscript(compile_policy(lstm)))
    write_makers_files()
    for name in ("go1", "unitree-g1"):
        (folder := OWN / "robots" / name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SHARED / "robots" / name / "scene.xml", folder / "scene.xml")
        scan = "observation = [", 'observation = [{term = "height_scan", size = [0.4, 0.2]},'
        more = "[reward]\ngait = 1\ntorque = -1e-4\n"
        (folder / "task.toml").write_text(
            (SHARED / "robots" / name / "task.toml").read_text().replace(*scan) + more
        )


def write_logs():
    """Each data set in a folder of its own."""
    for name in ("lerobot-v2.1", "lerobot-v3.0", "minari-0.4"):
        shutil.copytree(WRITTEN_BY_LIBRARIES / name, LOGS / name, dirs_exist_ok=True)
    (LOGS / "d4rl").mkdir(exist_ok=True)
    shutil.copyfile(WRITTEN_BY_LIBRARIES / "d4rl.hdf5", LOGS / "d4rl/d4rl.hdf5")


def minari_files(*patterns):
    """Minari writes them when they are first needed, which spares the other readers' tests."""

    def found():
        if not (LOGS / "minari-hdf5").exists():
            write_minari(LOGS)
        return files(LOGS, *patterns)()

    return found


def write_makers_files():
    """Each reader's files in a folder of their own."""
    published, names = SHARED / "published", {"rl_sar": "go2/himloco", "unitree": "g1/params"}
    for name, place in names.items():
        (folder := OWN / "makers" / name).mkdir(parents=True, exist_ok=True)
        for file in (published / place).glob("*.yaml"):
            shutil.copyfile(file, folder / file.name)
    shutil.copyfile(published / "go2/base.yaml", OWN / "makers/rl_sar/base.yaml")
    (folder := OWN / "urdf").mkdir(exist_ok=True)
    shutil.copyfile(published / "lite3/Lite3.urdf", folder / "Lite3.urdf")
    shutil.copyfile(EXAMPLES / "lite3.toml", folder / "task.toml")
    (folder := OWN / "metadata").mkdir(exist_ok=True)
    entries = onnx.load(published / "upkie/policy.onnx").metadata_props
    metadata = {each.key: each.value for each in entries} | {
        "observation_terms_scale": "1,0.05,1,1,1,2;2;0.25",
        "observation_terms_clip": "-inf;inf," * 5 + "-5;5",
        "observation_terms_history_length": "0,0,3,0,0,0",
    }
    (folder / "metadata.json").write_text(json.dumps(metadata))


def write_checkpoints():
    """Each in a folder of its own, since a case is a copy of its original's folder."""
    for checkpoint in LIBRARIES.glob("sample_factory/*/*/*.pth"):
        (folder := OWN / "sample_factory" / checkpoint.parts[-3]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(checkpoint, folder / "model.pth")
        shutil.copyfile(checkpoint.parents[1] / "config.json", folder / "config.json")
    for name in ("brax", "state_dict"):
        (OWN / name).mkdir(exist_ok=True)
    for file in LIBRARIES.glob("brax/[nps]*.pkl"):
        shutil.copyfile(file, OWN / "brax" / f"{file.stem}.params")
    shapes = {"0.weight": (4, 3), "0.bias": (4,), "2.weight": (2, 4), "2.bias": (2,)}
    actor = {name: torch.ones(shape) for name, shape in shapes.items()}
    scaled = actor | {"action_scale": torch.ones(2)}
    ppo = {"actor_mean": actor, "actor_logstd": torch.zeros(1, 2), "critic": actor, "epoch": 1}
    torch.save(ppo, OWN / "state_dict/ppo.pt")
    torch.save((scaled, actor), OWN / "state_dict/td3.pt", _use_new_zipfile_serialization=False)
    save_file(scaled, OWN / "state_dict/actor.safetensors")


def show(table):
    Console(file=io.StringIO()).print(table)


def use_policy(path, assume=None):
    show(tables.facts_table(inspect(path, assume=assume)))
    policy, state = distill.load_policy(path, assume=assume), None
    space = policy.observation_space
    for _ in range(2):
        whole = unflatten(space, np.ones(flat_size(space), np.float32))
        observation, case = whole if policy.cases else (whole, None)
        _, state = policy.predict(observation, state, case=case)


def use_with_tanh(path):
    use_policy(path, {"activation": "tanh"})


def use_zoo(path):
    use_policy(Path("case"))


def use_run(path):
    """As `curves` does, and `resume` with a finished run."""
    run = distill.Run.at(path.parent)
    curves = gather([run])
    terminal_plot.draw(curves, 60, colour=False)
    curves_csv(curves)
    show(seed_tables.in_terminal(compared(run)))
    show(tables.summary_table(run.summary, 60))


def use_cases(path):
    recorded_entries(flatten(distill.Run.at(path.parent).settings))


def use_task(path):
    show(tables.task_tables(inspect(str(path))))


def use_makers_files(path):
    model = SHARED / "published" / ("g1" if path.name == "deploy.yaml" else "go2") / "scene.xml"
    Path("case/policy.pt").touch()
    made = Description.from_makers_files(Path("case/policy.pt"), model, Path("made.toml"), {}, {})
    Path("made.toml").write_text(made.text_of(None, Path()))
    use_task("made.toml")


def use_metadata(path):
    """The JSON stands for an ONNX file's entries, so that every change lands in one of them."""
    with reading(path, "JSON"):
        metadata = {key: str(value) for key, value in json.loads(path.read_bytes()).items()}
    config = mjlab.read(metadata, path)
    if config is not None:
        differences(config, EnvSource("quadruped").task_file)


def use_data(path):
    return (
        read_recording(path)
        if is_recording(path)
        else read_user_data(path, DatasetSettings(), None)
    )


def use_log(path):
    folder = Path("case")
    has_cameras = (folder / "meta").exists()
    observed = "observation.state,observation.environment_state,observation.images.wrist"
    read_user_data(folder, DatasetSettings(observations=observed if has_cameras else ""), None)
    env_spec = open_log(folder).env_spec
    if env_spec is not None:
        source_in(env_spec)


@cache
def builder(suffix):
    return graph_env(EnvSource("Molecules-v0" if suffix == ".smi" else "Graphs-v0"))


def files(folder, *patterns):
    return lambda: [path for pattern in patterns for path in sorted(folder.glob(pattern))]


READERS = {
    "policy file": (files(RELEASED, "*/policy.safetensors"), use_policy),
    "checkpoint's bytes": (
        files(RELEASED, "*/checkpoint.*"),
        lambda path: load_tree(path, "checkpoint"),
    ),
    "config.toml": (files(RELEASED, "*/config.toml"), use_run),
    "metrics.csv": (files(RELEASED, "*/metrics.csv"), use_run),
    "a run's JSON": (files(RELEASED, "*/*.json"), use_run),
    "several teachers' config": (files(SEVERAL, "student/config.toml"), use_cases),
    "a policy with cases": (files(SEVERAL, "told/policy.safetensors"), use_policy),
    "task file": (files(OWN, "robots/*/*.toml"), use_task),
    "URDF": (files(OWN, "urdf/*"), lambda path: use_task("case/task.toml")),
    "rl_sar's configs": (files(OWN, "makers/rl_sar/*"), use_makers_files),
    "Unitree's deploy.yaml": (files(OWN, "makers/unitree/*"), use_makers_files),
    "mjlab's metadata": (files(OWN, "metadata/*"), use_metadata),
    "recording": (files(RELEASED, "recording.npz"), use_data),
    "data set": (files(OWN, "*.csv", "*.npz"), use_data),
    "D4RL": (files(LOGS, "d4rl/*"), use_data),
    "LeRobot": (files(LOGS, "lerobot-*/meta/*", "lerobot-*/data/*/*"), use_log),
    "Minari's HDF5": (minari_files("minari-*/data/*.hdf5"), use_log),
    "Minari's Arrow and Parquet": (minari_files("minari-*/data/*/part-*"), use_log),
    "Minari's metadata": (minari_files("minari-*/data/metadata.json"), use_log),
    "reference motion": (files(OWN, "motion.*"), read_motion),
    "SMILES and graph6": (
        files(OWN, "some.*"),
        lambda path: read_graphs(path, builder(path.suffix)),
    ),
    # CartPole, Pendulum and Hopper: small files, of four families.
    "Stable-Baselines3": (files(ZOO, "*/[CPH][aeo][rnp]*/*.zip"), use_zoo),
    "CnnPolicy": (files(OWN, "atari/*"), lambda path: use_policy("case/pong.zip")),
    "VecNormalize": (files(ZOO, "trpo/*/*/*.pkl"), use_zoo),
    "RL Zoo's YAML": (files(ZOO, "ppo/Swimmer*/*/*.yml", "trpo/*/*/*.yml"), use_zoo),
    "rsl_rl": (files(ISAAC, "*.pt", "params/*"), lambda path: use_policy("case/model_200.pt")),
    "rsl_rl's agent.yaml": (
        files(INPUTS, "rsl-[cgns]*/params/agent.yaml"),
        lambda path: use_policy("case/model_1.pt"),
    ),
    "rsl_rl's heads and cells": (
        files(LIBRARIES, "rsl_rl/*/model_1.pt", "rsl_rl/*/params/agent.yaml"),
        lambda path: use_policy("case/model_1.pt"),
    ),
    "rsl_rl's teachers": (
        files(LIBRARIES, "rsl_rl/*-distillation/model_1.pt", "rsl_rl/*-distillation/params/*"),
        lambda path: use_policy("case/model_1.pt", {"network": "teacher"}),
    ),
    "Genesis's cfgs.pkl": (
        files(PUBLIC, "genesis-drone/cfgs.pkl"),
        lambda path: use_policy("case/model_500.pt"),
    ),
    "TorchScript": (files(LIBRARIES, "torchscript/*/*.pt"), use_policy),
    "our own TorchScript": (files(OWN, "exported/*.pt"), use_policy),
    "TorchScript with an estimator": (files(PUBLIC, "rl-sar-himloco/*.pt"), use_policy),
    "rl_games": (files(LIBRARIES, "rl_games/**/*.pth", "rl_games/**/*.yaml"), use_zoo),
    "skrl": (
        files(LIBRARIES, "skrl/*-[scd]*/*/*.pt", "skrl/*-[scd]*/*/*.yaml"),
        use_zoo,
    ),
    "skrl, written by hand": (
        files(LIBRARIES, "skrl/*-lstm/*/*.pt", "skrl/*-written/*/*.pt"),
        lambda path: use_policy(path, {"activation": "relu"}),
    ),
    "Sample Factory": (files(OWN, "sample_factory/*/*"), lambda path: use_policy("case/model.pth")),
    "Brax": (files(OWN, "brax/*"), use_with_tanh),
    "state dict": (files(OWN, "state_dict/*"), use_with_tanh),
    "ONNX": (files(SHARED, "teachers/isaac-*/exported/*.onnx", "inputs/three*.onnx"), use_policy),
    "recurrent ONNX": (
        files(SHARED, "teachers/public/[fg]*/*.onnx", "inputs/rsl-recurrent/*.onnx"),
        use_policy,
    ),
}


def reads_every_original(name):
    return {_try(name, original, None) for original in READERS[name][0]()} == {"read"}


def attempt(name, case):
    rng = random.Random(f"{name} {case}")
    return _try(name, rng.choice(READERS[name][0]()), rng)


def _try(name, original, rng):
    is_nested = original.suffix in (".pkl", ".yml", ".yaml") and original.name != "cfgs.pkl"
    folder = original.parents[1 if is_nested and OWN not in original.parents else 0]
    if LIBRARIES in original.parents:  # each run's settings lie in a folder beside its weights
        folder = LIBRARIES.joinpath(*original.relative_to(LIBRARIES).parts[:2])
    if LOGS in original.parents:
        folder = Path(*original.parts[:2])
    shutil.rmtree("case", ignore_errors=True)
    for file in folder.glob("*.*") if folder in (RELEASED, INPUTS) else folder.rglob("*.*"):
        (copy := "case" / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    path = "case" / original.relative_to(folder)
    if rng is not None:
        path.write_bytes(mutated(path.name, path.read_bytes(), rng))
    try:
        READERS[name][1](path)
    except distill.InputError as error:
        if re.search("MemoryError|allocate|bad_alloc", repr(error.__context__)):
            raise  # only the cap stopped it
        return "refused"
    return "read"
