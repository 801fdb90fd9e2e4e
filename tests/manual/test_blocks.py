"""The manual's quick code blocks run as written, from the wheel. A benchmark runs the slow ones."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from benchmarks.manual import PAGES, Block, blocks_of, build_wheel, run_blocks
from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def quick_blocks(page):
    return [block for block in blocks_of(page) if block.mark != "slow"]


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The environment variables of a wheel that all workers share, and so compile once."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    site = shared / "wheel"
    with FileLock(shared / "wheel.lock"):
        if not site.exists():
            install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index"]
            subprocess.run([*install, "--target", site, build_wheel(shared / "dist")], check=True)
    path = os.pathsep.join(
        [str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    return os.environ | {"PATH": path, "PYTHONPATH": str(site)}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if quick_blocks(page)], ids=lambda page: page.stem
)
def test_a_pages_blocks_run_and_print_no_warning(page, installed):
    said = run_blocks(quick_blocks(page), Path("page"), installed)
    assert "warning" not in said.lower()
    if page == ROOT / "README.md":
        assert "Teacher: teachers/Reacher-v5" in said


def test_the_wheel_holds_the_manual_and_the_examples(installed):
    said = run_blocks([Block("sh", "", "distill manual score --json")], Path("page"), installed)
    assert f"{installed['PYTHONPATH']}/distill/docs/score.md" in said
    for name in ("dog/scene.xml", "dog/policy.pt", "awr.py"):
        assert Path("page/examples", name).read_bytes() == (ROOT / "examples" / name).read_bytes()


def test_a_failing_line_fails_its_page(installed):
    with pytest.raises(RuntimeError, match="exit status 2"):
        run_blocks([Block("sh", "", "distill manual nothing\ntrue")], Path("page"), installed)
