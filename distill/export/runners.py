"""Running an exported file as its users will: in ONNX Runtime, or compiled."""

import ctypes
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Protocol

import numpy as np

from distill.arrays import Array, Floats
from distill.errors import InputError, RunError
from distill.export.c_header import render
from distill.export.onnx_graph import to_onnx
from distill.export.onnx_names import carried, signature_for
from distill.export.onnx_routing import places_in
from distill.export.program import Program
from distill.extras import onnx_runtime
from distill.policies.signature import BATCH, Signature

C_FLAGS = ("-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic")
_TIMING_SECONDS = 0.15
_ZIG_FROM_PIP = [sys.executable, "-m", "ziglang", "cc"]


class OnnxRunner:
    name = "ONNX Runtime"

    def __init__(self, program: Program, signature: Signature | None = None) -> None:
        self.signature = signature or signature_for(program.policy)
        self._places = places_in(self.signature, program.policy)
        called = (*self.signature.observations, self.signature.action)
        self._has_batch = all(BATCH in self.signature.tensors[name].shape for name in called)
        self.model = model = to_onnx(program, self.signature)
        runtime = onnx_runtime("checking an ONNX export")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def act(self, observations: Floats, state: Floats) -> tuple[Array, Floats]:
        if len(state) > 1 and not self._has_batch:
            each_row = map(self.act, observations[:, None], state[:, None])
            actions, state = map(np.vstack, zip(*each_row, strict=True))
            return actions, state
        count, states = len(state), carried(self.signature, state.shape[1])
        names = [self.signature.action, *(each.output for each in states)]
        actions, *after = self.session.run(names, self._feed(observations, state))
        rows = [x.swapaxes(0, x.ndim - 2).reshape(count, -1) for x in after]
        return actions.reshape(count, -1), np.hstack(rows) if rows else state

    def microseconds(self, observations: Floats, state: Floats) -> float:
        feed = self._feed(observations[:1], state[:1])
        return microseconds_per_call(lambda: self.session.run(None, feed))

    def _feed(self, observations: Floats, state: Floats) -> dict[str, Floats]:
        count, sizes = len(state), self.signature.observations
        joined = np.zeros((count, len(self.signature.elements)), np.float32)
        joined[:, self._places] = observations
        parts, feed, start = np.hsplit(joined, np.cumsum(list(sizes.values()))[:-1]), {}, 0
        for name, part in zip(sizes, parts, strict=True):
            tensor = self.signature.tensors[name]
            shape = [n if isinstance(n, int) else count for n in tensor.shape]
            feed[name] = part.reshape(shape).astype(tensor.dtype)
        for each in self.signature.states:
            shape = [count if n == BATCH else n if isinstance(n, int) else 1 for n in each.shape]
            rows = state[:, start : start + each.size]
            start += each.size
            if rows.size:
                rows = rows.reshape(count, *shape[:-2], -1).swapaxes(0, len(shape) - 2)
            feed[each.input] = rows if rows.size else np.zeros(shape, np.float32)
        return feed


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
            np.array(each, self.program.value_dtype, order="C") for each in (observations, state)
        )
        pointers = (ctypes.c_void_p(each.ctypes.data) for each in (observations, state, actions))
        self.library.run(repeats, len(observations), *pointers)
        return actions, state

    def microseconds(self, observations: Array, state: Array) -> float:
        rows, repeats = slice(256), 1 + 200_000 // self.program.weight_bytes
        per_call = microseconds_per_call(lambda: self.act(observations[rows], state[rows], repeats))
        return per_call / (repeats * len(observations[rows]))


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


def microseconds_per_call(function: Callable[[], object]) -> float:
    """The median time of a call, after one call to warm up."""
    function()
    times: list[float] = []
    end = perf_counter() + _TIMING_SECONDS
    while len(times) < 3 or perf_counter() < end:
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return 1e6 * median(times)
