"""Detecting a policy file's format from its content, and opening it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.files import check_readable, reading
from distill.importers.onnx.policy import OnnxPolicy
from distill.importers.reading import MAX_BYTES
from distill.importers.rsl_rl.checkpoint import read_checkpoint
from distill.importers.sb3.model import read_model
from distill.importers.torch_file import is_stream_format
from distill.policies.assumptions import Assumptions
from distill.policies.file import read_policy
from distill.policies.policy import Policy
from distill.runs.folder import POLICY

_FORMATS = "distill reads its own policies, Stable-Baselines3's, rsl_rl's, and ONNX"


def open_policy(
    path: Path, normalizer: str | None, source: EnvSource | None, assume: Mapping[str, str]
) -> Policy:
    path = _find_model(path)
    kind = "sb3" if path.is_dir() else _kind_of(path)
    if kind != "sb3":
        refuse_normalizer(normalizer, str(path))
    if kind == "distill":
        policy = read_policy(path)
        policy.confirm(assume, str(path))
        return policy
    assumptions = Assumptions(assume)
    if kind == "onnx":
        return OnnxPolicy(path, assumptions)
    if kind == "sb3":
        policy = read_model(path, normalizer, source, assumptions)
    else:
        policy = read_checkpoint(path, assumptions)
    policy.assumptions = assumptions
    return policy


def refuse_normalizer(normalizer: str | None, name: str) -> None:
    if normalizer:
        raise InputError(
            f"--normalizer is for Stable-Baselines3 models, and {name} is not one. Leave it out."
        )


def _find_model(path: Path) -> Path:
    zipped = path.with_name(f"{path.name}.zip") if path.name else path
    if (path / POLICY).exists():
        return path / POLICY
    if path.is_file() or (path / "policy.pth").exists():
        return path
    if zipped.is_file():
        return zipped
    if not path.is_dir():
        return path
    found = sorted(file for glob in ("*.zip", "model_*.pt", "*.onnx") for file in path.glob(glob))
    if len(found) != 1:
        missing = f"no {POLICY}, nor another policy"
        holds = f"several policies, such as {found[-1]}" if found else missing
        raise InputError(f"{path} holds {holds}. Name a run's folder or one policy file.")
    return found[0]


def _kind_of(path: Path) -> str:
    check_readable(path, MAX_BYTES)
    with path.open("rb") as file:
        start = file.read(128)
    if start[4:9] == b"\0\0\0\0{":
        return "distill"
    if start.startswith(b"PK"):
        return _kind_of_zip(path)
    if is_stream_format(start):
        return "torch"
    if start.startswith(b"\x08"):  # protobuf: the field ir_version
        return "onnx"
    if path.suffix == ".py":
        raise InputError(f"name the function in it too: {path}:function.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
    if b"VecNormalize" in start:
        raise InputError(f"{path} holds only statistics. Name the model, and this as --normalizer.")
    state = "is damaged, or is no policy" if start else "is empty"
    raise InputError(f"{path} {state}: {_FORMATS}. Check the path, or copy the file again.")


def _kind_of_zip(path: Path) -> str:
    with reading(path, "a whole zip file"), zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    if "constants.pkl" in names:
        raise InputError(
            f"{path} is TorchScript, which is code. Name rsl_rl's model_N.pt, or the ONNX export."
        )
    if "data.pkl" in names:
        return "torch"
    if "policy.pth" in names:
        return "sb3"
    raise InputError(f"{path} is a zip file with no policy.pth in it: {_FORMATS}. Check the path.")
