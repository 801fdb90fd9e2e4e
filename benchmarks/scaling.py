"""Resident memory and CPU time over 10M steps on Reacher-v5, on one thread."""

import time
from concurrent.futures import ProcessPoolExecutor

import psutil

import distill
from benchmarks.common import header, row, selected

MILLION = 1_000_000
TRAINERS = {"student": distill.train_student, "train-teacher": distill.train_teacher}


def each_million(train):
    """Megabytes and CPU seconds, as each million steps pass."""
    marks = []

    def mark(iteration):
        if iteration.steps // MILLION > len(marks):
            marks.append((psutil.Process().memory_info().rss / 1e6, time.process_time()))

    train(env="Reacher-v5", steps=10 * MILLION, threads=1, callback=mark)
    return list(zip(*marks, strict=True))


def main():
    header("Command", "MB at 1M, 5M and 10M steps", "CPU seconds for the second million; the last")
    for command, train in TRAINERS.items():
        if selected(command):
            with ProcessPoolExecutor(1) as fresh:  # with no heap left by the other
                megabytes, seconds = fresh.submit(each_million, train).result()
            row(
                f"`{command}`",
                ", ".join(f"{megabytes[i]:.0f}" for i in (0, 4, 9)),
                f"{seconds[1] - seconds[0]:.0f}; {seconds[9] - seconds[8]:.0f}",
            )
