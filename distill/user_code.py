"""Loading code that the user names as `file.py:attribute` or `module:attribute`."""

import importlib
import importlib.util
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from distill.errors import InputError, did_you_mean
from distill.fingerprints import fingerprint, own_name
from distill.torch_defaults import callers_defaults

_PREFIX = "_distill_user_"
_FROM_PYTHON = "<python "
_USUAL_NAMES = ("loss", "network")
given: dict[str, Any] = {}  # the objects that settings name, where a user passed them from Python


def is_code_reference(name: str) -> bool:
    return re.fullmatch(r"(.+\.py|\w[\w.]+):[\w./-]+", name) is not None


def is_function_name(name: str) -> bool:
    return is_code_reference(name) or name.startswith(_FROM_PYTHON)


def short_name(name: str) -> str:
    """The function's own name; or its file's, if that says more."""
    if name.startswith(_FROM_PYTHON):
        return name.removeprefix(_FROM_PYTHON).rpartition(" ")[0]
    file, _, function = name.rpartition(":")
    return Path(file).stem if file.endswith(".py") and function in _USUAL_NAMES else function


def named(value: Any) -> Any:
    """A function or a class as a name that `load_callable` finds in this process; else as it is."""
    if not callable(value):
        return value
    name = f"{_FROM_PYTHON}{own_name(value)} {fingerprint(value)}>"
    given[name] = value
    return name


def file_of(name: str) -> str:
    """The file in `file.py:attribute`. Any other name is returned as it is."""
    file = name.rpartition(":")[0]
    return file if file.endswith(".py") and is_code_reference(name) else name


def absolute_name(name: str) -> str:
    """`name` with its file's path made absolute, so that it holds in any working directory."""
    file, _, attribute = name.rpartition(":")
    return f"{Path(file).expanduser().resolve()}:{attribute}" if file.endswith(".py") else name


@callers_defaults()  # the user's file may set torch's default device as it is imported
def load_module(location: str) -> ModuleType:
    if location.endswith(".py"):
        return _load_file(Path(location).expanduser())
    _make_importable(Path.cwd())
    try:
        return importlib.import_module(location)
    except ModuleNotFoundError as error:
        if not f"{location}.".startswith(f"{error.name}."):
            raise  # an import inside the module failed: the user needs the traceback
        raise InputError(
            f"there is no module {location}. Install it, or name its file.py."
        ) from None


def load_callable(name: str, or_else: Callable[[Any], bool] = callable) -> Any:
    """The function or class with that name, or another object that `or_else` accepts."""
    if name in given:
        return given[name]
    if name.startswith(_FROM_PYTHON):
        raise InputError(f"{short_name(name)} was a Python object. Pass it again, from Python.")
    location, _, attribute = name.rpartition(":")
    module = load_module(location)
    found = getattr(module, attribute, None)
    if not (callable(found) or or_else(found)):
        callables = [key for key, value in vars(module).items() if callable(value)]
        hint = did_you_mean(attribute, callables) or " Check the name after the colon."
        raise InputError(f"{location} has no function or class named {attribute}.{hint}")
    return found


@contextmanager
def by_value() -> Iterator[None]:
    """Make cloudpickle embed the code of users' files, which other processes cannot import."""
    import cloudpickle

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith(_PREFIX):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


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
