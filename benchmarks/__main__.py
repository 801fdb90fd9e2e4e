"""python -m benchmarks [NAME ...]: print each benchmark's table in Markdown."""

import os
import platform
import sys
import tempfile
from importlib import import_module
from importlib.metadata import version

from distill.cpus import available_cpus

NAMES = ("startup", "speed", "reacher", "students", "scaling")

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"unknown benchmark {', '.join(unknown)}; choose from {', '.join(NAMES)}")
packages = ("torch", "numba", "mujoco", "gymnasium", "stable-baselines3")
print(
    f"{available_cpus()} × {platform.machine()},", ", ".join(f"{p} {version(p)}" for p in packages)
)
modules = {name: import_module(f"benchmarks.{name}") for name in sys.argv[1:] or NAMES}
for name, module in modules.items():
    print(f"\n## {name}\n\n{module.__doc__}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        module.main()
