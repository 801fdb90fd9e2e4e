"""A program as one C99 header."""

import re
import textwrap
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from distill.arrays import Array, Floats
from distill.errors import InputError
from distill.export.program import INVALID_FROM, BoxOutput, Program
from distill.export.quantise import LEVELS
from distill.maths import tanh

_ACTIVATIONS = {
    "tanh": "NAME_tanh(x)",
    "relu": "x < 0.0f ? 0.0f : x",
    "elu": "x < 0.0f ? expm1f(x) : x",
    "leaky_relu": "x < 0.0f ? 0.01f * x : x",
    "selu": "1.05070099f * (x < 0.0f ? 1.67326324f * expm1f(x) : x)",
    "gelu": "0.5f * x * (1.0f + erff(0.707106781f * x))",
    "silu": "x / (1.0f + expf(-x))",
    "sigmoid": "1.0f / (1.0f + expf(-x))",
}


@dataclass(frozen=True)
class Examples:
    """For the self-test. With memory, they are the first steps of one episode."""

    observations: Floats
    actions: Array
    tolerance: float


def identifier(path: Path, chosen: str | None = None) -> str:
    """The prefix of the header's names: the chosen one, or the file's own as far as C allows."""
    if chosen is not None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", chosen):
            raise InputError(
                f"--name {chosen!r} cannot begin a C identifier. Use ASCII letters, digits and "
                "underscores, starting with a letter, as in left_leg."
            )
        return chosen
    name = re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_")
    return name if name[:1].isalpha() else f"policy_{name}".rstrip("_")


def to_c(program: Program, name: str, examples: Examples) -> str:
    header = render(
        "header.h.j2",
        program,
        name,
        examples=examples,
        activation=_ACTIVATIONS[program.activation].replace("NAME", name),
        tanh=tanh,
        levels=LEVELS,
        invalid_from=INVALID_FROM,
        invalid_bits=int(np.float32(INVALID_FROM).view(np.uint32)),
    )
    return header.replace("@CHECKSUM@", f"{zlib.crc32(header.encode()):#010x}u")


def render(template: str, program: Program, name: str, **values: object) -> str:
    templates = Environment(
        loader=PackageLoader("distill.export", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(number=_number, numbers=_numbers, comment=_comment)
    is_box = isinstance(program.output, BoxOutput)
    returns_action = getattr(program.output, "is_single", False)
    return templates.get_template(template).render(
        p=program,
        name=name,
        NAME=name.upper(),
        is_box=is_box,
        returns_action=returns_action,
        action_type="float" if is_box else "int",
        **values,
    )


def _number(value: float) -> str:
    """The shortest literal that gives back the same float."""
    return f"{np.float32(value)!s}f"


def _numbers(array: Array) -> str:
    array = np.asarray(array)
    words = map(_number if array.dtype.kind == "f" else str, array.ravel().tolist())
    body = textwrap.fill(
        ", ".join(words),
        96,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
    )
    return f"[{array.size}] = {{\n{body}\n}}"


def _comment(text: object) -> str:
    """A user's text, unable to end the comment or to form a trigraph."""
    return re.sub(r"[^A-Za-z0-9 .,:()\[\]=/+-]", "_", str(text))
