"""With several teachers, errors and warnings begin with the name of the case that they concern."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from distill.errors import InputError, RunError

_current: ContextVar[str] = ContextVar("case", default="")


@contextmanager
def naming_case(name: str) -> Iterator[None]:
    """Begin any error inside with the case's name, if it has one."""
    is_named_already = name == _current.get()
    token = _current.set(name)
    try:
        yield
    except (InputError, RunError) as error:
        if not is_named_already:
            error.args = (with_case_name(str(error)),)
        raise
    finally:
        _current.reset(token)


def with_case_name(message: str) -> str:
    """The message, after the name that `naming_case` was given."""
    name = _current.get()
    return f"{name}: {message}" if name else message
