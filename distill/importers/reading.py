"""Reading zip members and YAML from untrusted files, within size limits."""

import zipfile
from pathlib import Path
from typing import Any

import yaml

from distill.files import MIB, read_text, reading

MAX_BYTES = 512 * MIB  # of a file, and of what is unpacked from it
MAX_VALUES = 20_000  # in a file of settings


def unpack(archive: zipfile.ZipFile, name: str, limit: int = MAX_BYTES) -> bytes:
    member = archive.getinfo(name)
    if member.file_size > limit:
        raise ValueError(f"{name} unpacks to more than the limit of {limit // MIB:,} MiB")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed by an unusual method")  # those unpack without bound
    with archive.open(member) as file:
        return file.read(member.file_size)


class _InertLoader(yaml.SafeLoader):
    """A YAML loader that reads Python tags as plain lists, dicts and text."""

    def construct_tagged(self, suffix: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            items = self.construct_sequence(node, deep=True)
            return dict(*items) if suffix.endswith("collections.OrderedDict") else items
        return node.value or suffix.rpartition(":")[2]


_InertLoader.add_multi_constructor("", _InertLoader.construct_tagged)


def read_yaml(path: Path) -> dict[Any, Any]:
    text = read_text(path, MIB // 4)
    with reading(path, "a YAML table"):
        loader = _InertLoader(text)
        root = loader.get_single_node()
        # Count with aliases expanded, as a merge or a later copy would expand them.
        pending, count = [root], 0
        while pending:
            node = pending.pop()
            count = count + 1
            if count + len(pending) > MAX_VALUES:
                raise ValueError(f"it has more than the limit of {MAX_VALUES:,} values")
            if isinstance(node, yaml.MappingNode):
                pending.extend(part for pair in node.value for part in pair)
            elif isinstance(node, yaml.SequenceNode):
                pending.extend(node.value)
        if root is None:
            raise ValueError("it is empty")
        return dict(loader.construct_document(root))
