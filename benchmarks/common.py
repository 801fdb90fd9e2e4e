import json
import math
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from distill.cpus import available_cpus

SHARED = Path(os.environ.get("DISTILL_SHARED", Path(__file__).parents[2] / "shared")).resolve()
ZOO = SHARED / "teachers/zoo"
SEEDS = (1, 2, 3)  # presets are tuned on seeds from 100 up


class Process(NamedTuple):
    output: str
    seconds: float
    peak_megabytes: float

    @property
    def summary(self):
        return json.loads(self.output)


def run(*arguments, may_miss=False):
    """One whole `distill` process. With `may_miss`, a missed gate is a result too."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "distill", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status and not (may_miss and output):
        sys.exit(f"failed: {' '.join(command)}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Process(output, time.perf_counter() - started, megabytes)


def job(*arguments, may_miss=False):
    return run(*arguments, "--json", "--quiet", may_miss=may_miss)


def selected(name):
    """BENCH_ONLY=Hopper runs only the rows whose name holds that."""
    return os.environ.get("BENCH_ONLY", "") in str(name)


def warm_kernels():
    for command in ("train-teacher", "student"):
        job(command, "--steps", 1, "--set", "eval.episodes=1")


def header(*names):
    row(*names)
    print("|" + "---|" * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def spread(values, style):
    """The median, and the range."""
    values = list(values)
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def mean_return(mean, sigma, episodes):
    """With its 95% margin, and no more digits than that supports."""
    margin = 1.96 * sigma / math.sqrt(episodes)
    digits = min(2, -math.floor(math.log10(margin))) if margin else 0
    return " ± ".join(f"{round(each, digits):,.{max(0, digits)}f}" for each in (mean, margin))


def jobs(commands, threads=("--threads", 1)):
    """Summaries of runs that are not timed: side by side, a thread each."""
    with ThreadPoolExecutor(available_cpus()) as pool:
        return list(pool.map(lambda words: job(*words, *threads).summary, commands))


def grid(commands):
    """For each name, its command's summaries over the seeds."""
    flat = iter(jobs([(*words, "--seed", s) for words in commands.values() for s in SEEDS]))
    return {name: [next(flat) for _ in SEEDS] for name in commands}


def sets(*pairs):
    return [word for pair in pairs for word in ("--set", pair)]


def spread_of(summaries, key, style):
    return spread((summary[key] for summary in summaries), style)
