"""Headers on an Arduino, where `int` has 16 bits and tables lie in program memory."""

import re
from pathlib import Path

import pytest

from benchmarks.shipping import avr
from distill.export.building.header import header_of
from distill.export.building.samples import Samples
from distill.export.program import compile_policy
from tests.envs.robots import robot
from tests.envs.test_robot import CASES as ROBOTS
from tests.export import test_controller
from tests.export.helpers import integer_program
from tests.export.test_export import random_policy

SKETCH = """#include "p.h"
void setup() { Serial.begin(115200); Serial.println(p_self_test()); }
void loop() {}
"""
needs_simavr = pytest.mark.skipif(not avr.IS_INSTALLED, reason="needs avr-gcc, Arduino and simavr")


def header(case, is_integer):
    policy = random_policy(case)
    program = integer_program(policy) if is_integer else compile_policy(policy)
    return header_of(program, Samples.synthetic(policy).first(64), "p")


@pytest.mark.parametrize("case", ["frames", "history of groups", "image", "deep lstm"])
def test_every_table_is_in_program_memory_and_is_read_from_there(case):
    text = header(case, is_integer=case in ("frames", "deep lstm"))
    tables = re.findall(r"static const \w+ (\w+)\[\d+]([^=]*)=", text)
    assert tables and all("P_ROM" in attributes for _, attributes in tables)
    for name, _ in tables:
        uses = len(re.findall(rf"\b{name}\[", text))
        assert uses == 1 + len(re.findall(rf"P_READ\(\w+, {name}\[", text)), name


@needs_simavr
@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "is_integer"), [("history of groups", False), ("gelu", False), ("deep lstm", True)]
)
def test_an_uno_passes_the_self_test(case, is_integer):
    Path("p.h").write_text(header(case, is_integer))
    elf, _, ram = avr.build(SKETCH, "uno")
    assert avr.first_line(elf, "uno") == "0" and ram < 256


@needs_simavr
@pytest.mark.slow
def test_a_mega_runs_a_controller():
    policy = test_controller.random_policy(robot(*ROBOTS["constants and Euler angles"][0]))
    test_controller.written(policy, "p.h")
    assert avr.first_line(avr.build(SKETCH, "mega")[0], "mega") == "0"
