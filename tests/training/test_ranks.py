"""Real processes on the loopback interface."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import distill
from distill.seeds import SELECTION_SEED
from distill.storage import load_tree
from distill.training.distributed.launch import Launch
from tests.helpers import QUICK, QUICK_FLAGS, ROOT, Counter, assert_same_run, crash_at, spawn
from tests.training import on_ranks

ENDLESS = ["--steps", "1e9", "--set", "log.checkpoint_seconds=0", "--out", "run", *QUICK_FLAGS]


@pytest.fixture
def started():
    """Whatever a test leaves running is ended, with its children."""
    processes = []
    yield lambda process: processes.append(process) or process
    for process in processes:
        with suppress(psutil.Error):
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                each.kill()
        process.communicate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(*command, cwd=".", **variables):
    Path(cwd).mkdir(exist_ok=True)
    environment = (
        os.environ
        | {"PYTHONPATH": str(ROOT)}
        | {name: str(value) for name, value in variables.items()}
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment, **pipes)


def wait_for_rows(folder, rows, process):
    deadline = time.monotonic() + 120
    while len(distill.Run(Path(folder)).metrics.get("steps", ())) < rows:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_no_gap_or_repeat(folder):
    assert set(np.diff(distill.Run(Path(folder)).metrics["steps"], prepend=0)) == {256}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "0", "WORLD_SIZE": "1"}, None),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),  # a batch script, outside srun
        (
            {
                "RANK": "3",
                "WORLD_SIZE": "4",
                "LOCAL_RANK": "1",
                "LOCAL_WORLD_SIZE": "2",
                "MASTER_ADDR": "a",
            },
            (3, 4, 1, 2, "a"),
        ),
        (
            {"PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"},
            (1, 2, 1, 2, "127.0.0.1"),
        ),
        (
            {
                "SLURM_PROCID": "5",
                "SLURM_STEP_NUM_TASKS": "11",
                "SLURM_LOCALID": "1",
                "SLURM_STEP_TASKS_PER_NODE": "4(x2),3",
                "SLURM_STEP_NODELIST": "r2n[07-08,11],x3",
            },
            (5, 11, 1, 4, "r2n07"),
        ),
    ],
)
def test_each_launchers_variables_are_read(variables, expected):
    found = Launch.detect(variables)
    assert (
        found and (found.rank, found.size, found.local_rank, found.local_size, found.host)
    ) == expected


def test_what_cannot_run_on_ranks_is_refused(cli):
    with pytest.raises(distill.InputError, match="MASTER_ADDR"):
        Launch.detect(
            {
                "OMPI_COMM_WORLD_RANK": "0",
                "OMPI_COMM_WORLD_SIZE": "4",
                "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
            }
        )
    cli("train-teacher", "--workers", 5, *QUICK_FLAGS).refused("5 ranks", "4 environments")
    cli("shrink", "--workers", 2).refused("--threads")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["allreduce", "gather"])
def test_two_ranks_take_the_step_of_one_process_on_the_joined_batch(mode):
    on_ranks.gradients(mode)


@pytest.mark.slow
def test_every_method_keeps_its_ranks_identical_with_no_shared_files(started):
    """As srun starts them."""
    slurm = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_TASKS_PER_NODE": 2, "MASTER_PORT": free_port()}
    script = "from tests.training import on_ranks; on_ranks.every_method()"
    Path("0").mkdir()
    on_ranks.write_files("0")
    ranks = [
        started(launch(sys.executable, "-c", script, cwd=str(n), SLURM_PROCID=n, **slurm))
        for n in (0, 1)
    ]
    errors = [rank.communicate(timeout=300)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0], "\n".join(errors)
    summaries = [json.loads(path.read_text()) for path in Path("0").glob("*/*/summary.json")]
    assert len(summaries) == 2 * len(on_ranks.TEACHERS + on_ranks.STUDENTS)
    assert {summary["ranks"] for summary in summaries} == {2} and not list(Path("1").iterdir())


@pytest.mark.slow
def test_ranks_learn_and_resume_exactly_and_then_with_another_number():
    options = {
        "steps": 6144,
        "workers": 2,
        "settings": {"log.checkpoint_seconds": 0, "eval.episodes": 10, "rollout.steps": 64},
    }
    whole = distill.train_student(out="whole", **options)
    assert whole.summary["score"] > 0.95 and whole.summary["update"] == "fused"
    with pytest.raises(ZeroDivisionError):
        distill.train_student(out="broken", callback=crash_at(5), **options)
    assert_same_run(distill.resume("broken"), whole)
    for workers, steps in ((1, 7168), (2, 8192)):
        run = distill.resume("broken", steps=steps, workers=workers)
        saved = load_tree(run.path / "checkpoint.safetensors", "checkpoint")["loop"]
        assert run.summary["score"] > 0.95 and len(saved["other_ranks"]) == workers - 1
        assert workers > 1 or saved["parts"]["buffer"]["added"] == steps
    assert (
        set(np.diff(run.metrics["steps"])) == {1024}
        and (np.diff(run.metrics["episodes"]) >= 0).all()
    )


@pytest.mark.slow
def test_python_objects_reach_the_workers():
    run = distill.train_student(
        lambda x: [x[0] / 4], lambda: Counter(3), steps=512, workers=2, settings=QUICK
    )
    assert run.metrics["episodes"].tolist() == [84, 168]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "number", "status", "words"),
    [
        (1, signal.SIGKILL, 1, "has died"),
        (1, signal.SIGSTOP, 1, "not answered for 8 s"),
        (0, signal.SIGINT, 130, "Interrupted"),
    ],
)
def test_a_lost_rank_ends_the_job_and_the_checkpoint_is_whole(
    victim, number, status, words, started
):
    process = started(spawn("train-teacher", "--workers", 2, "--set", "team.timeout=8", *ENDLESS))
    wait_for_rows("run", 3, process)
    ranks = [leader := psutil.Process(process.pid), *leader.children()]
    sockets = [each for rank in ranks for each in rank.net_connections()]
    assert sockets and {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    ranks[victim].send_signal(number)
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == status and words in errors and "distill resume run" in errors
    assert "Traceback" not in errors and not ranks[1].is_running()
    steps = int(distill.Run(Path("run")).metrics["steps"][-1]) + 256
    assert distill.resume("run", steps=steps, workers=1).summary["steps"] == steps
    assert_no_gap_or_repeat("run")


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_under_mpirun_rank_0_alone_speaks(started):
    mpirun = ["mpirun", "--oversubscribe", "-n", 2, *["--allow-run-as-root"] * (os.geteuid() == 0)]
    command = [
        *mpirun,
        sys.executable,
        "-m",
        "distill",
        "student",
        "--steps",
        512,
        *QUICK_FLAGS,
        "--json",
    ]
    process = started(launch(*command, MASTER_PORT=free_port()))
    out, errors = process.communicate(timeout=120)
    assert (
        process.returncode == 0 and json.loads(out)["ranks"] == 2 and errors.count("Teacher:") == 1
    )
    process = started(launch(*command, "--observe", "0:99", MASTER_PORT=free_port()))
    assert process.communicate(timeout=60)[1].count("error:") == 1 and process.returncode == 2


@pytest.mark.slow
def test_torchrun_restarts_a_job_whose_node_was_killed(started):
    port, flags = (
        free_port(),
        ["--steps", 256 * 60, "--set", "log.checkpoint_seconds=0", *QUICK_FLAGS, "--json"],
    )

    def node(number):
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes",
            2,
            "--max-restarts",
            3,
            "--node-rank",
            number,
        ]
        meeting = ["--master-addr", "127.0.0.1", "--master-port", port, "--local-addr", "127.0.0.1"]
        return started(
            launch(
                *torchrun, *meeting, "-m", "distill", "train-teacher", *flags, cwd=f"node{number}"
            )
        )

    first, second = node(0), node(1)
    while not (folders := list(Path("node0").glob("teachers/*/config.toml"))):
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.05)
    wait_for_rows(folders[0].parent, 5, first)
    for each in [*psutil.Process(second.pid).children(), second]:
        each.kill()
    node(1)
    out, errors = first.communicate(timeout=200)
    assert first.returncode == 0 and "has died" in errors and "Resuming at step" in errors, errors
    assert json.loads(out)["steps"] == 256 * 60 and len(list(Path("node0/teachers").iterdir())) == 1
    assert_no_gap_or_repeat(folders[0].parent)
    assert not list(Path("node1").iterdir())


@pytest.mark.slow
def test_the_others_wait_for_as_long_as_rank_0s_evaluation_goes_on():
    class Slow(Counter):
        def reset(self, *, seed=None, options=None):
            self.is_slow = seed == SELECTION_SEED
            return super().reset(seed=seed)

        def step(self, action):
            time.sleep(0.2 * self.is_slow)
            return super().step(action)

    chosen = QUICK | {
        "team.timeout": 8,
        "eval.every": 512,
        "eval.episodes": 1,
        "rollout.backend": "serial",
    }
    run = distill.train_teacher(lambda: Slow(50), steps=512, workers=2, settings=chosen)
    assert run.metrics["eval_return"][-1] == 50 and run.summary["seconds"] > 10
