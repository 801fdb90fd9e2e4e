"""Every code block of the README and the manual, and each example of --help, from the wheel."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import header, row, selected
from distill.cli.usage import example
from distill.settings.flags import Command

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FILE_NAME = re.compile(r"(?:#|//) (\w+\.\w+)\n")
_PROGRAMS = {"sh": ("bash", "-e", "-c"), "python": ("python", "-c")}
_EXTRAS = "graphs,onnx,target,video"


class Block(NamedTuple):
    language: str
    mark: str  # "slow", "checkout" or none
    text: str


def blocks_of(page):
    found = re.findall(r"^```(\w*) ?(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [Block(*each) for each in found if each[0] != "text" and each[1] != "checkout"]


def build_wheel(folder):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    return next(Path(folder).resolve().glob("*.whl"))


def run_blocks(blocks, folder, environment):
    """In order, in a new folder with the examples. Gives all that they printed."""
    folder.mkdir()
    said = ""
    for block in [Block("sh", "", "distill examples"), *blocks]:
        named = _FILE_NAME.match(block.text)
        if named:
            (folder / named[1]).write_text(block.text)
            continue
        command = [*_PROGRAMS[block.language], block.text]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        said += f"{block.text}\n{done.stdout}{done.stderr}\n"
        if done.returncode:
            raise RuntimeError(f"exit status {done.returncode} from:\n{said}")
    return said


def main():
    subprocess.check_call([sys.executable, "-m", "venv", "venv"])
    install = ["venv/bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"]
    subprocess.check_call([*install, f"{build_wheel('dist')}[{_EXTRAS}]"])
    environment = os.environ | {"PATH": f"{Path('venv/bin').resolve()}:{os.environ['PATH']}"}
    environment.pop("PYTHONPATH", None)

    scripts = {str(page.relative_to(ROOT)): blocks_of(page) for page in PAGES}
    graphs = "distill train-teacher --algo gcpn --steps 1k --out teachers/graphs"
    scripts["--help"] = [Block("sh", "", text) for text in (graphs, *map(example, Command))]
    header("Page", "Blocks", "Seconds", "Result")
    failures = []
    for name, blocks in scripts.items():
        if blocks and selected(name):
            folder, started = Path(name.replace("/", "-").strip("-")), time.perf_counter()
            try:
                said = run_blocks(blocks, folder, environment)
            except RuntimeError as error:
                said = str(error)
                failures.append(said)
            (folder / "output.txt").write_text(said)
            seconds = time.perf_counter() - started
            row(name, len(blocks), f"{seconds:.0f}", "failed" if said in failures else "ran")
    if failures:
        sys.exit("\n".join(failures))
