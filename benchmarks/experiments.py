"""A sweep beside separate commands; and forward against reverse KL, across ten seeds."""

import time
from itertools import product
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.common import SEEDS, header, job, row, selected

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


def forward_or_reverse(name, teacher, small):
    sweep = "--kl", ",".join(KLS), "--hidden", small, "--hidden", SIZES[1]
    job("student", "--teacher", teacher, *sweep, "--seed", "1,2,3,4,5,6,7,8,9,10", "--out", name)
    job("compare", name, "--out", f"{name}.md")
    job("curves", name, "--out", f"{name}.png")
    print(f"\n{name}\n\n{Path(f'{name}.md').read_text()}")


def main():
    if selected("time"):
        seconds(three_commands)  # a first run compiles the kernels, and fills Matplotlib's cache
        three, twelve = seconds(three_commands), seconds(twelve_commands)
        header("Three commands, seconds", "Twelve commands", "Ratio")
        row(f"{three:.1f}", f"{twelve:.1f}", f"{three / twelve:.2f}")
    if selected("reacher"):
        forward_or_reverse("reacher", TEACHER[1], SIZES[0])
    if selected("acrobot"):
        job("train-teacher", "--env", "Acrobot-v1", "--out", "acrobot-teacher")
        forward_or_reverse("acrobot", "acrobot-teacher", "1")
