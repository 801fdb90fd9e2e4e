import gc
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings
from threadpoolctl import threadpool_limits

import distill
from distill.cli.main import app
from distill.cpus import thread_count
from distill.export.building import quantising
from tests.helpers import QUICK, ROOT

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import ONNX Runtime themselves
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def share_of_the_cores():
    """Each xdist worker takes its share of the cores, unless a test asks for more threads."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    share = thread_count(0, workers)
    torch.set_num_threads(share)
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(share):
        patch.setenv("OMP_NUM_THREADS", str(share))  # for the programs that tests start
        patch.setattr(
            "distill.training.engine.thread_count",
            lambda requested, sharers: thread_count(requested, sharers * workers),
        )
        yield


def pytest_collection_finish():
    """The imports have made a million lasting objects, which need no searching for garbage."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    monkeypatch.setattr("distill.export.timing._TIMING_SECONDS", 0.005)


@pytest.fixture(autouse=True)
def brief_fits(request, monkeypatch):
    """Searches, diagnoses and exports train networks on the side. Few tests need good ones."""
    if request.node.get_closest_marker("full_fits"):
        return
    monkeypatch.setattr("distill.search.proposing._UPDATES", 300)
    monkeypatch.setattr("distill.diagnosis.evidence._UPDATES", 200)
    monkeypatch.setattr("distill.diagnosis.confusion._UPDATES", 200)
    monkeypatch.setitem(quantising._TRAINING, "steps", 2048)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # loading a user's file adds its folder


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        assert self.status == 2, self.out + self.err
        assert all(word in self.err for word in words), self.err
        assert "Traceback" not in self.err


@pytest.fixture
def cli():
    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return Finished(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture(scope="session")
def teacher_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("teacher") / "run"
    return distill.train_teacher("Reacher-v5", steps=1024, out=out, settings=QUICK)


@pytest.fixture(scope="session")
def student_runs(tmp_path_factory):
    """Two seeds of each KL."""
    folder = tmp_path_factory.mktemp("students")
    return {
        (kl, seed): distill.train_student(
            "pretrained:Reacher-v5",
            kl=kl,
            seed=seed,
            steps=1024,
            out=folder / f"{kl}{seed}",
            settings=QUICK,
        )
        for kl in ("ts", "st")
        for seed in (0, 1)
    }


@pytest.fixture(scope="session")
def shared():
    """Other people's agents and data, which the project holds no copy of."""
    folder = Path(os.environ.get("DISTILL_SHARED", ROOT.parent / "shared"))
    if not (folder / "teachers").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {folder}; set DISTILL_SHARED")
    return folder
