"""A program as one C99 header."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from distill.arrays import Array
from distill.envs.spaces import outline
from distill.errors import InputError
from distill.export.c_code import Vector, constant_array, number
from distill.export.c_emitters import CTarget
from distill.export.integer.c_emitters import IntegerCTarget
from distill.export.integer.program import IntegerProgram
from distill.export.operations import INVALID_FROM
from distill.export.program import Program
from distill.maths import tanh
from distill.names import as_macro, names_of


@dataclass(frozen=True)
class SelfTestExamples:
    """What a header's self-test checks. With memory, these are one episode's first steps."""

    observations: Array
    actions: Array
    tolerance: float


def identifier(path: Path, chosen: str | None = None) -> str:
    """The prefix of a header's names: the chosen one, or the file's name as a C identifier."""
    if chosen is not None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", chosen):
            raise InputError(
                f"--name {chosen!r} cannot begin a C identifier. Use ASCII letters, digits and "
                "underscores, starting with a letter, as in left_leg."
            )
        return chosen
    name = re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_")
    return name if name[:1].isalpha() else f"policy_{name}".rstrip("_")


def to_c(program: Program, name: str, examples: SelfTestExamples) -> str:
    is_integer = isinstance(program, IntegerProgram)
    target = IntegerCTarget() if is_integer else CTarget()
    target.emit(program.operations, Vector("obs[i]", program.policy.observed))
    header = render(
        "integer/header.h.j2" if is_integer else "header.h.j2",
        program,
        name,
        examples=examples,
        definitions="\n".join(target.definitions.values()),
        body="\n".join(target.body),
        observations=outline(program.policy.observation_space),
        observation_names=program.policy.observed_names,
        action_names=names_of(program.policy.action_space),
    )
    header = header.replace("@FUNCTIONS@", _functions_called_by(header, program))
    header = header.replace("$$", f"{name.upper()}_").replace("$", f"{name}_")
    return header.replace("@CHECKSUM@", f"{zlib.crc32(header.encode()):#010x}u")


def render(template: str, program: Program, name: str, **values: object) -> str:
    templates = Environment(
        loader=PackageLoader("distill.export", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(
        number=number, constant_array=constant_array, comment=_comment, as_macro=as_macro
    )
    values |= {"policy": program.policy, "tanh": tanh, "invalid_from": INVALID_FROM}
    values |= {"invalid_bits": int(np.float32(INVALID_FROM).view(np.uint32))}
    return templates.get_template(template).render(values, p=program, name=name, NAME=name.upper())


def _functions_called_by(code: str, program: Program) -> str:
    needed: list[str] = []
    for function in reversed(render("functions.h.j2", program, "").strip().split("\n\n")):
        call = re.findall(r"\$\w+\(", function)[0]
        if any(call in each for each in (code, *needed)):
            needed.insert(0, function)
    return "\n\n".join(needed)


def _comment(text: object) -> str:
    """A user's text, made safe for a C comment: it cannot end one, or form a trigraph.

    Letters of any script stay. Other characters are written as in a URL, so names stay distinct.
    """
    unsafe = r"[^\w .,:;'()\[\]<>=/+-]"
    return re.sub(unsafe, lambda found: quote(found[0], errors="replace"), str(text))
