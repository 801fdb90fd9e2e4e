"""The tensors in a `torch.save` file, zipped or in the older stream format, read as data."""

import io
import math
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from distill.arrays import Floats
from distill.files import reading
from distill.importers.inert_pickle import Record, mapping, read_pickle
from distill.importers.reading import MAX_BYTES, unpack

_STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    **{"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "ByteStorage": "u1"},
    **{"BFloat16Storage": "<u2", "LongStorage": "<i8", "IntStorage": "<i4", "BoolStorage": "u1"},
    **{"ShortStorage": "<i2", "CharStorage": "i1"},
}


def is_tensor(record: Any) -> bool:
    return getattr(record, "kind", "") in ("_rebuild_tensor_v2", "_rebuild_parameter")


def is_stream_format(start: bytes) -> bool:
    return _STREAM_MAGIC.to_bytes(10, "little") in start[:32]


class TorchFile:
    root: Any  # what was saved, with objects and tensors still as records

    def __init__(self, raw: bytes, path: Path, part: str = "data") -> None:
        """`part` names the pickle and its storages' folder. TorchScript also has "constants"."""
        self.path, self._bytes_left = path, MAX_BYTES
        self._storage: Callable[[str], bytes]
        with reading(path, "a torch file"):
            if is_stream_format(raw):
                stream = io.BytesIO(raw)
                *_, self.root, keys = (read_pickle(stream) for _ in range(5))
                self._storage = _stream_storages(stream, keys, self.root).__getitem__
            else:
                self._archive = zipfile.ZipFile(io.BytesIO(raw))
                self._folder = self._archive.namelist()[0].partition("/")[0]
                self.root = read_pickle(self.member(f"{part}.pkl"))
                self._storage = cache(lambda key: self._count_bytes(self.member(f"{part}/{key}")))

    @property
    def content(self) -> dict[Any, Any]:
        """The saved dict."""
        return mapping(self.root)

    def member(self, name: str, limit: int = MAX_BYTES) -> bytes:
        """A file in the zip, by its path below the top folder."""
        with reading(self.path, "a torch file"):
            return unpack(self._archive, f"{self._folder}/{name}", limit)

    def tensors(self, state_dict: Any, skip: tuple[str, ...] = ()) -> dict[str, Floats]:
        return {
            name: self.tensor(name, record)
            for name, record in mapping(state_dict).items()
            if not name.startswith(skip)
        }

    def tensor(self, name: str, record: Any) -> Floats:
        if getattr(record, "kind", "") == "_rebuild_parameter":
            record = record.arguments[0]
        if getattr(record, "kind", "") != "_rebuild_tensor_v2":
            raise TypeError(f"{name} is not a tensor")
        storage, offset, shape, strides, *_ = record.arguments
        _, kind, key, *_ = storage.arguments
        if not isinstance(key, str) or not all(type(n) is int for n in (offset, *shape, *strides)):
            raise TypeError(f"{name} is not a tensor")
        dtype, raw = np.dtype(_STORAGES[kind.kind]), self._storage(key)
        self._count_bytes(range(4 * math.prod(shape)))
        size = dtype.itemsize
        values: Any = np.ndarray(shape, dtype, raw, offset * size, [n * size for n in strides])
        if kind.kind == "BFloat16Storage":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        values = values.astype(np.float32)
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds numbers that are not finite")
        return values

    def _count_bytes(self, content: Any) -> Any:
        self._bytes_left -= len(content)
        if self._bytes_left < 0:
            raise ValueError(f"its tensors pass the limit of {MAX_BYTES >> 20:,} MiB")
        return content


def _stream_storages(stream: io.BytesIO, keys: list[str], content: Any) -> dict[str, bytes]:
    """The storages by key. The stream gives their lengths, and the pickle their element sizes."""
    sizes, pending, seen = {}, [content], set()
    while pending:
        node = pending.pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        match node:
            case Record(name="persistent", arguments=(_, kind, str(key), *_)):
                sizes[key] = np.dtype(_STORAGES[kind.kind]).itemsize
            case Record():
                pending += [node.arguments, node.state, node.items]
            case dict():
                pending += node.values()
            case list() | tuple():
                pending += node
    if not all(isinstance(key, str) for key in keys):
        raise TypeError("its storages have no names")
    return {key: stream.read(int.from_bytes(stream.read(8), "little") * sizes[key]) for key in keys}
