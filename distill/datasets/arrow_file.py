"""Arrow's own file format, as Minari writes it: without compression."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distill.arrays import Array
from distill.datasets.arrow_columns import as_array, columns_of
from distill.datasets.logs import Budget, Kind, Part, refuse_pointer
from distill.errors import InputError
from distill.extras import require

_MAGIC = b"ARROW1\0\0"
# Places in the FlatBuffers tables of Arrow's Message.fbs.
_MESSAGE_HEADER, _BATCH_COMPRESSION = 2, 3


@contextmanager
def open_arrow(path: Path, budget: Budget) -> Iterator[Part]:
    pa = require("pyarrow", "logs", f"reading {path}")
    refuse_pointer(path)
    budget.check(path.stat().st_size)
    content = path.read_bytes()
    if not content.startswith(_MAGIC):
        raise ValueError(f"{path.name} is no Arrow file")
    messages = pa.ipc.MessageReader.open_stream(pa.py_buffer(content).slice(len(_MAGIC)))
    schema, batches = pa.ipc.read_schema(messages.read_next_message()), []
    for message in messages:
        # pyarrow cannot say beforehand how large a compressed batch would become.
        if message.type != "record batch" or _is_compressed(message.metadata.to_pybytes()):
            raise InputError(
                f"{path} is a compressed Arrow file, which distill does not read. "
                "Save it without compression, or as Parquet."
            )
        batches.append(pa.ipc.read_record_batch(message, schema))
        batches[-1].validate(full=True)  # or a damaged offset would be followed out of the file
    yield ArrowPart(str(path), pa.Table.from_batches(batches, schema), budget)


class ArrowPart:
    def __init__(self, place: str, table: Any, budget: Budget) -> None:
        self.place, self.table, self.budget = place, table, budget
        self.columns = columns_of(table.schema)

    def kinds(self) -> dict[str, Kind]:
        return {name: column.kind for name, column in self.columns.items()}

    def read(self, name: str) -> Array:
        self.budget.check(4 * self.table.num_rows)
        array = as_array(self.place, self.columns[name], [self.table], self.budget)
        if self.columns[name].kind == Kind.NUMBERS:
            self.budget.spend(4 * array.size)
        return array


def _is_compressed(message: bytes) -> bool:
    header = _field_at(message, _followed(message, 0), _MESSAGE_HEADER)
    return bool(_field_at(message, _followed(message, header), _BATCH_COMPRESSION))


def _followed(buffer: bytes, at: int) -> int:
    """Where the offset that is stored `at` that place leads."""
    return at + int(struct.unpack_from("<I", buffer, at)[0])


def _field_at(buffer: bytes, table: int, number: int) -> int:
    """Where a FlatBuffers table stores that field, or 0 if it has none."""
    index = table - struct.unpack_from("<i", buffer, table)[0]
    entry = 4 + 2 * number
    if entry >= struct.unpack_from("<H", buffer, index)[0]:
        return 0
    offset = int(struct.unpack_from("<H", buffer, index + entry)[0])
    return table + offset if offset else 0
