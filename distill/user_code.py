"""Loading code that the user names as `file.py:thing` or `module:thing`."""

import importlib
import importlib.util
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from distill.errors import InputError, did_you_mean

_PREFIX = "_distill_user_"


def names_code(name: str) -> bool:
    return re.fullmatch(r"(.+\.py|\w[\w.]+):[\w./-]+", name) is not None


def anchored(name: str) -> str:
    """The same name, but valid from any working directory."""
    place, _, thing = name.rpartition(":")
    return f"{Path(place).expanduser().resolve()}:{thing}" if place.endswith(".py") else name


def load_module(place: str) -> ModuleType:
    if place.endswith(".py"):
        return _load_file(Path(place).expanduser())
    _make_importable(Path.cwd())
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if not f"{place}.".startswith(f"{error.name}."):
            raise  # one of the module's own imports: the user needs the traceback
        raise InputError(f"there is no module {place}. Install it, or name its file.py.") from None


def load_callable(name: str) -> Any:
    place, _, thing = name.rpartition(":")
    module = load_module(place)
    if not callable(found := getattr(module, thing, None)):
        choices = [key for key, value in vars(module).items() if callable(value)]
        hint = did_you_mean(thing, choices) or " Check the name after the colon."
        raise InputError(f"{place} has no function or class named {thing}.{hint}")
    return found


@contextmanager
def by_value() -> Iterator[None]:
    """Meanwhile, cloudpickle sends a user's file's code itself: no one else has our name for it."""
    import cloudpickle

    modules = [module for name, module in list(sys.modules.items()) if name.startswith(_PREFIX)]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    path = path.resolve()
    name = f"{_PREFIX}{zlib.crc32(f'{path}{path.stat().st_mtime_ns}'.encode()):08x}"
    if name not in sys.modules:
        _make_importable(path.parent)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
