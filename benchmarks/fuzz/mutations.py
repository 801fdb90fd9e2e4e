"""Ways to spoil a file. Each takes its bytes and a random.Random.

Containers are packed again with valid checksums, or few cases would get past those.
"""

import base64
import io
import json
import math
import re
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w

from distill.storage import load_tree, save_tree

VALUES = [
    *(
        None,
        True,
        0,
        1,
        -1,
        3,
        255,
        8192,
        10**6,
        2**31,
        2**63,
        10**400,
        0.5,
        -1e300,
        math.nan,
        math.inf,
    ),
    *(
        "",
        "x",
        "0:2",
        "a.b:c",
        "é\n\"'<",
        "9" * 5000,
        [],
        [[]],
        [0],
        [-1, 2**40],
        ["x"],
        {},
        {"x": {}},
    ),
]
WORDS = [
    *b"nan inf -1 0 1e999 99999999999 null ~ [] {} *a &a !!binary \" ' # , ; = : - <<".split(),
    *(b"", b"\n", b"\t", b"\0", b"\xff", b"\xef\xbb\xbf", b"[" * 2000, b"9" * 5000, b"C" * 1500),
]


def in_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        # Headers lie at the start, and a zip's directory at the end.
        reach = min(len(content), rng.choice([200, 3000, len(content)]))
        at = rng.randrange(reach + 1)
        at, length = at if rng.random() < 0.8 else len(content) - at, rng.choice([1, 1, 1, 4, 64])
        junk = [
            rng.randbytes(length),
            b"\xff" * length,
            bytes(length),
            b"",
            content[at // 2 :][:length],
        ]
        content[at : at + length] = rng.choice(junk)
    return bytes(content if rng.random() < 0.95 else content[:at])


def in_words(content, rng):
    parts = re.split(rb"(\n|[^\w.])", content)
    for _ in range(rng.choice([1, 1, 3])):
        parts[rng.choice([i for i, part in enumerate(parts) if part.strip(b" ")] or [0])] = (
            rng.choice([rng.choice(WORDS), rng.choice(parts)])
        )
    lines = b"".join(parts).split(b"\n")
    if rng.random() < 0.2:
        del lines[(at := rng.randrange(len(lines))) : at + rng.choice([1, 3, len(lines)])]
    return b"\n".join(lines)


def in_code(content, rng):
    """A name or number in a function's body becomes another, so that it still parses."""
    found = list(re.finditer(rb"(?<=[(, ])(torch\.\w+(?=\()|-?\w+(?=[,)]))", content))
    if not found:
        return content
    old, new = rng.choice(found), rng.choice([rng.choice(found)[0], rng.choice(WORDS[:6])])
    return content[: old.start()] + new + content[old.end() :]


def in_array(array, rng):
    changes = [
        lambda: array.astype(rng.choice(["f2", "f8", "i1", "i8", "u1", "?"])),
        lambda: np.full_like(array, rng.choice([0, -1, 10**9, math.nan, math.inf, 1e38])),
        *(lambda: array[:0], lambda: array[1:], lambda: array[None], lambda: array[..., :1]),
        *(lambda: array.T, lambda: np.array(array.flat[0]), lambda: np.tile(array, 2)),
    ]
    with suppress(ValueError, TypeError, IndexError, OverflowError):
        return rng.choice(changes)()
    return array


def in_tree(node, rng):
    """One value somewhere in it is replaced or removed."""
    if isinstance(node, np.ndarray) and rng.random() < 0.8:
        return in_array(node, rng)
    if not (isinstance(node, dict | list) and node and rng.random() < 0.93):
        return rng.choice(VALUES)
    node = node.copy()
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if rng.random() < 0.08:
        del node[key]
    elif str(key).endswith(("_space", "env_spec")) and _is_json_text(node[key]):  # Minari's
        node[key] = in_json(node[key], rng).decode()
    elif key == ":serialized:":
        node[key] = base64.b64encode(in_bytes(base64.b64decode(node[key]), rng)).decode()
    else:
        node[key] = in_tree(node[key], rng)
    return node


def _is_json_text(value):
    return isinstance(value, str) and value.startswith("{")


def in_json(content, rng):
    return json.dumps(in_tree(json.loads(content), rng)).encode()


def in_toml(content, rng):
    with suppress(TypeError, AttributeError):  # TOML has no null, and its root is a table
        return tomli_w.dumps(in_tree(tomllib.loads(content.decode()), rng)).encode()
    return in_words(content, rng)


def in_policy(content, rng):
    (path := Path("unpacked")).write_bytes(content)
    save_tree(path, "policy", in_tree(load_tree(path, "policy"), rng))
    return path.read_bytes()


def in_npy(content, rng):
    array = np.load(io.BytesIO(content))
    is_header = array.dtype.kind == "U"
    changed = in_json(str(array), rng).decode() if is_header else in_array(array, rng)
    np.save(file := io.BytesIO(), changed)
    return file.getvalue()


def in_zip(content, rng):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    read = [name for name in members if re.search(r"^data$|policy\.pth|data\.pkl|\.n?py", name)]
    name = rng.choice(read if rng.random() < 0.9 else list(members))
    members[name] = mutated(name, members[name], rng)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for each, packed in members.items():
            if each != name or rng.random() < 0.95:
                archive.writestr(each, packed)
    return file.getvalue()


def in_hdf5(content, rng):
    """One array or group is changed, removed, or replaced by a link."""
    with h5py.File(buffer := io.BytesIO(content), "a") as file:
        file.visit((names := []).append)
        old = file[name := rng.choice(names)]
        is_plain = isinstance(old, h5py.Dataset) and old.dtype.kind != "O"
        changed = [in_array(old[()], rng) for _ in range(8 * is_plain)]
        links = [h5py.SoftLink(f"/{each}") for each in (name, rng.choice(names), "gone")]
        others = [h5py.ExternalLink("gone.hdf5", name), file["/"], "text", 1.0, np.dtype("f4")]
        del file[name]
        if rng.random() < 0.1:
            file.create_dataset(name, (rng.choice([0, 12, 10**7, 10**12]), 3), "f4", chunks=True)
        elif rng.random() < 0.9:
            file[name] = rng.choice([*changed, *links, *others])
    return buffer.getvalue()


def in_table(content, rng):
    """One column of a Parquet or Arrow file is changed, renamed or removed."""
    is_parquet = content.startswith(b"PAR1")
    if is_parquet:
        table = pq.ParquetFile(io.BytesIO(content)).read(use_threads=False)
    else:
        table = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False))
        table = table.read_all()
    at, other = rng.randrange(table.num_columns), rng.randrange(table.num_columns)
    name, changed = table.column_names[at], table.slice(0, rng.choice([0, 1]))
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        changed = rng.choice(
            [
                lambda: table.set_column(at, name, pa.array(in_tree(table[at].to_pylist(), rng))),
                lambda: table.set_column(at, name, pa.array([rng.choice(VALUES)] * len(table))),
                lambda: table.set_column(at, name, table[other]),
                lambda: table.set_column(other, name, table[other]),
                lambda: table.remove_column(at),
            ]
        )()
    buffer = io.BytesIO()
    with suppress(pa.ArrowException):  # Parquet has no empty structs
        new_writer = pq.ParquetWriter if is_parquet else pa.ipc.new_file
        with new_writer(buffer, changed.schema) as writer:
            writer.write_table(changed)
    return buffer.getvalue()


def anywhere(content, rng):
    """A few bytes are changed in place, for formats whose structure lies all through the file."""
    content = bytearray(content)
    used = [at for at, byte in enumerate(content) if byte]
    for _ in range(rng.choice([1, 2, 8])):
        at = min(rng.choice(used) + rng.choice([0, 0, 1, 3]), len(content) - 1)
        content[at] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
    return bytes(content)


_BY_NAME = {
    r"\.hdf5$": [in_hdf5, anywhere] * 2,
    r"\.(parquet|arrow)$": [in_table, anywhere] * 2,
    r"\.(zip|npz|pth?)$": [in_zip] * 3,
    r"\.npy$": [in_npy] * 2,
    r"\.py$": [in_code] * 6 + [in_words],
    r"\.json$|^data$": [in_json] * 4 + [in_words],
    r"\.toml$": [in_toml, in_toml, in_words],
    r"policy\.safetensors$": [in_policy] * 6,
    r"\.(ya?ml|urdf|csv|dat|smi|g6)$": [in_words] * 4,
}


def mutated(name, content, rng):
    ways = next((ways for pattern, ways in _BY_NAME.items() if re.search(pattern, name)), [])
    if in_zip in ways and not content.startswith(b"PK"):  # torch's older format
        ways = []
    return rng.choice([in_bytes, *ways])(content, rng)
