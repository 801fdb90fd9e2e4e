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
from distill.export.controller.c_emitters import ControllerCTarget
from distill.export.controller.program import ControllerProgram
from distill.export.controller.wording import elements_in, limits_in_turn, term_meanings
from distill.export.integer.c_emitters import IntegerCTarget
from distill.export.integer.program import IntegerProgram
from distill.export.operations import INVALID_FROM
from distill.export.program import Program
from distill.maths import tanh
from distill.names import as_macro, names_of

_TABLE = re.compile(r"static const (\w+) [$\w]+\[(\d+)][^=]*\$\$ROM")
_BYTES_ON_AVR = {"int8_t": 1, "uint8_t": 1, "int16_t": 2, "int": 2, "int32_t": 4, "float": 4}


@dataclass(frozen=True)
class SelfTestExamples:
    """What a header's self-test checks. With memory, these are one episode's first steps."""

    observations: Array
    actions: Array
    tolerance: float


@dataclass(frozen=True)
class WithSelfTest:
    controller: ControllerProgram
    steps: SelfTestExamples  # of one episode: its readings, and its targets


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


def to_c(
    program: Program, name: str, examples: SelfTestExamples, robot: WithSelfTest | None = None
) -> str:
    is_integer, policy = isinstance(program, IntegerProgram), program.policy
    target, names = (
        IntegerCTarget() if is_integer else CTarget(),
        names_of(policy.observation_space),
    )
    observed = target.emit(program.interface.before(policy), Vector("obs[i]", program.inputs))
    target.emit(program.operations, observed)
    values: dict[str, object] = {"c": None, "definitions": "\n".join(target.definitions.values())}
    if robot:
        around, elements = ControllerCTarget(target.definitions), program.interface.elements
        around.whole(robot.controller, program)
        values = {
            "c": robot.controller,
            "steps": robot.steps,
            "definitions": "\n".join(around.definitions.values()),
            "control_body": "\n".join(around.body),
            "elements": elements_in(robot.controller.robot, elements),
            "term_meanings": term_meanings(robot.controller.robot, elements),
            "limits": list(limits_in_turn(robot.controller.robot)),
            "places": set(program.interface.places(policy)),
        }
    header = render(
        "integer/header.h.j2" if is_integer else "header.h.j2",
        program,
        name,
        examples=examples,
        observed=observed.element,
        body="\n".join(target.body),
        observations=outline(policy.observation_space),
        observation_names=[names[i] for i in program.interface.elements if names],
        action_names=names_of(policy.action_space),
        **values,
    )
    table_bytes = sum(_BYTES_ON_AVR[kind] * int(size) for kind, size in _TABLE.findall(header))
    header = header.replace("@TABLE_BYTES@", str(table_bytes))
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
        number=number,
        constant_array=constant_array,
        comment=_comment,
        as_macro=as_macro,
        rate=_rate,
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


def _rate(hz: float) -> str:
    return str(round(hz)) if hz == round(hz) else number(hz)


def _comment(text: object) -> str:
    """A user's text, made safe for a C comment: it cannot end one, or form a trigraph.

    Letters of any script stay. Other characters are written as in a URL, so names stay distinct.
    """
    unsafe = r"[^\w .,:;'()\[\]<>=/+-]"
    return re.sub(unsafe, lambda found: quote(found[0], errors="replace"), str(text))
