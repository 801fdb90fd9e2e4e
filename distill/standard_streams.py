"""Keeping encoding errors and closed pipes on stdout and stderr from ending a run."""

import io
import os
import sys
from pathlib import Path
from typing import Any


def protect_standard_streams() -> None:
    """A character that the encoding lacks becomes "?", and output to a closed pipe is dropped."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
            setattr(sys, name, _IgnoreBrokenPipe(stream))


class _IgnoreBrokenPipe:
    """A proxy for the stream itself, so that it also covers prints by a user's environment."""

    def __init__(self, stream: io.TextIOWrapper) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except BrokenPipeError:
            self._send_to_null()
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            self._send_to_null()

    def _send_to_null(self) -> None:
        with Path(os.devnull).open("wb") as null:
            os.dup2(null.fileno(), self._stream.fileno())
