"""Saving stays a small share of a run: buffers are bounded, and slow saves are spaced out."""

import logging
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

import distill
from distill.methods.imitation.labelled_buffer import buffer_rows
from distill.settings.resolve import resolve
from distill.settings.schema import TeacherSettings
from distill.storage import load_tree
from distill.training import buffer, open_run
from distill.training.buffer import Buffer
from distill.training.distributed.group import SINGLE_PROCESS, ProcessGroup
from distill.training.progress import Progress
from tests.helpers import QUICK, assert_same_run, crash_at

REACHER_ROW = 40  # bytes


def saved_rows(run, part="buffer"):
    parts = load_tree(run.path / "checkpoint.safetensors", "checkpoint")["loop"]["parts"]
    return len(parts[part]["columns"][0])


@pytest.mark.parametrize(
    ("asked", "width", "are_images", "rows"),
    [
        (200_000, 5000, False, 26_843),  # 2²⁹ bytes, at 20,000 a row
        (20_000, 5000, False, 20_000),
        (400_000, 5000, False, 53_687),
        (400_000, 5000, True, 26_843),
        (10**9, 671, False, 10**9),
    ],
)
def test_wide_rows_stop_at_a_limit_in_bytes(asked, width, are_images, rows, caplog):
    caplog.set_level(logging.INFO)
    assert buffer_rows(asked, width, are_images) == rows
    assert (f"at most {rows:,} rows" in caplog.text) == (rows < asked)


@pytest.mark.parametrize(("before", "after"), [(10, 4), (4, 10), (7, 7), (30, 20), (30, 40)])
def test_a_buffer_of_another_capacity_restores_its_newest_rows(before, after):
    old, new, numbers = Buffer(before, 1), Buffer(after, 1), np.arange(40.0)[:, None]
    old.add(numbers[:23])
    new.restore(old.snapshot())
    expected = deque(deque(range(23), before), after)
    for number in range(23, 40):
        assert new.newest(len(new))[0][:, 0].tolist() == list(expected)
        new.add(numbers[[number]]), expected.append(number)


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["none", "gru"])
def test_a_limited_student_resumes_exactly_and_so_does_a_larger_buffer(memory, monkeypatch, cli):
    options = {"steps": 1024, "memory": memory, "settings": QUICK | {"log.checkpoint_seconds": 0}}
    larger = distill.train_student(out="larger", **options)
    monkeypatch.setattr(buffer, "MOST_BYTES", 300 * REACHER_ROW)
    whole = distill.train_student(out="whole", **options)
    assert (saved_rows(larger), saved_rows(whole)) == (1024, 300)
    with pytest.raises(ZeroDivisionError):
        distill.train_student(out="broken", callback=crash_at(3), **options)
    assert_same_run(distill.resume("broken"), whole)
    assert "at most 300 rows" in cli("resume", "larger", "--steps", 1280).out
    assert saved_rows(larger) == 300 and larger.summary["steps"] == 1280


def test_the_motion_replay_has_the_limit_too(monkeypatch):
    monkeypatch.setattr(buffer, "MOST_BYTES", 100 * REACHER_ROW)
    np.save("frames.npy", np.random.default_rng(0).normal(size=(50, 10)))
    settings = QUICK | {"motion.replay_share": 1}
    run = distill.train_teacher(demos="frames.npy", steps=256, settings=settings)
    assert saved_rows(run, "replay") == 100


def times_of_saves(monkeypatch, interval, save_seconds, group=SINGLE_PROCESS):
    """Over 200 iterations of one second, on a simulated clock."""
    times, settings = [], resolve(TeacherSettings, {"log.checkpoint_seconds": interval})
    loop = SimpleNamespace(progress=Progress(), engine=SimpleNamespace(group=group))
    loop.snapshot = lambda: times.append(loop.progress.seconds)
    monkeypatch.setattr(open_run, "perf_counter", lambda: len(times) * save_seconds)
    job = SimpleNamespace(
        settings=settings, has_long_iterations=False, has_unsaved_work=lambda _: True
    )
    opened = open_run.OpenRun(job, loop, None, [])
    for _ in range(200):
        loop.progress.seconds += 1
        opened.save_if_due()
    return times


def test_slow_saves_are_spaced_out_alike_on_every_rank(monkeypatch):
    assert times_of_saves(monkeypatch, 15, 0.1) == list(range(14, 201, 14))
    assert times_of_saves(monkeypatch, 15, 4) == [14, 94, 174]
    assert times_of_saves(monkeypatch, 0, 4) == list(range(1, 201))
    follower = ProcessGroup()
    follower.rank, follower.barrier = 1, lambda own: [own + 4]  # a sum, to which rank 0 adds 4
    assert times_of_saves(monkeypatch, 15, 0.5, follower) == [14, 94, 174]
