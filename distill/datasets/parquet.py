"""Parquet files, of which only the columns that are used are unpacked."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distill.arrays import Array
from distill.datasets.arrow_columns import as_array, columns_of
from distill.datasets.logs import Budget, Kind, Log, Part, refuse_pointer
from distill.extras import require
from distill.files import reading

FORMAT = "a Parquet file"
MAGIC, SUFFIXES = b"PAR1", (".parquet", ".pq")


def parquet_log(path: Path, files: Sequence[Path]) -> Log:
    budget = Budget(path, files)

    def parts() -> Generator[Part, None, None]:
        for file in files:
            with open_parquet(file, budget) as part:
                yield part

    return Log(path, FORMAT, parts, budget)


@contextmanager
def open_parquet(path: Path, budget: Budget) -> Iterator[Part]:
    parquet = require("pyarrow.parquet", "logs", f"reading {path}")
    refuse_pointer(path)
    # Given a name, pyarrow would take some for addresses.
    with reading(path, FORMAT), path.open("rb") as source:
        declared = parquet.ParquetFile(source)
        # As a dictionary, a picture that a million rows repeat is unpacked once.
        blobs = [each.path for each in declared.schema if each.physical_type == "BYTE_ARRAY"]
        file = parquet.ParquetFile(
            source, metadata=declared.metadata, read_dictionary=blobs, pre_buffer=False
        )
        yield ParquetPart(str(path), file, declared.schema_arrow, budget)


class ParquetPart:
    def __init__(self, place: str, file: Any, schema: Any, budget: Budget) -> None:
        self.place, self.file, self.budget = place, file, budget
        self.columns = columns_of(schema)

    def kinds(self) -> dict[str, Kind]:
        return {name: column.kind for name, column in self.columns.items()}

    def read(self, name: str) -> Array:
        column = self.columns[name]
        leaves = [
            leaf
            for leaf, keys in enumerate(self.file.reader.column_paths)
            if tuple(keys[: len(column.keys)]) == column.keys
        ]
        tables = []
        for group in range(self.file.num_row_groups):
            self._spend(group, leaves)
            tables.append(self.file.reader.read_row_group(group, leaves, use_threads=False))
        return as_array(self.place, column, tables, self.budget)

    def _spend(self, group: int, leaves: Sequence[int]) -> None:
        # Asking pyarrow about a damaged column aborts the process. Reading no rows of it raises.
        next(self.file.reader.iter_batches(0, [group], leaves, use_threads=False), None)
        declared = self.file.metadata.row_group(group)
        for chunk in map(declared.column, leaves):
            width = 8 if chunk.physical_type in ("DOUBLE", "INT64") else 4
            count = max(chunk.num_values, declared.num_rows)
            self.budget.spend(max(width * count, chunk.total_uncompressed_size, 0))
