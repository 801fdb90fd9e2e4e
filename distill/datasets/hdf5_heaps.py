"""A check of an HDF5 file's global heaps, which hold its texts and its arrays of varying length.

The HDF5 library loops for ever, and cannot be interrupted, on a heap with an entry of no size.
"""

import mmap
from functools import lru_cache
from pathlib import Path
from typing import Any

_SIGNATURE = b"GCOL\x01\0\0\0"
_HEADER = 16  # the bytes before a heap's entries, and before each one's data; a size is at 8


def check_heaps(file: Any) -> None:
    """Call it with the h5py.File before reading anything of varying length."""
    path = Path(file.filename).resolve()
    _check(path, path.stat().st_mtime_ns, file.id.get_create_plist().get_sizes()[1])


@lru_cache(maxsize=1)  # every episode of a file asks
def _check(path: Path, modified: int, size_width: int) -> None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:

        def size_at(header: int) -> int:
            return int.from_bytes(content[header + 8 : header + 8 + size_width], "little")

        heap = content.find(_SIGNATURE)
        while heap >= 0:
            entry, end = heap + _HEADER, min(heap + size_at(heap), len(content))
            while entry + _HEADER <= end:
                size = size_at(entry)
                is_free_space = content[entry : entry + 2] == b"\0\0"  # which counts its header
                entry += size if is_free_space else _HEADER + size + -size % 8
                if (is_free_space and size < _HEADER) or entry > end:
                    raise ValueError(f"the heap at byte {heap:,} of {path.name} is broken")
            heap = content.find(_SIGNATURE, entry)
