"""Finding the reader for a policy file, by its content."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.files import interpreting
from distill.importers import brax, own, sample_factory, state_dict
from distill.importers.chain_policy import ChainPolicy
from distill.importers.onnx import reader as onnx
from distill.importers.onnx.policy import OnnxPolicy
from distill.importers.policy_file import Options, PolicyFile, Reader
from distill.importers.rl_games import checkpoint as rl_games
from distill.importers.rsl_rl import checkpoint as rsl_rl
from distill.importers.sb3 import model as sb3
from distill.importers.skrl import checkpoint as skrl
from distill.importers.torchscript import own as own_torchscript
from distill.importers.torchscript import reader as torchscript
from distill.importers.unknown import refusal
from distill.policies import scores
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import OBSERVES
from distill.policies.policy import Policy
from distill.runs.folder import POLICY

# The first that recognises a file reads it, so the particular come before the general.
READERS: tuple[Reader, ...] = (
    sb3,
    own_torchscript,
    torchscript,
    rsl_rl,
    rl_games,
    sample_factory,
    skrl,
    state_dict,
    own,
    brax,
    onnx,
)
# Where a folder's policy is looked for. The first group with a match counts.
_PLACES = (
    ("*.zip", "model_*.pt", "*.onnx"),
    ("*.pt", "*.pth", "nn/*.pth", "checkpoint_p*/*.pth", "checkpoints/*.pt"),
    ("exported/*.onnx",),
    ("exported/*.pt",),
)


def open_policy(
    path: Path, normalizer: str | None, source: EnvSource | None, assume: Mapping[str, str]
) -> Policy:
    if path.name.endswith(".onnx.data"):  # bare numbers, which no content identifies
        raise InputError(f"{path} holds the weights of {path.with_suffix('')}. Name that file.")
    file = PolicyFile(find_model(path))
    reader = next((each for each in READERS if each.recognises(file)), None)
    if reader is None:
        raise refusal(file, _policies_in)
    if reader is not sb3:
        refuse_normalizer(normalizer, str(file.path))
    options = Options(Assumptions(assume), normalizer, source)
    with interpreting(file.path, reader.NAME):
        policy = reader.read(file, options)
    if reader not in (own, own_torchscript):  # whose files hold their assumptions
        policy.assumptions = options.assumptions
    if not policy.knows_spaces:  # so the user may say which parts of an observation it takes
        policy.assumptions.lookup(OBSERVES)
    if isinstance(policy, ChainPolicy | OnnxPolicy):  # whose outputs may turn out to be scores
        policy.assumptions.lookup(scores.SCORES, scores.KINDS)
    policy.files = policy.files or [str(file.path)]
    return policy


def refuse_normalizer(normalizer: str | None, name: str) -> None:
    if normalizer:
        raise InputError(
            f"--normalizer is for Stable-Baselines3 models, and {name} is not one. Leave it out."
        )


def _policies_in(folder: Path) -> Iterator[Path]:
    """Those among a few of its files, with model_1000.pt before model_500.pt."""
    for path in sorted(folder.glob("*"), key=lambda each: (len(each.name), each))[::-1][:32]:
        with suppress(InputError, OSError):
            file = PolicyFile(path)
            if any(each.recognises(file) for each in READERS):
                yield path


def find_model(path: Path) -> Path:
    zipped = path.with_name(f"{path.name}.zip") if path.name else path
    if (path / POLICY).exists():
        return path / POLICY
    if path.is_file() or sb3.is_unpacked(path):
        return path
    if zipped.is_file():
        return zipped
    if not path.is_dir():
        return path
    groups = (sorted(file for glob in globs for file in path.glob(glob)) for globs in _PLACES)
    found = next(filter(None, groups), [])
    if len(found) > 1:
        raise InputError(f"{path} holds several policies, such as {found[-1]}. Name one of them.")
    return found[0] if found else path
