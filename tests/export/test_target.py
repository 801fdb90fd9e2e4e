import shutil
import weakref
from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import distill
from distill.export import target
from distill.export.building.header import header_of
from distill.export.building.samples import Samples
from distill.export.cores import CORES, CrossCompiler
from distill.export.emulator import Emulator
from distill.export.integer.reference import IntegerInterpreter
from distill.export.target import TargetRunner
from distill.settings.values import parse_bytes
from tests.export.helpers import integer_program
from tests.export.test_export import random_policy
from tests.helpers import BRIEF, QUICK

pytestmark = pytest.mark.slow
WHOLE = st.sampled_from([-32768, 32767]) | st.integers(-32768, 32767)


@pytest.fixture(autouse=True)
def pips_compiler(monkeypatch):
    monkeypatch.setenv("CROSS_CC", "zig")


@cache
def exported(case):
    program = integer_program(policy := random_policy(case))
    return program, header_of(program, Samples.synthetic(policy), "p")


@cache
def linked(core, case):
    program, header = exported(case)
    return TargetRunner(core, header, program, "p")


@pytest.mark.parametrize("case", ["silu", "squashed", "history of choices", "gru", "deep lstm"])
@pytest.mark.parametrize("core", CORES)
@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_every_core_gives_the_references_bits_and_links_no_library(core, case, data):
    runner = linked(core, case)
    sizes = runner.program.policy.observed, runner.program.policy.state_size
    arguments = [data.draw(arrays(np.int16, (1, n), elements=WHOLE)) for n in sizes]
    np.testing.assert_equal(
        runner.act(*arguments), IntegerInterpreter(runner.program).act_int(*arguments)
    )
    assert runner.cost().library_functions == []


def test_the_dual_multiply_is_used_and_can_be_left_out():
    program = integer_program(policy := random_policy("tanh", hidden=(32, 32)))
    header, arguments = (
        header_of(program, Samples.synthetic(policy), "p"),
        np.int16([[1, -2, 3000, 32767, -32768]]),
    )
    dual, portable = (
        TargetRunner("cortex-m4f", line + header, program, "p")
        for line in ("", "#define P_PORTABLE\n")
    )
    np.testing.assert_equal(*(each.act(arguments, np.zeros((1, 0))) for each in (dual, portable)))
    assert dual.instructions < 0.9 * portable.instructions


COUNTED = {
    # 2 before the loop, 10 times 3 in it, and 3 after. Bytes: 2 each, but 4 for the wide nop.
    "cortex-m4f": (
        "sub sp, #40; movs r1, #10; 1: nop.w; subs r1, #1; bne 1b; movs r0, #7; add sp, #40; bx lr",
        18,
    ),
    "rv32imc": (
        "addi sp, sp, -48; li a1, 10; 1: xori a2, a1, 1; addi a1, a1, -1; bnez a1, 1b; "
        "li a0, 7; addi sp, sp, 48; ret",
        18,
    ),
}


@pytest.mark.parametrize("core", COUNTED)
def test_instructions_stack_and_flash_by_hand(core):
    code, size = COUNTED[core]
    source = f'__attribute__((naked)) int f(void) {{ __asm__("{code}"); }}'
    emulator = Emulator(CORES[core], CrossCompiler.find(CORES[core]).link({"main.c": source}, "f"))
    call = emulator.call([])
    assert (call.result, call.instructions, call.stack_bytes) == (7, 35, 40 if "m4" in core else 48)
    assert emulator.flash_bytes == size + 16 * ("m4" in core)  # Arm's linker adds an unwind index


def test_export_prints_the_cost_and_floats_need_no_libm(cli):
    flags = ["export", "pretrained:Pendulum-v1", "--out", "p.h", "--episodes", 2, "--target"]
    soft = cli(*flags, "cortex-m0plus", "--json").json["target"]
    assert any("mul" in name for name in soft["library_functions"])
    hard = cli(*flags, "cortex-m7", "--set", "target.clock_mhz=100", "--json")
    cost = hard.json["target"]
    assert cost["library_functions"] == [] and hard.json["weight_bytes"] < cost["flash_bytes"]
    assert hard.json["parameters"] < cost["instructions"] < soft["instructions"] / 10
    assert cost["least_microseconds"] == cost["instructions"] / 200 and "not cycles" in hard.err


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
@pytest.mark.parametrize("options", [{"integer": True}, {}])
def test_the_users_gcc_is_preferred(options, monkeypatch):
    monkeypatch.delenv("CROSS_CC")
    result = distill.export_policy(
        "pretrained:CartPole-v1", "p.h", target="cortex-m4f", episodes=1, **options
    )
    assert result["target"]["compiler"].startswith("arm-none-eabi-gcc")


def test_without_the_tools_it_is_refused_before_the_policy_is_read(cli, monkeypatch):
    monkeypatch.setattr(target, "find_spec", lambda name: None)
    cli("export", "no such policy", "--out", "p.h", "--target", "rv32imc").refused("pip install")
    cli("shrink", "--env", "CartPole-v1", "--target", "rv32imc").refused("pip install")


def test_a_search_keeps_to_its_budget_and_confirms_the_header(cli):
    quick = QUICK | {
        "shrink.episodes": 8,
        "eval.episodes": 8,
        "shrink.efforts": 1,
        "finetune.steps": 2048,
        "optim.epochs": 100,
    }
    options = {
        "env": "Pendulum-v1",
        "integer": True,
        "target": "cortex-m4f",
        "steps": 2048,
        "hidden": 12,
    }
    run = distill.shrink(flash="1.25KB", keep=0.5, **options, settings=quick)
    found = run.summary
    passing = [
        each["flash_bytes"] for each in found["candidates"] if each["verdict"] == "confirmed"
    ]
    assert found["passed"] and found["target"]["flash_bytes"] == min(passing) <= 1280
    again = distill.export_policy(
        run,
        "policy.h",
        episodes=found["episodes"],
        settings={"eval.seed": found["eval_seed"]},
    )
    assert again["integer"] and again["target"]["name"] == "cortex-m4f"
    if not again["trained_in_int8"]:
        assert (again["target"], again["return_mean"]) == (found["target"], found["return_mean"])
    with pytest.raises(distill.GateMissed, match="budget is 1,280"):
        distill.export_policy(run, "floats.h", episodes=8, settings={"integer.enabled": False})
    distill.report(run, episodes=2, min_score=-9, settings=BRIEF)
    assert f"{found['target']['flash_bytes']:,} bytes" in (run.path / "report.html").read_text()
    tight = [
        "--config",
        run.path / "config.toml",
        "--keep",
        0.6,
        "--instructions",
        200,
        "--steps",
        64,
        "--set=shrink.action_rate=0",
        "--seconds",
        0.1,
    ]
    missed = cli("shrink", *tight, "--out", "tight")
    assert missed.status == 1 and "that fits the core" in missed.err
    assert distill.Run.at("tight").summary["target"]["instructions"] <= 200


def test_budgets_are_refused_where_they_cannot_hold(cli):
    cli("shrink", "--flash", "8KB").refused("--target")
    cli("shrink", "--target", "z80").refused("cortex-m4f")
    cli("shrink", "--target", "cortex-m4f", "--flash", "lots").refused("8KB")
    cli("shrink", "--env", "Pendulum-v1", "--target", "cortex-m4f", "--flash", 20).refused("linear")
    sizes = [
        parse_bytes(text, "") for text in ("8KB", "8 k", "8kB", "1.5KiB", "1MB", "900", "900B")
    ]
    assert sizes == [8192, 8192, 8000, 1536, 2**20, 900, 900]


def test_emulators_are_small_and_do_not_pile_up():
    core, cpus = CORES["cortex-m4f"], []
    elf = CrossCompiler.find(core).link({"main.c": "int f(void) { return 7; }"}, "f")
    for _ in range(4):
        emulator = Emulator(core, elf)
        assert emulator.call([]).result == 7
        assert emulator.cpu.ctl_get_tcg_buffer_size() <= 2**25
        cpus.append(weakref.ref(emulator.cpu))
        del emulator
    assert [cpu() for cpu in cpus[:-1]] == [None] * 3
