"""python -m benchmarks [NAME ...]: print each benchmark's table in Markdown."""

import os
import platform
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.metadata import version

from distill.cpus import available_cpus

NAMES = (
    "startup",
    "speed",
    "dagger",
    "returns",
    "pretrained",
    "faults",
    "fuzz",
    "students",
    "experiments",
    "scaling",
    "zoo",
    "shrink",
    "robots",
    "check",
    "robust",
    "ground",
    "microcontrollers",
    "shipping",
    "teachers",
    "simulators",
    "memory",
    "images",
    "logs",
    "losses",
    "finetune",
    "methods",
    "runners",
    "motion",
    "graphs",
    "ranks",
    "manual",
)

names = sys.argv[1:] or NAMES
if unknown := set(names) - set(NAMES):
    sys.exit(f"unknown benchmark {', '.join(unknown)}; choose from {', '.join(NAMES)}")
if len(names) > 1:
    # A process each: a child's peak memory starts from its parent's.
    sys.exit(max(subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in names))

module = import_module(f"benchmarks.{names[0]}")
packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "mujoco"))
print(
    f"\n## {names[0]}\n\n{module.__doc__}\n{available_cpus()} × {platform.machine()}, {packages}\n"
)
# BENCH_OUT keeps the runs, to look at afterwards.
with tempfile.TemporaryDirectory() as folder:
    os.chdir(os.environ.get("BENCH_OUT", folder))
    module.main()
