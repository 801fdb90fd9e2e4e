"""Exports as robots run them: in makers' programs, as controllers, in old runtimes, on AVR."""

from benchmarks.common import selected, warm_kernels
from benchmarks.shipping.robots import controller_cost, controllers, in_place
from benchmarks.shipping.runtimes import arduino, runtimes


def main():
    warm_kernels()
    for table in (in_place, controllers, controller_cost, runtimes, arduino):
        if selected(table.__name__):
            table()
            print()
