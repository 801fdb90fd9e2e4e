"""Trees of arrays and JSON values in one safetensors file: versioned, checksummed, no pickle."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from distill import __version__
from distill.arrays import Array, Tree
from distill.errors import InputError
from distill.files import MIB, check_readable, damaged_file, replacing

FORMAT_VERSION = 3
MAX_BYTES = 64 * 1024 * MIB
_ARRAY = "$array"


def save_tree(path: Path, kind: str, tree: Tree) -> None:
    arrays: dict[str, Array] = {}
    header = json.dumps(take_arrays(tree, "", arrays))
    metadata = {
        "format": f"distill-{kind}",
        "version": str(FORMAT_VERSION),
        "distill_version": __version__,
        "tree": header,
        "crc32": _checksum(header, arrays),
    }
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file(arrays, partial, metadata)  # streams, where `save` would copy the arrays
        except SafetensorError as error:
            raise OSError(str(error)) from None
        partial.chmod(usual_mode)  # safetensors makes its files private


def load_tree(path: Path, kind: str) -> Tree:
    return load_with_version(path, kind)[0]


def load_with_version(path: Path, kind: str) -> tuple[Tree, int]:
    """The tree as it was stored, and the format version that it has."""
    check_readable(path, MAX_BYTES)
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            check_format(path, kind, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(metadata["tree"], arrays):
            raise ValueError("its checksum does not match")
        return dict(put_arrays(json.loads(metadata["tree"]), arrays)), int(metadata["version"])
    except InputError:
        raise
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, kind, error) from None


def stored_value(path: Path, key: str) -> Any:
    """One JSON value of a stored tree, read without its arrays. None if it cannot be read."""
    try:
        with safe_open(path, framework="numpy") as file:
            return json.loads(file.metadata()["tree"])[key]
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def hold_the_same(one: Path, other: Path) -> bool:
    """By their values and checksums. Their bytes may differ, since metadata has no fixed order."""
    try:
        with safe_open(one, "numpy") as first, safe_open(other, "numpy") as second:
            return bool(first.metadata() == second.metadata())
    except (SafetensorError, OSError):
        return False


def damaged(path: Path, kind: str, cause: object) -> InputError:
    return damaged_file(path, f"a distill {kind}", cause)


def check_format(path: Path, kind: str, metadata: dict[str, str]) -> None:
    if metadata.get("format") != f"distill-{kind}":
        raise damaged(path, kind, f"its format is {metadata.get('format', 'not stated')}")
    if int(metadata["version"]) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {metadata['version']}, and this distill reads up to "
            f"version {FORMAT_VERSION}. Upgrade distill."
        )


def _checksum(header: str, arrays: dict[str, Array]) -> str:
    checksum = zlib.crc32(header.encode())
    for name in sorted(arrays):
        array = arrays[name]
        layout = f"{name} {array.dtype} {','.join(map(str, array.shape))}"
        checksum = zlib.crc32(layout.encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"


def take_arrays(node: Any, name: str, arrays: dict[str, Array]) -> Any:
    """The tree as JSON values. Each array moves into `arrays`, and leaves its name in its place."""
    if isinstance(node, np.ndarray):
        arrays[name[1:]] = np.require(node, requirements="C")
        return {_ARRAY: name[1:]}
    if isinstance(node, dict) and all(isinstance(key, str) for key in node):
        return {key: take_arrays(item, f"{name}.{key}", arrays) for key, item in node.items()}
    if isinstance(node, list | tuple):
        return [take_arrays(item, f"{name}.{i}", arrays) for i, item in enumerate(node)]
    if isinstance(node, np.generic | int | float | str | None):
        return node.item() if isinstance(node, np.generic) else node
    raise InputError(
        f"{name.lstrip('.')} cannot be saved: it is a {type(node).__name__}. Use NumPy arrays, "
        "numbers and strings, in lists or in dicts whose keys are strings."
    )


def put_arrays(node: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(node, dict):
        if _ARRAY in node:
            return arrays[node[_ARRAY]]
        return {key: put_arrays(item, arrays) for key, item in node.items()}
    if isinstance(node, list):
        return [put_arrays(item, arrays) for item in node]
    return node
