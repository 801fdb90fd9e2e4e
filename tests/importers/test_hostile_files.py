"""Files that are damaged, oversized, or would run code."""

import base64
import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import distill
from distill.importers.inert_pickle import array, read_pickle
from distill.importers.torch_file import TorchFile
from distill.storage import load_tree, save_tree


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.fixture
def agent(shared):
    source = shared / "teachers/zoo/trpo/Hopper-v3_1"
    shutil.copytree(source, "agent", copy_function=shutil.copyfile)
    for folder in (Path("agent"), Path("agent/Hopper-v3")):
        folder.chmod(0o755)
    return Path("agent")


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for each, content in members.items():
            archive.writestr(each, change(content) if each == name else content)


def saved(content):
    torch.save(content, stream := io.BytesIO())
    return stream.getvalue()


def test_the_payload_does_run_under_pickle():
    pickle.loads(pickle.dumps(Payload())).close()
    assert Path("ran").exists()


def test_no_file_runs_code(agent, cli):
    model, poison = agent / "Hopper-v3.zip", base64.b64encode(pickle.dumps(Payload())).decode()
    expected = distill.load_policy(model).predict(np.ones(11))[0]

    def poisoned(text):
        entries = json.loads(text).items()
        return json.dumps(
            {k: v | {":serialized:": poison} if isinstance(v, dict) else v for k, v in entries}
        )

    rewrite(model, "data", poisoned)
    (agent / "Hopper-v3/config.yml").write_text(
        "normalize: true\nx: !!python/object/apply:builtins.open [ran, w]"
    )
    assert (distill.load_policy(model).predict(np.ones(11))[0] == expected).all()
    (agent / "Hopper-v3/vecnormalize.pkl").write_bytes(pickle.dumps(Payload()))
    cli("inspect", model).refused("vecnormalize.pkl")
    rewrite(model, "policy.pth", lambda _: saved({"action_net.weight": Payload()}))
    cli("inspect", model).refused("not a tensor")
    weights = {"actor.0.weight": Payload(), "std": torch.ones(1)}
    Path("model_1.pt").write_bytes(saved({"model_state_dict": weights}))
    cli("inspect", "model_1.pt").refused("not a tensor")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "claim",
    [
        {"env": "trap:Thing-v0"},
        {"env": "trap.py:make"},
        {"env_wrappers": [{"name": "trap.py:W", "a": 1}]},
    ],
)
def test_a_policy_file_never_causes_an_import(teacher_run, cli, claim):
    Path("trap.py").write_text("open('ran', 'w')")
    save_tree(Path("policy"), "policy", load_tree(teacher_run.policy_path, "policy") | claim)
    cli("evaluate", "policy").refused("trap", "--env" if "env" in claim else "env_wrappers=")
    cli("student", "--teacher", "policy").refused("trap")
    assert cli("inspect", "policy").status == 0 and not Path("ran").exists()


@pytest.mark.slow
def test_bombs_are_refused_with_their_limit(agent, cli):
    with Path("huge.zip").open("wb") as file:
        file.truncate(2**30)
    cli("inspect", "huge.zip").refused("limit of 512 MiB")
    weights = {"actor.0.weight": torch.zeros(1).expand(2**20, 2**20), "std": torch.ones(1)}
    Path("wide.pt").write_bytes(saved({"model_state_dict": weights}))
    cli("inspect", "wide.pt").refused("limit of 512 MiB")
    Path("deep.pkl").write_bytes(b"\x80\x04})" + b"\x85" * 2_000_000 + b"Ns.")
    cli("inspect", agent, "--normalizer", "deep.pkl").refused("limit of 1,000,000")
    Path("deep.pkl").write_bytes(b"\x80\x04})" + b"\x85" * 300_000 + b"Ns.")
    cli("inspect", agent, "--normalizer", "deep.pkl").refused("deep.pkl is damaged")
    rewrite(agent / "Hopper-v3.zip", "data", lambda _: b"[" * 10**6)
    cli("inspect", agent).refused("is damaged")
    rewrite(agent / "Hopper-v3.zip", "data", lambda _: b" " * 2**26)
    cli("inspect", agent).refused("limit of 32 MiB")
    laughs = [f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]" for i in range(12)]
    (agent / "Hopper-v3/config.yml").write_text("\n".join(["a0: &a0 [1]", *laughs]))
    cli("inspect", agent).refused("limit of 20,000 values")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "a web page"),
        (b"PK\x03\x04 cut short", "whole zip"),
        (b"\x08\x07 not protobuf", "ONNX"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_foreign_files(cli, content, words):
    Path("model.zip").write_bytes(content)
    cli("student", "--teacher", "model.zip", "--env", "Hopper-v4").refused("model.zip", words)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_come_out_as_pickle_gives_them(protocol):
    values = [
        np.arange(6.0).reshape(2, 3).T,
        np.float32(1.5),
        np.array([1, 2], ">i4"),
        np.zeros(0),
        7,
    ]
    records = read_pickle(io.BytesIO(pickle.dumps(values, protocol)))
    np.testing.assert_equal([array(record) for record in records], values)


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_come_out_as_torch_gives_them(zipped):
    base = torch.arange(24.0).reshape(4, 6) / 4
    tensors = {
        "view": base[1:, ::2].T,
        "half": base.half(),
        "brain": base.bfloat16(),
        "long": base.long(),
    }
    tensors["parameter"] = torch.nn.Parameter(base.double(), requires_grad=False)
    torch.save(tensors, stream := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    file = TorchFile(stream.getvalue(), Path("saved.pt"))
    np.testing.assert_equal(
        file.tensors(file.content), {k: v.float().numpy() for k, v in tensors.items()}
    )
