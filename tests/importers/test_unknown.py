"""Sound files that no reader takes: each is named for what it is, and none is called damaged."""

import gzip
import pickle
import shutil
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from tests.importers.test_hostile_files import Payload


def written(content):
    return lambda file: file.write(content)


def zipped(*names):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name in names:
                archive.writestr(name, "{}")

    return write


def saved(content, **options):
    return lambda file: torch.save(content, file, **options)


FILES = {
    "a pickle of an unknown kind": written(pickle.dumps({"policy": Payload()})),
    "module of the class torch.nn.modules.linear.Linear": saved(nn.Linear(2, 2)),
    "save its state_dict()": saved({"epoch": 1, "model": nn.Linear(2, 2)}),
    "object of the class argparse.Namespace": saved(Namespace(seed=1)),
    "torch's tensors in a plain pickle": written(pickle.dumps(nn.Linear(2, 2).state_dict())),
    "its keys are q_table, agent": saved({"q_table": torch.ones(3, 2), "agent": Payload()}),
    "holds no dict of weights": saved(torch.ones(3), _use_new_zipfile_serialization=False),
    "its keys are counts": saved(
        {"counts": torch.ones(3, dtype=torch.int16)}, _use_new_zipfile_serialization=False
    ),
    "one NumPy array": lambda file: np.save(file, np.ones(3)),
    "a set of NumPy arrays": lambda file: np.savez(file, weights=np.ones(3)),
    "an archive": written(gzip.compress(b"weights")),
    "text, such as": written("\ufeffactivation: élu\r\n".encode()),
    "a file of settings": written('{"activation": "elu"}'.encode("utf-16")),
    "give it to --dataset": written(b"setpoint,value,action\r\n0.274,-0.460,0.734\r\n"),
    "an HDF5 file": written(b"\x89HDF\r\n\x1a\n" + bytes(64)),
    "a TensorFlow Lite model": written(b"\x1c\0\0\0TFL3" + bytes(64)),
    "a TensorFlow SavedModel": written(b"\x08\x01\x12\x04\n\x02*\0"),
    "MessagePack": written(b"\x81\xa6params\x80"),
    "a Keras model": zipped("config.json", "model.weights.h5"),
    "Stable-Baselines 2": zipped("data", "parameter_list", "parameters"),
    "a torch.export program": zipped("model/archive_format"),
    "Unpack it": zipped("run/model_100.pt"),
    "no policy in a format that distill knows": written(bytes(range(256))),
}


def assert_named(result, *words):
    result.refused(*words)
    assert "damaged" not in result.err and not Path("ran").exists()


@pytest.mark.parametrize("words", FILES)
def test_a_file_is_named_by_its_content(cli, words):
    with Path("model.pt").open("wb") as file:
        FILES[words](file)
    assert_named(cli("inspect", "model.pt"), "model.pt", words)


@pytest.mark.parametrize(
    ("member", "words"),
    [
        ("saved_model.pb", "a TensorFlow SavedModel"),
        ("rllib_checkpoint.json", "an RLlib checkpoint"),
        ("_CHECKPOINT_METADATA", "brax.io.model.save_params"),
        ("notes.txt", "one policy file"),
    ],
)
def test_a_folder_is_named_by_its_files(cli, member, words):
    Path("model").mkdir()
    Path("model", member).touch()
    assert_named(cli("inspect", "model"), words)


def test_the_policy_in_a_folder_or_beside_its_settings_is_named(cli):
    Path("run").mkdir()
    for name in ("weights_500", "weights_1000"):
        torch.save(nn.Linear(2, 2).state_dict(), f"run/{name}")
    Path("run/cfgs.pkl").write_bytes(pickle.dumps([{"num_actions": 2}]))
    for path in ("run", "run/cfgs.pkl"):
        assert_named(cli("inspect", path), "run/weights_1000")


def test_an_onnx_files_external_weights_point_to_it(cli):
    Path("policy.onnx.data").write_bytes(b"\x08" + bytes(63))
    assert_named(cli("inspect", "policy.onnx.data"), "the weights of policy.onnx.")


@pytest.mark.slow
def test_a_checkpoint_with_a_long_history_is_given_the_limit(cli):
    torch.save({"model": nn.Linear(2, 2).state_dict(), "rewards": [0.0] * 10**6}, "model.pt")
    assert_named(cli("inspect", "model.pt"), "model.pt", "limit of 1,000,000")


def test_safetensors_that_hold_no_policy(cli):
    save_file({"tokens": torch.ones(3, dtype=torch.long)}, "model.safetensors")
    assert_named(cli("inspect", "model.safetensors"), "not a chain of linear layers (tokens)")


def test_the_loose_parts_of_every_zoo_agent(shared, cli):
    zoo = shared / "teachers/zoo"
    models = list(zoo.glob("*/*/*.zip"))
    assert len(models) >= 10
    for model in models:
        with zipfile.ZipFile(model) as archive:
            Path("policy.pth").write_bytes(archive.read("policy.pth"))
        assert_named(cli("inspect", "policy.pth"), "Stable-Baselines3", "name the whole .zip")
    shutil.copyfile(next(zoo.rglob("vecnormalize.pkl")), "statistics")
    assert_named(cli("inspect", "statistics"), "--normalizer")
