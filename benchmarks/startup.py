"""Seconds for a whole process. A first run has no compiled kernels, as after installing."""

import os
import tempfile
from unittest.mock import patch

from benchmarks.common import header, job, row, run, spread


def first_and_second(*command):
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        return [job(*command, "--steps", 1).seconds for _ in range(2)]


def main():
    header("Command", "Seconds", "More for the first run")
    row("`--help`", spread((run("--help").seconds for _ in range(9)), ".2f"), "")
    for command in ("train-teacher", "student"):
        pairs = [first_and_second(command) for _ in range(3)]
        row(
            f"`{command}`, one iteration",
            spread((second for _, second in pairs), ".1f"),
            spread((first - second for first, second in pairs), ".1f"),
        )
