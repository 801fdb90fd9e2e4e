"""What a file that no reader recognises seems to be, and what to do with it."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import AnyStr

from distill.errors import InputError, listed
from distill.importers.inert_pickle import Record
from distill.importers.mlp import USE_A_FUNCTION
from distill.importers.policy_file import PolicyFile
from distill.runs.folder import POLICY
from distill.runs.sweep import Sweep

_TO_ONNX = f"Convert it to ONNX. Or: {USE_A_FUNCTION[0].lower()}{USE_A_FUNCTION[1:]}"
_UNPACK = "Unpack it, and name the policy inside."
_NAME_WEIGHTS = "Name the file that holds the weights."
_PICKLE, _TEXT = "a pickle of an unknown kind", "text, such as a file of settings"
_SB3_TENSOR = re.compile(
    r"mlp_extractor\.|action_net\.weight|critic\.qf0\.|q_net\.q_net\.|quantile_net\.quantile"
)
# A pattern for a file's first bytes, what such a file is, and the remedy.
_BY_START = (
    (
        rb"version https://git-lfs",
        "a Git LFS pointer",
        "Fetch the file itself with `git lfs pull`.",
    ),
    (rb"\x80.*VecNormalize", "statistics alone", "Name the model, and this as --normalizer."),
    (
        rb"\x80.*torch\._utils",
        "torch's tensors in a plain pickle",
        "Load it in Python, and save the policy's state_dict() with torch.save.",
    ),
    (rb"\x80[\2-\5]", _PICKLE, USE_A_FUNCTION),
    (
        rb"\x89HDF",
        "an HDF5 file, such as Keras saves",
        f"{_TO_ONNX} If it is a log, pass it as --dataset.",
    ),
    (rb"\x08\x01\x12", "the graph of a TensorFlow SavedModel", _TO_ONNX),
    (rb"....TFL3", "a TensorFlow Lite model", _TO_ONNX),
    (rb"....ET\d\d", "an ExecuTorch program", "Name the checkpoint that it was made from."),
    (rb"....ORTM", "a model in ONNX Runtime's own format", "Name the .onnx that it was made from."),
    (rb"p?f?trt", "a TensorRT engine", "Name the .onnx that it was made from."),
    (rb"\x93NUMPY", "one NumPy array", "If it holds logged steps, give it to --dataset."),
    (rb"[\x81-\x8f][\xa1-\xbf][ -~]", "MessagePack, such as Flax saves", USE_A_FUNCTION),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc|\(\xb5/\xfd|.{257}ustar", "an archive", _UNPACK),
    (rb"\x89PNG|\xff\xd8\xff|GIF8|....ftyp|%PDF", "a picture, film or document", _NAME_WEIGHTS),
    (rb".{12}\t.{8}\x1a.brain\.Event", "a TensorBoard log", _NAME_WEIGHTS),
    (rb".*<mujoco", "a MuJoCo model", "Give it to `distill check POLICY --model`."),
    (rb"(?i:\W*<(!doctype )?html)", "a web page", "Download the raw file, not the page about it."),
    (
        rb"[^\0\n]*,[^\0\n]*\n[-+.\deE ]+,",
        "a table of numbers",
        "If it holds logged steps, give it to --dataset.",
    ),
    (rb"(\xff\xfe.*|[^\0-\x08\x0e-\x1a]+)\Z", _TEXT, _NAME_WEIGHTS),
)
# A pattern for a name within a zip file or a folder, and likewise.
_BY_MEMBER = (
    (r"archive_format|serialized_exported_program\.json", "a torch.export program", _TO_ONNX),
    (r"model\.weights\.h5", "a Keras model", _TO_ONNX),
    (r"saved_model\.pb", "a TensorFlow SavedModel", _TO_ONNX),
    (r"parameter_list", "a model of Stable-Baselines 2, for TensorFlow 1", USE_A_FUNCTION),
    (r"rllib_checkpoint\.json|algorithm_state\.pkl", "an RLlib checkpoint", _TO_ONNX),
    (
        r"_CHECKPOINT_METADATA|_METADATA|manifest\.ocdbt",
        "an Orbax checkpoint",
        "If Brax wrote it, load it there and save it with brax.io.model.save_params. "
        "Otherwise convert it to ONNX.",
    ),
    (r".*\.npy", "a set of NumPy arrays", "If it holds logged steps, give it to --dataset."),
)


def refusal(file: PolicyFile, policies_in: Callable[[Path], Iterator[Path]]) -> InputError:
    """`policies_in` gives the files in a folder that some reader recognises."""
    path = file.path
    if path.suffix == ".py" and path.is_file():
        return InputError(f"name the function in it too: {path}:function.")
    names = [each.name for each in path.iterdir()] if path.is_dir() else file.members
    found = _torch(file) or _first(_BY_MEMBER, names) or _first(_BY_START, [file.start])
    if found:
        what, remedy = found
        policy = next(policies_in(path.parent), None) if what in (_PICKLE, _TEXT) else None
        if policy:
            remedy += f" If it holds the settings of {policy}, name that file."
        return InputError(f"{path} seems to be {what}, which distill cannot read. {remedy}")
    if path.is_dir():
        inside = next(policies_in(path), None)
        if inside:
            return InputError(f"{path} is a folder. Name the policy's file, such as {inside}.")
        sweep = Sweep.at(path)
        if sweep:
            return InputError(
                f"{path} is a folder of runs. Name one, such as {sweep.runs[0].path}."
            )
        return InputError(
            f"{path} holds no {POLICY}, nor a policy under another of the usual names. "
            "Name a run's folder or one policy file."
        )
    if file.start.startswith(b"PK"):
        return InputError(f"{path} is a zip file with no policy.pth in it. {_UNPACK}")
    state = "is no policy in a format that distill knows" if file.start else "is empty"
    return InputError(f"{path} {state}. Check the path, or copy the file again.")


def is_part_of_sb3(keys: Iterable[str]) -> bool:
    """Whether these name the tensors in the policy.pth of a Stable-Baselines3 zip."""
    return any(map(_SB3_TENSOR.match, keys))


def _torch(file: PolicyFile) -> tuple[str, str] | None:
    if not file.is_torch:
        return None
    keys = list(map(str, file.table()))
    if is_part_of_sb3(keys):
        return "one part of a Stable-Baselines3 model", "Instead, name the whole .zip."
    for each in (file.torch.root, *file.table().values()):
        match each:
            case Record(state={"_modules": _}):
                return (
                    f"a pickled torch module of the class {each.name[:80]}",
                    "Save it with torch.jit.script(model).save(…), or save its state_dict().",
                )
    if keys:
        shown = listed([key[:40] for key in keys], 6)
        return f"a torch checkpoint of an unknown trainer (its keys are {shown})", USE_A_FUNCTION
    root = file.torch.root
    if isinstance(root, Record) and root.state is not None:
        return f"a pickled Python object of the class {root.name[:80]}", USE_A_FUNCTION
    return "a torch file that holds no dict of weights", _NAME_WEIGHTS


def _first(
    table: Iterable[tuple[AnyStr, str, str]], texts: Iterable[AnyStr]
) -> tuple[str, str] | None:
    for pattern, what, remedy in table:
        matches = re.compile(pattern, re.DOTALL).match
        if any(map(matches, texts)):
            return what, remedy
    return None
