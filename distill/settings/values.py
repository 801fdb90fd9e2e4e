"""Values as people type them, turned into what a setting's type asks for."""

import re
import tomllib
from collections.abc import Mapping
from decimal import Decimal
from os import PathLike, fspath
from typing import Any

import tomlkit
from msgspec import inspect

from distill import user_code
from distill.errors import InputError
from distill.settings.schema import LOSSES, OWN_CODE

_COUNT = re.compile(r"([+-]?\d+(?:_\d+)*(?:\.\d+)?(?:e\+?\d{1,2})?)\s*([km]?)", re.IGNORECASE)
_MULTIPLIERS = {"": 1, "k": 1_000, "m": 1_000_000}
_ALIASES = {"forward": "ts", "reverse": "st"}


def parse_count(text: str, name: str) -> int:
    """A whole number written as 1000000, 1_000_000, 1e6, 1M or 500k."""
    match = _COUNT.fullmatch(text.strip())
    if match:
        count = Decimal(match[1]) * _MULTIPLIERS[match[2].lower()]
        if count == int(count):
            return int(count)
    raise InputError(f"{name} must be a whole number such as 500000, 500k or 1e6, not {text!r}.")


def parse_bytes(text: str, name: str) -> int:
    """As chips' data sheets have it, K and KB are 1,024 bytes. Only kB is 1,000."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,6})?)\s*(([km]i?)?b?)", text.strip(), re.IGNORECASE)
    if match:
        unit = 1000 if match[2] == "kB" else 1024 ** " km".index((match[3] or " ")[0].lower())
        return int(Decimal(match[1]) * unit)
    raise InputError(f"{name} must be a size such as 8KB or 8192, not {text!r}.")


def coerce(value: Any, expected: inspect.Type, name: str) -> Any:
    """`value` in the expected type where its meaning is clear; else as it is, to be refused."""
    if isinstance(value, PathLike):
        value = fspath(value)
    elif hasattr(value, "tolist"):  # NumPy's scalars and arrays
        value = value.tolist()
    match expected, value:
        case _, str() if name.endswith("shrink.flash"):
            return parse_bytes(value, name)
        case _, _ if name.endswith(OWN_CODE):
            return _loss_or_code(value)
        case inspect.IntType(), str():
            return parse_count(value, name)
        case inspect.IntType(), float() if value.is_integer():
            return int(value)
        case inspect.FloatType(), str():
            try:
                return float(value)
            except ValueError:
                return value
        case inspect.UnionType(types=types), _:
            for each in types:
                value = coerce(value, each, name)
        case inspect.BoolType(), str():
            return {"true": True, "false": False}.get(value.strip().lower(), value)
        case inspect.LiteralType(), str():
            word = value.strip().lower()
            return _ALIASES.get(word, word) if word not in expected.values else word
        case inspect.VarTupleType(item_type=inspect.IntType()), _:
            return _widths(value, name)
        case inspect.VarTupleType(item_type=inspect.FloatType()), _:
            if isinstance(value, str):
                value = toml_value(f"[{value.strip().strip('[]()')}]")
            return [value] if isinstance(value, int | float) else value
        case inspect.VarTupleType(), str():
            listed = toml_value(value)
            return listed if isinstance(listed, list) else [listed]
        case inspect.VarTupleType(item_type=inspect.UnionType()), list() | tuple():
            return list(map(_with_paths_as_text, value))
        case inspect.DictType(), str():
            return toml_value(value)
        case inspect.DictType(value_type=inspect.StrType()), Mapping():
            return {
                key: _loss_or_code(item) if key == "network" else _as_typed(item)
                for key, item in value.items()
            }
    return value


def _loss_or_code(value: Any) -> Any:
    if not isinstance(value, str):
        return user_code.named(value)
    word = value.strip()
    return word.lower() if word.lower() in LOSSES else user_code.absolute_name(word)


def _with_paths_as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_paths_as_text(item) for key, item in value.items()}
    return fspath(value) if isinstance(value, PathLike) else value


def _as_typed(value: Any) -> str:
    """As it would be written after an equals sign on the command line."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value).strip()


def _widths(value: Any, name: str) -> Any:
    if isinstance(value, str):
        if not re.fullmatch(r"[\[(]?\s*(\d{1,9}\s*,\s*)*(\d{1,9}\s*)?[\])]?", value.strip()):
            raise InputError(f"{name} must be widths such as 64,64 (or 0), not {value!r}.")
        value = [int(width) for width in re.findall(r"\d+", value)]
    elif isinstance(value, int):
        value = [value]
    return [] if value in ([0], (0,)) else value


def toml_value(text: str) -> Any:
    """What `text` would mean in a TOML file; a bare word stays text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return {"True": True, "False": False}.get(text, text)


def inline_toml(value: Any) -> str:
    """`value` as it is written after the equals sign of --set."""
    table = tomlkit.inline_table()
    table["value"] = "" if value is None else value
    return tomlkit.item(table.item("value")).as_string()
