"""A TorchScript file's modules, as data, and its functions, as syntax trees."""

import ast
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from distill.files import MIB, reading
from distill.importers.chain import NotAChain
from distill.importers.inert_pickle import Record
from distill.importers.policy_file import PolicyFile
from distill.importers.reading import unpack
from distill.importers.torch_file import TorchFile, is_tensor
from distill.importers.torchscript.values import Constant, StoredTensor

MAX_SOURCE = MIB // 4
# Each is for all attempts to follow one file together. A policy needs a few thousand expressions.
_LIMITS = {"expressions": 200_000, "computed values": 1 << 24, "weights": 1 << 25}


@dataclass(eq=False)
class Instance:
    """A module, or another object of a class that the file defines."""

    kind: str  # the class's qualified name
    attributes: dict[str, Any] = field(default_factory=dict)
    path: str | None = None  # as in "actor.0."; None unless the file stores it


class Program:
    """It also counts the work of following the file, so that none takes long."""

    def __init__(self, file: PolicyFile) -> None:
        self.file, self.left = file, dict(_LIMITS)
        self.functions: dict[str, ast.FunctionDef] = {}  # and methods, by qualified name
        self.class_values: dict[str, ast.expr] = {}  # likewise
        self._loaded: dict[tuple[int, str], Any] = {}
        for module, source in self._sources():
            self._index(module, _parse(module, source).body)
        if any(name.endswith(".__setstate__") for name in self.functions):
            raise NotAChain("it builds itself with code (__setstate__) as it loads")
        self.root: Instance = self._convert(file.torch.root, "")

    def spend(self, what: str, amount: int = 1) -> None:
        self.left[what] -= amount
        if self.left[what] < 0:
            raise OverLimit(f"it passes the limit of {_LIMITS[what]:,} {what}")

    def attribute(self, owner: Instance, name: str) -> Any:
        """A stored attribute. It is the same object each time."""
        key = (id(owner.attributes), name)
        if key not in self._loaded:
            self._loaded[key] = self._convert(owner.attributes[name], f"{owner.path}{name}"[-80:])
        return self._loaded[key]

    def constant(self, name: str) -> Any:
        """What the code calls CONSTANTS.c0, CONSTANTS.c1, …"""
        key = (0, name)
        if key not in self._loaded:
            record = self._constants.root[int(name[1:])]
            self._loaded[key] = _tensor(self._constants, record, f"CONSTANTS.{name}", "constants")
        return self._loaded[key]

    def widths(self) -> list[int]:
        """The sides of its matrices, one of which is its number of inputs. Likely ones first."""
        shapes, seen = [], set()
        pending = [self._constants.root, self.file.torch.root]
        while pending:
            node = pending.pop()
            if id(node) in seen:
                continue
            seen.add(id(node))
            match node:
                case Record(kind="_rebuild_tensor_v2", arguments=(_, _, (int(a), int(b)), *_)):
                    shapes.append((a, b))
                case Record():
                    pending += [node.arguments, node.state]
                case dict():
                    pending += reversed(node.values())
                case list() | tuple():
                    pending += reversed(node)
        return list(dict.fromkeys(each[n] for n in (1, 0) for each in shapes if each[n] > 0))

    @cached_property
    def _constants(self) -> TorchFile:
        return TorchFile(self.file.path.read_bytes(), self.file.path, "constants")

    def _sources(self) -> Iterator[tuple[str, bytes]]:
        with reading(self.file.path, "a torch file"), zipfile.ZipFile(self.file.path) as archive:
            members = [
                each
                for each in archive.infolist()
                if each.filename.split("/")[1:2] == ["code"] and each.filename.endswith(".py")
            ]
            fits = sum(each.file_size + 100 for each in members) <= MAX_SOURCE
            sources = {m.filename: unpack(archive, m.filename, MAX_SOURCE) for m in members if fits}
        if not fits:
            raise NotAChain(f"its code passes the limit of {MAX_SOURCE >> 10} KiB")
        for name, source in sources.items():
            yield ".".join(name.removesuffix(".py").split("/")[2:])[:200], source

    def _index(self, scope: str, body: list[ast.stmt]) -> None:
        for node in body:
            match node:
                case ast.FunctionDef(name):
                    self.functions[f"{scope}.{name[:200]}"] = node
                case ast.ClassDef(name):
                    self._index(f"{scope}.{name}"[:400], node.body)
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    if value is not None:
                        self.class_values[f"{scope}.{name[:200]}"] = value

    def _convert(self, value: Any, path: str, depth: int = 0) -> Any:
        self.spend("expressions")
        match value:
            case None | bool() | float():
                return value
            case int() if value.bit_length() <= 64:
                return value
            case str() if len(value) <= 1000:
                return value
            case list() | tuple() if depth < 4:
                return [self._convert(each, path, depth + 1) for each in value]
            case Record() if is_tensor(value):
                return _tensor(self.file.torch, value, path, "data")
            case Record("torch.device"):
                return "cpu"
            case Record(name, (inner, *_)) if name.startswith("torch.jit._pickle.") and depth < 4:
                return self._convert(inner, path, depth + 1)  # it only gives a list its type
            case Record(name, state=dict(attributes)):
                return Instance(name, attributes, f"{path}." if path else "")
        raise NotAChain(f"its {path or 'root'} is of a kind that distill does not follow")


class OverLimit(NotAChain):
    """No other attempt to follow the file is worth making."""


def _tensor(file: TorchFile, record: Any, name: str, part: str) -> Constant:
    array = file.tensor(name, record).copy(order="C")
    if record.kind == "_rebuild_parameter":
        record = record.arguments[0]
    _, storage, key, *_ = record.arguments[0].arguments
    is_float = storage.kind.startswith(("Float", "Double", "Half", "BFloat16"))
    return Constant(array, StoredTensor(name, f"{part}/{key}", array, is_float))


def _parse(module: str, source: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.decode())
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two for deep nesting
        raise NotAChain(f"distill cannot parse its code for {module[:80]}") from None
