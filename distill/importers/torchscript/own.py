"""distill's own TorchScript exports, each of which also holds its policy as data."""

from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from distill.errors import InputError
from distill.importers.policy_file import Options, PolicyFile
from distill.importers.reading import unpack
from distill.outputs import POLICY_IN_TORCHSCRIPT
from distill.policies.file import read_policy
from distill.policies.policy import Policy

NAME = "TorchScript that distill exported"


def recognises(file: PolicyFile) -> bool:
    return POLICY_IN_TORCHSCRIPT in file.members


def read(file: PolicyFile, options: Options) -> Policy:
    with ZipFile(file.path) as archive, TemporaryDirectory() as folder:
        name = next(each for each in archive.namelist() if each.endswith(POLICY_IN_TORCHSCRIPT))
        copy = Path(folder, POLICY_IN_TORCHSCRIPT)
        copy.write_bytes(unpack(archive, name))
        try:
            policy = read_policy(copy)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(file.path))) from None
    policy.files = [str(file.path)]
    policy.confirm(options.assumptions.given, str(file.path))
    return policy
