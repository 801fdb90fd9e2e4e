"""A sweep beside separate commands; and forward against reverse KL, across ten seeds."""

import time
from itertools import product
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.common import SEEDS, header, job, row, selected, spread, warm_kernels

TEACHER = ("--teacher", "pretrained:Reacher-v5")
KLS, SIZES = ("ts", "st"), ("4", "32,32")


def three_commands(folder):
    sizes = [word for size in SIZES for word in ("--hidden", size)]
    seeds = ",".join(map(str, SEEDS))
    job("student", *TEACHER, "--kl", ",".join(KLS), *sizes, "--seed", seeds, "--out", folder / "kl")
    job("compare", folder / "kl")
    job("curves", folder / "kl", "--out", folder / "kl.pdf")


def twelve_commands(folder):
    for number, (kl, size, seed) in enumerate(product(KLS, SIZES, SEEDS)):
        flags = "--kl", kl, "--hidden", size, "--seed", seed
        job("student", *TEACHER, *flags, "--out", folder / str(number))


def seconds(commands):
    started = time.perf_counter()
    commands(Path(mkdtemp(dir=".")))
    return time.perf_counter() - started


def main():
    if selected("time"):
        warm_kernels()
        seconds(three_commands)  # each loss is compiled when it is first used
        rounds = [(seconds(three_commands), seconds(twelve_commands)) for _ in range(3)]
        header("Three commands, seconds", "Twelve commands", "Ratio")
        times = (spread(each, ".1f") for each in zip(*rounds, strict=True))
        row(*times, spread((three / twelve for three, twelve in rounds), ".2f"))
