"""Mutated files for every reader, each under a cap of 2 GiB and 10 s. BENCH_CASES sets how many,
and BENCH_FIRST the first one's number.

A case must work, or be refused with an InputError. The files of any other are kept in `found/`.
"""

import faulthandler
import logging
import multiprocessing
import os
import resource
import shutil
import signal
import traceback
import warnings
from collections import Counter

import psutil
import torch

from benchmarks.common import header, row, selected
from benchmarks.fuzz.readers import READERS, attempt, reads_every_original, write_originals

MEMORY, SECONDS = 2 << 30, 10
OUTCOMES = ("read", "refused", "faulty")


def work(name, cases, counts):
    """In a process of its own, which a crash or a hang ends."""
    limit = psutil.Process().memory_info().vms + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    seen = Counter()
    for case in cases:
        signal.alarm(SECONDS)
        try:
            outcome = attempt(name, case)
        except Exception as error:
            outcome, place = "faulty", traceback.extract_tb(error.__traceback__)[-1]
            seen[kind := (type(error), place.filename, place.lineno)] += 1
            if seen[kind] == 1:
                traceback.print_exc(limit=-3)
                keep(name, case)
        counts[OUTCOMES.index(outcome)] += 1


def keep(name, case):
    print(f"{name}: case {case} is faulty", flush=True)
    shutil.copytree("case", f"found/{name}-{case}", dirs_exist_ok=True)


def main():
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    logging.disable()
    warnings.simplefilter("ignore")
    write_originals()
    first, total = (
        int(os.environ.get(n, d)) for n, d in (("BENCH_FIRST", 0), ("BENCH_CASES", 1000))
    )
    header("Reader", *map(str.capitalize, OUTCOMES))
    for name in filter(selected, READERS):
        assert reads_every_original(name)
        counts = multiprocessing.RawArray("q", len(OUTCOMES))
        while sum(counts) < total:
            cases = range(first + sum(counts), first + total)
            child = multiprocessing.get_context("fork").Process(
                target=work, args=(name, cases, counts)
            )
            child.start()
            child.join()
            if child.exitcode:
                keep(name, first + sum(counts))
                counts[-1] += 1
        row(name, *counts)
