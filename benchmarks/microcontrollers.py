"""C headers on emulated cores, beside emx-onnx-cgen; `--integer` against float; a flash budget."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import distill
from benchmarks.common import header, job, jobs, row, selected, sets, warm_kernels
from benchmarks.peers import own_python
from benchmarks.robust import GO1, ON_FLAT_GROUND, ROBUST_GO1
from distill.evaluation.case import Case
from distill.evaluation.conditions import conditions_of
from distill.export import operations as ops
from distill.export.building.players import acting_as_file
from distill.export.building.quantising import integer_calibration
from distill.export.building.samples import Samples
from distill.export.cores import CORES, CrossCompiler
from distill.export.emulator import Emulator
from distill.export.integer.lowering import lower
from distill.export.integer.reference import IntegerInterpreter
from distill.export.program import compile_policy
from distill.problem.problem import Problem
from distill.settings.schema import ExportSettings
from distill.training.engine import open_engine

FORMS = {"float": [], "--integer": ["--integer"]}
MEASURED = ("cortex-m0plus", "cortex-m4f")
TASKS = ("Ant", "HalfCheetah", "Hopper", "InvertedDoublePendulum", "Reacher", "Swimmer", "Walker2d")


def plain_onnx(policy):
    """The student as the peer would be given it: without our guards against NaN."""
    nodes, constants = [], []

    def add(kind, *arrays, **attributes):
        names = [f"c{len(constants) + i}" for i in range(len(arrays))]
        constants.extend(map(numpy_helper.from_array, map(np.float32, arrays), names))
        inputs = [nodes[-1].output[0] if nodes else "obs", *names]
        nodes.append(helper.make_node(kind, inputs, [f"x{len(nodes)}"], **attributes))

    for op in compile_policy(policy).operations:
        match op:
            case ops.Normalise():
                add("Sub", op.centre), add("Mul", op.gain), add("Clip", -op.limit[0], op.limit[0])
            case ops.Dense():
                add("Gemm", op.weights, op.bias, transB=1)
            case ops.Activate() | ops.ScaleToBox(squash=True):  # Go1's box is ±1
                add("Tanh")
    sizes = {"obs": policy.observed, nodes[-1].output[0]: policy.family.size}
    ends = [
        [helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, [1, n])] for k, n in sizes.items()
    ]
    graph = helper.make_graph(nodes, "model", *ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def peer_cost(policy, core):
    """With the same compiler and flags as ours, and newlib for its tanhf."""
    onnx.save(plain_onnx(policy), "peer.onnx")
    options = (
        "--large-weight-threshold 0 --large-temp-threshold 0 --fp32-accumulation-strategy simple"
    )
    command = [own_python("emx").with_name("emx-onnx-cgen"), "compile", "peer.onnx", "peer.c"]
    subprocess.run([*command, *options.split()], check=True, capture_output=True)
    compiler = replace(CrossCompiler.find(CORES[core]), libraries=["-lm", "-lc", "-lgcc"])
    emulator = Emulator(CORES[core], compiler.link({"main.c": Path("peer.c").read_text()}, "model"))
    observations, calls = Samples.synthetic(policy).observations[:8], []
    for observation in observations:
        calls.append(emulator.call([observation.tobytes(), bytes(4 * policy.family.size)]))
        action = np.frombuffer(calls[-1].buffers[1], np.float32)
        np.testing.assert_allclose(action, policy.predict(observation)[0], atol=1e-4)
    return {
        "instructions": max(each.instructions for each in calls),
        "flash_bytes": emulator.flash_bytes,
    }


def costs():
    if "gcc" not in CrossCompiler.find(CORES[MEASURED[0]]).name:
        sys.exit("the peer needs libm: install gcc-arm-none-eabi and libnewlib-arm-none-eabi")
    run = job("student", *GO1, "--no-robust", "--hidden", "24,24", "--seed", 1).summary["run"]
    header("Instructions; bytes of flash", *MEASURED)
    export, found = (
        ["export", run, "--out", "go1.h", "--episodes", 10, "--min-score=0", "--target"],
        {},
    )
    for name, flags in FORMS.items():
        found[name] = [job(*export, core, *flags).summary["target"] for core in MEASURED]
    found["emx-onnx-cgen, float"] = [peer_cost(distill.load_policy(run), core) for core in MEASURED]
    for name, cells in found.items():
        row(name, *(f"{each['instructions']:,}; {each['flash_bytes']:,}" for each in cells))
    print("\n{compiler}; --integer links {library_functions}".format(**found["--integer"][0]))


def loss_on_more_episodes(run, kind, lead, episodes=1000):
    """In one condition, on fresh seeds. On 100 episodes, chance alone moves a chaotic score."""
    policy, given = distill.load_policy(run), distill.Run(Path(run)).settings
    settings, case = ExportSettings(), Case(policy.source, policy)
    problem = replace(Problem.of([case]), robust=given.robust)
    (condition,) = (each for each in conditions_of(given.robust) if each.kind == kind)
    with open_engine(1) as engine:
        inputs = integer_calibration(policy, problem, engine, settings)
        header = IntegerInterpreter(lower(compile_policy(policy), inputs, settings.integer))
        scorer = problem.scorer(engine, settings, episodes, given.eval.seed + 10_000)
        played = scorer.compare_in(case, condition, acting_as_file(header, policy))
    exact, rounded = played.teacher.returns, played.student.returns
    losses = (exact - rounded) / lead
    return f"{losses.mean():.3f} ± {1.96 * losses.std() / episodes**0.5:.3f}"


def scores():
    students = {
        "go1": [*GO1, *ROBUST_GO1, "--hidden", "44,44"],
        "Hopper, GRU": ["--teacher", "pretrained:Hopper-v5", "--observe", "0:5", "--memory", "gru"],
    }
    students |= {task: ["--teacher", f"pretrained:{task}-v5"] for task in TASKS}
    runs = jobs([["student", *words, "--robust", "--seed", 1] for words in students.values()])
    equal = sets("eval.adaptive=false")
    exports = [
        ["export", each["run"], "--out", f"p{i}.h", "--integer", "--min-score=0", *equal]
        for i, each in enumerate(runs)
    ]
    columns = "Largest loss in a condition", "On 1,000 more episodes", "Trained with rounding"
    header("Student", "Calm: float", "Integer", *columns)
    for name, run, result in zip(students, runs, jobs(exports, sets("threads=1")), strict=True):
        calm, *_ = rows = result["conditions"]
        worst = max(rows, key=lambda each: each["policy_score"] - each["score"])
        loss, kind = worst["policy_score"] - worst["score"], worst["disturbance"]
        lead = worst["teacher_return_mean"] - result["random_return_mean"]
        again = loss_on_more_episodes(run["run"], kind, lead) if loss > 0.01 else ""
        calm_scores = (f"{calm[key]:.3f}" for key in ("policy_score", "score"))
        row(name, *calm_scores, f"{loss:.3f}, {kind}", again, result["trained_in_int8"])


def shrink():
    flags = ["--robust", "--integer", "--target", "cortex-m4f", "--flash", "8KB", "--seed", 1]
    found = (process := job("shrink", *GO1, *ON_FLAT_GROUND, *flags, may_miss=True)).summary
    score = "{:.3f} ({:.3f} to {:.3f})".format(found["score"], *found["score_interval"])
    cost = (f"{found['target'][key]:,}" for key in ("flash_bytes", "instructions"))
    header("Hidden", "Flash", "Instructions", "Score (95% interval)", "Confirmed", "Seconds")
    row(found["hidden"], *cost, score, found["passed"], f"{process.seconds:.0f}")


def main():
    warm_kernels()
    for table in (costs, scores, shrink):
        if selected(table.__name__):
            table()
            print()
