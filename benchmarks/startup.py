"""Seconds for a whole process: the median and range of 9."""

from benchmarks.common import header, row, run, spread


def main():
    header("Command", "Seconds")
    row("`distill --help`", spread((run("--help").seconds for _ in range(9)), ".2f"))
