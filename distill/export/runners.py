"""Compiling a header, and running it on this machine."""

import ctypes
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import numpy as np

from distill.arrays import Array, Floats
from distill.errors import InputError, RunError
from distill.export.c_header import render
from distill.export.program import Program
from distill.export.timing import microseconds_per_call

C_FLAGS = ("-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic")
_ZIG_FROM_PIP = [sys.executable, "-m", "ziglang", "cc"]


class CRunner:
    def __init__(self, compiler: list[str], header: str, program: Program, name: str) -> None:
        called = "zig" if compiler == _ZIG_FROM_PIP else Path(compiler[0]).name
        self.name, self.program = f"C ({called} -O2)", program
        sources = {"policy.h": header, "run.c": render("harness.c.j2", program, name)}
        self.library = _load_compiled(compiler, sources)

    def passes_self_test(self) -> bool:
        return bool(self.library.self_test() == 0)

    def act(self, observations: Array, state: Array, repeats: int = 1) -> tuple[Array, Array]:
        """The program's own function, which for an integer one takes and gives integers."""
        actions = np.empty((len(observations), self.program.action_size), self.program.action_dtype)
        observations, state = (
            np.array(each, self.program.value_dtype, order="C")
            for each in (self.program.as_inputs(observations), state)
        )
        pointers = (ctypes.c_void_p(each.ctypes.data) for each in (observations, state, actions))
        self.library.run(repeats, len(observations), *pointers)
        return actions, state

    def microseconds(self, observations: Array, state: Array) -> float:
        rows, repeats = slice(256), 1 + 200_000 // self.program.weight_bytes
        per_call = microseconds_per_call(lambda: self.act(observations[rows], state[rows], repeats))
        return per_call / (repeats * len(observations[rows]))


class CController:
    """The controller of a header that has been compiled."""

    def __init__(self, header: CRunner) -> None:
        self.name, self.header = f"the controller in {header.name}", header
        self.state_size: int = header.library.controller_bytes() // 4  # any int16_t lie in floats

    def control(self, readings: Floats, state: Floats, repeats: int = 1) -> tuple[Floats, Floats]:
        targets = np.empty((len(readings), 2 * self.header.program.action_size), np.float32)
        readings, state = (np.array(each, np.float32, order="C") for each in (readings, state))
        pointers = (ctypes.c_void_p(each.ctypes.data) for each in (readings, state, targets))
        self.header.library.control(repeats, len(readings), *pointers)
        return targets, state

    def microseconds(self, readings: Floats) -> float:
        state = np.zeros((len(readings), self.state_size), np.float32)
        repeats = 1 + 200_000 // self.header.program.weight_bytes
        per_call = microseconds_per_call(lambda: self.control(readings, state, repeats))
        return per_call / (repeats * len(readings))


class Runner(Protocol):
    """Plays an exported file."""

    def act(self, observations: Floats, state: Floats) -> tuple[Array, Array]:
        """Flat actions [batch, m], and the next state."""


def find_compiler() -> list[str] | None:
    """The first of $CC and the usual names whose code runs here: $CC may be a cross-compiler."""
    compilers = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"], ["zig", "cc"]]
    if find_spec("ziglang"):
        compilers.append(_ZIG_FROM_PIP)
    for words in filter(None, compilers):
        with suppress(OSError, RunError):
            _load_compiled(words, {"run.c": "#include <stdint.h>\nint one(void) { return 1; }\n"})
            return words
    return None


def require_compiler() -> None:
    if find_compiler() is None:
        raise InputError(
            "a header is compiled and run before it is written, and there is no C compiler for "
            "this machine. Install gcc or clang, name one in CC, or: pip install ziglang"
        )


def _load_compiled(compiler: list[str], sources: dict[str, str]) -> ctypes.CDLL:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        command = [*compiler, *C_FLAGS, "-shared", "-fPIC", "run.c", "-o", "run.so"]
        built = subprocess.run(
            command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
        )
        if built.returncode:
            raise RunError(f"{compiler[0]} could not compile the header:\n{built.stderr[:2000]}")
        return ctypes.CDLL(str(Path(folder, "run.so")))
