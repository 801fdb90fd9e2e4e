"""The columns of an Arrow table, which is also what a Parquet file is read into."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from distill.arrays import Array
from distill.datasets import pictures
from distill.datasets.logs import MAX_COLUMNS, MAX_DEPTH, Budget, Kind
from distill.errors import InputError


class ArrowColumn(NamedTuple):
    keys: tuple[str, ...]  # the table's column, and then the fields of structs within it
    kind: Kind


def columns_of(schema: Any) -> dict[str, ArrowColumn]:
    columns = {"/".join(each.keys): each for each in _columns(schema, ())}
    if len(columns) > MAX_COLUMNS:
        raise ValueError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
    return columns


def as_array(place: str, column: ArrowColumn, tables: Sequence[Any], budget: Budget) -> Array:
    """The column's rows in these tables, one table after another."""
    place = f"{place}: {'/'.join(column.keys)}"
    chunks = [
        _field(chunk, column.keys[1:])
        for table in tables
        for chunk in table.column(column.keys[0]).chunks
        if len(chunk)
    ]
    if column.kind == Kind.PICTURES:
        return pictures.decode(place, _files(chunks), sum(map(len, chunks)), budget)
    if column.kind != Kind.NUMBERS:
        raise InputError(f"{place} must hold numbers, a row a step.")
    arrays = [_numbers(place, chunk) for chunk in chunks]
    if len({array.shape[1:] for array in arrays}) > 1:
        raise _ragged(place)
    return np.concatenate(arrays) if arrays else np.zeros(0)


def _columns(fields: Iterable[Any], above: tuple[str, ...]) -> Iterator[ArrowColumn]:
    import pyarrow as pa

    if len(above) > MAX_DEPTH:
        raise ValueError(f"its columns are nested more than {MAX_DEPTH} deep")
    for field in fields:
        keys, stored = (*above, field.name), _stored_type(field.type)
        if not pa.types.is_struct(stored):
            yield ArrowColumn(keys, _kind(stored))
            continue
        # How Hugging Face's data sets store a picture, and LeRobot's first ones a video's frame.
        names = {each.name for each in stored}
        if names == {"bytes", "path"}:
            yield ArrowColumn(keys, Kind.PICTURES)
        elif names == {"path", "timestamp"}:
            yield ArrowColumn(keys, Kind.VIDEO)
        else:
            yield from _columns(stored, keys)


def _kind(stored: Any) -> Kind:
    import pyarrow as pa

    if pa.types.is_binary(stored) or pa.types.is_large_binary(stored):
        return Kind.PICTURES
    while _is_list(stored):
        stored = _stored_type(stored.value_type)
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
    return Kind.NUMBERS if any(test(stored) for test in tests) else Kind.OTHER


def _is_list(stored: Any) -> bool:
    import pyarrow as pa

    return isinstance(stored, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _stored_type(declared: Any) -> Any:
    """An extension type, such as a tensor, is read as the lists that store it."""
    return getattr(declared, "storage_type", declared)


def _field(chunk: Any, keys: Sequence[str]) -> Any:
    import pyarrow.compute as pc

    chunk = getattr(chunk, "storage", chunk)
    return _field(pc.struct_field(chunk, [keys[0]]), keys[1:]) if keys else chunk


def _files(chunks: Sequence[Any]) -> Iterator[bytes | None]:
    import pyarrow as pa

    for chunk in chunks:
        for file in _field(chunk, ["bytes"]) if pa.types.is_struct(chunk.type) else chunk:
            yield file.as_py()


def _numbers(place: str, values: Any) -> Array:
    shape = [len(values)]
    while _is_list(values.type) and not values.null_count:
        lengths = values.value_lengths().to_numpy()
        if not len(lengths) or (lengths != lengths[0]).any():
            raise _ragged(place)
        shape.append(int(lengths[0]))
        values = _field(values.flatten(), ())
    if values.null_count:
        raise InputError(f"{place} has missing values. Mend or delete those rows.")
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def _ragged(place: str) -> InputError:
    return InputError(f"{place} has rows of different lengths. Save the same number in each.")
