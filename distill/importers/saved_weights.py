"""The named tensors in a checkpoint of no known trainer, saved by torch or as safetensors."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from distill.arrays import Floats
from distill.importers.inert_pickle import Record, mapping
from distill.importers.policy_file import PolicyFile
from distill.importers.reading import MAX_VALUES
from distill.importers.torch_file import is_tensor

_OPTIMISER = re.compile(r"optim|schedul|(^|_)opt($|_)", re.IGNORECASE)
_PROGRESS = re.compile(
    r"epoch|step|episode|iter|update|frames$|loss|reward|return|score|epsilon|alpha|seed|version",
    re.IGNORECASE,
)


@dataclass
class Saved:
    """A checkpoint's entries by their dotted paths, without optimisers and training's progress."""

    tensors: dict[str, Any] = field(default_factory=dict)  # still as records
    others: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Any) -> "Saved":
        """Empty if there are more than MAX_VALUES entries. A list's items are named 0, 1, …."""
        saved, count = cls(), 0
        top = dict(enumerate(root)) if isinstance(root, list | tuple) else _items(root)
        pending = [(str(key)[:200], value) for key, value in reversed(top.items())]
        while pending:
            name, value = pending.pop()
            items = _items(value)
            count = count + len(items) + 1
            if count > MAX_VALUES:
                return cls()
            if _OPTIMISER.search(name) or "param_groups" in items:
                continue
            if items and len(name) < 200:
                pending += [(f"{name}.{str(key)[:200]}", items[key]) for key in reversed(items)]
            elif "." in name or not _PROGRESS.search(name):
                (saved.tensors if is_tensor(value) else saved.others)[name] = value
        return saved


def is_foreign_safetensors(file: PolicyFile) -> bool:
    if file.start[4:9] != b"\0\0\0\0{":
        return False
    try:
        with safe_open(file.path, framework="numpy") as opened:
            metadata = opened.metadata() or {}
    except (SafetensorError, OSError):
        return False
    return not (metadata.get("format", "").startswith("distill-") or "crc32" in metadata)


def read_safetensors(file: PolicyFile) -> dict[str, Floats]:
    with safe_open(file.path, framework="pt") as opened:  # NumPy has no bfloat16
        names = sorted(opened.keys())
        if len(names) > MAX_VALUES:
            raise ValueError(f"it has more than the limit of {MAX_VALUES:,} tensors")
        tensors = {name: opened.get_tensor(name).float().numpy().copy() for name in names}
    for name, values in tensors.items():
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds numbers that are not finite")
    return tensors


def _items(value: Any) -> dict[Any, Any]:
    return mapping(value) if isinstance(value, dict | Record) else {}
